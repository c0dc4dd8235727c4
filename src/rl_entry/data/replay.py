"""A replay buffer that holds each observation once, raw, in its own type."""

import mmap
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rl_entry.data.batch import Batch, n_step_returns
from rl_entry.envs.episode import SLACK_COLUMN
from rl_entry.policy.weights import Arrays
from rl_entry.spaces.actions import Array

if TYPE_CHECKING:
    from torch import Tensor

CHUNKS = 64  # how many files a full buffer is stored in
SMALLEST_CHUNK_BYTES = 2**16
_LARGEST_COLUMN_BYTES = 2**40  # of address space; a larger capacity is lowered to fit
_NOT_RESERVED = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE
_STEP_COLUMNS = ("action", "reward", "terminated", SLACK_COLUMN)


class Chunk(NamedTuple):
    """Consecutive rows of a buffer, which a checkpoint stores as one file."""

    end: int  # the number of the row after its last
    is_full: bool  # no row will be added to it, so it need be stored only once
    rows: Callable[[], Arrays]  # copies out its columns, and `first`, the number of its first row


class ReplayBuffer:
    """A ring of rows that never change once written, so a checkpoint need only add the new ones.

    A row is an observation, with the `action`, `reward` and `terminated` of the step that led to
    it. Its `previous` is how many rows earlier that step began, and 0 at an episode's start.

    Rows are numbered as they come, over the whole job. The buffer holds those from `first` up to
    `end`, and a row's place in the ring is its number modulo the capacity.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.first = self.end = 0
        self.has_terminations = False  # whether any step that it was given ended its episode
        self._columns: Arrays = {}
        # By place: how many rows later the step from this row ends, or 0 if there is no such row.
        self._next: Array = np.zeros(0, np.int32)
        self._newest: Array | None = None  # by slot: the number of its latest row
        self._gaps: list[range] = []  # the numbers of rows whose file was lost, in order

    def add(self, batch: Batch) -> None:
        """Append a rollout, and link each slot's first step to where its last rollout ended."""
        is_step = batch["is_step"]
        follows_step = np.zeros_like(is_step)
        follows_step[1:] = is_step[:-1]
        is_new = follows_step | (is_step & batch["is_first"])
        times, slots = np.nonzero(is_new)
        if self._newest is None:
            self._newest = np.full(is_step.shape[1], -1)
        numbers = np.where(
            is_new, self.end - 1 + is_new.cumsum().reshape(is_new.shape), self._newest
        )
        self._newest = numbers.max(axis=0)
        rows = {name: column[times, slots] for name, column in batch.items() if _is_observed(name)}
        rows |= {name: batch[name][times - 1, slots] for name in _STEP_COLUMNS if name in batch}
        distances = numbers[times, slots] - numbers[times - 1, slots]
        rows["previous"] = (distances * follows_step[times, slots]).astype(np.int32)
        self.write(self.end, rows)

    def write(self, first: int, rows: Mapping[str, Array]) -> None:
        """Append rows that are numbered from `first`.

        If that skips some numbers, those rows count as lost. No step into or out of them is
        sampled, and the rows on both sides stay.
        """
        if not self._columns:
            self._allocate(rows)
            self.first = self.end = first
        end = first + len(rows["previous"])
        self.first = max(self.first, end - self.capacity)
        if first > self.end:
            self._gaps.append(range(self.end, first))
            self._next[np.arange(max(self.end, self.first), first) % self.capacity] = 0
        self._gaps = [gap for gap in self._gaps if gap.stop > self.first]
        kept = slice(max(self.first - first, 0), None)
        numbers, distances = np.arange(first, end)[kept], rows["previous"][kept]
        places, self.end = numbers % self.capacity, end
        for name, column in self._columns.items():
            column[places] = rows[name][kept]
        self._next[places] = 0
        self.has_terminations |= bool((rows["terminated"] & (rows["previous"] > 0)).any())
        origins = numbers - distances
        is_linked = (distances > 0) & (origins >= self.first)
        for gap in self._gaps:
            is_linked &= (origins < gap.start) | (origins >= gap.stop)
        self._next[origins[is_linked] % self.capacity] = distances[is_linked]

    def sample(
        self,
        count: int,
        n_step: int,
        gamma: float,
        scale_rewards: Callable[[Array], Array],
        random: np.random.Generator,
        add_slack: Callable[[Array, Array], Array] | None = None,
    ) -> tuple[Arrays, Arrays] | None:
        """Draw steps uniformly, with replacement. Return None if there is no whole step yet.

        Returns the steps, under the names that RLlib's losses read, and what was observed `n_step`
        steps after each. A step sums fewer rewards at its episode's end, or while the later ones
        are still to come. In a job with constraints, `add_slack` takes the scaled rewards and the
        stored slack, so that an old step is weighed as a new one is.
        """
        # A row from which no step begins is passed over, so more are drawn than are needed.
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
        rewards = scale_rewards(columns["reward"].take(later))
        if add_slack:
            rewards = add_slack(rewards, columns[SLACK_COLUMN].take(later, 0))
        returns = n_step_returns(rewards, is_real, gamma)
        steps = {
            name: column.take(starts, 0)
            for name, column in columns.items()
            if name.startswith("observation")
        }
        steps |= {
            "actions": columns["action"].take(later[:, 0], 0),
            "rewards": returns.astype(np.float32),
            "terminateds": columns["terminated"].take(ends),
            "n_step": is_real.sum(axis=1),
        }
        observed_later = {
            name: column.take(ends, 0) for name, column in columns.items() if _is_observed(name)
        }
        return steps, observed_later

    def amend(self, columns: Mapping[str, "Tensor"], random: np.random.Generator) -> None:
        """A hook: a subclass may change sampled steps in place, once they are ready for a loss."""

    def chunks(self) -> Iterator[Chunk]:
        """Yield all rows, oldest first, cut at the same row numbers in every checkpoint."""
        row_bytes = sum(column[:1].nbytes for column in self._columns.values())
        size = max(self.capacity // CHUNKS, SMALLEST_CHUNK_BYTES // max(row_bytes, 1), 1)
        starts = [self.first, *(gap.stop for gap in self._gaps)]
        stops = [*(gap.start for gap in self._gaps), self.end]
        for held in filter(None, map(range, starts, stops)):
            for boundary in range(held.start // size * size, held.stop, size):
                first, end = max(boundary, held.start), min(boundary + size, held.stop)
                yield Chunk(end, end == boundary + size, partial(self._rows, first, end))

    def _allocate(self, rows: Mapping[str, Array]) -> None:
        largest = max(column[:1].nbytes for column in rows.values())
        self.capacity = min(self.capacity, _LARGEST_COLUMN_BYTES // max(largest, 4))
        self._columns = {name: _ring(self.capacity, like) for name, like in rows.items()}
        self._next = _ring(self.capacity, self._next)

    def _rows(self, first: int, end: int) -> Arrays:
        places = np.arange(first, end) % self.capacity
        columns = {name: column[places] for name, column in self._columns.items()}
        return {"first": np.array([first])} | columns


def _is_observed(name: str) -> bool:
    return name.startswith("observation") or name == "mask"


def _ring(rows: int, like: Array) -> Array:
    """Make a column of zeros that takes memory only as it is filled."""
    size = rows * like.dtype.itemsize * int(np.prod(like.shape[1:]))
    memory = mmap.mmap(-1, size, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS | _NOT_RESERVED)
    return np.frombuffer(memory, like.dtype).reshape(rows, *like.shape[1:])
