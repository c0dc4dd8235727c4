"""The Plan: the settings that a job asked for, what set each, and what the user should know."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, Self

from rl_entry.config import paths
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.algorithms.spec import AlgorithmSpec
from rl_entry.config.decoding import jsonable, with_infinities
from rl_entry.config.facts import Facts
from rl_entry.config.request import Request
from rl_entry.config.schema import Settings
from rl_entry.config.secret_settings import hide_setting
from rl_entry.core.errors import shortened
from rl_entry.core.secrets import scrub


class SetBy(Enum):
    """What gave a setting its value. Code asks this, and never an entry's `origin`."""

    DEFAULT = auto()
    BASE_PRESET = auto()  # the shipped preset of an algorithm, for any environment
    SHIPPED_PRESET = auto()  # one that is shipped for a task
    USER_PRESET = auto()
    MODEL = auto()  # the model that the job starts from, or evaluates
    HYPERPARAMETER = auto()
    LINK = auto()  # it follows another setting
    SMOKE_TEST = auto()
    CHANCE = auto()  # a seed that was drawn
    ENVIRONMENT = auto()  # what the first steps of the environment showed
    UNKNOWN = auto()  # the stored work that it was read from does not tell


PRESETS = (SetBy.BASE_PRESET, SetBy.SHIPPED_PRESET, SetBy.USER_PRESET)
# The coarser `source` that `plan --json` documents.
_SOURCES = {
    SetBy.DEFAULT: "default",
    **dict.fromkeys((*PRESETS, SetBy.MODEL), "preset"),
    SetBy.HYPERPARAMETER: "hyperparameter",
    **dict.fromkeys((SetBy.LINK, SetBy.SMOKE_TEST), "link"),
    **dict.fromkeys((SetBy.CHANCE, SetBy.ENVIRONMENT, SetBy.UNKNOWN), "machine"),
}


@dataclass(frozen=True)
class Entry:
    """One setting's value."""

    value: Any
    set_by: SetBy
    origin: str | None = None  # for people: the key as it was typed, or the preset's name
    follows: str | None = None  # of a link: the path of the setting that it follows

    @classmethod
    def linked(cls, value: Any, follows: str) -> Self:
        return cls(value, SetBy.LINK, follows, follows)

    @property
    def source(self) -> str:
        return _SOURCES[self.set_by]

    @property
    def published(self) -> Any:
        """The value as JSON can hold it."""
        return jsonable(self.value)

    def without_secrets(self, path: str) -> Self:
        """The entry as it may be shown or stored."""
        given_as = self.origin if self.set_by in (SetBy.HYPERPARAMETER, SetBy.LINK) else None
        return replace(self, value=hide_setting(path, self.value, given_as))

    def described(self, path: str) -> str:
        """The setting as the user would recognise it, for messages."""
        value = shortened(self.without_secrets(path).value)
        if self.set_by is SetBy.HYPERPARAMETER:
            return f"{shortened(self.origin)}={value}"
        if self.set_by is SetBy.MODEL:
            return f"rl.{path}={value} (from {self.origin})"
        where = {"preset": f"preset {self.origin}", "link": f"linked to {self.origin}"}
        return f"rl.{path}={value} ({where.get(self.source, self.source)})"


