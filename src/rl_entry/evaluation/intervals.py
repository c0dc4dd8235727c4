"""Means and differences with their 95% confidence intervals, by Student's t."""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

Outcome = Literal["better", "worse", "unclear"]

FEWEST_EPISODES = 5  # with fewer, a run of wins is too likely by luck alone
FEWEST_SEEDS = 2
_RISK = 0.05  # that an interval misses the truth
_ROUNDING = 1e-12  # values that are this close, relatively, differ only by rounding
_MOST_FREEDOM = 1000  # beyond it, t changes by less than 0.2%


@dataclass(frozen=True)
class Estimate:
    """A mean, or a difference of means, and how far from it the truth may lie."""

    mean: float
    margin: float | None  # half of the interval; None for a single value
    count: int  # of the values behind it

    @property
    def interval(self) -> list[float] | None:
        """Its 95% interval. Values that are all the same give none, as they show no spread."""
        if self.margin is None or self.margin <= _ROUNDING * abs(self.mean):
            return None
        return [self.mean - self.margin, self.mean + self.margin]

    @property
    def is_open(self) -> bool:
        """Whether more episodes might change the sign of this difference."""
        return self.margin is not None and abs(self.mean) < self.margin

    def outcome(self, fewest: int = FEWEST_EPISODES) -> Outcome:
        """What this difference shows, if it rests on at least `fewest` values."""
        if self.count < fewest or self.margin is None or abs(self.mean) <= self.margin:
            return "unclear"
        return "better" if self.mean > 0 else "worse"

    def among(self, players: int) -> Self:
        """Widen a difference so that it holds for all pairs of that many players at once.

        The best of ten equal players is often far ahead of the worst. This is Bonferroni's
        correction.
        """
        return self.at_risk(_RISK / math.comb(players, 2))

    def at_risk(self, risk: float) -> Self:
        """The same estimate, with an interval that misses the truth only that often."""
        if not self.margin:
            return self
        freedom = self.count - 1
        return replace(self, margin=self.margin * _t(freedom, risk) / _t(freedom))


def standard_error(values: Sequence[float]) -> float | None:
    """The standard error of their mean. None for fewer than two."""
    return statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def estimate(mean: float, error: float | None, count: int) -> Estimate:
    """The mean of `count` values, given its standard error."""
    return Estimate(mean, None if error is None else _t(count - 1) * error, count)


def mean_of(values: Sequence[float]) -> Estimate:
    return estimate(statistics.fmean(values), standard_error(values), len(values))


def paired_lead(values: Sequence[float], others: Sequence[float]) -> Estimate:
    """The mean difference over the episodes that both have played. Shared luck cancels out."""
    return mean_of(
        [
            0.0 if math.isclose(value, other, rel_tol=_ROUNDING) else value - other
            for value, other in zip(values, others, strict=False)
        ]
    )


def unpaired_lead(values: Sequence[float], others: Sequence[float]) -> Estimate:
    """The difference between the means of two unrelated samples."""
    return difference(mean_of(values), mean_of(others))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """The first mean less the second, which is unrelated to it, with Welch's (1947) interval."""
    lead, count = first.mean - second.mean, min(first.count, second.count)
    if first.margin is None or second.margin is None:
        return Estimate(lead, None, count)
    errors = first.margin / _t(first.count - 1), second.margin / _t(second.count - 1)
    if (error := math.hypot(*errors)) == 0:
        return Estimate(lead, 0.0, count)
    freedom = 1 / sum(
        (part / error) ** 4 / (mean.count - 1)
        for part, mean in zip(errors, (first, second), strict=True)
    )
    return Estimate(lead, _t(max(int(freedom + 1e-9), 1)) * error, count)


def lead_over_seeds(
    seeds: Sequence[Sequence[float]], others: Sequence[Sequence[float]], *, is_paired: bool = True
) -> Estimate:
    """How far one way to train is ahead of another, given each seed's returns by episode.

    The seeds of a job play the same episodes, so their spread does not show the luck of those.
    The interval therefore allows for both. A side with one row, such as a baseline, is a fixed
    player. `is_paired` says that the two sides played the same episodes too.
    """
    if is_paired:
        shared = min(map(len, (*seeds, *others)))
        seeds, others = ([row[:shared] for row in side] for side in (seeds, others))
    lead = paired_lead if is_paired else unpaired_lead
    over_episodes = lead(mean_by_episode(seeds), mean_by_episode(others))
    by_seed = [mean_of(list(map(statistics.fmean, side))) for side in (seeds, others)]
    varying = [mean for mean in by_seed if mean.count > 1]
    if not varying:
        return over_episodes
    over_seeds = difference(*varying) if len(varying) == 2 else varying[0]
    if over_episodes.margin is None:
        return Estimate(over_episodes.mean, None, over_seeds.count)
    margin = math.hypot(over_seeds.margin or 0.0, over_episodes.margin)
    return Estimate(over_episodes.mean, margin, over_seeds.count)


def mean_by_episode(seeds: Sequence[Sequence[float]]) -> list[float]:
    """The mean over seeds of each episode that all of them played."""
    return [statistics.fmean(returns) for returns in zip(*seeds, strict=False)]


@functools.cache
def _t(freedom: int, risk: float = _RISK) -> float:
    """The value that Student's t exceeds, on either side, with that probability."""
    freedom, low, high = min(freedom, _MOST_FREEDOM), 0.0, math.pi / 2
    for _ in range(45):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, freedom) < 1 - risk else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _t_within(angle: float, freedom: int) -> float:
    """The probability that |t| < sqrt(freedom) tan(angle): Abramowitz and Stegun, 26.7.3 and 4."""
    is_odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine**is_odd
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    series = math.sin(angle) * total
    return 2 / math.pi * (angle + series) if is_odd else series
