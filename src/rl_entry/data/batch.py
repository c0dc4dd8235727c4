"""Experience as named columns, and the arithmetic on rewards that needs no network."""

from collections.abc import Sequence

import numpy as np

from rl_entry.spaces.actions import Array


class Batch(dict[str, Array]):
    """One policy's columns, each [time, slot, ...]. A slot is one agent of one environment.

    Each slot has its own time, as agents need not act together. A row that `is_step` is followed
    by the row with the next observation. The other rows are the last observation of an episode or
    of the rollout, or padding.

    | Column | Holds |
    | `observation...` | Each leaf, raw. With a frame stack, [time, slot, frames, ...] |
    | `action`, `distribution` | The network's action, and the outputs that it was drawn from |
    | `reward`, `terminated` | What followed the action. The reward is the environment's own |
    | `is_step`, `is_first` | An action was taken here; the agent's episode starts here |
    | `mask`, `state` | If there are any: the legal options, and the LSTM's state before the row |
    | `last_action`, `last_reward` | If the LSTM sees them: what came before the row |
    | `slack` | With constraints: what the action earned towards each, [time, slot, constraint] |
    """

    @classmethod
    def side_by_side(cls, batches: Sequence["Batch"]) -> "Batch":
        """Join several runners' batches along the slots, padding the shorter ones with zeros."""
        if len(batches) == 1:
            return batches[0]
        length, joined = max(len(batch["is_step"]) for batch in batches), cls()
        edges = np.cumsum([0, *(batch["is_step"].shape[1] for batch in batches)])
        for batch, start, end in zip(batches, edges, edges[1:], strict=False):
            for name, column in batch.items():
                if name not in joined:
                    joined[name] = np.zeros((length, edges[-1], *column.shape[2:]), column.dtype)
                joined[name][: len(column), start:end] = column
        return joined

    def rows(self) -> dict[str, Array]:
        """Return each column as [time * slot, ...], without a copy."""
        return {name: column.reshape(-1, *column.shape[2:]) for name, column in self.items()}


@np.errstate(all="ignore")  # a run that diverges is caught, and named, after the iteration
def advantages(
    rewards: Array, values: Array, terminated: Array, is_step: Array, gamma: float, lambda_: float
) -> Array:
    """GAE (Schulman et al. 2016, equation 16). All arrays are [time, slot].

    A row that is no step has an advantage of 0. So at a time limit or the rollout's end the sum
    stops, after bootstrapping from the value of that row's observation.
    """
    errors = np.zeros_like(values)  # temporal differences at first, and then their decayed sums
    errors[:-1] = rewards[:-1] + gamma * np.where(terminated[:-1], 0, values[1:]) - values[:-1]
    errors, decays = np.where(is_step, errors, 0), np.float32(gamma * lambda_) * is_step
    for t in range(len(errors) - 2, -1, -1):
        errors[t] += decays[t] * errors[t + 1]
    return errors


def n_step_returns(rewards: Array, is_real: Array, gamma: float) -> Array:
    """Sum each row's discounted rewards, where `is_real` is 1. Both arrays are [rows, n]."""
    return (rewards * is_real) @ gamma ** np.arange(rewards.shape[1])  # type: ignore[no-any-return]


def sequences(is_step: Array, longest: int) -> tuple[Array, Array]:
    """Cut each slot's unbroken steps into sequences of at most `longest`, for an LSTM.

    Returns two arrays of [sequences, length]: indices into `Batch.rows`, and whether each is a real
    step. A short sequence is padded by repeating its last index.
    """
    slots, times = np.nonzero(is_step.T)
    position = np.arange(len(times))
    is_start = np.append(True, (np.diff(times) != 1) | (np.diff(slots) != 0))
    since_start = position - np.maximum.accumulate(np.where(is_start, position, 0))
    starts = np.flatnonzero(since_start % longest == 0)
    lengths = np.diff(starts, append=len(times))[:, None]
    offsets = np.arange(lengths.max())
    rows = times * is_step.shape[1] + slots
    return rows[starts[:, None] + np.minimum(offsets, lengths - 1)], offsets < lengths
