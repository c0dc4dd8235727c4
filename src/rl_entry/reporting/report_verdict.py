"""Whether a job learned, in words that claim no more than its numbers show."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rl_entry.core.events import Row
from rl_entry.envs.recipe import Recipe

FEWEST_EPISODES = 10  # behind a score, and at each end of the curve
STANDARD_ERRORS = 3.0
_WINDOW = 100  # the episodes that a row's return is the mean of


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "unclear", "bad"]
    headline: str
    reason: str


def verdict_of(summary: Mapping[str, Any], rows: Sequence[Row], recipe: Recipe | None) -> Verdict:
    threshold = _threshold(recipe) if recipe else None
    scores = [own["return_mean"] for own in summary["policies"].values()]
    if threshold is None or not scores or None in scores:
        return _without_a_threshold(summary, rows)
    mark = f"the environment's threshold of {number(threshold)}"
    if min(scores) >= threshold:
        if summary["evaluation"]["episodes"] < FEWEST_EPISODES:
            return _without_a_threshold(summary, rows)  # a few lucky episodes solve nothing
        who = "Every policy" if len(scores) > 1 else "The model"
        return Verdict("good", "Solved", f"{who} reaches {mark}.")
    trend, who = _without_a_threshold(summary, rows), "A policy" if scores[1:] else "The model"
    return Verdict(
        "unclear" if trend.tone == "good" else trend.tone,
        f"{trend.headline}, but not solved" if trend.tone == "good" else trend.headline,
        f"{trend.reason} {who} is still below {mark}.",
    )


def number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.2f}".removesuffix(".00") if 1 <= abs(value) < 1e12 else f"{value:.3g}"


def _threshold(recipe: Recipe) -> float | None:
    """It only holds for the environment as it is registered."""
    spec = recipe.spec
    if spec is None or recipe.config:
        return None
    is_unchanged = recipe.max_episode_steps in (None, spec.max_episode_steps)
    return spec.reward_threshold if is_unchanged else None


def _without_a_threshold(summary: Mapping[str, Any], rows: Sequence[Row]) -> Verdict:
    if rows:
        return _trend(rows)
    if summary["evaluation"]["episodes"]:
        return Verdict("unclear", "Evaluated", "The job scored a model, and trained nothing.")
    if best := summary.get("search", {}).get("best"):
        count = len(summary["search"]["trials"])
        return Verdict("good", f"Trial {best['number']} is the best", f"{count} trials finished.")
    return Verdict("unclear", "No result yet", "The job was stopped before it had one.")


def _trend(rows: Sequence[Row]) -> Verdict:
    first, last = next((r for r in rows if r["episodes"] >= FEWEST_EPISODES), None), rows[-1]
    if first is None or last["episodes"] < first["episodes"] + FEWEST_EPISODES:
        reason = f"Training ended at iteration {len(rows)}, after {last['episodes']:,} episodes."
        return Verdict("unclear", "Too short to tell", reason)
    before, after = first["return_mean"], last["return_mean"]
    change = f"from {number(before)} to {number(after)}"
    noise = STANDARD_ERRORS * math.hypot(_standard_error(first), _standard_error(last))
    if after - before > noise:
        return Verdict("good", "It learned", f"The training return rose {change}.")
    if before - after > noise:
        return Verdict("bad", "It got worse", f"The training return fell {change}.")
    reason = f"The training return went {change}, which chance could explain."
    return Verdict("bad", "No clear learning", reason)


def _standard_error(row: Row) -> float:
    """A row has no deviation, but a quarter of the range comes near it."""
    deviation: float = (row["return_max"] - row["return_min"]) / 4
    return deviation / math.sqrt(min(row["episodes"], _WINDOW))
