"""One policy's steps, laid out as RLlib's PPO lays out its batch, and their advantages."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from rl_entry.envs.layout import Array


@dataclass(frozen=True)
class Rollout:
    """Stretches of episodes, end to end.

    Each is followed by one row that only holds its last observation, to bootstrap from. A stretch
    that ends mid-episode counts as truncated.
    """

    observations: Array  # [rows, features]
    actions: Array  # [rows, action dimensions]
    rewards: Array
    terminated: Array
    truncated: Array
    is_step: Array  # False for the bootstrap rows
    # Where agents take turns, a row's action may stem from the rollout before. With no columns, all
    # stem from the present weights.
    distribution_inputs: Array

    @classmethod
    def of_chunk(cls, chunk: Any) -> Self:
        """From one agent's part of one of RLlib's episodes."""
        length, rows = len(chunk), np.arange(len(chunk) + 1)
        actions = np.asarray(chunk.get_actions(), np.float32).reshape(length, -1)
        inputs = np.asarray(chunk.get_extra_model_outputs("action_dist_inputs"), np.float32)
        is_last = rows == length - 1
        return cls(
            observations=np.asarray(chunk.get_observations(), np.float32),
            actions=np.concatenate([actions, actions[-1:]]),
            rewards=np.append(chunk.get_rewards(), 0).astype(np.float32),
            terminated=is_last & chunk.is_terminated,
            truncated=is_last & (not chunk.is_terminated),
            is_step=rows < length,
            distribution_inputs=np.concatenate([inputs, inputs[-1:]]),
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def advantages(self, values: Array, gamma: float, lambda_: float) -> tuple[Array, Array]:
        """Standardised advantages and value targets (GAE, Schulman et al. 2016).

        As in RLlib, the bootstrap rows take part in the standardising.
        """
        goes_on = ~self.terminated
        errors = self.rewards + gamma * goes_on * np.append(values[1:], 0) - values
        decays = gamma * lambda_ * (goes_on & ~self.truncated)
        running, backwards = 0.0, []
        for error, decay in zip(errors[::-1].tolist(), decays[::-1].tolist(), strict=True):
            running = error + decay * running
            backwards.append(running)
        advantages = np.array(backwards[::-1], np.float32)
        standardized = (advantages - advantages.mean()) / max(1e-4, advantages.std())
        return standardized, advantages + values
