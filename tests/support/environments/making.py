"""Environments and wrappers that show how they were made, and whether they were closed."""

import threading

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from toys import Counter


class Boxes(gym.Env):
    """Observes a Box of floats that is filled with `brightest`, and takes a Box as its action."""

    def __init__(self, shape=(1,), bounds=(0, 1), brightest=None, action=(-1, 1)):
        self.observation_space = spaces.Box(*bounds, tuple(shape))
        self.action_space = spaces.Box(*map(float, action), (1,))
        self.picture = np.full(shape, brightest or bounds[1], np.float32)

    def reset(self, *, seed=None, options=None):
        return self.picture, {}

    def step(self, action):
        return self.picture, -abs(float(action[0])), True, False, {}


class Tracked(Counter):
    """Keeps each copy in `made`. The constructor raises once there are `most`."""

    made = []

    def __init__(self, most=100):
        if len(self.made) == most:
            raise RuntimeError("no licence is left")
        super().__init__()
        self.closings = 0
        self.made.append(self)

    def close(self):
        self.closings += 1


class Blocked:
    """Its close() returns only once that of `other` has been called."""

    def __init__(self, other=None):
        self.other, self.is_closing, self.was_released = other, threading.Event(), False

    def close(self):
        self.is_closing.set()
        self.was_released = self.other is None or self.other.is_closing.wait(60)


class BoundToItsThread(Blocked):
    def close(self):
        self.is_closing.set()
        assert threading.current_thread() is threading.main_thread()
        self.was_released = True


class Keywords(Counter):
    def __init__(self, **keywords):
        super().__init__()
        self.render_mode = keywords.get("render_mode")


def passes_keywords_on(**keywords):
    return Counter(**keywords)


def failing(env):
    raise RuntimeError("it does not fit")


class SuperSuitVector(gym.vector.VectorEnv):
    num_envs, observation_space, action_space = 2, Counter.observation_space, Counter.action_space


class BaselinesVector:
    num_envs, observation_space, action_space = 2, Counter.observation_space, Counter.action_space

    def reset(self):
        return np.zeros((2, 1))

    step = step_wait = reset


class Misread(Boxes):
    """Has a picture of floats, huge action bounds and a mask called "mask", all at once."""

    def __init__(self):
        super().__init__((1, 16, 16), (0, 255))
        self.observation_space = spaces.Dict(
            mask=spaces.MultiBinary(2), view=self.observation_space
        )
        self.action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1e12, 1e12, ())])
        self.picture = {"mask": np.int8([1, 0]), "view": self.picture}

    def step(self, action):
        return self.picture, float(action[0]), True, False, {}
