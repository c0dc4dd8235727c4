"""The episodes that a policy has played, and their statistics."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rl_entry.core.events import PolicyScored
from rl_entry.envs.episode import Episode, mean_info
from rl_entry.envs.task import Task
from rl_entry.evaluation.intervals import standard_error


def statistics_of(returns: Sequence[float]) -> dict[str, float | None]:
    if not returns:
        return dict.fromkeys(f"return_{name}" for name in ("mean", "std", "min", "max", "stderr"))
    return {
        "return_mean": statistics.fmean(returns),
        "return_std": statistics.pstdev(returns),
        "return_min": min(returns),
        "return_max": max(returns),
        "return_stderr": standard_error(returns),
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
        return {
            **statistics_of(self.returns),
            "episodes": len(self.episodes),
            "episodes_cut": sum(episode.is_cut for episode in self.episodes),
            "returns": self.returns,
            "info": mean_info(self.episodes),
        }

    def by_policy(self) -> dict[str, dict[str, Any]]:
        rows = [self.task.returns_by_policy(episode) for episode in self.episodes]
        return {p: statistics_of([row[p] for row in rows if p in row]) for p in self.task.spaces}

    def event(self, *, is_final: bool) -> PolicyScored:
        return PolicyScored(self.returns, is_final, mean_info(self.episodes))
