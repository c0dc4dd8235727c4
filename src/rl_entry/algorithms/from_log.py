"""What the algorithms that learn from a log share."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from rl_entry.algorithms.base import Algorithm, Minibatch, Minibatches
from rl_entry.algorithms.target_networks import TargetNetworks
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.cadence import Cadence
from rl_entry.data.batch import Batch
from rl_entry.data.moments import Moments
from rl_entry.envs.task import Task
from rl_entry.logs.log import Log
from rl_entry.logs.opening import log_of
from rl_entry.logs.split import first_rows
from rl_entry.models.networks import in_action_space
from rl_entry.spaces.actions import Array

ROWS_FOR_STATISTICS = 100_000


class FromLog(Algorithm):
    """Takes a gradient step on each minibatch of the rows that are drawn from the log.

    The whole log is there from the start, so observations and rewards are scaled once, and alike
    in any units.
    """

    def __init__(
        self, settings: Any, task: Task, policy: str, device: torch.device, cadence: Cadence
    ) -> None:
        super().__init__(settings, task, policy, device, cadence)
        opened = log_of(task, settings)
        log = opened.log
        rows = log.rows_of(first_rows(log, opened.split.training, ROWS_FOR_STATISTICS))
        if self.preprocessing.layout.normalizes:
            self._standardize_observations(log, rows)
        rewards = log.reward[rows].astype(float)
        # Where no episode's length is at stake, a constant reward changes no decision.
        lengths = log.lengths_of(opened.split.training[:ROWS_FOR_STATISTICS])
        looks_ahead = ALGORITHMS[settings.algorithm.name].looks_ahead
        can_centre = log.never_ends or not looks_ahead or lengths.min() == lengths.max()
        self._reward_centre = float(rewards.mean()) if can_centre else 0.0
        size = float(np.sqrt(np.square(rewards - self._reward_centre).mean()))
        self._reward_gain = settings.env.reward_scale / (size or 1.0)
        self._targets = TargetNetworks(self.network) if looks_ahead else None
        self._latest: Minibatches = {}

    def learn(self, batch: Batch, env_steps: int) -> dict[str, float]:
        size, steps = self.settings.algorithm.minibatch_size, batch["is_step"].shape[1]
        count = math.ceil(steps / size)  # the last minibatch is filled up from the first
        for part in self.in_parts(np.resize(np.arange(steps), (count, size))):
            self._latest = self._minibatches(batch, part)
            loss = self.descend(self._latest)
        has_passed_a_sync = env_steps % self.cadence.target_sync_steps < steps
        if self._targets and has_passed_a_sync:
            self._targets.sync(self.settings.algorithm.tau)
        return {"loss": float(loss)}

    @property
    def last_minibatch(self) -> Minibatch:
        """That of the latest gradient step, on which the parts of the loss are measured."""
        return {name: column[-1] for name, column in self._latest.items()}

    def _minibatches(self, batch: Batch, slots: Array) -> Minibatches:
        """Gather the steps in `slots`, [minibatches, size], as RLlib's losses read them."""
        now = {name: column[0] for name, column in batch.items()}
        gamma, n_step = self.settings.algorithm.gamma, now["n_step"][slots]
        discounts = (gamma ** np.arange(n_step.max())).cumsum()[n_step - 1]
        rewards = (now["reward"][slots] - self._reward_centre * discounts) * self._reward_gain
        columns = {"actions": now["action"][slots], "rewards": rewards.astype(np.float32)}
        features = {"obs": self.features(now, slots)}
        if "mask" in batch:
            columns["mask"] = now["mask"][slots]
        if self._targets:
            later = {name: column[1] for name, column in batch.items()}
            features["new_obs"] = self.features(later, slots)
            columns |= {"terminateds": now["terminated"][slots], "n_step": n_step.astype("f4")}
            columns |= {"new_mask": later["mask"][slots]} if "mask" in batch else {}
        return features | {name: self.tensor(column) for name, column in columns.items()}

    def _standardize_observations(self, log: Log, rows: Array) -> None:
        """Standardise by the training rows. A rare category or flag is not blown up."""
        layout, moments = self.preprocessing.layout, self.moments
        is_flag = np.ones(layout.width, bool)
        for part in self.in_parts(rows):
            observed = {name: self.tensor(leaf) for name, leaf in log.inputs(part).items()}
            scaled = self.preprocessing.scaled(observed).numpy(force=True)
            moments += Moments.of(scaled)
            is_flag &= ((scaled == 0) | (scaled == 1)).all(axis=0)
        self.moments = replace(moments, squares=np.where(is_flag, moments.count, moments.squares))
        self.preprocessing.standardize_by(*self.moments.mean_and_gain())

    def logged_actions(self, minibatch: Minibatch) -> Any:
        """A minibatch's actions, in the form that RLlib's losses and distributions take."""
        return in_action_space(minibatch["actions"], self.spaces.action)
