"""How far a job has come: its counters and its stop rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from rl_entry.config.cadence import Cadence
from rl_entry.config.schema import Settings
from rl_entry.core.events import Row


@dataclass
class Counters:
    """How much has been trained. They are named as the `stop.*` settings that bound them."""

    iterations: int = 0
    env_steps: int = 0
    simulator_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0


BOUNDS = ("env_steps", "iterations", "episodes", "seconds")


def _shares(settings: Settings, counters: Counters) -> dict[str, float]:
    limits = {bound: getattr(settings.stop, bound) for bound in BOUNDS}
    return {bound: getattr(counters, bound) / limit for bound, limit in limits.items() if limit}


def stop_reason(settings: Settings, counters: Counters, return_mean: float | None) -> str | None:
    """The name of the first `stop.*` rule that is met, if any is."""
    goal = settings.stop.return_mean
    if goal is not None and return_mean is not None and return_mean >= goal:
        return "return_mean"
    return next((bound for bound, share in _shares(settings, counters).items() if share >= 1), None)


def ends_a_period(settings: Settings, cadence: Cadence, history: Sequence[Row]) -> bool:
    """Whether a period of evaluation ended in the latest iteration."""
    last, schedule = history[-1], settings.schedule
    before = history[-2] if len(history) > 1 else {"episodes": 0, "env_steps": 0}
    if period := schedule.evaluate_every_episodes:
        return bool(last["episodes"] // period > before["episodes"] // period)
    if schedule.train_every_episodes:  # so iterations differ in length
        period = schedule.evaluate_every_env_steps
        return bool(last["env_steps"] // period > before["env_steps"] // period)
    return bool(last["iteration"] % cadence.iterations_per_evaluation == 0)


def share_done(settings: Settings, counters: Counters) -> float:
    """How far training has come towards its nearest bound, from 0 to 1."""
    return min(max(_shares(settings, counters).values()), 1.0)


def schedule_share(settings: Settings, counters: Counters) -> float:
    """How far schedules have moved, from 0 to 1. A restart loses nothing, as counters tell it."""
    return min(_shares(settings, counters).get("env_steps", share_done(settings, counters)), 1.0)
