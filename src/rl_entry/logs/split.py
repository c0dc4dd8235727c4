"""Split a log into the rows that train, those that choose the export, and those that score it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rl_entry.logs.log import Log
from rl_entry.spaces.actions import Array

SELECTION_SHARE, REPORTING_SHARE = 0.15, 0.2


@dataclass(frozen=True)
class Split:
    """The episodes of each part, in a shuffled order that keeps a group's episodes together.

    No seed has a say, so every seed, trial and restart holds out the same rows.
    """

    training: Array
    selection: Array
    reporting: Array

    @classmethod
    def of(cls, log: Log) -> Self:
        order = shuffled(log)
        held_out = (SELECTION_SHARE + REPORTING_SHARE, REPORTING_SHARE)
        return cls(*cut(log, order, [1 - share for share in held_out]))

    @classmethod
    def for_training_alone(cls, log: Log) -> Self:
        """Where a simulator judges, all rows train."""
        order = shuffled(log)
        return cls(order, order[:0], order[:0])

    def training_on(self, is_seen: Array) -> Self:
        """The same split, where the episodes that a model has seen train, and are not held out."""
        held_out = (self.selection, self.reporting)
        training = np.concatenate([self.training, *(part[is_seen[part]] for part in held_out)])
        return type(self)(training, *(part[~is_seen[part]] for part in held_out))


def shuffled(log: Log) -> Array:
    """All episodes, group by group, in an order that has nothing to do with the table's."""
    return scrambled(groups_of(log, np.arange(log.episodes))).argsort(kind="stable")


def groups_of(log: Log, episodes: Array) -> Array:
    """A number for each episode's group. Without `data.group`, each is a group by itself."""
    return episodes if log.group is None else log.group[episodes]


def count_groups(log: Log, episodes: Array) -> int:
    return len(episodes) if log.group is None else len(np.unique(log.group[episodes]))


def cut(log: Log, episodes: Array, shares: list[float]) -> list[Array]:
    """Cut shuffled episodes into parts, at these shares of their groups."""
    groups = groups_of(log, episodes)
    starts = np.flatnonzero(np.append(True, groups[1:] != groups[:-1]))
    return np.split(episodes, [starts[int(share * len(starts))] for share in shares])


def first_rows(log: Log, episodes: Array, most_rows: int) -> Array:
    """As many of the episodes, from the first, as it takes to reach that many rows."""
    episodes = episodes[:most_rows]
    return episodes[: np.searchsorted(log.lengths_of(episodes).cumsum(), most_rows) + 1]


def scrambled(numbers: Array) -> Array:
    """Hash whole numbers, with the finaliser of SplitMix64 (Steele et al. 2014)."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
