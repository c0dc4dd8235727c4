"""What one iteration advances, and the row of metrics that it leaves."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean

from rl_entry.core.events import Row
from rl_entry.envs.episode import Episode, Tally, mean_info
from rl_entry.envs.task import Task
from rl_entry.training.budget import Counters


@dataclass
class Iteration:
    """An iteration under way. None of it enters the TrainingState until it has ended."""

    counters: Counters
    episodes: list[Episode] = field(default_factory=list)
    schedules: dict[str, float] = field(default_factory=dict)  # of its last rollout
    options: dict[str, float] = field(default_factory=dict)  # likewise: those that are scheduled
    figures: dict[str, dict[str, float]] = field(default_factory=dict)  # by policy: its losses
    multipliers: dict[str, float] = field(default_factory=dict)  # by constraint, at its end
    of_copying: dict[str, float] = field(default_factory=dict)  # figures, while a rule is copied
    seconds_spent: Counter[str] = field(default_factory=Counter)
    busy_seconds: float = 0.0  # of an average worker that steps environments

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        self.seconds_spent[activity] += seconds  # type: ignore[assignment]
        self.counters.seconds += seconds

    def count(self, tally: Tally) -> None:
        self.counters.env_steps += tally.decisions
        self.counters.simulator_steps += tally.simulator_steps
        self.counters.episodes += len(tally.finished)
        self.episodes += tally.finished

    def row(self, recent: Sequence[Episode], task: Task) -> Row:
        """Its line of metrics.jsonl. Returns are those of the `recent` episodes."""
        counters, figures = self.counters, list(filter(None, self.figures.values()))
        returns = [episode.total for episode in recent]
        by_policy = [task.returns_by_policy(episode) for episode in recent]
        return {
            "iteration": counters.iterations,
            "env_steps": counters.env_steps,
            "simulator_steps": counters.simulator_steps,
            "episodes": counters.episodes,
            "seconds": round(counters.seconds, 3),
            "return_mean": _mean(returns),
            "return_min": min(returns, default=None),
            "return_max": max(returns, default=None),
            "episode_len_mean": _mean([episode.simulator_steps for episode in recent]),
            **self.schedules,
            **({"options": self.options} if self.options else {}),
            **self.of_copying,
            **{name: fmean(losses[name] for losses in figures) for name in (figures or [{}])[0]},
            **({"info": mean_info(recent)} if task.recipe.info_metrics else {}),
            **({"multipliers": self.multipliers} if self.multipliers else {}),
            "policies": {
                policy: {
                    "return_mean": _mean([each[policy] for each in by_policy if policy in each])
                }
                for policy in task.spaces
            },
        }


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
