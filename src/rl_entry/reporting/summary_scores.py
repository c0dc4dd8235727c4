"""Questions that the verdict, the report and a comparison all ask of a score in summary.json.

A score there is the `evaluation`, one of the `baselines`, or one of the `repeats`.
"""

from collections.abc import Iterable, Mapping
from typing import Any

Figures = Mapping[str, Any]


def is_estimate(score: Figures) -> bool:
    """Whether it was estimated from a log, and not played."""
    return "estimate" in score


def log_cannot_tell(score: Figures) -> bool:
    """Whether it is an estimate that its log does not bear out. Such a score is not shown."""
    return bool(score.get("estimate", {}).get("cannot_tell"))


def further_margin(score: Figures) -> float:
    """What an estimate from a log may be off by, beyond what its samples show."""
    return float(score.get("estimate", {}).get("further_margin", 0.0))


def is_one_path(score: Figures) -> bool:
    """Whether its several episodes all replay one path, and so are a single sample."""
    return bool(score.get("paths") == 1 and len(score["returns"]) > 1)


def scored_seeds(repeats: Iterable[Figures]) -> list[Figures]:
    """The seeds that have a score, which one that failed lacks."""
    return [seed for seed in repeats if seed.get("returns")]
