"""What is counted of episodes: returns, steps and the user's own figures."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rl_entry.core.errors import EnvironmentFault, shortened


@dataclass(frozen=True)
class Episode:
    returns: Mapping[str, float]  # by agent, in the environment's own rewards
    simulator_steps: int
    info: Mapping[str, float] = field(default_factory=dict)  # by key of `env.info_metrics`
    is_cut: bool = False  # by evaluation, as it had no end

    @property
    def total(self) -> float:
        return sum(self.returns.values())


@dataclass
class Tally:
    finished: list[Episode] = field(default_factory=list)
    decisions: int = 0
    simulator_steps: int = 0


class InfoMetrics:
    """Follows the keys of `env.info_metrics` through one episode."""

    def __init__(self, wanted: Mapping[str, str]) -> None:
        self._wanted = wanted
        self._totals: dict[str, tuple[float, int]] = {}

    def add(self, infos: Iterable[Any]) -> None:
        """Takes the info of one simulator step, from each agent that has one."""
        infos = [info for info in infos if isinstance(info, Mapping)]
        for key, how in self._wanted.items():
            if values := [_number(key, info[key]) for info in infos if info.get(key) is not None]:
                total, count = (0.0, 0) if how == "last" else self._totals.get(key, (0.0, 0))
                self._totals[key] = total + sum(values), count + len(values)

    def result(self) -> dict[str, float]:
        return {
            key: total if self._wanted[key] == "sum" else total / count
            for key, (total, count) in self._totals.items()
        }


def mean_info(episodes: Sequence[Episode]) -> dict[str, float]:
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    return {key: fmean(e.info[key] for e in episodes if key in e.info) for key in keys}


def have_one_sum(episodes: Sequence[Episode]) -> bool:
    """Whether the agents' returns add up to the same in each, as in a zero-sum game."""
    size = max((abs(x) for episode in episodes for x in episode.returns.values()), default=0)
    return all(abs(episode.total - episodes[0].total) <= 1e-6 * size for episode in episodes)


def finite_number(value: Any) -> float | None:
    """From a number or an array of one. None for anything else."""
    try:
        number = float(value if isinstance(value, float | int) else np.asarray(value).item() + 0)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _number(key: str, value: Any) -> float:
    if (number := finite_number(value)) is None:
        raise EnvironmentFault(
            f"its info[{key!r}] is {shortened(value)}; rl.env.info_metrics needs one finite number"
        )
    return number
