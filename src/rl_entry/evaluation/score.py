"""The episodes that a policy has played, and their statistics."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rl_entry.core.events import PolicyScored
from rl_entry.envs.episode import Episode, mean_info
from rl_entry.envs.task import Task
from rl_entry.evaluation.intervals import mean_of, standard_error
from rl_entry.evaluation.recording import count_paths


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
    task: Task
    episodes: list[Episode] = field(default_factory=list)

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
        paths = count_paths(self.episodes)
        return {
            **statistics_of(self.returns, is_one_path=paths == 1),
            "paths": paths,
            "episodes": len(self.episodes),
            "episodes_cut": sum(episode.is_cut for episode in self.episodes),
            "returns": self.returns,
            **info_figures([episode.info for episode in self.episodes]),
        }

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
