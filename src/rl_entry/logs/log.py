"""A log of decisions in memory, with a row for each decision."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces


@dataclass(frozen=True, eq=False)
class Log:
    """Every array has a row for each decision. An episode's rows are adjacent, and in order."""

    spaces: Spaces
    observation: Mapping[str, Array]  # by leaf, raw. A discrete leaf may be in a narrow type
    action: Array  # [rows, choices + values] of float32, as a network's actions are
    reward: Array  # float32
    probability: Array | None = None  # the logging policy's; of a continuous action, its density
    mask: Array | None = None  # [rows, options] of bool: those that were legal
    # The first row of each episode, and then the number of rows. None: each row stands alone.
    edges: Array | None = None
    terminated: Array | None = None  # by episode: whether its last row is a true end, if known
    group: Array | None = None  # by episode, or else by row: a number for its `data.group`
    notices: tuple[str, ...] = ()  # how the table was read, where that might surprise

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def episodes(self) -> int:
        """How many episodes it has. A row that stands alone is one."""
        return len(self) if self.edges is None else len(self.edges) - 1

    @property
    def is_one_step(self) -> bool:
        """Whether every episode is a single decision."""
        return len(self) == self.episodes

    @property
    def never_ends(self) -> bool:
        """Whether every episode is known to have been cut off, as by a time limit."""
        return self.terminated is not None and not self.terminated.any()

    @property
    def arrays(self) -> list[Array]:
        optional = (self.probability, self.mask, self.edges, self.terminated, self.group)
        required = (*self.observation.values(), self.action, self.reward)
        return [array for array in (*required, *optional) if array is not None]

    @cached_property
    def fingerprint(self) -> str:
        """A checksum of all that was read, which tells it from any other log."""
        digest = hashlib.sha256()
        for array in self.arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @property
    def unit(self) -> str:
        """What stays whole on one side of a split, in the plural."""
        if self.group is not None:
            return "groups"
        return "rows" if self.edges is None else "episodes"

    def rows_of(self, episodes: Array) -> Array:
        """The rows of these episodes, one episode after the other."""
        if self.edges is None:
            return episodes
        lengths = self.lengths_of(episodes)
        shifts = self.edges[episodes] - (lengths.cumsum() - lengths)
        return np.arange(lengths.sum()) + shifts.repeat(lengths)  # type: ignore[no-any-return]

    def lengths_of(self, episodes: Array) -> Array:
        if self.edges is None:
            return np.ones(len(episodes), np.int64)
        return self.edges[episodes + 1] - self.edges[episodes]  # type: ignore[no-any-return]

    def returns_of(self, episodes: Array) -> Array:
        """The sum of each episode's rewards."""
        lengths = self.lengths_of(episodes)
        rewards = self.reward[self.rows_of(episodes)].astype(float)
        return np.add.reduceat(rewards, lengths.cumsum() - lengths)

    def inputs(self, rows: Array) -> dict[str, Array]:
        """The observations of these rows, in the types that a policy's graph takes."""
        return {
            leaf.name: self.observation[leaf.name]
            .take(rows, 0)
            .astype(np.float32 if leaf.kind == "box" else np.int64, copy=False)
            for leaf in self.spaces.observation.leaves
        }
