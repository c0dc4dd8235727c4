"""DQN (Mnih et al. 2015), double and dueling, on RLlib's module and loss."""

from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.dqn_catalog import DQNCatalog
from ray.rllib.algorithms.dqn.dqn_learner import QF_NEXT_PREDS, QF_TARGET_NEXT_PREDS
from ray.rllib.core.models.base import ENCODER_OUT
from torch import Tensor

from rl_entry.algorithms.base import Minibatch
from rl_entry.algorithms.off_policy import OffPolicy
from rl_entry.models.policy_module import masked


class DQN(OffPolicy):
    """Learns a value for each discrete action. The sampler does the epsilon-greedy exploring."""

    rllib_config, rllib_catalog = DQNConfig, DQNCatalog

    def model_config(self) -> dict[str, Any]:
        algorithm = self.settings.algorithm
        return {
            "double_q": algorithm.double_q,
            "dueling": algorithm.dueling,
            "num_atoms": 1,
            "epsilon": 0.0,
        }

    def infer(self, batch: dict[str, Any]) -> Mapping[str, Any]:
        """Output the advantages, which rank actions as the Q-values do, and can be exported."""
        return {"action_dist_inputs": self.network.af(self.network.encoder(batch)[ENCODER_OUT])}

    def loss(self, minibatch: Minibatch) -> Tensor:
        """Compute RLlib's loss, bootstrapping only from the next step's legal actions."""
        outputs = self.network.forward_train(minibatch)
        for name in outputs.keys() & {QF_NEXT_PREDS, QF_TARGET_NEXT_PREDS}:
            outputs[name] = masked(outputs[name], minibatch.get("new_mask"))
        return self.learner.loss(minibatch, outputs)
