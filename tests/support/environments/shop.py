"""A shop that orders each day against a demand, with rules that stand in for trained models."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Shop(gym.Env):
    """Orders 0 to 100 against a demand near 60. With a `noise` of 0, it replays one history."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Box(0, 100, (1,))

    def __init__(self, days: int = 5, noise=3.0, fee=0.0):
        self.days, self.noise, self.fee = days, noise, fee

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.day += 1
        demand = self.np_random.normal(60, self.noise)
        profit = -abs(float(action[0]) - demand) - self.fee
        seen = np.float32([self.day / self.days])
        return seen, profit, self.day == self.days, False, {"day": self.day, "early": -self.day}


def steady(observation):
    return np.float32([95])


def all_or_nothing(observation):
    return np.float32([100 * (observation[0] > 0.5)])


def varied(observation):
    return np.float32([20 + 60 * observation[0]])
