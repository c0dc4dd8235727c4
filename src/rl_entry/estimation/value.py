"""A policy's estimated value, with all that its interval must allow for."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from rl_entry.evaluation.intervals import Outcome, estimate
from rl_entry.spaces.actions import Array

FEWEST_EFFECTIVE_ROWS = 100
MOST_UNSUPPORTED = 0.1  # the share of a policy's decisions that the log may know nothing of
_Z_SQUARED = 1.96**2


class Sides(NamedTuple):
    """Two distances from an estimate."""

    below: float = 0.0
    above: float = 0.0


@dataclass(frozen=True)
class Value:
    """The mean return of an episode. Subtracting two gives a paired difference."""

    mean: float
    influence: Array  # by independent group: its part of the sampling error. They add up to 0
    # How far one more row could move the mean. A rare large weight or reward leaves no trace in
    # the sampling error until it turns up.
    reach: Sides = field(default_factory=Sides)
    bias: Sides = field(default_factory=Sides)  # how far off the method itself may be
    limits: tuple[float, float] = (-math.inf, math.inf)  # that no return is beyond

    @classmethod
    def of(cls, scores: Array, groups: Array, reach: Sides, bias: Sides | None = None) -> Self:
        """The mean of a score for each episode. `groups` numbers their groups from 0."""
        mean = float(scores.mean())
        return cls(mean, np.bincount(groups, scores - mean) / len(scores), reach, bias or Sides())

    def __sub__(self, other: "Value") -> "Value":
        return Value(
            self.mean - other.mean,
            self.influence - other.influence,
            Sides(*map(max, self.reach, reversed(other.reach))),
            Sides(self.bias.below + other.bias.above, self.bias.above + other.bias.below),
        )

    @property
    def standard_error(self) -> float:
        groups = len(self.influence)
        return math.sqrt(np.square(self.influence).sum() * groups / max(groups - 1, 1))

    @property
    def margins(self) -> Sides:
        """The two halves of its 95% interval.

        Each solves margin² = z² (error² + margin · reach), as Wilson's (1927) interval does for a
        proportion: the further the truth is from the estimate, the more variance that implies.
        """
        usual = estimate(0.0, self.standard_error, max(len(self.influence), 2)).margin or 0.0
        shifts = (_Z_SQUARED * reach / 2 for reach in self.reach)
        pairs = zip(shifts, self.bias, strict=True)
        return Sides(*(float(shift + math.hypot(shift, usual) + bias) for shift, bias in pairs))

    @property
    def interval(self) -> list[float]:
        (below, above), (worst, best) = self.margins, self.limits
        return [float(max(self.mean - below, worst)), float(min(self.mean + above, best))]

    def outcome(self) -> Outcome:
        """What this difference shows."""
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "unclear"

    def in_slices(self, count: int) -> list[float]:
        """The estimate on each of that many separate slices of the groups. Their mean is its own.

        They stand in for episodes wherever policies are raced or compared.
        """
        slices = np.arange(len(self.influence)) % count
        return list((self.mean + count * np.bincount(slices, self.influence, count)).tolist())


@dataclass(frozen=True)
class Assessment:
    """What a log says of one policy."""

    value: Value
    effective_rows: float  # as many rows of the policy's own would tell as much
    doubts: list[str]  # why the log cannot tell; none if it can
    figures: dict[str, Any] = field(default_factory=dict)  # for summary.json


def effective_rows(weights: Array) -> float:
    """Kish's (1965) effective sample size."""
    return float(weights.sum() ** 2 / (np.square(weights).sum() or 1.0))


def support_doubts(effective: float, unsupported: float, *, is_deterministic: bool) -> list[str]:
    """The reasons, if any, why a log holds too little of what a policy would do."""
    doubts = []
    if is_deterministic:
        doubts.append(
            "the logging policy is deterministic, or nearly so, so the log does not show what "
            "another action would have earned"
        )
    if unsupported > MOST_UNSUPPORTED:
        doubts.append(
            f"there is too little overlap: in about {unsupported:.0%} of its decisions the model "
            "takes an action that the logging policy hardly ever took there"
        )
    if effective < FEWEST_EFFECTIVE_ROWS:
        doubts.append(
            f"its effective sample size is {effective:,.0f} rows, and it takes "
            f"{FEWEST_EFFECTIVE_ROWS}"
        )
    return doubts
