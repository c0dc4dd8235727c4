"""The episodes that a policy has played, and their statistics."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from rl_entry.core.errors import one_line
from rl_entry.core.events import PolicyScored
from rl_entry.envs.episode import Episode, mean_info
from rl_entry.envs.task import Task


def statistics_of(returns: Sequence[float]) -> dict[str, float | None]:
    if not returns:
        return dict.fromkeys(("return_mean", "return_std", "return_min", "return_max"))
    return {
        "return_mean": statistics.fmean(returns),
        "return_std": statistics.pstdev(returns),
        "return_min": min(returns),
        "return_max": max(returns),
    }


def standard_error(values: Sequence[float]) -> float | None:
    """Of their mean. None for fewer than two."""
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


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
            "return_stderr": standard_error(self.returns),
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

    def table(self) -> str:
        rows = list(self.by_policy().items())
        if self.task.is_multi_agent:
            rows.append(("all agents", self.overall()))
        width = max(len(name) for name, _ in [*rows, ("return", None)])
        columns = ("mean", "std", "min", "max")
        lines = [f"{'return':{width}}" + "".join(f" {column:>12}" for column in columns)]
        for name, own in rows:
            values = (own[f"return_{column}"] for column in columns)
            cells = ("-" if value is None else f"{value:.2f}" for value in values)
            lines.append(one_line(f"{name:{width}}" + "".join(f" {cell:>12}" for cell in cells)))
        return "\n".join(lines)
