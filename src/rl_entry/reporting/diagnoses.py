"""Signs in a job's curves that a setting held it back, each with the setting to try."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import TYPE_CHECKING

from rl_entry.core.events import Row
from rl_entry.reporting.trend import TrainingCurve, clear_gain
from rl_entry.reporting.verdict import number
from rl_entry.spaces.layout import Spaces
from rl_entry.training.budget import BOUNDS

if TYPE_CHECKING:
    from rl_entry.training.state import TrainingState

FEWEST_ROWS = 8  # a shorter curve shows nothing
RISING_SHARE = 0.1  # a return still rises if the last quarter made this share of its gain
COLLAPSED_SHARE = 0.1  # noise has collapsed below this share of what it started at
LEAST_EXPLAINED = 0.05  # a value function with less explained variance is of no use


def diagnoses(state: "TrainingState", *, is_good: bool) -> list[str]:
    """Say what may have held the job back, and which setting to try.

    For a good result, only a return that was still rising is reported. The other signs, little
    noise and returns that cannot be predicted, are also those of a policy that is as good as it can
    be.
    """
    if len(state.history) < FEWEST_ROWS:
        return []
    found = list(_still_rising(state))
    return found if is_good else [*found, *_noise_collapsed(state), *_values_unexplained(state)]


def _still_rising(state: "TrainingState") -> Iterator[str]:
    """Suggest twice the budget, if it ran out while the return was clearly rising."""
    rows, start = state.history, 3 * len(state.history) // 4
    limits = {name: state.stored(f"stop.{name}") or math.inf for name in BOUNDS}
    spent = [name for name, limit in limits.items() if getattr(state.counters, name) >= limit]
    if not (spent and (levels := TrainingCurve.of(state).change(start))):
        return
    before, last = levels
    gain = last.mean - min(_column(rows, "return_mean"))
    # The training return lags, and rises as the noise shrinks, so evaluation must agree.
    early, late = (_column(part, "evaluation_return_mean") for part in (rows[:start], rows[start:]))
    has_peaked = bool(early and late) and max(late) <= max(early)
    if clear_gain(before, last) > RISING_SHARE * gain and not has_peaked:
        yield (
            f"The return was still rising at the end: from {number(before.mean)} to "
            f"{number(last.mean)} in the last quarter of training. Try "
            f"rl.stop.{spent[0]}={2 * limits[spent[0]]:.12g}."
        )


def _noise_collapsed(state: "TrainingState") -> Iterator[str]:
    """Suggest an entropy bonus, if the entropy collapsed in the first third and stayed low."""
    rows = [row for row in state.history if row.get("entropy") is not None]
    if len(rows) < FEWEST_ROWS or state.stored("algorithm.entropy_coeff") is None:
        return
    if "log_std" in rows[0]:  # it follows a schedule, and is not learned
        return
    floor = _collapsed_entropy(list(state.spaces.values()), rows[0]["entropy"])
    third = len(rows) // 3
    collapse = next((row for row in rows[:third] if row["entropy"] < floor), None)
    if collapse and median(_column(rows[third:], "entropy")) < floor:
        bonus = max(5 * state.stored("algorithm.entropy_coeff"), 0.01)
        yield (
            f"The policy's noise collapsed early, by {collapse['env_steps']:,} env steps, so it "
            "stopped exploring. If a better policy exists, try "
            f"rl.algorithm.entropy_coeff={bonus:.3g} or a lower rl.algorithm.lr."
        )


def _collapsed_entropy(policies: Sequence[Spaces], first: float) -> float:
    """The entropy below which the noise counts as collapsed, given the first iteration's."""
    choices = fmean(sum(map(math.log, spaces.action.sizes)) for spaces in policies)
    if values := fmean(spaces.action.values for spaces in policies):
        # A normal distribution's entropy falls by log(k) where its noise becomes k times smaller.
        return first - choices + values * math.log(COLLAPSED_SHARE)
    # The start is a uniform choice, as the first update may have lowered the entropy already.
    # With a mask the number of legal options is unknown, so the first entropy has to do.
    return COLLAPSED_SHARE * (first if any(spaces.mask for spaces in policies) else choices)


def _values_unexplained(state: "TrainingState") -> Iterator[str]:
    """Suggest a remedy, if the value function predicted nothing in the second half."""
    explained = _column(state.history[len(state.history) // 2 :], "explained_variance")
    has_critic = state.stored("rllib.use_critic") is not False
    if not (explained and has_critic) or median(explained) >= LEAST_EXPLAINED:
        return
    scalings = ("env.normalize_rewards", "env.normalize_observations")
    remedy = (
        "a lower rl.algorithm.gamma, or rl.env.frame_stack=4 if one observation shows too little"
    )
    if unused := [f"rl.{path}=true" for path in scalings if not state.stored(path)]:
        remedy = " and ".join(unused)
    yield (
        "The value function explains nothing of the returns: its explained variance was "
        f"{median(explained):.2f} in the second half of training. Try {remedy}."
    )


def _column(rows: Sequence[Row], name: str) -> list[float]:
    return [row[name] for row in rows if row.get(name) is not None]
