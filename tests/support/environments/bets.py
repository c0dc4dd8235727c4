"""An environment with much luck and a known best action, and rules of every quality for it."""

import contextlib
import itertools
import os
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Bets(gym.Env):
    """Each step pays `stake` for naming the sign that it shows, and luck that no action changes."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, stake=1.0, luck=5.0, bonus=0.0, length: int = 8, pause=0.0):
        self.stake, self.luck, self.bonus = stake, luck, bonus
        self.length, self.pause = length, pause

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self._next(), {}

    def step(self, action):
        time.sleep(self.pause)
        self.steps += 1
        hit = bool(action == (self.shown[0] > 0))
        reward = self.stake * hit + self.bonus + self.luck * self.np_random.standard_normal()
        info = {"hits": hit, "steps": self.steps, "cost": self.bonus + self.np_random.random()}
        return self._next(), reward, self.steps == self.length, False, info

    def _next(self):
        self.shown = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.shown


class Ledgered(Bets):
    """Ignores seeds, and pays more in each episode, as one that walks through a table might."""

    def reset(self, *, seed=None, options=None):
        self.bonus += 1
        return super().reset(seed=0)


class Even(Bets):
    """The seed gives the stake a side, so every policy is as good as any other."""

    def reset(self, *, seed=None, options=None):
        shown = super().reset(seed=seed)
        self.stake = abs(self.stake) * self.np_random.choice([-1.0, 1.0])
        return shown


class InTurn(Bets):
    """Walks through a table of two rows, with the stake on either side."""

    def reset(self, *, seed=None, options=None):
        self.stake = -self.stake
        return super().reset(seed=seed)


class Picky(Bets):
    """Fails in training where it is the first to claim a file."""

    def __init__(self, marker):
        super().__init__()
        self.marker, self.lifetime_steps = marker, 0

    def step(self, action):
        self.lifetime_steps += 1
        if self.lifetime_steps == 150:
            with contextlib.suppress(FileExistsError):
                os.close(os.open(self.marker, os.O_CREAT | os.O_EXCL))
                raise RuntimeError("the table is closed")
        return super().step(action)


def right(observation):
    return int(observation[0] > 0)


def wrong(observation):
    return int(observation[0] < 0)


def raises(observation):
    raise ValueError("<b>no idea</b>")


_calls = itertools.count()


def raises_later(observation):
    """In its second episode, which the check before training does not reach."""
    return raises(observation) if next(_calls) == 8 else 0


def hangs(observation):
    time.sleep(1000)


def exits(observation):
    os._exit(3)
