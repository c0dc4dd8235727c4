"""A simulator for a log of customers, whose columns are `tenure` and then `spend`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Customers(gym.Env):
    """Offer 1 pays if tenure is above spend, and offer 2 otherwise. It insists on a legal one.

    As a Dict, Gymnasium sorts `spend` first. With `is_masked`, one offer is ruled out at each step.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, is_dict=False, is_masked=False):
        self.is_dict, self.is_masked, number = is_dict, is_masked, spaces.Box(0, 1, (1,))
        self.observation_space = (
            spaces.Dict({"tenure": number, "spend": number}) if is_dict else spaces.Box(0, 1, (2,))
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._seen()

    def step(self, action):
        assert self.mask[action], "an offer was made that is ruled out"
        reward, self.steps = float(action == 1 + (self.row[0] <= self.row[1])), self.steps + 1
        observation, info = self._seen()
        return observation, reward, self.steps == 10, False, info

    def _seen(self):
        row = self.row = self.np_random.random(2, np.float32)
        self.mask = self.np_random.permutation([1, 1, 1 - self.is_masked])
        observation = {"tenure": row[:1], "spend": row[1:]} if self.is_dict else row
        return observation, {"action_mask": self.mask} if self.is_masked else {}
