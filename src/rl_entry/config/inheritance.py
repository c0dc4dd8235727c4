"""Which stored settings a job keeps: its own from before a restart, or those of a model.

Presets are retuned and settings are added. Neither may change work that is under way.
"""

from dataclasses import replace

from rl_entry.config import paths
from rl_entry.config.algorithms import DEFAULT_ALGORITHM
from rl_entry.config.imitation import RULE, STARTING_MODEL
from rl_entry.config.plan import PRESETS, Entry, Plan, SetBy
from rl_entry.config.presets import paths_set_by
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import shortened

_ALGORITHM, _MASK = "algorithm.name", "env.action_mask"
_OURS = (SetBy.DEFAULT, SetBy.BASE_PRESET, SetBy.SHIPPED_PRESET)


def restarting(request: Request, stored: Plan) -> Request:
    """Build the request for a restart.

    The job keeps the seed that it drew, and what it took from a model or found in its environment.
    Where a newer release changed a default or a shipped preset, it keeps the value that it
    started with.
    """
    inherited = {
        path: entry for path, entry in stored.entries.items() if entry.set_by is SetBy.MODEL
    }
    if stored.values[_MASK] == "none":  # also where the job no longer says so
        inherited.setdefault(_MASK, Entry("none", SetBy.DEFAULT))
    plan, _ = resolve_what_is_valid(
        replace(request, inherited=inherited, found=stored.found, drawn_seed=stored.values["seed"])
    )
    if (plan.preset, plan.values[_ALGORITHM]) != (stored.preset, stored.values[_ALGORITHM]):
        return plan.request
    kept = _changed_by_us(plan.without_secrets(), stored.without_secrets())
    listed = [
        f"{path}={shortened(entry.value)}"
        for path, entry in kept.items()
        if entry and not paths.is_under(path, "search.space")
    ]
    notices = list(request.notices)
    if listed:
        differing = ", ".join(listed)
        notices.append(
            f"The job keeps what it started with, though today's presets differ: {differing}."
        )
    return replace(plan.request, inherited=inherited | kept, notices=notices)


def _changed_by_us(plan: Plan, stored: Plan) -> dict[str, Entry | None]:
    """The stored entries that differ only because of a default or a shipped preset."""
    users_presets = [preset for preset in plan.request.presets if not preset.is_shipped]
    users_paths = paths_set_by(users_presets)
    has_users_links = plan.request.links or any(preset.links for preset in users_presets)

    def is_ours(entry: Entry | None) -> bool:
        if entry is None:
            return True
        if entry.follows:  # as long as what it follows is the same
            is_same = plan.values.get(entry.follows) == stored.values.get(entry.follows)
            return is_same and not has_users_links
        return entry.set_by in _OURS or entry.set_by is SetBy.SMOKE_TEST

    changed = {}
    for path in {**stored.entries, **plan.entries}:
        new, old = plan.entries.get(path), stored.entries.get(path)
        is_known = plan.values[_ALGORITHM] in paths.algorithms_with(path)
        differs = new is None or old is None or new.published != old.published
        is_smoke_test = any(entry and entry.set_by is SetBy.SMOKE_TEST for entry in (new, old))
        if is_smoke_test and plan.values["smoke_test"] != stored.values["smoke_test"]:
            continue
        if is_known and differs and path not in users_paths and is_ours(new) and is_ours(old):
            changed[path] = old
    return changed


def fine_tuning(request: Request, model: Plan) -> Request:
    """Build the request of a job that starts from a model.

    It inherits the model's environment and settings, wherever the job and its presets are silent.
    """
    algorithm = {_ALGORITHM: model.entries[_ALGORITHM]}
    plan, _ = resolve_what_is_valid(replace(request, inherited=algorithm))
    if plan.values[_ALGORITHM] != model.values[_ALGORITHM]:
        return request
    # A shipped preset that the model was trained with says nothing new.
    models_presets = {model.preset, model.values[_ALGORITHM].lower()}
    models_presets |= {entry.origin for entry in model.entries.values() if entry.set_by in PRESETS}
    new_presets = [
        preset
        for preset in plan.request.presets
        if not (preset.is_shipped and preset.name in models_presets)
    ]
    set_anew = paths_set_by(new_presets)
    names_an_environment = plan.set_by_job("env.id") or "env.id" in set_anew
    is_elsewhere = names_an_environment and plan.settings.env.id != model.values["env.id"]
    inherited: dict[str, Entry | None] = {}
    for path in {**model.entries, **plan.entries}:
        facts, old = plan.facts(path), model.entries.get(path)
        stays_behind = facts.of_the_run or (is_elsewhere and facts.of_the_environment)
        if not (path in set_anew or stays_behind or _is_incidental(path, old)):
            inherited[path] = old and Entry(old.value, SetBy.MODEL, "the starting model")
    return replace(plan.request, inherited=inherited)


def on_a_simulator(request: Request, model: Plan) -> Request:
    """Build the request of a job that takes the model of a log to a simulator.

    Its algorithm and networks are others, so it copies the model as it would a rule. It inherits
    only the simulator that judged the model, if one did and the job names no other.
    """
    inherited: dict[str, Entry | None] = {
        _ALGORITHM: Entry(DEFAULT_ALGORITHM, SetBy.MODEL, "the starting model")
    }
    plan, _ = resolve_what_is_valid(replace(request, inherited=inherited))
    if model.values["env.id"] and plan.values["env.id"] in (None, model.values["env.id"]):
        set_anew = paths_set_by(plan.request.presets)
        for path in ("env.id", *model.paths_where("of_the_environment")):
            if path not in set_anew and not _is_incidental(path, entry := model.entries[path]):
                inherited[path] = Entry(entry.value, SetBy.MODEL, "the starting model")
    return replace(request, inherited=inherited, found={**request.found, RULE: STARTING_MODEL})


def _is_incidental(path: str, entry: Entry | None) -> bool:
    """Whether nobody chose the model's value, so that the new job works it out again."""
    if entry is None:
        return False
    if entry.follows == RULE:  # the new job has no need of the rule
        return True
    follows_training = path == "evaluation.action_repeat" and entry.set_by is SetBy.LINK
    # How an earlier release scored its model is no reason to score the new one so.
    is_old_scoring = path == "evaluation.rewards" and entry.set_by is SetBy.DEFAULT
    return (
        follows_training or is_old_scoring or entry.set_by in (SetBy.ENVIRONMENT, SetBy.SMOKE_TEST)
    )