@dataclass(frozen=True)
class Plan:
    """A job's resolved settings, each with what set it, and the notices for the user.

    Only resolving a Request sets its values. What a machine makes of them is a Placement.
    """

    preset: str
    entries: Mapping[str, Entry]  # by path
    notices: tuple[str, ...]
    request: Request  # what it was resolved from, so that a trial or a seed can vary it

    @cached_property
    def settings(self) -> Settings:
        """The values as a typed tree."""
        return self.algorithm.settings.model_validate(paths.nest(self.values))

    @property
    def values(self) -> dict[str, Any]:
        return {path: entry.value for path, entry in self.entries.items()}

    @property
    def found(self) -> dict[str, Any]:
        """By path: the values that the environment turned out to need."""
        return {
            path: entry.value
            for path, entry in self.entries.items()
            if entry.set_by is SetBy.ENVIRONMENT
        }

    @property
    def algorithm(self) -> AlgorithmSpec:
        return ALGORITHMS[self.entries["algorithm.name"].value]

    def facts(self, path: str) -> Facts:
        return paths.facts(self.entries["algorithm.name"].value, path)

    def paths_where(self, fact: str) -> list[str]:
        """The settings for which one of the `Facts` holds."""
        return [path for path in self.entries if getattr(self.facts(path), fact)]

    def described(self, path: str) -> str:
        return self.entries[path].described(path)

    def set_by(self, path: str) -> SetBy | None:
        return self.entries[path].set_by if path in self.entries else None

    def set_by_job(self, path: str) -> bool:
        """Whether one of the job's hyperparameters set it."""
        return self.set_by(path) is SetBy.HYPERPARAMETER

    def set_by_user(self, path: str) -> bool:
        """Whether the job chose the value, or a preset of the user's own did."""
        return self.set_by(path) in (SetBy.HYPERPARAMETER, SetBy.USER_PRESET)

    def set_by_base_preset(self, path: str) -> bool:
        """Whether nobody chose the value for this task."""
        return self.set_by(path) is SetBy.BASE_PRESET

    def with_notices(self, *notices: str) -> Self:
        return replace(self, notices=tuple(dict.fromkeys((*self.notices, *notices))))

    def without_secrets(self) -> Self:
        """The Plan as it may be shown, stored or compared with a stored one."""
        entries = {path: entry.without_secrets(path) for path, entry in self.entries.items()}
        return replace(self, entries=entries, notices=tuple(map(scrub, self.notices)))

    def to_json(self, decided_here: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """What `plan --json` prints. It shows what this machine decided in place of an `auto`."""
        shown = self.without_secrets()
        settings = {
            path: {"value": entry.published, "source": entry.source, "from": entry.origin}
            for path, entry in shown.entries.items()
        }
        fast_path = settings["fast_path"]
        fast_path["value"] = {"true": True, "false": False}.get(fast_path["value"], "auto")
        for path, value in (decided_here or {}).items():
            if settings[path]["value"] != value:
                settings[path] = {"value": value, "source": "machine", "from": None}
        return {"preset": self.preset, "settings": settings, "notices": list(shown.notices)}

    def to_stored(self, decided_here: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """What a checkpoint keeps: the values as they were asked for, and just what set each.

        What the machine decided is kept beside them, only ever to be shown.
        """
        stored = self.to_json()
        for path, entry in self.without_secrets().entries.items():
            stored["settings"][path] |= {
                "value": entry.published,
                "set_by": entry.set_by.name.lower(),
                **({"follows": entry.follows} if entry.follows else {}),
            }
        return stored | {"placement": dict(decided_here or {})}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        """Read what `to_stored` gave. A setting that was added since has its default."""
        entries = {
            path: Entry(
                with_infinities(entry["value"]),
                SetBy[entry["set_by"].upper()],
                entry["from"],
                entry.get("follows"),
            )
            for path, entry in stored["settings"].items()
        }
        for path, default in paths.defaults(entries["algorithm.name"].value).items():
            entries.setdefault(path, Entry(default, SetBy.DEFAULT))
        return cls(stored["preset"], entries, tuple(stored["notices"]), Request())


def without_stored_secrets(stored: Mapping[str, Any]) -> dict[str, Any]:
    """What `to_json` or `to_stored` gave, without any secret that an earlier release left in it."""
    settings = {}
    for path, entry in stored["settings"].items():
        given_as = entry.get("from") if entry.get("source") in ("hyperparameter", "link") else None
        settings[path] = entry | {"value": hide_setting(path, entry["value"], given_as)}
    return {**stored, "settings": settings, "notices": list(map(scrub, stored.get("notices", ())))}


class Draft(Plan):
    """A Plan that is still being resolved, whose settings may yet give way to each other."""

    def with_entry(self, path: str, entry: Entry) -> Self:
        return replace(self, entries={**self.entries, path: entry})

    def following(self, path: str, value: Any, cause: str) -> Self:
        """Set a value because of what the setting `cause` is."""
        return self.with_entry(path, Entry.linked(value, cause))

    def finished(self) -> Plan:
        return Plan(self.preset, self.entries, self.notices, self.request)
