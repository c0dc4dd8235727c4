"""A replay buffer that holds each observation once, raw, in its own type."""

import mmap
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rl_entry.data.batch import Batch, n_step_returns
from rl_entry.policy.weights import Arrays
from rl_entry.spaces.actions import Array

CHUNKS = 64  # that a full buffer is stored in
SMALLEST_CHUNK_BYTES = 2**16
_LARGEST_COLUMN_BYTES = 2**40
_NOT_RESERVED = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE
_OF_THE_STEP = ("action", "reward", "terminated")


class ReplayBuffer:
    """A ring of rows that never change once written, so a checkpoint need only add the new ones.

    A row is an observation, with the `action`, `reward` and `terminated` of the step that led to
    it. Its `previous` is how many rows earlier that step began, and 0 at an episode's start.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.first = self.end = 0  # rows are numbered as they come, over the whole job
        self._columns: Arrays = {}
        self._next: Array = np.zeros(0, np.int32)  # how many rows later its step ends; 0: not yet
        self._newest: Array | None = None  # by slot: the number of its latest row
        # Format 1's rows, which hold features and summed rewards. They leave as others come.
        self.inherited: Arrays = {}

    def add(self, batch: Batch) -> None:
        is_step = batch["is_step"]
        follows = np.zeros_like(is_step)
        follows[1:] = is_step[:-1]
        is_new = follows | (is_step & batch["is_first"])
        times, slots = np.nonzero(is_new)
        if self._newest is None:
            self._newest = np.full(is_step.shape[1], -1)
        numbers = np.where(
            is_new, self.end - 1 + is_new.cumsum().reshape(is_new.shape), self._newest
        )
        self._newest = numbers.max(axis=0)
        rows = {name: x[times, slots] for name, x in batch.items() if _is_observed(name)}
        rows |= {name: batch[name][times - 1, slots] for name in _OF_THE_STEP}
        distances = numbers[times, slots] - numbers[times - 1, slots]
        rows["previous"] = (distances * follows[times, slots]).astype(np.int32)
        self.write(self.end, rows)

    def write(self, first: int, rows: Mapping[str, Array]) -> None:
        """Appends rows. After a gap in their numbers, what came before is dropped."""
        if not self._columns:
            largest = max(column[:1].nbytes for column in rows.values())
            self.capacity = min(self.capacity, _LARGEST_COLUMN_BYTES // max(largest, 4))
            self._columns = {name: _ring(self.capacity, like) for name, like in rows.items()}
            self._next = _ring(self.capacity, self._next)
        end = first + len(rows["previous"])
        self.first = max(self.first if first <= self.end else first, end - self.capacity)
        kept = slice(max(self.first - first, 0), None)
        numbers, distances = np.arange(first, end)[kept], rows["previous"][kept]
        places, self.end = numbers % self.capacity, end
        for name, column in self._columns.items():
            column[places] = rows[name][kept]
        self._next[places] = 0
        is_linked = (distances > 0) & (numbers - distances >= self.first)
        self._next[(numbers - distances)[is_linked] % self.capacity] = distances[is_linked]

    def sample(
        self,
        count: int,
        n_step: int,
        gamma: float,
        scaled: Callable[[Array], Array],
        random: np.random.Generator,
    ) -> tuple[Arrays, Arrays] | None:
        """Steps under the names that RLlib's losses read, and what was observed `n_step` later.

        A step sums fewer rewards at its episode's end, or while the later ones are still to come.
        """
        places = random.integers(self.first, max(self.end, 1), 2 * count + 64) % self.capacity
        starts = places[self._next.take(places) > 0] if self._columns else places[:0]
        if not len(starts):
            return None
        ends = starts = starts[:count] if len(starts) >= count else np.resize(starts, count)
        later, is_real = np.empty((count, n_step), np.int64), np.empty((count, n_step), np.float32)
        for step in range(n_step):
            distances = self._next.take(ends)
            ends = later[:, step] = (ends + distances) % self.capacity
            is_real[:, step] = distances > 0
        columns = self._columns  # `take` is several times faster than indexing
        returns = n_step_returns(scaled(columns["reward"].take(later)), is_real, gamma)
        steps = {n: x.take(starts, 0) for n, x in columns.items() if n.startswith("observation")}
        steps |= {
            "actions": columns["action"].take(later[:, 0], 0),
            "rewards": returns.astype(np.float32),
            "terminateds": columns["terminated"].take(ends),
            "n_step": is_real.sum(axis=1),
        }
        return steps, {name: x.take(ends, 0) for name, x in columns.items() if _is_observed(name)}

    def remaining_inherited(self) -> Arrays:
        room = self.capacity - self.end
        return {name: rows[-room:] for name, rows in self.inherited.items()} if room > 0 else {}

    def chunks(self) -> Iterator[tuple[int, bool, Callable[[], Arrays]]]:
        """Each one's last row number, whether it is full and so will not change, and its rows."""
        row_bytes = sum(column[:1].nbytes for column in self._columns.values())
        size = max(self.capacity // CHUNKS, SMALLEST_CHUNK_BYTES // max(row_bytes, 1), 1)
        for start in range(self.first // size * size, self.end, size):
            first, end = max(start, self.first), min(start + size, self.end)
            yield end, end == start + size, lambda first=first, end=end: self._rows(first, end)  # type: ignore[misc]

    def _rows(self, first: int, end: int) -> Arrays:
        places = np.arange(first, end) % self.capacity
        return {"first": np.array([first])} | {name: x[places] for name, x in self._columns.items()}


def _is_observed(name: str) -> bool:
    return name.startswith("observation") or name == "mask"


def _ring(rows: int, like: Array) -> Any:
    """Memory is taken as it is filled. It is shared, or each forked worker would pin a copy."""
    size = rows * like.dtype.itemsize * int(np.prod(like.shape[1:]))
    memory = mmap.mmap(-1, size, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS | _NOT_RESERVED)
    return np.frombuffer(memory, like.dtype).reshape(rows, *like.shape[1:])
