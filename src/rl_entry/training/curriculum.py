"""The level of a curriculum. It follows from the counters, so a restart keeps it."""

from typing import TYPE_CHECKING

from rl_entry.config.cadence import Cadence
from rl_entry.config.schema import Settings

if TYPE_CHECKING:
    from rl_entry.training.budget import Counters


def level_of(settings: Settings, cadence: Cadence, counters: "Counters") -> float:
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
