"""Means with their 95% confidence intervals, by Student's t."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["better", "worse", "unclear"]

FEWEST_EPISODES = 5  # with fewer, a run of wins is too likely by luck alone
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)  # by degrees of freedom


@dataclass(frozen=True)
class Estimate:
    mean: float
    margin: float | None  # half of the interval; None for a single value
    count: int

    @property
    def interval(self) -> list[float] | None:
        return None if self.margin is None else [self.mean - self.margin, self.mean + self.margin]

    @property
    def is_open(self) -> bool:
        """Of a difference: whether more episodes might change its sign."""
        return self.margin is not None and abs(self.mean) < self.margin

    def outcome(self, fewest: int = FEWEST_EPISODES) -> Outcome:
        """Of a difference."""
        if self.count < fewest or self.margin is None or abs(self.mean) <= self.margin:
            return "unclear"
        return "better" if self.mean > 0 else "worse"


def standard_error(values: Sequence[float]) -> float | None:
    """Of their mean. None for fewer than two."""
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def mean_of(values: Sequence[float]) -> Estimate:
    error = standard_error(values)
    margin = None if error is None else _t(len(values) - 1) * error
    return Estimate(statistics.fmean(values), margin, len(values))


def paired_lead(values: Sequence[float], others: Sequence[float]) -> Estimate:
    """Over the episodes that both have played. Luck that they share cancels out."""
    return mean_of([a - b for a, b in zip(values, others, strict=False)])


def unpaired_lead(values: Sequence[float], others: Sequence[float]) -> Estimate:
    """Welch's (1947) interval."""
    lead, count = statistics.fmean(values) - statistics.fmean(others), min(len(values), len(others))
    first, second = standard_error(values), standard_error(others)
    if first is None or second is None:
        return Estimate(lead, None, count)
    if (error := math.hypot(first, second)) == 0:
        return Estimate(lead, 0.0, count)
    freedom = 1 / (
        (first / error) ** 4 / (len(values) - 1) + (second / error) ** 4 / (len(others) - 1)
    )
    return Estimate(lead, _t(max(int(freedom + 1e-9), 1)) * error, count)


def _t(freedom: int) -> float:
    """Beyond the table, two terms of the expansion in Abramowitz and Stegun, 26.7.5."""
    return _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.372 / freedom + 2.823 / freedom**2
