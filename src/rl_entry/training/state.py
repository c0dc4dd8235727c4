"""Everything that a job would need to go on."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_entry.config.plan import Plan
from rl_entry.core.events import Row
from rl_entry.data.replay import ReplayBuffer
from rl_entry.envs.episode import Episode
from rl_entry.envs.task import Task
from rl_entry.platform import stopping
from rl_entry.policy.weights import Arrays, Snapshot
from rl_entry.preflight.environment import recipe_for
from rl_entry.spaces.layout import Spaces
from rl_entry.training.budget import Counters


def new_job_id() -> str:
    return secrets.token_hex(8)


@dataclass
class TrainingState:
    """A training's weights, counters and history, always as of the end of an iteration."""

    plan: dict[str, Any]  # as `Plan.to_stored` gives it
    policy_of: Mapping[str, str] = field(default_factory=dict)
    spaces: Mapping[str, Spaces] = field(default_factory=dict)
    job_id: str = field(default_factory=new_job_id)
    counters: Counters = field(default_factory=Counters)
    latest: Mapping[str, Arrays] = field(default_factory=dict)
    # The latest weights are due for evaluation, which has not begun.
    awaits_evaluation: bool = False
    candidate: Snapshot | None = None  # weights whose evaluation has begun, and not ended
    best: Snapshot | None = None
    best_return: float | None = None
    best_returns: list[float] = field(default_factory=list)  # by episode, as far as they are known
    history: list[Row] = field(default_factory=list)
    recent_episodes: list[Episode] = field(default_factory=list)
    restarts: list[int] = field(default_factory=list)  # the env steps at which it was continued
    seconds_spent: dict[str, float] = field(default_factory=dict)  # by activity
    replay: dict[str, ReplayBuffer] = field(default_factory=dict)

    @property
    def return_mean(self) -> float | None:
        return self.history[-1]["return_mean"] if self.history else None

    @property
    def is_scored(self) -> bool:
        """Whether every evaluation that was due has ended."""
        return not (self.candidate or self.awaits_evaluation)

    def stored(self, path: str) -> Any:
        """The value of one of its settings."""
        return self.plan["settings"].get(path, {}).get("value")

    def stored_plan(self) -> Plan:
        return Plan.from_stored(self.plan)

    def task_for(self, plan: Plan, root: Path | None) -> Task:
        """The task that it was trained on, without making the environment."""
        return Task(recipe_for(plan, root), self.policy_of, self.spaces)

    def last(self) -> Snapshot:
        return Snapshot(self.latest, self.counters.iterations, self.counters.env_steps)

    def nominate_latest(self) -> None:
        """Make the latest weights the candidate."""
        with stopping.deferred():
            self.candidate, self.awaits_evaluation = self.last(), False

    def selected(self) -> Snapshot:
        """The policies that are exported."""
        return self.best if self.best and self.stored("export.select") == "best" else self.last()

    def spend(self, activity: str, seconds: float) -> None:
        self.seconds_spent[activity] = self.seconds_spent.get(activity, 0.0) + seconds
