"""Gather what a Coach preset or a Ray experiment sets into a preset of ours."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from rl_entry.config import paths, presets
from rl_entry.config.algorithms.spec import between
from rl_entry.config.plan import Plan
from rl_entry.config.presets import Preset
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput, Problems, did_you_mean, shortened
from rl_entry.old_jobs.translation import OLD_NAMES, translate

# Coach and Ray had none of the links between periods.
_NO_LINKS = dict.fromkeys(("schedule.target_sync_env_steps", "schedule.evaluate_every_env_steps"))


@dataclass
class OldPreset:
    name: str
    file: str  # for messages
    algorithm: str = "PPO"
    defaults: dict[str, Any] = field(default_factory=dict)  # those of the old library
    settings: dict[str, Any] = field(default_factory=dict)
    # What follows from the budget. A restart with a larger one keeps these as they were.
    derived: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    _idle: dict[str, list[str]] = field(default_factory=dict)  # old names, by notice

    def take(self, old_path: str, value: Any) -> None:
        """Sends one of its settings through the tables of old names."""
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
        self._idle.setdefault(notice, []).append(old_path)

    def refuse(self, old_path: str, why: str) -> None:
        self.problems.append(f"{self.file}, {shortened(old_path)}: {why}")

    def _put(self, old_path: str, path: str, value: Any) -> None:
        having = paths.algorithms_with(path)
        if having and self.algorithm not in having:
            self.note(old_path, f"it has no effect, since {self.algorithm} has no {path}.")
            return
        if _has_other_keys(value):
            self.note(old_path, "the keys of its mappings become text.")
        # An unknown path is passed on, to be refused where hints are given.
        self.settings[path] = paths.coerce(self.algorithm, path, value) if having else value

    def plan(self, request: Request) -> Plan:
        """With the job's hyperparameters, as far as it is known yet."""
        return resolve_what_is_valid(replace(request, presets=self._chain(), problems=()))[0]

    def applied_to(self, request: Request) -> Request:
        idle = [f"{self.file}, {', '.join(names)}: {why}" for why, names in self._idle.items()]
        return replace(
            request,
            presets=self._chain(),
            notices=[*request.notices, *self.notices, *idle],
            problems=[*request.problems, *self.problems],
        )

    def _chain(self) -> list[Preset]:
        own = {"algorithm.name": self.algorithm, **self.settings}
        beneath = self.defaults | self.derived
        return [
            *presets.load(self.algorithm),
            Preset(f"{self.name} (implied)", beneath, {}, _NO_LINKS, is_shipped=True),
            Preset(self.name, {p: x for p, x in own.items() if p not in self.derived}, {}, {}),
        ]


def over_the_budget(first: float, last: float, steps: float, budget: int) -> tuple[float, float]:
    """A linear schedule's value at the budget, and the share of the budget that it takes."""
    steps = max(steps, 1)
    return last if budget >= steps else between(first, last, budget / steps), min(steps / budget, 1)


def _has_other_keys(value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(not isinstance(key, str) or _has_other_keys(x) for key, x in value.items())
    return isinstance(value, list | tuple) and any(map(_has_other_keys, value))
