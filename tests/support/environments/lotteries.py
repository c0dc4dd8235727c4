"""An environment in which no policy can do better than another."""

import gymnasium as gym
import numpy as np


class Lottery(gym.Env):
    """Two of some unseen prizes are on offer, ten times. Every policy earns 5."""

    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, prizes):
        self.prizes = prizes

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def action_masks(self):
        return np.ones(2, bool)

    def step(self, action):
        self.steps += 1
        prize = self.np_random.random(self.prizes)[action]
        return np.float32([self.steps / 10]), prize, self.steps == 10, False, {}
