"""How far a job has come: its counters and its stop rules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rl_entry.config.cadence import Cadence
from rl_entry.config.plan import Plan, SetBy
from rl_entry.config.resolve import resolve
from rl_entry.config.schema import Settings
from rl_entry.core.events import Row
from rl_entry.envs.pace import SLOW_STEP_SECONDS
from rl_entry.evaluation.intervals import FEWEST_EPISODES


@dataclass
class Counters:
    """How much has been trained. They are named as the `stop.*` settings that bound them."""

    iterations: int = 0
    env_steps: int = 0
    simulator_steps: int = 0
    episodes: int = 0
    seconds: float = 0.0


BOUNDS = ("env_steps", "iterations", "episodes", "seconds")

# On a slow simulator, periodic evaluation gets these settings.
_SHARE = "evaluation.max_share"
_FOR_SLOW_SIMULATORS = {_SHARE: 0.25, "evaluation.episodes": FEWEST_EPISODES}
_PERIODS = ("schedule.evaluate_every_env_steps", "schedule.evaluate_every_episodes")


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


def may_choose_drawn(settings: Settings) -> bool:
    """Whether evaluation decides between fixed and drawn actions. With few episodes it cannot."""
    return settings.export.actions == "auto" and settings.evaluation.episodes >= FEWEST_EPISODES


def with_evaluation_share(plan: Plan, seconds_per_step: float | None) -> Plan:
    """Bound periodic evaluation on a slow simulator, unless the job sets periods or episodes.

    A job that continues passes no `seconds_per_step`, and keeps what its first start found.
    """
    found = {
        path: value
        for path, value in plan.request.found.items()
        if path not in _FOR_SLOW_SIMULATORS
    }
    is_slow = _SHARE in plan.request.found
    if seconds_per_step is not None:
        is_slow = seconds_per_step >= SLOW_STEP_SECONDS
    unchosen = (SetBy.DEFAULT, SetBy.BASE_PRESET, SetBy.MODEL, SetBy.ENVIRONMENT)
    is_left_to_us = all(
        plan.set_by(path) in unchosen for path in (*_FOR_SLOW_SIMULATORS, *_PERIODS)
    )
    if is_slow and is_left_to_us:
        found |= _FOR_SLOW_SIMULATORS
        plan = plan.with_notices(
            "The environment is slow, so periodic evaluation plays at most a quarter of "
            f"training's steps (rl.{_SHARE})."
        )
    if found == plan.request.found:
        return plan
    return replace(resolve(replace(plan.request, found=found)), notices=plan.notices)


def evaluation_allowance(
    settings: Settings, counters: Counters, env_steps: int
) -> tuple[float, float]:
    """The simulator steps that periodic evaluation may play: by these env steps, and in all."""
    per_step = (settings.evaluation.max_share or math.inf) * settings.env.action_repeat
    expected = counters.env_steps / max(share_done(settings, counters), 1e-9)
    return per_step * env_steps, per_step * (settings.stop.env_steps or expected)


def share_done(settings: Settings, counters: Counters) -> float:
    """How far training has come towards its nearest bound, from 0 to 1."""
    return min(max(_shares(settings, counters).values()), 1.0)


def multiplier_progress(settings: Settings, counters: Counters) -> float:
    """The clock that the constraints' multipliers move by. It is the share of the budget.

    A budget may be far longer than learning needs, so 500 iterations count as at least a whole one.
    """
    return max(share_done(settings, counters), counters.iterations / 500)


def schedule_share(settings: Settings, counters: Counters) -> float:
    """How far schedules have moved, from 0 to 1.

    That is the share of `stop.env_steps`, or without it of the nearest bound.
    """
    return min(_shares(settings, counters).get("env_steps", share_done(settings, counters)), 1.0)
