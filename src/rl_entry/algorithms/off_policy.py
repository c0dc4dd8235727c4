"""What algorithms that learn from a replay buffer share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_entry.algorithms.base import Algorithm, Minibatches
from rl_entry.data.batch import Batch
from rl_entry.data.replay import ReplayBuffer
from rl_entry.models.networks import in_action_space
from rl_entry.platform import stopping


class OffPolicy(Algorithm):
    replay: ReplayBuffer

    def __init__(self, settings: Any, *arguments: Any) -> None:
        super().__init__(settings, *arguments)
        own, self._sync_period = settings.algorithm, self.cadence.target_sync_steps
        self.replay = ReplayBuffer(own.replay_buffer_config.capacity)
        self._synced_at: int | None = None
        rows = np.empty((own.updates_per_rollout, own.minibatch_size), bool)
        self._group_sizes = [len(part) for part in self.in_parts(rows)]
        pairs = self.network.get_target_network_pairs()
        self._targets, self._target_buffers = (
            [pair for main, target in pairs for pair in zip(kind(main), kind(target), strict=True)]
            for kind in (torch.nn.Module.parameters, torch.nn.Module.buffers)
        )

    def learn(self, batch: Batch, env_steps: int) -> dict[str, float]:
        own = self.settings.algorithm
        self.observe(batch)
        with stopping.deferred():  # a stop saves the buffer, so it must find whole rows
            self.replay.add(batch)
        periods = env_steps // self._sync_period
        is_sync_due, self._synced_at = self._synced_at not in (None, periods), periods
        if env_steps < own.num_steps_sampled_before_learning_starts:
            return {}
        groups = filter(None, map(self._minibatches, self._group_sizes))
        losses = [self.descend(minibatches) for minibatches in groups]
        if is_sync_due:
            self._sync_targets()
        return {"loss": float(losses[-1])} if losses else {}

    def _minibatches(self, count: int) -> Minibatches | None:
        own, replay = self.settings.algorithm, self.replay
        rows = count * own.minibatch_size
        sampled = replay.sample(rows, own.n_step, own.gamma, self.rewards, self.random)
        if sampled is None:
            return None
        steps, later = sampled
        columns = {n: self.tensor(x) for n, x in steps.items() if not n.startswith("observation")}
        columns["actions"] = in_action_space(columns["actions"], self.spaces.action)
        columns |= {"obs": self.features(steps), "new_obs": self.features(later)}
        if replay.inherited and (inherited := replay.remaining_inherited()):
            self._mix_in(columns, inherited)
        columns["weights"] = self.tensor(np.ones(rows, np.float32))
        if "mask" in later:
            columns["new_mask"] = self.tensor(later["mask"])
        return {name: x.unflatten(0, (count, -1)) for name, x in columns.items()}

    def _mix_in(self, columns: dict[str, Tensor], inherited: dict[str, Any]) -> None:
        """Rows from a checkpoint of format 1 take their share of the places."""
        count = len(inherited["rewards"])
        drawn = self.random.integers(count + self.replay.end, size=len(columns["rewards"]))
        places = np.flatnonzero(drawn < count)
        for name, column in columns.items():
            rows = self.tensor(inherited[name][drawn[places]]).to(column.dtype)
            column[self.tensor(places)] = rows.reshape(len(places), *column.shape[1:])

    @torch.no_grad()
    def _sync_targets(self) -> None:
        for main, target in self._targets:
            target.lerp_(main, self.settings.algorithm.tau)
        for main, target in self._target_buffers:
            target.copy_(main)
