"""Bring what earlier releases stored up to date. No other file knows an old checkpoint format.

Format 1 differs from format 2 in three ways: its `state.json` has fewer fields, it holds no graphs,
and its replay buffer holds what the network saw instead of raw observations.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import numpy as safetensors

from rl_entry.data.replay import ReplayBuffer
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.platform.imports import heavy_imports
from rl_entry.policy.weights import CHECK, GRAPH, Arrays, prefixed, under
from rl_entry.training.checkpoints import StoredFile
from rl_entry.training.state import TrainingState, new_job_id

if TYPE_CHECKING:
    from torch import Tensor

_FORMAT_1_REPLAY = "replay.safetensors"  # every policy's rows, in one file
_CARRIED_REPLAY = "inherited-{policy}.safetensors"  # the same rows, in later checkpoints


def upgraded_description(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a `state.json`, with the fields that its release did not yet write."""
    return {
        "job_id": new_job_id(),
        "candidate": None,
        "awaits_evaluation": False,
        **stored,
        "best": stored["best"] and {"returns": [], **stored["best"]},
    }


def add_graphs(state: TrainingState) -> None:
    """Export the graphs of a checkpoint that holds none. Only then is torch imported."""
    if all(GRAPH in arrays for arrays in state.latest.values()):
        return
    with heavy_imports():
        from rl_entry.algorithms.policies import Policies

    plan = state.stored_plan().with_value("resources.gpus", 0).with_value("fast_path", "false")
    samples = {
        policy: {name: rows for name, rows in under(CHECK, arrays).items() if name != "action"}
        for policy, arrays in state.latest.items()
    }
    task = Task(Recipe(""), state.policy_of, state.spaces, samples=samples)
    policies = Policies(plan, task, entropy=[0])
    policies.load(state.latest)
    state.latest = policies.arrays()
    if state.best:
        policies.load(state.best.policies)
        state.best = replace(state.best, policies=policies.arrays())


class BufferWithOldRows(ReplayBuffer):
    """A replay buffer that also holds rows of format 1, until newer rows have taken their room.

    Those rows hold features and summed rewards, from which the raw steps cannot be recovered. So
    they stay beside the ring, and join a minibatch after its own rows have been preprocessed.
    """

    def __init__(self, capacity: int, old_rows: Arrays) -> None:
        super().__init__(capacity)
        self._old_rows = old_rows

    def old_rows(self) -> Arrays:
        """Return those for which there is still room, oldest first."""
        room = self.capacity - self.end
        return {name: rows[-room:] for name, rows in self._old_rows.items()} if room > 0 else {}

    def amend(self, columns: Mapping[str, "Tensor"], random: np.random.Generator) -> None:
        """Put old rows in the share of the places that they have of the whole buffer."""
        if not (old_rows := self.old_rows()):
            return
        count = len(old_rows["rewards"])
        drawn = random.integers(count + self.end, size=len(columns["rewards"]))
        places = np.flatnonzero(drawn < count)
        for name, column in columns.items():
            rows = column.new_tensor(old_rows[name][drawn[places]])
            column[places] = rows.reshape(len(places), *column.shape[1:])


def replay_buffer_for(policy: str, capacity: int, files: Mapping[str, Path]) -> ReplayBuffer:
    """Make the buffer that a checkpoint's chunks are read into, with any rows of format 1."""
    file = files.get(_CARRIED_REPLAY.format(policy=policy)) or files.get(_FORMAT_1_REPLAY)
    old_rows = under(f"{policy}/", safetensors.load_file(file)) if file else {}
    return BufferWithOldRows(capacity, old_rows) if old_rows else ReplayBuffer(capacity)


def carried_files(policy: str, buffer: ReplayBuffer) -> Iterator[StoredFile]:
    """Yield the file that takes a buffer's rows of format 1 into a new checkpoint, if any."""
    if isinstance(buffer, BufferWithOldRows) and (old_rows := buffer.old_rows()):
        yield StoredFile(
            _CARRIED_REPLAY.format(policy=policy),
            lambda: safetensors.save(prefixed(f"{policy}/", old_rows)),
            is_final=True,
        )
