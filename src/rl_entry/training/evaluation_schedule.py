"""When periodic evaluation is due, and how many steps it may play."""

import math
from collections.abc import Sequence
from dataclasses import replace

from rl_entry.config.cadence import EVALUATION_PERIODS, Cadence
from rl_entry.config.plan import Plan, SetBy
from rl_entry.config.resolve import resolve
from rl_entry.config.schema import Settings
from rl_entry.core.events import Row
from rl_entry.envs.pace import SLOW_STEP_SECONDS
from rl_entry.evaluation.intervals import FEWEST_EPISODES
from rl_entry.training.budget import Counters, share_done

# On a slow simulator, periodic evaluation gets these settings.
_SHARE = "evaluation.max_share"
_FOR_SLOW_SIMULATORS = {_SHARE: 0.25, "evaluation.episodes": FEWEST_EPISODES}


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
        plan.set_by(path) in unchosen for path in (*_FOR_SLOW_SIMULATORS, *EVALUATION_PERIODS)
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
