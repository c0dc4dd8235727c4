"""The level of a curriculum. It follows from the counters, so a restart keeps it."""

from collections.abc import Sequence

from rl_entry.config.cadence import Cadence
from rl_entry.config.options import scheduled_values
from rl_entry.config.schema import Settings
from rl_entry.core.events import Row
from rl_entry.training.budget import Counters


def level_of(settings: Settings, cadence: Cadence, counters: Counters) -> float:
    """The level, from 0 to 1, of the rollout that begins at these counters.

    It goes by the nearest bound of the budget, since that one ends the job. Where it is known how
    much the last rollout adds to a counter, that rollout is at 1, so training sees the final level.
    """
    episodes = settings.schedule.train_every_episodes
    last_stretch = {
        "env_steps": 0 if episodes else cadence.rollout_steps,
        "iterations": 1,
        "episodes": episodes or 0,
        "seconds": 0,
    }
    shares = [
        getattr(counters, bound) / (limit - stretch) if limit > stretch else 1.0
        for bound, stretch in last_stretch.items()
        if (limit := getattr(settings.stop, bound))
    ]
    return min(max(shares), 1.0)


def is_past_the_curriculum(settings: Settings, history: Sequence[Row], episodes: int) -> bool:
    """Whether that many of the latest episodes were at the final level. True with no schedule."""
    if not (final := scheduled_values(settings.env.options, 1.0)):
        return True
    for row in reversed(history):
        if row.get("options") != final:
            return False
        if history[-1]["episodes"] - row["episodes"] >= episodes:
            return True
    return False
