"""Environments with a figure of their own to put a bound on."""

import gymnasium as gym
import numpy as np


class Throttle(gym.Env):
    """Speed is rewarded, and wears the engine. Unbounded, the best speed is the highest.

    `unit` multiplies the wear, and `pay` the reward. With `gears` the action is discrete.
    """

    STEPS = 10
    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, unit=1.0, pay=1.0, gears=None, key="wear", only_at_the_end=False):
        self.unit, self.pay, self.gears = unit, pay, gears
        self.key, self.only_at_the_end = key, only_at_the_end
        self.action_space = gym.spaces.Discrete(gears) if gears else gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.wear = 0, 0.0
        return np.float32([0]), {}

    def step(self, action):
        speed = action / (self.gears - 1) if self.gears else float(action[0])
        wear = self.unit * speed**2 * self.np_random.uniform(0.5, 1.5)
        self.steps, self.wear = self.steps + 1, self.wear + wear
        is_over, info = self.steps == self.STEPS, {self.key: wear}
        if self.only_at_the_end:
            info = {self.key: self.wear} if is_over else {}
        return np.float32([self.steps / self.STEPS]), self.pay * speed, is_over, False, info


def flat_out(observation):
    return np.float32([1])


def crawl(observation):
    return np.float32([0.1])


class Gauge(gym.Env):
    """Shows 3, 1, 5 and 2, whatever is done."""

    READINGS = (3.0, 1.0, 5.0, 2.0)
    observation_space, action_space = gym.spaces.Box(0, 4, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        info = dict.fromkeys(("last", "sum", "mean", "min", "max"), self.READINGS[self.steps])
        self.steps += 1
        return np.float32([self.steps]), 1.0, self.steps == len(self.READINGS), False, info


def gauges():
    return gym.vector.SyncVectorEnv([Gauge, Gauge])


class Relay:
    """`early` finishes after one step, and `late` after three. Each step of `late` costs 1."""

    possible_agents = ("early", "late")

    def observation_space(self, agent):
        return gym.spaces.Box(0, 3, (1,))

    def action_space(self, agent):
        return gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.steps, self.agents = 0, list(self.possible_agents)
        return {agent: np.float32([0]) for agent in self.agents}, {}

    def step(self, actions):
        self.steps += 1
        done = {agent: agent == "early" or self.steps == 3 for agent in actions}
        self.agents = [agent for agent in actions if not done[agent]]
        observations = {agent: np.float32([self.steps]) for agent in actions}
        infos = {"late": {"cost": 1.0}}
        return observations, dict.fromkeys(actions, 1.0), done, dict.fromkeys(done, False), infos
