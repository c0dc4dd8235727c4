"""Steps with the rule's action in each, from which a policy learns to copy it.

They are named columns of [rows, ...], in which each agent's consecutive steps follow each other.
"""

from collections.abc import Sequence

import numpy as np

from rl_entry.data.batch import Batch
from rl_entry.policy.weights import Arrays
from rl_entry.spaces.actions import Array

MOST_BYTES = 2**27  # for each policy; beyond them the oldest are dropped
_POSITION = "position"  # how many rows before it belong to the same unbroken run of steps
_NOT_KEPT = ("action", "distribution", "reward", "terminated", "is_step", "is_first")


def examples_in(batch: Batch) -> Arrays:
    """The steps of a rollout that holds the rule's actions."""
    slots, times = np.nonzero(batch["is_step"].T)
    numbers = np.arange(len(times))
    is_start = np.append(True, (np.diff(times) != 1) | (np.diff(slots) != 0))
    columns = {name: rows[times, slots] for name, rows in batch.items() if name not in _NOT_KEPT}
    return columns | {_POSITION: numbers - np.maximum.accumulate(np.where(is_start, numbers, 0))}


def joined(parts: Sequence[Arrays]) -> Arrays:
    """The newest rows of these examples, as many as may be kept."""
    if not (parts := [part for part in parts if part]):
        return {}
    most = max(MOST_BYTES // sum(column[:1].nbytes for column in parts[0].values()), 1)
    return {name: np.concatenate([part[name] for part in parts])[-most:] for name in parts[0]}


def count_of(examples: Arrays) -> int:
    return len(examples[_POSITION]) if examples else 0


def sequences_in(examples: Arrays, longest: int) -> tuple[Array, Array, Array]:
    """Cut the examples into sequences for an LSTM.

    Returns each one's first row, its length, and whether the row after it continues it.
    """
    position = examples[_POSITION]
    starts = np.union1d(0, np.flatnonzero(position % longest == 0))
    lengths = np.diff(starts, append=len(position))
    return starts, lengths, np.append(position[starts[1:]] > 0, False) & (lengths == longest)
