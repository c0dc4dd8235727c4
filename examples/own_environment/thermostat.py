"""Keep a room at its set temperature. A Gymnasium environment, with no Ray in it."""

import gymnasium as gym
import numpy as np


class Thermostat(gym.Env):
    observation_space = gym.spaces.Dict(
        inside=gym.spaces.Box(-50, 80, (1,)), outside=gym.spaces.Box(-10, 15, (1,))
    )
    action_space = gym.spaces.Box(0, 5, (1,))  # kilowatts

    def __init__(self, target: float = 21.0, leak: float = 0.1):
        self.target, self.leak = target, leak

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.inside, self.outside = self.np_random.uniform((10, -10), (25, 15))
        return self._observation(), {}

    def step(self, action):
        self.inside += float(action[0]) - self.leak * (self.inside - self.outside)
        return self._observation(), -abs(self.inside - self.target), False, False, {}

    def _observation(self):
        return {"inside": np.float32([self.inside]), "outside": np.float32([self.outside])}


def on_or_off(observation):
    """The baseline: heat while it is too cold."""
    return np.float32([3.0 if observation["inside"][0] < 21 else 0.0])
