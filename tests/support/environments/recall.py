"""Tasks for networks: to remember, to see, and to draw actions."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def side_of(action):
    return int(np.ravel(action)[0] > 0)


class Cue(gym.Env):
    """A side is shown at the first step only, and naming it at the third pays 1.

    With a mask there is a third action, which is never legal.
    """

    def __init__(self, continuous=False, mask=None):
        self.mask, self.observation_space = mask, spaces.Box(-1, 1, (2,))
        self.action_space = spaces.Discrete(3 if mask else 2)
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,))
        if mask == "observation":
            self.observation_space = spaces.Dict(
                action_mask=spaces.MultiBinary(3), seen=self.observation_space
            )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.steps = int(self.np_random.integers(2)), 0
        return self._told(2 * self.side - 1)

    def step(self, action):
        assert not self.mask or action != 2
        self.steps += 1
        seen, info = self._told(0)
        is_over = self.steps == 3
        return seen, float(is_over and side_of(action) == self.side), is_over, False, info

    def _told(self, cue):
        seen, mask = np.float32([cue, self.steps / 3]), {"action_mask": np.int8([1, 1, 0])}
        if self.mask == "observation":
            return mask | {"seen": seen}, {}
        return seen, mask if self.mask else {}


class Spot(gym.Env):
    """A bright row lies in the upper or lower half, and naming the half pays 1.

    With `flip`, a number beside the picture says whether to name the other half.
    """

    def __init__(self, shape=(8, 8, 3), rows_axis=0, flip=False, continuous=False, background=0):
        self.background = background
        self.picture, self.rows_axis = spaces.Box(0, 255, tuple(shape), np.uint8), rows_axis
        self.flip, self.observation_space = flip, self.picture
        if flip:
            self.observation_space = spaces.Dict(flip=spaces.Discrete(2), picture=self.picture)
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._seen(), {}

    def step(self, action):
        reward = float(side_of(action) == self.side)
        return self._seen(), reward, True, False, {}

    def _seen(self):
        random, height = self.np_random, self.picture.shape[self.rows_axis]
        picture = self.background + random.integers(40, size=self.picture.shape)
        row = random.integers(height)
        np.moveaxis(picture, self.rows_axis, 0)[row] = 255
        flip = int(self.flip and random.integers(2))
        self.side, picture = int(row >= height / 2) ^ flip, picture.astype(np.uint8)
        return {"flip": flip, "picture": picture} if self.flip else picture


class Levers(gym.Env):
    """One step, with an action of each kind that is drawn in its own way."""

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, action):
        self.action_space = {
            "choices": spaces.MultiDiscrete([2, 3]),
            "value": spaces.Box(10, 20, (1,)),
            "count": spaces.Box(0, 4, (1,), np.int64),
            "mixed": spaces.Dict(gear=spaces.Discrete(3), push=spaces.Box(-np.inf, np.inf, (2,))),
        }[action]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 2).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], self.np_random.random(), True, False, {}
