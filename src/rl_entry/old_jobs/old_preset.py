"""Gather what a Coach preset or a Ray experiment sets into a preset of ours."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rl_entry.config import paths, presets
from rl_entry.config.algorithms.spec import between
from rl_entry.config.links import LINKS
from rl_entry.config.plan import Plan
from rl_entry.config.presets import Preset
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput, Problems, did_you_mean, shortened
from rl_entry.old_jobs.translation import OLD_NAMES, translate

# Coach and Ray had none of the links between periods.
_NO_LINKS = dict.fromkeys(LINKS)


@dataclass
class OldPreset:
    """The settings, notices and problems that reading one old preset has found so far."""

    name: str
    file: str  # for messages
    algorithm: str = "PPO"
    defaults: dict[str, Any] = field(default_factory=dict)  # those of the old library
    settings: dict[str, Any] = field(default_factory=dict)
    # What follows from the budget. A restart with a larger one keeps these as they were.
    derived: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    _noted: dict[str, list[str]] = field(default_factory=dict)  # old names, by notice

    def take(self, old_path: str, value: Any) -> None:
        """Translate one of the old preset's settings, and keep the result or the problem."""
        with self.problems.gathered(f"{self.file}, {shortened(old_path)}={shortened(value)}: "):
            translation = translate(f"rl.{old_path}", value, self.algorithm)
            if translation is None:
                hint = did_you_mean(old_path, (name.removeprefix("rl.") for name in OLD_NAMES))
                raise BadInput(f"this has no counterpart here.{hint or ' Remove it'}")
            if translation.notice:
                self.note(old_path, translation.notice)
            for section, given in translation.settings.items():
                for path, item in paths.leaves(section, given):
                    self._put(old_path, path, item)

    def note(self, old_path: str, notice: str) -> None:
        """Give a notice about an old setting. Settings with the same notice share one line."""
        self._noted.setdefault(notice, []).append(old_path)

    def refuse(self, old_path: str, why: str) -> None:
        """Record why an old setting cannot be honoured."""
        self.problems.append(f"{self.file}, {shortened(old_path)}: {why}")

    def _put(self, old_path: str, path: str, value: Any) -> None:
        """Keep one translated setting, unless the algorithm does not have it."""
        algorithms = paths.algorithms_with(path)
        if algorithms and self.algorithm not in algorithms:
            self.note(old_path, f"it has no effect, since {self.algorithm} has no {path}.")
            return
        if _has_other_keys(value):
            self.note(old_path, "the keys of its mappings become text.")
        # An unknown path is passed on, to be refused where hints are given.
        self.settings[path] = paths.coerce(self.algorithm, path, value) if algorithms else value

    def plan(self, request: Request) -> Plan:
        """Resolve what has been read so far, with the job's hyperparameters over it."""
        return resolve_what_is_valid(replace(request, presets=self._chain(), problems=()))[0]

    def applied_to(self, request: Request) -> Request:
        """Return the request with this preset, its notices and its problems."""
        notes = [f"{self.file}, {', '.join(names)}: {why}" for why, names in self._noted.items()]
        return replace(
            request,
            presets=self._chain(),
            notices=[*request.notices, *self.notices, *notes],
            problems=[*request.problems, *self.problems],
        )

    def _chain(self) -> list[Preset]:
        """The presets, lowest first: the algorithm's, the old library's defaults, the user's."""
        written = {"algorithm.name": self.algorithm, **self.settings}
        implied = self.defaults | self.derived
        return [
            *presets.load(self.algorithm),
            Preset(f"{self.name} (implied)", implied, {}, _NO_LINKS, is_shipped=True),
            Preset(
                self.name,
                {path: value for path, value in written.items() if path not in self.derived},
                {},
                {},
            ),
        ]


def over_the_budget(first: float, last: float, steps: float, budget: int) -> tuple[float, float]:
    """A linear schedule's value at the budget, and the share of the budget that it takes."""
    steps = max(steps, 1)
    return last if budget >= steps else between(first, last, budget / steps), min(steps / budget, 1)


def _has_other_keys(value: Any) -> bool:
    """Whether any mapping within a value has a key that is not text."""
    if isinstance(value, Mapping):
        return any(not isinstance(key, str) or _has_other_keys(item) for key, item in value.items())
    return isinstance(value, list | tuple) and any(map(_has_other_keys, value))
