"""Lay one policy's time steps out as a Batch."""

from collections.abc import Mapping

import numpy as np

from rl_entry.core.errors import EnvironmentFault
from rl_entry.data.batch import Batch
from rl_entry.envs.env_batch import TimeStep
from rl_entry.envs.episode import SLACK_COLUMN
from rl_entry.envs.simulation import FIRST, TERMINATED
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces

# The columns that place a row in the Batch and tell its outcome, with their types.
_BOOKKEEPING = {"slots": np.int64, "rewards": np.float32, "phases": np.int8}


class BatchBuilder:
    """Gathers rows in the order that they happen, and sorts them into [time, slot] columns."""

    def __init__(self, spaces: Spaces, slots: int) -> None:
        self._slots, self._leaves = slots, spaces.features.leaves
        self._bookkeeping: dict[str, list[float]] = {name: [] for name in _BOOKKEEPING}
        self._parts: list[dict[str, Array]] = []  # the other columns, for each time step
        # The rows of agents that have acted, and whose next observation comes in a later rollout.
        self._waiting: dict[str, Array] = {}

    def add(
        self, step: TimeStep, observation: Mapping[str, Array], decided: Mapping[str, Array]
    ) -> None:
        """Add a time step's rows, with its extra columns and those that the policy `decided`.

        `observation` is what the network saw: the step's own, or a stack of frames.
        """
        columns = {**decided, **step.extras}
        for leaf in self._leaves:
            rows = columns[leaf.name] = observation[leaf.name]
            if leaf.dtype:
                columns[leaf.name] = rows.astype(leaf.dtype)
                if (columns[leaf.name] != rows).any():
                    raise EnvironmentFault(
                        f"{leaf.name} holds values that do not fit its space's type, {leaf.dtype}"
                    )
        self._parts.append(columns)
        for name, values in self._bookkeeping.items():
            values += getattr(step, name)

    def batch(self, undecided: int) -> Batch:
        """Take all that was added since the last call, as a Batch.

        The last `undecided` rows only close this rollout. The next one adds them again.
        """
        rows = self._take_rows()
        if not rows:
            return Batch(is_step=np.zeros((1, self._slots), bool))
        slots, count = rows["slots"], len(rows["slots"])
        # A row's time is the number of rows of its slot that came before it.
        order, lengths = np.argsort(slots, kind="stable"), np.bincount(slots, minlength=self._slots)
        times = np.empty(count, np.int64)
        times[order] = np.arange(count) - (np.cumsum(lengths) - lengths)[slots[order]]
        is_live, is_last = rows["phases"] < TERMINATED, times == lengths[slots] - 1
        waiting = np.flatnonzero((is_live & is_last)[: count - undecided])
        self._waiting = {name: rows[name][waiting] for name in rows} if len(waiting) else {}

        batch, shape = Batch(), (lengths.max(), self._slots)
        rows |= {"is_step": is_live & ~is_last, "is_first": rows["phases"] == FIRST}
        for name in [name for name in rows if name not in _BOOKKEEPING]:
            batch[name] = np.zeros(shape + rows[name].shape[1:], rows[name].dtype)
            batch[name][times, slots] = rows.pop(name)
        # A row tells what followed the action before it, so these move back by one.
        outcomes = {"reward": rows["rewards"], "terminated": rows["phases"] == TERMINATED}
        for name, values in outcomes.items():
            batch[name] = np.zeros(shape, values.dtype)
            batch[name][times - 1, slots] = values
            batch[name] *= batch["is_step"]
        if (so_far := batch.get(SLACK_COLUMN)) is not None:  # a row holds its episode's total
            earned = np.diff(so_far, axis=0, append=0) * batch["is_step"][..., None]
            batch[SLACK_COLUMN] = earned.astype(np.float32)
        return batch

    def _take_rows(self) -> dict[str, Array]:
        """Each column as [rows, ...]: the rows that were waiting, then the new ones."""
        parts, self._parts = self._parts, []
        if not parts:
            return dict(self._waiting)
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for name, values in self._bookkeeping.items():
            rows[name] = np.array(values, _BOOKKEEPING[name])
            values.clear()
        if self._waiting:
            return {name: np.concatenate([self._waiting[name], rows[name]]) for name in rows}
        return rows
