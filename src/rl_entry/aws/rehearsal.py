"""Resolve a job here as it will be resolved there, so that a typo costs nothing."""

import contextlib
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import gymnasium as gym

from rl_entry.config import preset_files, presets
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.evaluation_only import evaluating, is_evaluation
from rl_entry.config.names import PRESET_KEYS
from rl_entry.config.plan import Plan
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve, resolve_what_is_valid
from rl_entry.core.errors import BadInput, JobFailure, Problems, did_you_mean
from rl_entry.jobs import entry
from rl_entry.launcher import Launcher
from rl_entry.logs.opening import CHANNEL
from rl_entry.old_jobs.coach_preset import find_python_preset
from rl_entry.platform.folders import MODEL_CHANNELS, SAGEMAKER_ROOT, Root
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.script_mode import PROGRAM_KEY
from rl_entry.search.space import inspect_search

UNCHECKED = "so the hyperparameters are checked only when the job starts."
# No image has these, so a launcher that cannot import them here will not there.
_NEVER_INSTALLED = ("rl_entry", "rl_coach", "sagemaker_rl")


def rehearse(
    root: Root,
    hyperparameters: Mapping[str, str],
    channels: Collection[str],
    near: Sequence[Path],
    seconds: float,
) -> tuple[Plan | None, list[str]]:
    """Check a job's settings and code here, before it is submitted.

    Returns the Plan of a job that trains, if it can be known here, and the notices. `root` holds
    the job's code; `near` is where more of it may lie.
    """
    program = root.code / name if (name := hyperparameters.get(PROGRAM_KEY)) else None
    inputs = Inputs(root, hyperparameters, program=program)
    sys.dont_write_bytecode = True
    # What the user's code prints must not end up inside the JSON.
    with contextlib.chdir(root.code), contextlib.redirect_stdout(sys.stderr):
        try:
            request = _request_of(inputs)
        except JobFailure as failure:
            cause = str(failure).partition("\n")[0].replace(f"{root.code}/", "")
            if not _only_the_job_can_tell(failure.__context__, root, near):
                raise BadInput(cause) from None
            return None, [f"{cause}. That may work in the image, {UNCHECKED}"]
        if is_evaluation(request):
            return None, _rehearse_evaluation(request, channels)
        plan, problems = resolve_what_is_valid(request)

    if plan.request.launcher_preset and not PRESET_KEYS & hyperparameters.keys():
        problems += _preset_left_behind(plan.request, near)
    if plan.algorithm.learns_from_log and CHANNEL not in channels:
        problems += _log_left_behind(plan.settings.data.path, root)
    search = plan.settings.search
    for reference in filter(None, (plan.settings.env.id, search.objective, search.define)):
        with problems.gathered():
            _refuse_if_left_behind(reference.rpartition(":")[0], root, near)
    if not (search.objective or search.define):  # those would import the user's modules
        with problems.gathered():
            plan = inspect_search(plan, [])
    Problems(problem.replace(f"{root.code}/", "") for problem in problems).raise_any()
    return plan, [*plan.notices, *_notices(plan, seconds)]


def _request_of(inputs: Inputs) -> Request:
    if inputs.program is None:
        return Launcher()._request(inputs)
    return entry.with_launcher(inputs, lambda launcher: launcher._request(inputs))


def _rehearse_evaluation(request: Request, channels: Collection[str]) -> list[str]:
    """Check an evaluation job. Its model is not here, so a key passes if any algorithm takes it."""
    if not any(name in channels for name in MODEL_CHANNELS):
        raise BadInput("the job only evaluates, so it needs --input model=S3URI", *request.problems)
    refusals = []
    for algorithm in ALGORITHMS:
        try:
            return list(resolve(evaluating(request, {"algorithm.name": algorithm})).notices)
        except BadInput as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _only_the_job_can_tell(error: BaseException | None, root: Root, near: Sequence[Path]) -> bool:
    """Whether the launcher failed for want of something that the job will have."""
    match error:
        case ModuleNotFoundError(name=str(name)):
            _refuse_if_left_behind(name, root, near)
            return name.partition(".")[0] not in _NEVER_INSTALLED
        case KeyError(args=(str(variable),)):
            return variable.startswith(("SM_", "TRAINING_JOB_"))
        case OSError(filename=str(path)):
            return Path(path).is_relative_to(SAGEMAKER_ROOT)
    # A parser of its own misses the arguments that script mode will give it.
    return isinstance(error, SystemExit) and error.code == 2


def _refuse_if_left_behind(module: str, root: Root, near: Sequence[Path]) -> None:
    """Refuse a job that needs a module which lies nearby, and would not be uploaded."""
    top = module.partition(".")[0]

    def holds_it(folder: Path) -> bool:
        return (folder / f"{top}.py").is_file() or any((folder / top).glob("*.py"))

    if not top.isidentifier() or holds_it(root.code) or any(root.code.rglob(f"{top}.py")):
        return
    for folder in filter(holds_it, near):
        raise BadInput(f"the job needs {top}, which it would not get. Give --code {folder}")


def _preset_left_behind(request: Request, near: Sequence[Path]) -> list[str]:
    """Tell if the launcher's preset would not be uploaded, so that a shipped one might stand in."""
    name = request.launcher_preset or ""
    if find_python_preset(name, request.code_folders):
        return []
    if file := find_python_preset(name, near):
        return [f"the launcher's preset {file} would not reach the job. Give --code"]
    with contextlib.suppress(BadInput):  # resolving has reported it
        if presets.load(name, near) != list(request.presets):
            file = preset_files.find(name, near)
            return [f"the launcher's preset {file} would not reach the job in full. Give --code"]
    return []


def _log_left_behind(path: str | None, root: Root) -> list[str]:
    """Tell if a job that has no channel for its log would not find that among its code either."""
    if path and (Path(path).is_relative_to(SAGEMAKER_ROOT) or path.startswith("input/")):
        return []
    if path and not Path(path).is_absolute() and (root.code / path).exists():
        return []
    return [f"the job's log would not reach it. Give --input {CHANNEL}=S3URI"]


def _notices(plan: Plan, seconds: float) -> list[str]:
    settings, notices = plan.settings, []
    env = settings.env.id
    if env and env not in gym.registry and not settings.search.objective:
        hint = "" if ":" in env else did_you_mean(env, gym.registry)
        notices.append(f"The environment {env} is looked for only when the job starts.{hint}")
    if settings.rllib:
        notices.append("rl.rllib settings are checked only when the job starts.")
    limit = "search.seconds" if settings.search.trials else "stop.seconds"
    if (plan.values[limit] or 0) >= seconds:
        notices.append(f"--max-hours will stop the job before {plan.described(limit)} does.")
    return notices
