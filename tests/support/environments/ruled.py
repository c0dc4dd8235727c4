"""Environments with rules to copy. Each pays for doing what its rule does."""

import os
import random
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Dial(gym.Env):
    """Pays up to 1 a step for setting the dial as `dial` does, which is often on its bound."""

    observation_space, length = spaces.Box(-1, 1, (1,)), 10

    def __init__(self, high=4.0, unit=1.0):
        self.action_space, self.unit = spaces.Box(0, float(high), (1,)), unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._shown(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward, self.steps = self._reward(action), self.steps + 1
        return self._shown(), reward, self.steps == self.length, False, {}

    def _shown(self):
        self.sign = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.sign.copy()

    def _reward(self, action):
        return 1 - min(abs(float(action[0] - dial(self.sign, self)[0])) / self.unit, 1)


def dial(observation, env):
    return np.maximum(3 * observation[:1] * env.unwrapped.unit, 0)


def timid_dial(observation):
    return np.maximum(2 * observation, 0)


class Countdown(Dial):
    """Also shows the step, which tells how much is still to be earned."""

    observation_space = spaces.Box(-1, Dial.length, (2,))

    def _shown(self):
        return np.float32([*super()._shown(), self.steps])


class Sides(Dial):
    """Pays for naming the sign. A third action is never legal."""

    def __init__(self):
        self.action_space = spaces.Discrete(3, start=5)

    def action_masks(self):
        return np.array([True, True, False])

    def step(self, action):
        return super().step(np.int64(action))

    def _reward(self, action):
        assert action != 7
        return float(action == side(self.sign))


def side(observation):
    return 5 + int(observation[0] > 0)


def mostly_right(observation):
    return 5 + int(observation[0] > 0.6)


class Panel(Dial):
    """Its observation and its action are Dicts."""

    observation_space = spaces.Dict(sign=Dial.observation_space, day=spaces.Discrete(2))

    def __init__(self):
        self.action_space = spaces.Dict(
            dial=spaces.Box(-2, 2, (1,)), keys=spaces.MultiDiscrete([2, 3])
        )

    def _shown(self):
        self.shown = {"sign": super()._shown(), "day": self.steps % 2}
        return self.shown

    def _reward(self, action):
        right = panel(self.shown)
        is_near = abs(action["dial"][0] - right["dial"][0]) < 0.3
        return float(is_near and list(action["keys"]) == right["keys"])


def panel(observation):
    sign = observation["sign"]
    return {"dial": 2 * sign, "keys": [int(sign[0] > 0), 2 * observation["day"]]}


class Recall(Sides):
    """Shows a sign at its first step only, and pays for naming it at every step."""

    def _shown(self):
        if self.steps == 0:
            self.sign = np.float32([self.np_random.choice([-1, 1])])
        return self.sign * (self.steps == 0)


class Remembering:
    """Fails if it is shown an observation twice, or lives into another episode."""

    def __init__(self, env):
        self.env, self.calls, self.side = env.unwrapped, 0, None

    def __call__(self, observation):
        assert self.calls == self.env.steps
        self.calls, self.side = self.calls + 1, self.side or side(observation)
        return self.side


class Pair(ParallelEnv):
    """Two agents, each paid for naming its own sign."""

    possible_agents = ["left", "right"]

    def observation_space(self, agent):
        return Dial.observation_space

    def action_space(self, agent):
        return spaces.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(seed) if seed is not None else self.random
        self.agents, self.steps = list(self.possible_agents), 0
        return self._shown(), {}

    def step(self, actions):
        rewards = {name: (actions[name] == side(sign)) / 2 for name, sign in self.signs.items()}
        self.steps += 1
        is_over = dict.fromkeys(self.agents, self.steps == Dial.length)
        shown, self.agents = self._shown(), [] if self.steps == Dial.length else self.agents
        return shown, rewards, is_over, dict.fromkeys(is_over, False), {}

    def _shown(self):
        self.signs = {a: self.random.uniform(-1, 1, 1).astype(np.float32) for a in self.agents}
        return self.signs


def dials():
    return gym.vector.SyncVectorEnv([Dial] * 4)


def plain_dial(observation):
    return np.maximum(3 * observation, 0)


def negated(env):
    return gym.wrappers.TransformObservation(env, np.negative, env.observation_space)


def halved(env):
    return gym.wrappers.TransformAction(env, lambda action: action / 2, env.action_space)


def raises(observation):
    raise ZeroDivisionError("no stock")


def illegal(observation):
    return 7


def outside(observation):
    return 0


def hangs(observation):
    time.sleep(999)


def fails_later(observation):
    assert "RULE_FAILS" not in os.environ, "out of stock"
    return side(observation)


def moody(observation):
    return side(observation) if random.random() + np.random.random() > 0.3 else 5


CALLS = [0]


def counting(observation):
    CALLS[0] += 1
    return side(observation)
