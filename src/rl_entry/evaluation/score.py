"""The episodes that a policy has played, and their statistics."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rl_entry.core.events import PolicyScored
from rl_entry.envs.episode import Episode, mean_info
from rl_entry.envs.task import Task
from rl_entry.evaluation.compliance import judged
from rl_entry.evaluation.intervals import Estimate, mean_of, paired_lead, standard_error
from rl_entry.evaluation.recording import count_paths


@dataclass(frozen=True)
class Crash:
    """In place of an episode that the simulator did not survive."""

    cause: str


Result = Episode | Crash


def lead_on_shared(
    values: Sequence[float | None], others: Sequence[float | None]
) -> Estimate | None:
    """The paired lead over the episodes that have a value on both sides. None if none has."""
    pairs = zip(values, others, strict=False)
    shared = [(value, other) for value, other in pairs if value is not None and other is not None]
    return paired_lead(*zip(*shared, strict=True)) if shared else None


def statistics_of(returns: Sequence[float], *, is_one_path: bool = False) -> dict[str, Any]:
    """The `return_*` figures. Replays of one path are one sample, which has no standard error."""
    if not returns:
        names = ("mean", "std", "min", "max", "stderr", "interval")
        return dict.fromkeys(f"return_{name}" for name in names)
    return {
        "return_mean": statistics.fmean(returns),
        "return_std": statistics.pstdev(returns),
        "return_min": min(returns),
        "return_max": max(returns),
        "return_stderr": None if is_one_path else standard_error(returns),
        "return_interval": mean_of(returns).interval,
    }


def info_figures(samples: Sequence[Mapping[str, float]]) -> dict[str, dict[str, Any]]:
    """The mean of each of `env.info_metrics` over episodes or seeds, its interval and range."""
    keys = dict.fromkeys(key for sample in samples for key in sample)
    by_key = {key: [sample[key] for sample in samples if key in sample] for key in keys}
    return {
        "info": {key: statistics.fmean(values) for key, values in by_key.items()},
        "info_interval": {key: mean_of(values).interval for key, values in by_key.items()},
        "info_min": {key: min(values) for key, values in by_key.items()},
        "info_max": {key: max(values) for key, values in by_key.items()},
    }


@dataclass
class Score:
    """The episodes that one contender has played on a task."""

    task: Task
    episodes: list[Episode] = field(default_factory=list)  # those that did not crash
    crashes: dict[int, str] = field(default_factory=dict)  # the causes, by the episode's number

    @classmethod
    def of(cls, task: Task, results: Sequence[Result]) -> Self:
        """From the results of the episodes 0, 1, 2 and so on."""
        crashes = {
            number: result.cause
            for number, result in enumerate(results)
            if isinstance(result, Crash)
        }
        return cls(task, [result for result in results if isinstance(result, Episode)], crashes)

    @property
    def returns_by_number(self) -> list[float | None]:
        """The returns, with None in the place of each episode that crashed."""
        returns, count = iter(self.returns), len(self.episodes) + len(self.crashes)
        return [None if number in self.crashes else next(returns) for number in range(count)]

    @property
    def crash_notice(self) -> str | None:
        if not self.crashes:
            return None
        return (
            f"{len(self.crashes)} of {len(self.returns_by_number)} final episodes crashed the "
            "environment, so the score is of the others."
        )

    @property
    def returns(self) -> list[float]:
        return [episode.total for episode in self.episodes]

    @property
    def return_mean(self) -> float | None:
        return statistics.fmean(self.returns) if self.episodes else None

    @property
    def cut_notice(self) -> str | None:
        if not (cut := [episode for episode in self.episodes if episode.is_cut]):
            return None
        return (
            f"{len(cut)} of {len(self.episodes)} evaluation episodes did not end, so they were cut "
            f"and scored at {cut[0].simulator_steps} steps. rl.env.max_episode_steps sets a limit."
        )

    def overall(self) -> dict[str, Any]:
        """The score as summary.json holds it."""
        paths = count_paths(self.episodes)
        return {
            **statistics_of(self.returns, is_one_path=paths == 1),
            "paths": paths,
            "episodes": len(self.episodes),
            "episodes_cut": sum(episode.is_cut for episode in self.episodes),
            "episodes_crashed": len(self.crashes),
            "returns": self.returns,
            **info_figures([episode.info for episode in self.episodes]),
            **self.compliance(),
        }

    def compliance(self) -> dict[str, Any]:
        """The `constraints` of summary.json, or nothing for a job that has none."""
        constraints, infos = self.task.recipe.constraints, [each.info for each in self.episodes]
        return {"constraints": judged(constraints, infos)} if constraints else {}

    def by_policy(self) -> dict[str, dict[str, Any]]:
        rows = [self.task.returns_by_policy(episode) for episode in self.episodes]
        is_one_path = count_paths(self.episodes) == 1
        return {
            policy: statistics_of(
                [row[policy] for row in rows if policy in row], is_one_path=is_one_path
            )
            for policy in self.task.spaces
        }

    def event(self, *, is_final: bool) -> PolicyScored:
        return PolicyScored(self.returns, is_final, mean_info(self.episodes))
