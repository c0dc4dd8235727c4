"""Which stored settings a job keeps: its own from before a restart, or those of a model.

Presets are retuned and settings are added. Neither may change work that is under way.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rl_entry.config import paths
from rl_entry.config.decoding import with_infinities
from rl_entry.config.plan import MODEL, Entry, Plan
from rl_entry.config.request import Request
from rl_entry.config.resolve import paths_set_by, resolve_what_is_valid
from rl_entry.core.errors import shortened


def stored_plan(stored: Mapping[str, Any]) -> Plan:
    """From what `plan --json` printed in any release. Newer settings act as they did without."""
    entries = {
        paths.current_name(path): Entry(with_infinities(own["value"]), own["source"], own["from"])
        for path, own in stored["settings"].items()
    }
    algorithm = entries["algorithm.name"].value
    for path, default in paths.defaults(algorithm).items():
        before = paths.facts(algorithm, path).before
        entries.setdefault(path, Entry(default if before is ... else before, "default"))
    return Plan(stored["preset"], entries, tuple(stored["notices"]), Request())


def restarting(request: Request, stored: Plan) -> Request:
    """What only a shipped preset or a default has changed keeps its stored value."""
    from_model = {path: entry for path, entry in stored.entries.items() if entry.origin == MODEL}
    plan, _ = resolve_what_is_valid(replace(request, inherited=from_model))
    chain = plan.request.presets
    if (plan.preset, plan.settings.algorithm.name) != (
        stored.preset,
        stored.values["algorithm.name"],
    ):
        return plan.request
    shipped = {preset.name for preset in chain if preset.is_shipped}
    users = paths_set_by([preset for preset in chain if not preset.is_shipped])
    has_own_links = request.links or any(p.links for p in chain if not p.is_shipped)

    def is_ours(entry: Entry | None) -> bool:
        if entry is None or entry.source == "default":
            return True
        if entry.source == "link":  # as long as what it follows is the same
            follows = entry.origin or ""
            return not has_own_links and plan.values.get(follows) == stored.values.get(follows)
        return entry.source == "preset" and entry.origin in shipped

    kept: dict[str, Entry | None] = {}
    for path in {**stored.entries, **plan.entries}:
        new, old = plan.entries.get(path), stored.entries.get(path)
        is_known = plan.settings.algorithm.name in paths.algorithms_with(path)
        if is_known and path not in users and is_ours(new) and is_ours(old) and _differs(new, old):
            kept[path] = old
    listed = [
        f"{p}={shortened(e.value)}"
        for p, e in kept.items()
        if e and not p.startswith("search.space")
    ]
    notices = [
        f"The job keeps what it started with, though today's presets differ: {', '.join(listed)}."
    ]
    return replace(
        plan.request,
        inherited=from_model | kept,
        notices=[*request.notices, *notices[: len(listed)]],
    )


def fine_tuning(request: Request, model: Plan) -> Request:
    """The model's environment and settings, wherever the job and its own presets are silent."""
    name = {"algorithm.name": model.entries["algorithm.name"]}
    plan, _ = resolve_what_is_valid(replace(request, inherited=name))
    if plan.settings.algorithm.name != model.values["algorithm.name"]:
        return request
    origins = {model.preset, model.values["algorithm.name"].lower()}
    origins |= {entry.origin or "" for entry in model.entries.values()}
    said = paths_set_by(
        [p for p in plan.request.presets if not p.is_shipped or p.name not in origins]
    )
    names_an_environment = plan.set_by_job("env.id") or "env.id" in said
    is_elsewhere = names_an_environment and plan.settings.env.id != model.values["env.id"]
    inherited: dict[str, Entry | None] = {}
    for path in {**model.entries, **plan.entries}:
        facts, old = plan.facts(path), model.entries.get(path)
        is_incidental = old is not None and (old.source == "machine" or old.origin == "smoke_test")
        stays_behind = facts.of_the_run or (is_elsewhere and facts.of_the_environment)
        if not (path in said or stays_behind or is_incidental or _is_derived(path, old)):
            inherited[path] = old and Entry(old.value, "preset", MODEL)
    return replace(plan.request, inherited=inherited)


def _is_derived(path: str, entry: Entry | None) -> bool:
    """So that it follows a new `env.action_repeat`."""
    return path == "evaluation.action_repeat" and entry is not None and entry.source == "link"


def _differs(new: Entry | None, old: Entry | None) -> bool:
    return new is None or old is None or new.published != old.published
