"""Rent servers for a day of requests. The reward is only the rent, so alone it says: rent none."""

import gymnasium as gym
import numpy as np

HOURS, MOST_SERVERS, REQUESTS_PER_SERVER, RENT = 24, 20, 100, 3.0


class Servers(gym.Env):
    observation_space = gym.spaces.Box(0, np.inf, (1,))  # the requests forecast for the next hour
    action_space = gym.spaces.Box(0, MOST_SERVERS, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.peak = 0, self.np_random.uniform(600, 1200)
        return np.float32([self._forecast()]), {}

    def step(self, action):
        servers, requests = float(action[0]), self._forecast() * self.np_random.lognormal(0, 0.2)
        served = min(requests, servers * REQUESTS_PER_SERVER)
        self.hour += 1
        info = {"served": served / requests}
        return np.float32([self._forecast()]), -RENT * servers, self.hour == HOURS, False, info

    def _forecast(self):
        return self.peak * (0.6 - 0.4 * np.cos(2 * np.pi * self.hour / HOURS))


def to_forecast(observation):
    """A baseline that is cheap, and serves too little."""
    return observation / REQUESTS_PER_SERVER


def half_again(observation):
    """A baseline that is safe, and dear."""
    return 1.5 * observation / REQUESTS_PER_SERVER
