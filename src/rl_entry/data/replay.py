"""A replay buffer of plain arrays, which a checkpoint can hold without pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rl_entry.policy.weights import Arrays


def transitions(chunk: Any, n_step: int, gamma: float) -> Arrays:
    """The rows of one agent's stretch of an episode, under the names that RLlib's losses read."""
    observations = np.asarray(chunk.get_observations(), np.float32)
    rewards, length = np.asarray(chunk.get_rewards(), np.float32), len(chunk)
    starts = np.arange(length)
    ends = np.minimum(starts + n_step, length)
    discounts = gamma ** np.arange(n_step)
    return {
        "obs": observations[starts],
        "actions": np.asarray(chunk.get_actions()),
        "rewards": np.convolve(rewards, discounts[::-1])[n_step - 1 :].astype(np.float32),
        "new_obs": observations[ends],
        "terminateds": (ends == length) & chunk.is_terminated,
        "n_step": (ends - starts).astype(np.float32),
    }


class ReplayBuffer:
    """Grows as it fills, and then overwrites its oldest rows."""

    def __init__(self, capacity: int, rows: Mapping[str, Any] | None = None) -> None:
        self.capacity, self.size, self._next = capacity, 0, 0
        self._columns: Arrays = {}
        if rows:
            self.add(rows)

    def add(self, rows: Mapping[str, Any]) -> None:
        count = min(len(rows["rewards"]), self.capacity)
        size = min(self.size + count, self.capacity)
        places = (self._next + np.arange(count)) % self.capacity
        for name, values in rows.items():
            column = self._columns.get(name, values[:0])
            if len(column) < size:
                grown = np.zeros((min(2 * size, self.capacity), *values.shape[1:]), values.dtype)
                grown[: len(column)] = column
                column = self._columns[name] = grown
            column[places] = values[-count:]
        self.size, self._next = size, (self._next + count) % self.capacity

    def sample(self, count: int) -> Arrays:
        chosen = np.random.randint(self.size, size=count)
        return {name: column[chosen] for name, column in self._columns.items()}

    def rows(self) -> Arrays:
        """The filled rows, oldest first."""
        shift = -self._next if self.size == self.capacity else 0
        return {name: np.roll(x[: self.size], shift, axis=0) for name, x in self._columns.items()}
