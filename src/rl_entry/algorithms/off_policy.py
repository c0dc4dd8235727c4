"""What algorithms that learn from a replay buffer share: the buffer, and target networks."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch

from rl_entry.algorithms.base import Algorithm, Minibatches
from rl_entry.algorithms.target_networks import TargetNetworks
from rl_entry.data.batch import Batch
from rl_entry.data.replay import ReplayBuffer
from rl_entry.models.networks import in_action_space
from rl_entry.platform import stopping


class OffPolicy(Algorithm):
    """Stores each rollout, and then takes `updates_per_rollout` steps on samples of the buffer."""

    replay: ReplayBuffer
    damps_multipliers = True
    # By column of the metrics: the name under which RLlib's loss logs it.
    logged_figures: ClassVar[Mapping[str, str]] = {
        "q_mean": "qf_mean",
        "q_max": "qf_max",
        "td_error": "td_error_mean",
    }

    def __init__(self, settings: Any, *arguments: Any) -> None:
        super().__init__(settings, *arguments)
        algorithm = settings.algorithm
        self.replay = ReplayBuffer(algorithm.replay_buffer_config.capacity)
        self._sync_period: int | None = None  # the number of the period of the latest rollout
        self._latest: Minibatches = {}  # those of the latest gradient steps
        # Sampling many minibatches at once is faster, as far as their features fit in memory.
        rows = np.empty((algorithm.updates_per_rollout, algorithm.minibatch_size), bool)
        self._group_sizes = [len(group) for group in self.in_parts(rows)]
        self._targets = TargetNetworks(self.network)

    def is_learning(self, env_steps: int) -> bool:
        return bool(env_steps >= self.settings.algorithm.num_steps_sampled_before_learning_starts)

    def learn(self, batch: Batch, env_steps: int) -> dict[str, float]:
        self.observe(batch)
        with stopping.deferred():  # a stop saves the buffer, so it must find whole rows
            self.replay.add(batch)
        figures: dict[str, float] = {}
        for due_at in self.cadence.updates_due(env_steps):
            figures = self._update(due_at)
        return figures

    def _update(self, env_steps: int) -> dict[str, float]:
        """Take `updates_per_rollout` gradient steps, and move the targets if that is due."""
        period = env_steps // self.cadence.target_sync_steps
        is_sync_due, self._sync_period = self._sync_period not in (None, period), period
        if not self.is_learning(env_steps):
            return {}
        loss = None
        for minibatches in filter(None, map(self._minibatches, self._group_sizes)):
            loss, self._latest = self.descend(minibatches), minibatches
        if is_sync_due:
            self._targets.sync(self.settings.algorithm.tau)
        return {} if loss is None else {"loss": float(loss)}

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        """Compute the parts of the loss on the last minibatch, with the present weights.

        The fast path yields only their sum. The random numbers that this draws are put back, so
        it has no bearing on what is learned.
        """
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            self.loss({name: column[-1] for name, column in self._latest.items()})
        logged = self.learner.metrics
        return {name: float(logged[key]) for name, key in self.logged_figures.items()}

    def _n_step(self) -> int:
        """How many rewards are summed before bootstrapping.

        Several carry a rare fall or goal back sooner. They also count the older policy's actions,
        which only does harm in a task that has no such event.
        """
        asked: int | str = self.settings.algorithm.n_step
        if isinstance(asked, int):
            return asked
        return 3 if self.replay.has_terminations else 1

    def _minibatches(self, count: int) -> Minibatches | None:
        """Sample that many minibatches. Return None while the buffer holds no whole step."""
        algorithm = self.settings.algorithm
        rows = count * algorithm.minibatch_size
        add_slack = self.penalty.applied if self.penalty else None
        sampled = self.replay.sample(
            rows, self._n_step(), algorithm.gamma, self.rewards, self.random, add_slack
        )
        if sampled is None:
            return None
        steps, observed_later = sampled
        columns = {
            name: self.tensor(column)
            for name, column in steps.items()
            if not name.startswith("observation")
        }
        columns["actions"] = in_action_space(columns["actions"], self.spaces.action)
        columns |= {"obs": self.features(steps), "new_obs": self.features(observed_later)}
        self.replay.amend(columns, self.random)
        columns["weights"] = self.tensor(np.ones(rows, np.float32))  # no step has priority
        if self.critic_inputs:
            columns["privileged"] = self.privileged(steps)
            columns["new_privileged"] = self.privileged(observed_later)
        if "mask" in observed_later:
            columns["new_mask"] = self.tensor(observed_later["mask"])
        return {name: column.unflatten(0, (count, -1)) for name, column in columns.items()}
