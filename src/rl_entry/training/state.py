"""Everything that a job would need to go on."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rl_entry.config.callback_list import identity_of
from rl_entry.config.constraints import Constraint, constraints_of
from rl_entry.config.plan import Plan, SetBy
from rl_entry.config.schema import Settings
from rl_entry.core.events import Row
from rl_entry.data.replay import ReplayBuffer
from rl_entry.envs.episode import Episode
from rl_entry.envs.task import Task
from rl_entry.evaluation.compliance import Info, Violation
from rl_entry.platform import stopping
from rl_entry.policy.weights import Arrays, Drawing, Snapshot
from rl_entry.policy.writing import drawing_of
from rl_entry.preflight.environment import recipe_for
from rl_entry.spaces.layout import Spaces
from rl_entry.spaces.log_record import LogRecord
from rl_entry.training.budget import Counters, stop_reason
from rl_entry.training.curriculum import is_past_the_curriculum
from rl_entry.training.imitation import CopyProgress


def new_job_id() -> str:
    return secrets.token_hex(8)


@dataclass
class Utilization:
    """How much of the time of training an average worker has spent on rollouts."""

    busy_seconds: float = 0.0
    seconds: float = 0.0

    @property
    def share(self) -> float | None:
        return round(min(self.busy_seconds / self.seconds, 1.0), 3) if self.seconds else None

    def add(self, busy_seconds: float, seconds: float) -> None:
        self.busy_seconds += busy_seconds
        self.seconds += seconds


@dataclass
class TrainingState:
    """A training's weights, counters and history, always as of the end of an iteration."""

    plan: dict[str, Any]  # as `Plan.to_stored` gives it
    policy_of: Mapping[str, str] = field(default_factory=dict)
    spaces: Mapping[str, Spaces] = field(default_factory=dict)
    log: LogRecord | None = None  # that it learns from
    earlier_logs: Sequence[LogRecord] = ()  # that the models which it descends from learned from
    job_id: str = field(default_factory=new_job_id)
    counters: Counters = field(default_factory=Counters)
    latest: Mapping[str, Arrays] = field(default_factory=dict)
    # The latest weights are due for evaluation, which has not begun.
    awaits_evaluation: bool = False
    candidate: Snapshot | None = None  # weights whose evaluation has begun, and not ended
    best: Snapshot | None = None
    best_return: float | None = None  # None until `best` has been scored
    # By episode, as far as they are known. One that crashed has None.
    best_returns: list[float | None] = field(default_factory=list)
    best_infos: list[Info] = field(default_factory=list)  # of those episodes, with constraints
    evaluation_steps: int = 0  # simulator steps that periodic evaluation has played
    evaluation_crashes: int = 0  # episodes that its candidates have lost
    was_cut: bool = False  # whether an episode of theirs had no end, since the job last started
    history: list[Row] = field(default_factory=list)
    recent_episodes: list[Episode] = field(default_factory=list)
    restarts: list[int] = field(default_factory=list)  # the env steps at which it was continued
    seconds_spent: dict[str, float] = field(default_factory=dict)  # by activity
    simulators: Utilization = field(default_factory=Utilization)
    replay: dict[str, ReplayBuffer] = field(default_factory=dict)
    ended_by_callback: str | None = None  # the one that asked to end with the latest iteration
    callback_failures: list[str] = field(default_factory=list)  # since the job last started
    copying: CopyProgress | None = None  # if it started from a rule
    examples: dict[str, Arrays] = field(default_factory=dict)  # of that rule, while it is needed

    @property
    def logs(self) -> list[LogRecord]:
        """Every log that its weights have learned from."""
        return [*self.earlier_logs, *filter(None, [self.log])]

    @property
    def return_mean(self) -> float | None:
        return self.history[-1]["return_mean"] if self.history else None

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        has_any = any(path.startswith("constraints.") for path in self.plan.get("settings", ()))
        return constraints_of(self.stored_plan().settings) if has_any else ()

    @property
    def return_within_bounds(self) -> float | None:
        """What `stop.return_mean` is compared with: None while training violates a constraint."""
        if not (self.history and self.stored("stop.return_mean") is not None):
            return self.return_mean
        infos = [episode.info for episode in self.recent_episodes]
        return None if Violation.of(self.constraints, infos) else self.return_mean

    @property
    def selected_infos(self) -> list[Info]:
        """The figures of the policy that is exported: in evaluation, or else in training."""
        if self.best_infos and self.selected() is self.best:
            return self.best_infos
        return [episode.info for episode in self.recent_episodes]

    @property
    def is_scored(self) -> bool:
        """Whether every evaluation that was due has ended."""
        return not (self.candidate or self.awaits_evaluation)

    @property
    def drawing(self) -> Drawing:
        """How its policies draw their actions, if they do."""
        return drawing_of(self.stored_plan())

    @property
    def is_team_after_all(self) -> bool:
        """Whether agents that were taken for opponents have learned to raise their combined return.

        The first episodes are close to random play, in which that return never changed.
        """
        set_by = self.plan["settings"].get("evaluation.opponent", {}).get("set_by")
        rows = [row for row in self.history if row["return_mean"] is not None]
        if not (rows and set_by == SetBy.ENVIRONMENT.name.lower()):
            return False
        sizes = (
            abs(value) for episode in self.recent_episodes for value in episode.returns.values()
        )
        highest_sum = rows[0]["return_max"] + 1e-3 * max(sizes, default=0) + 1e-9
        return any(row["return_mean"] > highest_sum for row in rows)

    def stop_reason(self, settings: Settings) -> str | None:
        """The `stop.*` rule that is met, or else "callback" if one has ended training.

        A callback counts only while the job still names it.
        """
        is_ended = self.ended_by_callback in [identity_of(entry) for entry in settings.callbacks]
        # A curriculum's easier episodes do not show that a goal is met.
        is_telling = is_past_the_curriculum(settings, self.history, len(self.recent_episodes))
        return_mean = self.return_within_bounds if is_telling else None
        by_rule = stop_reason(settings, self.counters, return_mean)
        return by_rule or ("callback" if is_ended else None)

    def stored(self, path: str) -> Any:
        """The value of one of its settings."""
        return self.plan["settings"].get(path, {}).get("value")

    def stored_plan(self) -> Plan:
        return Plan.from_stored(self.plan)

    def task_for(self, plan: Plan, root: Path | None) -> Task:
        """The task that it was trained on, without making the environment."""
        return Task(
            recipe_for(plan, root),
            self.policy_of,
            self.spaces,
            log=self.log,
            earlier_logs=self.earlier_logs,
        )

    def last(self) -> Snapshot:
        """The latest weights, as a snapshot."""
        return Snapshot(self.latest, self.counters.iterations, self.counters.env_steps)

    def without_experience(self) -> "TrainingState":
        """The same state without what only further training needs, to send to another process."""
        return replace(self, replay={}, examples={})

    def is_rules_copy(self, snapshot: Snapshot | None) -> bool:
        """Whether these are the weights with which copying `imitation.rule` ended."""
        return bool(snapshot and self.copying and snapshot.iteration == self.copying.iteration)

    def nominate_latest(self) -> None:
        """Make the latest weights the candidate."""
        with stopping.deferred():
            self.candidate, self.awaits_evaluation = self.last(), False

    def selected(self) -> Snapshot:
        """The policies to export: the best so far, or the latest if `export.select` says so.

        A starting model counts as the best only once it has been scored.
        """
        best = self.best if self.best_return is not None or self.is_rules_copy(self.best) else None
        if best and self.stored("export.select") == "best":
            return best
        if self.stored("export.actions") == "drawn":
            return replace(self.last(), drawing=self.drawing)
        return replace(self.last(), drawing=best.drawing if best else None)

    def spend(self, activity: str, seconds: float) -> None:
        """Add to the time that an activity has taken."""
        self.seconds_spent[activity] = self.seconds_spent.get(activity, 0.0) + seconds
