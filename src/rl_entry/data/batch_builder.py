"""Lay one policy's time steps out as a Batch."""

from itertools import chain

import numpy as np

from rl_entry.core.errors import EnvironmentFault
from rl_entry.data.batch import Batch
from rl_entry.envs.env_batch import TimeStep
from rl_entry.envs.slots import FIRST, TERMINATED
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces

# What a time step's rows are called, and their types.
_FIELDS = {"slots": np.int64, "rewards": np.float32, "phases": np.int8}


class BatchBuilder:
    def __init__(self, spaces: Spaces, slots: int) -> None:
        self._slots, self._leaves = slots, spaces.features.leaves
        self._steps: list[TimeStep] = []
        self._parts: list[dict[str, Array]] = []
        # Agents that have acted, and whose next observation comes in a later rollout.
        self._waiting: dict[str, Array] = {}

    def add(self, step: TimeStep, observation: dict[str, Array], more: dict[str, Array]) -> None:
        for leaf in self._leaves:
            rows = more[leaf.name] = observation[leaf.name]
            if leaf.dtype:
                more[leaf.name] = rows.astype(leaf.dtype)
                if (more[leaf.name] != rows).any():
                    raise EnvironmentFault(
                        f"{leaf.name} holds values that do not fit its space's type, {leaf.dtype}"
                    )
        if step.mask is not None:
            more["mask"] = step.mask
        self._steps.append(TimeStep(step.slots, (), step.rewards, step.phases, {}, None))
        self._parts.append(more)

    def batch(self, undecided: int) -> Batch:
        """All that was added. The last rows are `undecided`: the next rollout adds them again."""
        rows = self._take_rows()
        if not rows:
            return Batch(is_step=np.zeros((1, self._slots), bool))
        slots, count = rows["slots"], len(rows["slots"])
        order, lengths = np.argsort(slots, kind="stable"), np.bincount(slots, minlength=self._slots)
        times = np.empty(count, np.int64)
        times[order] = np.arange(count) - (np.cumsum(lengths) - lengths)[slots[order]]
        is_live, is_last = rows["phases"] < TERMINATED, times == lengths[slots] - 1
        waiting = np.flatnonzero((is_live & is_last)[: count - undecided])
        self._waiting = {name: x[waiting] for name, x in rows.items()} if len(waiting) else {}

        batch, shape = Batch(), (lengths.max(), self._slots)
        rows |= {"is_step": is_live & ~is_last, "is_first": rows["phases"] == FIRST}
        # A time step tells what followed the action before it.
        outcomes = {"reward": rows["rewards"], "terminated": rows["phases"] == TERMINATED}
        for name in [name for name in rows if name not in _FIELDS]:
            batch[name] = np.zeros(shape + rows[name].shape[1:], rows[name].dtype)
            batch[name][times, slots] = rows.pop(name)
        for name, values in outcomes.items():
            batch[name] = np.zeros(shape, values.dtype)
            batch[name][times - 1, slots] = values
            batch[name] *= batch["is_step"]
        return batch

    def _take_rows(self) -> dict[str, Array]:
        steps, parts, self._steps, self._parts = self._steps, self._parts, [], []
        if not steps:
            return dict(self._waiting)
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for name, dtype in _FIELDS.items():
            rows[name] = np.fromiter(chain.from_iterable(getattr(s, name) for s in steps), dtype)
        if self._waiting:
            return {name: np.concatenate([self._waiting[name], x]) for name, x in rows.items()}
        return rows
