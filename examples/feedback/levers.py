"""Levers whose odds are drawn anew for each episode, so only trying tells which one pays."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LEVERS, PULLS = 3, 20
GOOD_ODDS, POOR_ODDS = 0.9, 0.1


class Levers(gym.Env):
    """One lever pays 1 nine times in ten, and the others once. Only the pulls left are observed."""

    observation_space = spaces.Box(0, PULLS, (1,))
    action_space = spaces.Discrete(LEVERS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.good_lever, self.pulls_left = self.np_random.integers(LEVERS), PULLS
        return np.float32([self.pulls_left]), {}

    def step(self, action):
        odds = GOOD_ODDS if action == self.good_lever else POOR_ODDS
        reward = float(self.np_random.random() < odds)
        self.pulls_left -= 1
        return np.float32([self.pulls_left]), reward, self.pulls_left == 0, False, {}
