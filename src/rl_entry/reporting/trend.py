"""Whether the training return has changed by more than chance would change it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Self

from rl_entry.core.events import Row
from rl_entry.evaluation.intervals import Estimate, difference, estimate

if TYPE_CHECKING:
    from rl_entry.training.state import TrainingState

FEWEST_TO_JUDGE = 10  # episodes behind a point of the curve, and behind "solved"
USUAL_WINDOW = 100
RISK = 0.02  # of a trend in noise; under 5%, as t is only roughly right for wins and losses


@dataclass(frozen=True)
class TrainingCurve:
    """A job's rows of metrics, each of which sums up the last `window` training episodes."""

    rows: Sequence[Row] = ()
    window: int = USUAL_WINDOW

    @classmethod
    def of(cls, state: "TrainingState") -> Self:
        window = state.stored("rllib.metrics_num_episodes_for_smoothing")
        return cls(state.history, window or USUAL_WINDOW)

    def level(self, end: int) -> Estimate | None:
        """The mean return as it stood after `end` rows. None if too few episodes had ended.

        Where the window is short, it takes in earlier rows that share no episode. A row has no
        variance, but that is at most (max - mean)(mean - min) whatever the distribution (Bhatia
        and Davis 2000), so the interval errs on the wide side.
        """
        rows: list[Row] = []
        counts: list[int] = []
        for row in reversed(self.rows[:end]):
            is_apart = not rows or row["episodes"] <= rows[-1]["episodes"] - counts[-1]
            if is_apart and row["return_mean"] is not None:
                rows.append(row)
                counts.append(min(row["episodes"], self.window))
            if (total := sum(counts)) >= FEWEST_TO_JUDGE:
                mean = fmean([row["return_mean"] for row in rows], counts)
                squares = fmean([_most_square_distance(row, mean) for row in rows], counts)
                return estimate(mean, math.sqrt(squares / (total - 1)), total)
        return None

    def change(self, start: int | None = None) -> tuple[Estimate, Estimate] | None:
        """The levels after `start` rows, by default the first that has one, and at the end.

        None if too few episodes lie before or between them.
        """
        ends = range(1, len(self.rows)) if start is None else [start]
        for end in ends:
            if before := self.level(end):
                between = self.rows[-1]["episodes"] - self.rows[end - 1]["episodes"]
                after = self.level(len(self.rows))
                return (before, after) if after and between >= FEWEST_TO_JUDGE else None
        return None


def clear_gain(before: Estimate, after: Estimate) -> float:
    """The change from one level to another, or 0 if chance could explain it."""
    gain = difference(after, before).at_risk(RISK)
    is_rounding = math.isclose(before.mean, after.mean)
    return 0.0 if is_rounding or gain.outcome() == "unclear" else gain.mean


def _most_square_distance(row: Row, centre: float) -> float:
    """The most that the mean square distance of a row's episodes from `centre` can be."""
    mean: float = row["return_mean"]
    variance: float = (row["return_max"] - mean) * (mean - row["return_min"])
    return max(variance, 0.0) + (mean - centre) ** 2
