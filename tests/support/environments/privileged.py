"""Environments that know more than their agents may, and ones that must be played by feedback."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

UNIT = spaces.Box(-1, 1, (1,))
PICTURE = spaces.Box(0, 255, (6, 6, 1), np.uint8)


class Luck(gym.Env):
    """Pays 1 for following the cue, and ten times a `luck` that only the simulator knows."""

    def __init__(self, continuous=False, shows_luck=True, pictures=(), masked=False):
        self.parts = {"cue": UNIT} | dict.fromkeys(pictures, PICTURE)
        if shows_luck:
            self.parts |= {"luck": UNIT, "fog_mask": spaces.Discrete(3, start=1)}
        if masked:
            self.parts["action_mask"] = spaces.MultiBinary(3)
        self.observation_space = spaces.Dict(self.parts)
        self.action_space = UNIT if continuous else spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.cue, self.luck = self.np_random.choice([-1, 1]), self.np_random.uniform(-1, 1)
        values = {
            "cue": np.float32([self.cue]),
            "luck": np.float32([self.luck]),
            "fog_mask": 1 + self.steps % 3,
            "action_mask": np.int8([1, 1, 0]),
        }
        picture = np.full(PICTURE.shape, self.steps, np.uint8)
        return {key: values.get(key, picture) for key in self.parts}

    def step(self, action):
        side = np.ravel(action)[0] > 0
        reward = float(side == (self.cue > 0)) + 10 * self.luck
        self.steps += 1
        return self.observe(), reward, self.steps == 4, False, {}


class Relay(ParallelEnv):
    """Each agent observes its number and the step. `a` ends after two, `b` is cut at three."""

    possible_agents = ["a", "b"]

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return self.observe(), {}

    def observe(self):
        return {name: np.float32([{"a": 10, "b": 20}[name] + self.steps]) for name in self.agents}

    def step(self, actions):
        self.steps += 1
        seen, acted = self.observe(), self.agents
        done = {name: name == "a" and self.steps == 2 for name in acted}
        cut = dict.fromkeys(acted, self.steps == 3)
        self.agents = [name for name in acted if not (done[name] or cut[name])]
        return seen, dict.fromkeys(acted, 1.0), done, cut, {}


class StatefulRelay(Relay):
    def __init__(self, fault=None):
        self.fault, self.buffer = fault, np.zeros(2)

    def state(self):
        if self.fault == "raises" or (self.fault == "at the end" and not self.agents):
            raise KeyError("no state")
        self.buffer[:] = self.steps, len(self.agents)
        return "text" if self.fault == "text" else self.buffer


class Levers(gym.Env):
    """One of two levers pays 1,000, and only trying tells which. Nothing is observed."""

    observation_space = UNIT

    def __init__(self, mixed=False):
        self.action_space = spaces.Discrete(2)
        if mixed:
            further = spaces.Box(2, 6, (2,)), spaces.MultiDiscrete([2, 3], start=[1, -1])
            self.action_space = spaces.Tuple((self.action_space, *further))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.good = 0, self.np_random.integers(2)
        return np.float32([0]), {}

    def step(self, action):
        lever = action[0] if isinstance(action, tuple) else action
        self.steps += 1
        return np.float32([0]), 1000.0 * (lever == self.good), self.steps == 6, False, {}


def levers_in_a_vector():
    return gym.vector.SyncVectorEnv([Levers] * 2)


class Shaped(gym.RewardWrapper):
    def reward(self, reward):
        return 0.5 * reward - 7


def by_the_cue(observation):
    assert "luck" in observation  # a rule sees the whole observation
    return int(observation["cue"][0] > 0)
