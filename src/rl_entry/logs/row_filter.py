"""What a model keeps of a log's rows, so that it knows them again in any other table."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rl_entry.logs.bloom import BloomFilter
from rl_entry.logs.earlier_spaces import actions_in, observations_in
from rl_entry.logs.log import Log
from rl_entry.logs.split import scrambled
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces

_LONGEST_RUN = 64
# Runs tell a place in the table if at most this share of them recur. Among the longest, some more
# may, since those are hardly equal by chance: the table holds some stretch twice.
_RECURRING_RUNS, _RECURRING_LONGEST_RUNS = 1e-4, 0.05
# Added to a hash, these keep the kinds of key apart. The binary digits of a count follow the last.
_OBSERVATION, _RUN, _COUNT = range(3)
_VALUES_AT_ONCE = 2**20


class RowHashes(NamedTuple):
    """Three hashes of each row of a log, each of which covers more of it."""

    observations: Array
    decisions: Array  # with the action
    rows: Array  # and with the reward

    @classmethod
    def of(cls, log: Log, spaces: Spaces) -> Self:
        """The hashes that the rows would have, had the table been read into these spaces."""
        hashes = cls(*(np.empty(len(log), np.uint64) for _ in cls._fields))
        parts = sum(leaf.size for leaf in log.observation.values()) // _VALUES_AT_ONCE + 1
        size = math.ceil(len(log) / parts)
        for start in range(0, len(log), size):
            rows = np.arange(start, min(start + size, len(log)))
            observations = _hashed(_bits(observations_in(spaces, log, rows)))
            # Quantities are rounded, since another model holds them in other units.
            actions = (_bits(actions_in(spaces, log, rows)) + 2**11) >> 12
            decisions = scrambled(observations) + _hashed(actions)
            hashes.observations[rows], hashes.decisions[rows] = observations, decisions
            hashes.rows[rows] = with_rewards(decisions, log.reward[rows])
        return hashes


def with_rewards(decisions: Array, rewards: Array) -> Array:
    """The hashes of the rows in which these decisions earned these rewards."""
    return np.asarray(scrambled(decisions) + _hashed(_bits(rewards[:, None])))


class Recurrence(NamedTuple):
    """How many different values of some kind a log holds once, and how many twice."""

    once: int
    twice: int

    @classmethod
    def of(cls, counts: Array) -> Self:
        return cls(int((counts == 1).sum()), int((counts == 2).sum()))


@dataclass(frozen=True)
class RowFilter:
    """Answers whether a log held an observation, a run of decisions or a row. It lists none."""

    bloom: BloomFilter
    length: int  # of the log
    run_length: int  # the fewest adjacent decisions that tell a place in it, or 0 if none do
    most_copies: int  # of one row
    observations: Recurrence
    rows: Recurrence

    @classmethod
    def of(cls, log: Log) -> Self:
        # Each of the three is replaced in turn, to save memory.
        observations, runs, rows = RowHashes.of(log, log.spaces)
        run_length, runs = _shortest_distinct_runs(runs)
        observations, counts = _counted(observations)
        of_observations, observations = Recurrence.of(counts), observations[counts == 1]
        rows, counts = _counted(rows)
        keys = len(runs) + len(observations) + int(np.bitwise_count(counts).sum())
        bloom, most_copies = BloomFilter.with_room_for(keys), int(counts.max())
        bloom.add(observations + _OBSERVATION)
        bloom.add(runs + _RUN)
        for digit in range(most_copies.bit_length()):
            bloom.add(rows[counts >> digit & 1 == 1] + (_COUNT + digit))
        return cls(bloom, len(log), run_length, most_copies, of_observations, Recurrence.of(counts))

    def to_bytes(self) -> bytes:
        figures = [self.length, self.run_length, self.most_copies, *self.observations, *self.rows]
        return np.concatenate([np.array(figures, "<u8"), self.bloom.words], dtype="<u8").tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        figures, words = np.split(np.frombuffer(content, "<u8"), [7])
        length, run_length, most_copies, *counts = figures.tolist()
        recurrences = Recurrence(*counts[:2]), Recurrence(*counts[2:])
        return cls(BloomFilter(words), length, run_length, most_copies, *recurrences)

    def held_once(self, observations: Array) -> Array:
        """For each observation: whether exactly one row of the log had it."""
        return self.bloom.holds(observations + _OBSERVATION)

    def starts_a_run(self, decisions: Array) -> Array:
        """For each decision with enough after it: whether the log held them in that order."""
        runs, length = decisions, 1
        while length < self.run_length:
            runs, length = _twice_as_long(runs, length), 2 * length
        return self.bloom.holds(runs + _RUN)

    def copies_of(self, rows: Array) -> Array:
        """For each row: how many equal ones the log held."""
        counts = np.zeros(len(rows), np.int64)
        for digit in range(self.most_copies.bit_length()):
            counts[self.bloom.holds(rows + (_COUNT + digit))] += 2**digit
        return counts


def _shortest_distinct_runs(decisions: Array) -> tuple[int, Array]:
    """The least length at which runs of adjacent decisions seldom recur, and those that do not."""
    runs, length = decisions, 1
    while length <= min(_LONGEST_RUN, len(decisions)):
        distinct, counts = _counted(runs.copy())
        recurring = 1 - (counts == 1).sum() / len(runs)
        if recurring <= (_RECURRING_RUNS if length < _LONGEST_RUN else _RECURRING_LONGEST_RUNS):
            return length, distinct[counts == 1]
        repeats = len(runs) - len(distinct)
        if length == 1 and (runs[1:] == runs[:-1]).sum() > 0.9 * repeats > 0.1 * len(runs):
            break  # it is sorted by its values, as a table of other rows might be too
        runs, length = _twice_as_long(runs, length), 2 * length
    return 0, decisions[:0]


def _counted(hashes: Array) -> tuple[Array, Array]:
    """As `np.unique` with counts, in half the memory. It sorts the hashes in place."""
    hashes.sort()
    is_first = np.append(True, hashes[1:] != hashes[:-1])
    counts = np.diff(np.flatnonzero(is_first).astype(np.int32), append=np.int32(len(hashes)))
    return hashes[is_first], counts


def _twice_as_long(runs: Array, length: int) -> Array:
    """The hashes of all runs of twice the length, from those of all runs of this length."""
    return np.asarray(scrambled(runs[:-length]) + runs[length:])


def _bits(values: Array) -> Array:
    """The bits of each row's values as float32, with -0 as 0."""
    return (np.ascontiguousarray(values, np.float32) + np.float32(0)).view(np.uint32)


def _hashed(bits: Array) -> Array:
    return scrambled(bits @ (scrambled(np.arange(bits.shape[1])) | 1))
