"""Online bin packing: each item must be put in a bin before the next one is seen.

Bins that are filled to the same level are alike, so an action names a level, and 0 opens a new
bin. The return is minus the room that is left in all bins at the end.
"""

import gymnasium as gym
import numpy as np


class BinPacking(gym.Env):
    def __init__(self, capacity: int = 9, sizes=(2, 3), items: int = 200):
        self.capacity, self.sizes, self.items = capacity, sizes, items
        self.action_space = gym.spaces.Discrete(capacity)
        self.observation_space = gym.spaces.Dict(
            bins=gym.spaces.Box(0, items, (capacity - 1,)),  # how many there are at level 1, 2, ...
            item=gym.spaces.Discrete(max(sizes) + 1),
            action_mask=gym.spaces.MultiBinary(capacity),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bins, self.packed = np.zeros(self.capacity + 1, np.float32), 0  # by level
        return self._next_item(), {}

    def step(self, level):
        if not self.fits[level]:
            raise ValueError(f"no bin at level {level} has room for an item of {self.item}")
        self.bins[level] -= level > 0
        self.bins[level + self.item] += 1
        self.packed += 1
        added_waste = -self.item if level else self.capacity - self.item
        return self._next_item(), -float(added_waste), self.packed == self.items, False, {}

    def _next_item(self):
        self.item = self.sizes[self.np_random.integers(len(self.sizes))]
        self.fits = self.bins[:-1] > 0
        self.fits[0], self.fits[self.capacity - self.item + 1 :] = True, False
        return {"bins": self.bins[1:-1].copy(), "item": self.item, "action_mask": self.fits}


def best_fit(observation):
    """The fullest bin that has room."""
    return int(np.flatnonzero(observation["action_mask"])[-1])
