"""A bakery whose simulator knows the demand to come, which the baker never does."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

DAYS, FORESEEN = 30, 10
PRICE, COST = 3.0, 1.0
KEEPS = 0.5  # the share of unsold loaves that can still be sold the next day
BATCH = 5  # loaves for each step of the action


class Bakery(gym.Env):
    """Each morning, choose how much to bake. Demand drifts from day to day, and is noisy besides.

    With `shows_future=False`, the observation lacks the key `coming_demand`, as production's does.
    """

    def __init__(self, shows_future=True):
        sizes = {"stock": 1, "recent_demand": 3, "days_left": 1}
        sizes |= {"coming_demand": FORESEEN} if shows_future else {}
        self.observation_space = spaces.Dict(
            {key: spaces.Box(0, np.inf, (size,)) for key, size in sizes.items()}
        )
        self.action_space = spaces.Discrete(17)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        level, levels = self.np_random.normal(0, 0.4), []
        for _ in range(3 + DAYS + FORESEEN):
            level = 0.8 * level + self.np_random.normal(0, 0.24)
            levels.append(level)
        self.demand = 20 * np.exp(levels + self.np_random.normal(0, 0.3, len(levels)))
        self.day, self.stock = 0, 0.0
        return self.observe(), {}

    def step(self, action):
        baked = BATCH * action
        sold = min(self.stock + baked, self.demand[3 + self.day])
        self.stock = KEEPS * (self.stock + baked - sold)
        self.day += 1
        return self.observe(), float(PRICE * sold - COST * baked), self.day == DAYS, False, {}

    def observe(self):
        known = {
            "stock": [self.stock],
            "recent_demand": self.demand[self.day :][:3],
            "days_left": [DAYS - self.day],
            "coming_demand": self.demand[3 + self.day :][:FORESEEN],
        }
        return {key: np.float32(known[key]) for key in self.observation_space}


def as_lately(observation):
    """Fill the shelves to the mean demand of the last three days."""
    missing = observation["recent_demand"].mean() - observation["stock"][0]
    return int(np.clip(round(missing / BATCH), 0, 16))
