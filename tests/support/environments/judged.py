"""Environments that are hard to score fairly, with wrappers and rules for them."""

import copy
import itertools
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper


class Shop(gym.Env):
    """Order 0 to 100 against the demand that is shown, for five days. A perfect order costs 0."""

    observation_space = action_space = spaces.Box(0, 100, (1,))

    def __init__(self, days=5):
        self.days = days

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self._look(), {}

    def step(self, action):
        self.day += 1
        cost = abs(float(action[0]) - self.demand)
        return self._look(), -cost, self.day == self.days, False, {}

    def _look(self):
        self.demand = float(self.np_random.integers(40, 60))
        return np.float32([self.demand])


def shops():
    return gym.vector.SyncVectorEnv([Shop, Shop], autoreset_mode="SameStep")


class Disguise(gym.Wrapper):
    """Turns observations and actions upside down, and leaves the spaces as they are."""

    def reset(self, **keywords):
        observation, info = self.env.reset(**keywords)
        return 100 - observation, info

    def step(self, action):
        observation, *rest = self.env.step(100 - action)
        return 100 - observation, *rest


class Twice(gym.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        observation, reward, *rest = (None, 0) if first[2] else self.env.step(action)
        return (observation, first[1] + reward, *rest) if rest else first


def as_shown(observation):
    return observation


def one_more(observation):
    return observation[0] + 1


def from_env(observation, env):
    return [env.demand]


def too_much(observation):
    return [1e6]


def full(observation):
    return [100]


def in_words(observation):
    return "sixty"


def looks_ahead(observation, env):
    return [max(range(40, 60), key=lambda order: copy.deepcopy(env).step([order])[1])]


def scaled(observation):
    return observation / 50 - 1


scaled.above_wrappers = True


class ErrsOnce:
    """Orders one too many on the first day that it sees."""

    def __init__(self, env):
        self.env, self.error = env, 1

    def __call__(self, observation):
        order, self.error = self.env.demand + self.error, 0
        return [order]


class Doors(gym.Env):
    """Door 0 pays most, and is masked."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": [0, 1, 1]}

    def step(self, action):
        return 0, 3.0 - action, True, False, {}


def door_0(observation):
    return 0


def door_1(observation):
    return 1


def door_3(observation):
    return 3


class Table(gym.Env):
    """Ignores seeds. An episode pays the number of its row, which nothing shows before its end."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, kept_in="counter", length=2):
        self.length, self.kept_in = length, kept_in
        self.row = -1 if kept_in == "counter" else None
        self.hidden = [itertools.count()]
        self.rows = itertools.count() if kept_in == "iterator" else None

    def reset(self, *, seed=None, options=None):
        self.left = self.length
        if self.kept_in == "counter":
            self.row += 1
            self.pay = float(self.row)
        else:
            self.pay = float(next(self.rows or self.hidden[0]))
        return np.float32([0]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([0]), 0.0 if self.left else self.pay, not self.left, False, {}


class Series(gym.Env):
    """Each episode is the next step of one long series, and pays its position."""

    observation_space, action_space = spaces.Box(0, 1e6, (1,)), spaces.Discrete(2)
    position = 0

    def reset(self, *, seed=None, options=None):
        return np.float32([self.position]), {}

    def step(self, action):
        self.position += 1
        return np.float32([self.position]), self.position - 1.0, True, False, {}


class Lottery(gym.Env):
    """Pays its seed's last three digits. It raises for `bad` ones, and locks its index."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, config):
        self.bad, self.pause = config.get("bad", []), config.get("pause", 0)
        self.lock = config.get("locks") and Path(config["locks"]) / str(config.worker_index)
        if self.lock:
            os.close(os.open(self.lock, os.O_CREAT | os.O_EXCL))
            with self.lock.with_name("alive.log").open("a") as log:
                print(len(list(self.lock.parent.glob("[0-9]*"))), file=log)

    def reset(self, *, seed=None, options=None):
        self.ticket = float((seed or 0) % 1000)
        return np.float32([0]), {}

    def step(self, action):
        time.sleep(self.pause)
        if self.ticket in self.bad:
            raise FloatingPointError("the solver diverged")
        return np.float32([0]), self.ticket, True, False, {}

    def close(self):
        if self.lock:
            self.lock.unlink()


class SlowTable(Table):
    """Notes the network of its host, if it is one of evaluation's copies."""

    def __init__(self, notes=None):
        super().__init__()
        if notes:
            with Path(notes).open("a") as file:
                print(Path("/proc/self/ns/net").readlink(), file=file)

    def step(self, action):
        time.sleep(0.2)  # long enough for several copies to repay their start
        return super().step(action)


class Machine(gym.Env):
    """Pays 1 a step and has no time limit. It breaks after action 1 has been taken 6,000 times."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.wear = 0
        return 0, {}

    def step(self, action):
        self.wear += action
        return 0, 1.0, self.wear == 6000, False, {}


def unequal_copies():
    """Copies whose episodes take 1, 2 and 6 steps, and pay 1 for each."""

    def make(days):
        return lambda: gym.wrappers.TransformReward(Shop(days), lambda _: 1.0)

    return gym.vector.SyncVectorEnv([make(1), make(2), make(6)])


class Corridor(gym.Env):
    """Sutton and Barto's example 13.1: any fixed action scores -40, and a fair draw about -12."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = self.steps = 0
        return np.float32([1]), {}

    def step(self, action):
        self.cell = max(self.cell + (2 * action - 1) * (-1 if self.cell == 1 else 1), 0)
        self.steps += 1
        return np.float32([1]), -1.0, self.cell == 3, self.steps == 40, {}


class Crew(ParallelEnv):
    """Two workers. Each step pays `wage` to one, and `bonus` to both if they act as they see."""

    metadata, possible_agents = {}, ["a", "b"]

    def __init__(self, wage=-1.0, bonus=0.0):
        self.wage, self.bonus = wage, bonus

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["a", "b"], 0
        return {"a": 0, "b": 1}, {}

    def step(self, actions):
        self.steps += 1
        rewards = dict.fromkeys("ab", self.bonus * (actions["a"] == 0 and actions["b"] == 1))
        rewards["ab"[actions["a"]]] += self.wage
        ended = dict.fromkeys("ab", self.steps == 6)
        self.agents = [] if self.steps == 6 else self.agents
        return {"a": 0, "b": 1}, rewards, ended, dict.fromkeys("ab", False), {}


class Contrary(BaseParallelWrapper):
    def step(self, actions):
        return self.env.step({agent: 1 - action for agent, action in actions.items()})
