"""How episodes stand against a job's constraints: to rank policies by, and to report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, pstdev
from typing import Any, Literal, Self

from rl_entry.config.constraints import FEWEST_JUDGING_EPISODES, SIDES, Constraint
from rl_entry.evaluation.intervals import FEWEST_EPISODES, Outcome, mean_of

Info = Mapping[str, float]  # one episode's `env.info_metrics`
Finding = Literal["met", "unclear", "missed"]

_NO_FIGURE = 1e6  # the shortfall of a policy whose episodes never showed a figure


@dataclass(frozen=True, order=True)
class Violation:
    """How far a policy is from meeting the constraints. The lower one is preferred.

    `Violation()` is none at all, and is what every policy of a job without constraints has.
    """

    shortfall: float = 0.0  # how far its means lie outside, in shares of the limits, summed
    is_tight: bool = False  # they lie inside, but one by too little for a final score to show it

    def __bool__(self) -> bool:
        return bool(self.shortfall or self.is_tight)

    @classmethod
    def of(cls, constraints: Sequence[Constraint], infos: Sequence[Info]) -> Self:
        shortfall, is_tight = 0.0, False
        for constraint in constraints:
            if not (figures := figures_of(constraint.key, infos)):
                shortfall += _NO_FIGURE
                continue
            slack = constraint.slack(fmean(figures))
            shortfall += max(-slack, 0.0) / (abs(constraint.limit) or 1.0)
            is_tight |= slack < constraint.room(pstdev(figures))
        return cls(shortfall, is_tight and not shortfall)


def figures_of(key: str, infos: Iterable[Info]) -> list[float]:
    """One figure, from each episode that showed it."""
    return [info[key] for info in infos if key in info]


def may_comply(constraints: Sequence[Constraint], infos: Sequence[Info]) -> bool:
    """Whether more episodes might show every mean to be inside its bound."""
    return all(
        (figures := figures_of(constraint.key, infos))
        and constraint.slack(fmean(figures)) + (mean_of(figures).margin or 0.0) >= 0
        for constraint in constraints
    )


def is_in_doubt(constraints: Sequence[Constraint], infos: Sequence[Info]) -> bool:
    """Whether more episodes might change if the policy meets the constraints, with room."""
    if not may_comply(constraints, infos):
        return False
    for constraint in constraints:
        figures = figures_of(constraint.key, infos)
        if len(figures) < FEWEST_JUDGING_EPISODES or len(set(figures)) == 1:
            return True  # they may have missed what is rare
        spare = constraint.slack(fmean(figures)) - constraint.room(pstdev(figures))
        if spare < (mean_of(figures).margin or 0.0):
            return True
    return False


def judged(constraints: Sequence[Constraint], infos: Sequence[Info]) -> dict[str, dict[str, Any]]:
    """By key: its part of `constraints` in summary.json."""
    results = {}
    for key in dict.fromkeys(constraint.key for constraint in constraints):
        figures = figures_of(key, infos)
        mean, interval = (fmean(figures), _interval(figures)) if figures else (None, None)
        bounds = [constraint for constraint in constraints if constraint.key == key]
        results[key] = result_for(bounds, mean, interval, len(figures))
    return results


def result_for(
    bounds: Sequence[Constraint],
    mean: float | None,
    interval: Sequence[float] | None,
    count: int,
    fewest: int = FEWEST_EPISODES,
) -> dict[str, Any]:
    """Judge the mean of `count` values by the bounds on one key.

    They are met only if the whole interval lies inside them, and missed if it lies outside one.
    """
    finding: Finding = "unclear"
    if mean is not None and count >= fewest:
        slacks = [[bound.slack(end) for end in interval or [mean]] for bound in bounds]
        if any(max(ends) < 0 for ends in slacks):
            finding = "missed"
        elif all(min(ends) >= 0 for ends in slacks):
            finding = "met"
    return {
        **{bound.side: bound.limit for bound in bounds},
        "mean": mean,
        "interval": interval,
        "episodes": count,
        "finding": finding,
        "is_met": finding == "met",
    }


def bounds_in(key: str, result: Mapping[str, Any]) -> list[Constraint]:
    """The bounds that one key's result was judged by."""
    return [Constraint(key, side, result[side]) for side in SIDES if side in result]


def finding_of(score: Mapping[str, Any]) -> Finding:
    """The worst finding of a score, as summary.json holds it. With no constraints, `met`."""
    findings = {result["finding"] for result in score.get("constraints", {}).values()}
    return "missed" if "missed" in findings else "unclear" if "unclear" in findings else "met"


def outcome_under_constraints(by_return: Outcome, finding: Finding, others: Finding) -> Outcome:
    """How a player stands against another, given their returns' outcome and their findings.

    One that meets the constraints is better than one that misses them, whatever their returns. A
    higher return decides nothing for a player that misses them, where the other may not.
    """
    if finding == others or "missed" not in (finding, others):
        return by_return
    by_constraints: Outcome = "worse" if finding == "missed" else "better"
    return (
        by_constraints if "met" in (finding, others) or by_return == by_constraints else "unclear"
    )


def _interval(figures: Sequence[float]) -> list[float] | None:
    """The mean's 95% interval. For a yes or no it is Wilson's: Student's is too narrow near 0."""
    if set(figures) != {0.0, 1.0}:
        return mean_of(figures).interval
    share, count, z = fmean(figures), len(figures), NormalDist().inv_cdf(0.975)
    centre = share + z**2 / (2 * count)
    margin = z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2))
    return [(centre + sign * margin) / (1 + z**2 / count) for sign in (-1, 1)]
