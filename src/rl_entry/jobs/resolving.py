"""Resolve a job's request together with what its root holds: a checkpoint, a model or a log."""

from dataclasses import replace

from rl_entry.config.inheritance import fine_tuning, on_a_simulator, restarting
from rl_entry.config.names import PRESET_KEYS
from rl_entry.config.plan import Plan
from rl_entry.config.preset_files import DEFAULT_PRESET
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput, Problems
from rl_entry.jobs.stored_work import StoredWork
from rl_entry.logs.inspection import fitting_algorithm
from rl_entry.logs.opening import CHANNEL, open_log
from rl_entry.platform.folders import Root
from rl_entry.preflight.named_code import refused_code


def resolve_job(request: Request, stored: StoredWork) -> tuple[Plan, Problems]:
    """The job's Plan, with what it keeps of the stored settings, and its problems so far."""
    root, unreadable = stored.root, stored.read()
    if stored.plan and stored.plan.algorithm.learns_from_log:
        request = replace(
            request, fitting_algorithm=stored.plan.settings.algorithm.name, has_log=True
        )
    elif not (stored.plan or stored.model) and root.channel(CHANNEL).exists():
        request = _with_unnamed_log(request, root)
    plan, problems = resolve_what_is_valid(_with_stored_settings(request, stored))
    if refusals := refused_code(plan, root.model_channel):
        raise BadInput(*refusals, *problems, *unreadable)  # before anything imports it
    is_algorithm_guessed = plan.request.fitting_algorithm and not request.fitting_algorithm
    if is_algorithm_guessed:  # the log decides, and only a Plan tells how to read the log
        try:
            request = replace(request, fitting_algorithm=fitting_algorithm(plan, root.path))
        except BadInput as refusal:
            raise BadInput(*problems, *refusal.problems, *unreadable) from None
        plan, problems = resolve_what_is_valid(_with_stored_settings(request, stored))
    return plan.with_notices(*stored.notices), Problems([*problems, *unreadable])


def _with_stored_settings(request: Request, stored: StoredWork) -> Request:
    """Add the settings that the job keeps from its checkpoint, or inherits from its model."""
    if stored.plan:
        return restarting(request, stored.plan)
    if stored.model is None:
        return request
    if stored.model.log and not _has_a_log(request, stored.root):
        return on_a_simulator(request, stored.model.stored_plan())
    if stored.model.logs and not stored.model.log and _has_a_log(request, stored.root):
        raise BadInput(
            "the starting model has gone on learning on a simulator, and cannot learn from a log "
            "again. Start from the model of its first log. If the channel "
            f"`{CHANNEL}` is for the simulator, name that with rl.env.id"
        )
    return fine_tuning(request, stored.model.stored_plan())


def _has_a_log(request: Request, root: Root) -> bool:
    """Whether the job names a log, or has the channel for one and names no simulator."""
    plan, _ = resolve_what_is_valid(request)
    if plan.algorithm.learns_from_log:
        return True
    names_simulator = plan.set_by_user("env.id") and plan.values["env.id"]
    return root.channel(CHANNEL).exists() and not names_simulator


def _with_unnamed_log(request: Request, root: Root) -> Request:
    """Let a job that names no task learn from its channel, if that holds a recorded log."""
    plan, _ = resolve_what_is_valid(request)
    has_preset_key = any(override.name in PRESET_KEYS for override in request.overrides)
    names_preset = has_preset_key or request.launcher_preset
    if names_preset or plan.preset != DEFAULT_PRESET or plan.set_by_job("algorithm.name"):
        return request
    with_log = replace(request, has_log=True)
    try:
        open_log(resolve_what_is_valid(with_log)[0].settings, root.path)
    except BadInput:
        hint = f"To learn from a table in the channel `{CHANNEL}`, name its columns in rl.data."
        return replace(request, notices=[*request.notices, hint])
    return with_log
