"""Links: settings that follow another setting when the job sets that one."""

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from rl_entry.config import paths
from rl_entry.config.names import Place, Vocabulary, as_hyperparameter
from rl_entry.config.plan import Entry, SetBy
from rl_entry.core.errors import BadInput, Problems

# By target. A value is the source, {"from": source, "times": factor}, or None to drop the link.
LINKS: dict[str, Any] = {
    "schedule.target_sync_env_steps": "schedule.train_every_env_steps",
    "schedule.evaluate_every_env_steps": "schedule.train_every_env_steps",
}


@dataclass(frozen=True)
class Link:
    source: str
    times: float = 1

    def applied_to(self, value: Any) -> Any:
        if self.times == 1:
            return value
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise BadInput("only a number can be scaled by `times`")
        return round(value * self.times) if isinstance(value, int) else value * self.times


def read_links(
    declarations: list[Mapping[str, Any]], vocabulary: Vocabulary, problems: Problems
) -> dict[str, Link]:
    """The job's links by target, each after those that it reads. A later declaration wins."""
    links: dict[str, Link] = {}
    for declared in (LINKS, *declarations):
        for name, declaration in declared.items():
            with problems.gathered(f"link to {name}: "):
                target = _path(name, vocabulary)
                if declaration is None:
                    links.pop(target, None)
                else:
                    links[target] = _link(declaration, links.get(target), vocabulary)
    sorter = graphlib.TopologicalSorter({target: [link.source] for target, link in links.items()})
    try:
        return {path: links[path] for path in sorter.static_order() if path in links}
    except graphlib.CycleError as error:
        problems.append(f"links form a cycle: {' -> '.join(error.args[1])}")
        return {}


def _link(declaration: Any, earlier: Link | None, vocabulary: Vocabulary) -> Link:
    fields = {"from": declaration} if isinstance(declaration, str) else declaration
    if isinstance(fields, dict) and set(fields) <= {"from", "times"}:
        source, times = fields.get("from", earlier and earlier.source), fields.get("times", 1)
        if isinstance(source, str) and type(times) in (int, float) and 0 < times < 1e15:
            return Link(_path(source, vocabulary), times)
    raise BadInput("must be a path, {from: PATH, times: POSITIVE NUMBER}, or null to drop it")


def _path(name: str, vocabulary: Vocabulary) -> str:
    full_name = vocabulary.follow(as_hyperparameter(name)) or name
    path = full_name.removeprefix("rl.")
    if not paths.algorithms_with(path):
        raise BadInput(f"{name}: {replace(vocabulary, place=Place.LINK).unknown(full_name)}")
    return path


def follow_links(
    entries: dict[str, Entry], links: Mapping[str, Link], vocabulary: Vocabulary, problems: Problems
) -> list[str]:
    """Set the targets in `entries` whose sources the job has set. Returns the notices."""
    notices = []
    for target, link in links.items():
        source, given = entries.get(link.source), entries.get(target)
        if source is None or source.set_by not in (SetBy.HYPERPARAMETER, SetBy.LINK):
            continue
        if vocabulary.algorithm not in paths.algorithms_with(target):
            continue
        with problems.gathered(f"{source.described(link.source)}, linked to {target}: "):
            value = link.applied_to(source.value)
            if given is None or given.set_by is not SetBy.HYPERPARAMETER:
                entries[target] = Entry.linked(vocabulary.validated(target, value), link.source)
            elif given.value != value:
                notices.append(
                    f"{given.described(target)} wins over the link from {link.source}, "
                    f"which would set {target} to {value}."
                )
    return notices
