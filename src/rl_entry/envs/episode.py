"""What is counted of episodes: returns, steps and the user's own figures."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from rl_entry.config.constraints import Constraint
from rl_entry.core.errors import EnvironmentFault, shortened

SLACK_COLUMN = "slack"  # of a job with constraints; see `InfoMetrics.slack`
_EXTREMES: dict[str, Callable[[list[float]], float]] = {"min": min, "max": max}


@dataclass(frozen=True)
class Episode:
    """What one episode came to."""

    returns: Mapping[str, float]  # by agent, in the rewards that `evaluation.rewards` names
    simulator_steps: int
    info: Mapping[str, float] = field(default_factory=dict)  # by key of `env.info_metrics`
    is_cut: bool = False  # whether evaluation stopped it, because it seemed to have no end
    # The columns of a log, with a row for each decision, if evaluation was asked to keep them.
    decisions: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def total(self) -> float:
        return sum(self.returns.values())


@dataclass
class Tally:
    """The episodes that were finished and the steps that were taken in some stretch of play."""

    finished: list[Episode] = field(default_factory=list)
    decisions: int = 0
    simulator_steps: int = 0


class InfoMetrics:
    """Follows the keys of `env.info_metrics` through one episode."""

    def __init__(self, wanted: Mapping[str, str]) -> None:
        self._wanted = wanted  # by key: how its values are summarised
        # By key: the values' sum, or their extreme, and their number.
        self._totals: dict[str, tuple[float, int]] = {}

    def add(self, infos: Iterable[Any]) -> None:
        """Count one simulator step, given the info of each agent that has one."""
        infos = [info for info in infos if isinstance(info, Mapping)]
        for key, how in self._wanted.items():
            if values := [_number(key, info[key]) for info in infos if info.get(key) is not None]:
                total, count = (0.0, 0) if how == "last" else self._totals.get(key, (0.0, 0))
                combine = _EXTREMES.get(how, sum)
                total = combine([total, combine(values)]) if count else combine(values)
                self._totals[key] = total, count + len(values)

    def result(self) -> dict[str, float]:
        return {
            key: total / count if self._wanted[key] in ("last", "mean") else total
            for key, (total, count) in self._totals.items()
        }

    def slack(self, constraints: Sequence[Constraint]) -> list[float]:
        """For each constraint, what the episode has earned towards it so far. More is better.

        A step is credited with the change that it makes to this. For a `sum` that is the step's
        value, and for a `mean` its value's distance from the limit. For the others it is how far
        the step moved the episode's figure, which counts as at the limit until it first shows.
        """
        earned = []
        for constraint in constraints:
            total, count = self._totals.get(constraint.key, (0.0, 0))
            how = self._wanted[constraint.key]
            if how == "mean":
                total -= count * constraint.limit
            elif count and how != "sum":
                total = (total / count if how == "last" else total) - constraint.limit
            earned.append(constraint.sign * total)
        return earned


def mean_info(episodes: Sequence[Episode]) -> dict[str, float]:
    """The mean of each of `env.info_metrics`, over the episodes that showed it."""
    keys = dict.fromkeys(key for episode in episodes for key in episode.info)
    return {
        key: fmean(episode.info[key] for episode in episodes if key in episode.info) for key in keys
    }


def have_one_sum(episodes: Sequence[Episode]) -> bool:
    """Whether the agents' returns add up to the same in every episode, as in a zero-sum game."""
    returns = [value for episode in episodes for value in episode.returns.values()]
    tolerance = 1e-6 * max(map(abs, returns), default=0)
    return all(abs(episode.total - episodes[0].total) <= tolerance for episode in episodes)


def finite_number(value: Any) -> float | None:
    """A finite number, or an array of one, as a float. None for anything else."""
    try:
        # Adding 0 refuses text, which float() would parse.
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
