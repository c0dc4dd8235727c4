"""The Plan: every setting of a job, where it came from, and what the user should know."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

from rl_entry.config import paths
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.algorithms.spec import AlgorithmSpec
from rl_entry.config.decoding import jsonable
from rl_entry.config.facts import Facts
from rl_entry.config.request import Request
from rl_entry.config.schema import Settings
from rl_entry.core.errors import shortened

Source = Literal["default", "preset", "hyperparameter", "link", "machine"]
MODEL = "the starting model"  # the origin of what a job inherits from one


@dataclass(frozen=True)
class Entry:
    value: Any
    source: Source
    origin: str | None = None  # the key as typed, a link's source path, or a preset's name

    @property
    def published(self) -> Any:
        return jsonable(self.value)

    def described(self, path: str) -> str:
        """The setting as the user would recognise it, for messages."""
        value = shortened(self.value)
        if self.source == "hyperparameter":
            return f"{shortened(self.origin)}={value}"
        if self.origin == MODEL:
            return f"rl.{path}={value} (from {self.origin})"
        where = {"preset": f"preset {self.origin}", "link": f"linked to {self.origin}"}
        return f"rl.{path}={value} ({where.get(self.source, self.source)})"


@dataclass(frozen=True)
class Plan:
    preset: str
    entries: Mapping[str, Entry]
    notices: tuple[str, ...]
    request: Request  # what it was resolved from, so that a search can resolve it again

    @cached_property
    def settings(self) -> Settings:
        return self.algorithm.settings.model_validate(paths.nest(self.values))

    @property
    def algorithm(self) -> AlgorithmSpec:
        return ALGORITHMS[self.entries["algorithm.name"].value]

    def facts(self, path: str) -> Facts:
        return paths.facts(self.entries["algorithm.name"].value, path)

    def paths_where(self, fact: str) -> list[str]:
        return [path for path in self.entries if getattr(self.facts(path), fact)]

    @property
    def values(self) -> dict[str, Any]:
        return {path: entry.value for path, entry in self.entries.items()}

    def described(self, path: str) -> str:
        return self.entries[path].described(path)

    def set_by_base_preset(self, path: str) -> bool:
        """By the algorithm's preset for any environment, so that nobody chose it for this task."""
        return self.entries[path].origin == str(self.entries["algorithm.name"].value).lower()

    def set_by_job(self, path: str) -> bool:
        return path in self.entries and self.entries[path].source == "hyperparameter"

    def with_value(
        self, path: str, value: Any, source: Source = "machine", origin: str | None = None
    ) -> Self:
        return replace(self, entries={**self.entries, path: Entry(value, source, origin)})

    def with_notices(self, *notices: str) -> Self:
        return replace(self, notices=tuple(dict.fromkeys((*self.notices, *notices))))

    def to_json(self) -> dict[str, Any]:
        settings = {
            name: {"value": _published(path, entry), "source": entry.source, "from": entry.origin}
            for path, entry in self.entries.items()
            for name in filter(None, (path, self.facts(path).formerly))
        }
        return {"preset": self.preset, "settings": settings, "notices": list(self.notices)}


def _published(path: str, entry: Entry) -> Any:
    if path == "fast_path":
        return {"true": True, "false": False}.get(entry.value, entry.value)
    return entry.published
