"""How far a job has come: its counters and its stop rules."""

from dataclasses import dataclass

from rl_entry.config.schema import Settings


@dataclass
class Counters:
    """How much has been trained. They are named as the `stop.*` settings that bound them."""

    iterations: int = 0
    env_steps: int = 0
    simulator_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0


BOUNDS = ("env_steps", "iterations", "episodes", "seconds")
TIMED_OUT = "timed out"  # the stop reason of a trial whose search has run out of time
_MULTIPLIER_ITERATIONS = 500


def _shares(settings: Settings, counters: Counters) -> dict[str, float]:
    """By each bound that the job sets: the share of it that has been used up."""
    limits = {bound: getattr(settings.stop, bound) for bound in BOUNDS}
    return {bound: getattr(counters, bound) / limit for bound, limit in limits.items() if limit}


def stop_reason(settings: Settings, counters: Counters, return_mean: float | None) -> str | None:
    """The name of the first `stop.*` rule that is met, if any is."""
    goal = settings.stop.return_mean
    if goal is not None and return_mean is not None and return_mean >= goal:
        return "return_mean"
    return next((bound for bound, share in _shares(settings, counters).items() if share >= 1), None)


def share_done(settings: Settings, counters: Counters) -> float:
    """How far training has come towards its nearest bound, from 0 to 1."""
    return min(max(_shares(settings, counters).values()), 1.0)


def multiplier_progress(settings: Settings, counters: Counters) -> float:
    """The clock that the constraints' multipliers move by. It is the share of the budget.

    A budget may be far longer than learning needs, so many iterations count as a whole one too.
    """
    return max(share_done(settings, counters), counters.iterations / _MULTIPLIER_ITERATIONS)


def schedule_share(settings: Settings, counters: Counters) -> float:
    """How far schedules have moved, from 0 to 1.

    That is the share of `stop.env_steps`, or without it of the nearest bound.
    """
    return min(_shares(settings, counters).get("env_steps", share_done(settings, counters)), 1.0)
