"""RLlib's PPO learner, with its module and its KL coefficient, and the update done in NumPy."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rl_entry.envs.layout import Array
from rl_entry.envs.task import SOLE_POLICY
from rl_entry.policy.weights import Arrays
from rl_entry.rllib.learner import Losses, PPOLearner
from rl_entry.training.fast_ppo.network import Network
from rl_entry.training.fast_ppo.rollouts import Rollout
from rl_entry.training.fast_ppo.update import Update
from rl_entry.training.runners import agent_chunks, module_id


class FastLearner(PPOLearner):
    def build(self) -> None:
        super().build()
        config: Any = self.config
        self._settings, self._task = config.env_config["settings"], config.env_config["task"]
        self.updates = {}
        for policy, spaces in self._task.spaces.items():
            module = module_id(self._task, policy)
            network = Network(self.parameters_of(module), self._settings.model.fcnet_activation)
            self.updates[module] = Update(network, spaces.action, self._settings.algorithm)

    def configure_optimizers_for_module(self, module_id: Any, config: Any = None) -> None:
        """None: making one of torch's imports its compiler, which takes over a second."""

    def set_learning_rate(self, lr: float) -> None:
        self._lr = lr

    def hold_log_std(self, module_id: str) -> None:
        self.updates[module_id].holds_log_std = True

    def adam_arrays(self, module_id: str) -> Arrays:
        return self.updates[module_id].adam.arrays()

    def load_adam_arrays(self, module_id: str, arrays: Mapping[str, Array]) -> None:
        self.updates[module_id].adam.load(arrays)

    @np.errstate(all="ignore")  # a run that diverges is caught, and named, after the iteration
    def learn(self, experience: Sequence[Any]) -> Losses:
        algorithm, rollouts = self._settings.algorithm, self.rollouts(experience)
        updates = {module: self.updates[module] for module in rollouts}
        streams = {
            m: update.minibatches(update.batch(rollouts[m])) for m, update in updates.items()
        }
        kl_coeffs = {module: self.coefficients(module)["kl_coeff"] for module in updates}
        weights = {module: coefficient.item() for module, coefficient in kl_coeffs.items()}
        rows = max((len(rollout.rewards) for rollout in rollouts.values()), default=0)
        losses: Losses = {}
        for steps_left in reversed(
            range(math.ceil(algorithm.num_epochs * rows / algorithm.minibatch_size))
        ):
            for module, update in updates.items():
                minibatch = next(streams[module])
                losses[module] = update.gradient(minibatch, weights[module], measure=not steps_left)
                update.apply(self._lr)
        for module, terms in losses.items() if algorithm.use_kl_loss else ():
            if terms["kl"] > 2 * algorithm.kl_target:
                kl_coeffs[module].data *= 1.5
            elif terms["kl"] < 0.5 * algorithm.kl_target:
                kl_coeffs[module].data *= 0.5
        return losses

    def rollouts(self, experience: Sequence[Any]) -> dict[str, Rollout]:
        """By module. Our runner sends a Rollout, and RLlib's multi-agent one sends episodes."""
        parts = defaultdict(list)
        for sent in experience:
            if isinstance(sent, Rollout):
                parts[SOLE_POLICY].append(sent)
            else:
                for policy, chunk in agent_chunks(sent):
                    parts[policy].append(Rollout.of_chunk(chunk))
        trained = self._settings.rllib.get("policies_to_train", parts)
        return {module_id(self._task, p): Rollout.joined(parts[p]) for p in parts if p in trained}
