"""DQN (Mnih et al. 2015), double and dueling, on RLlib's module and loss."""

from collections.abc import Mapping, Sequence
from typing import Any

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.dqn_catalog import DQNCatalog
from ray.rllib.algorithms.dqn.dqn_learner import QF_NEXT_PREDS, QF_PREDS, QF_TARGET_NEXT_PREDS
from ray.rllib.core.models.base import ENCODER_OUT
from torch import Tensor

from rl_entry.algorithms.base import Algorithm, Minibatch
from rl_entry.algorithms.off_policy import OffPolicy
from rl_entry.models.informed_critics import Informed, InformedValueHead
from rl_entry.models.policy_module import masked


class QLearning(Algorithm):
    """RLlib's Q-network and its loss, whether they learn from a simulator or from a log."""

    rllib_config, rllib_catalog = DQNConfig, DQNCatalog

    def infer(self, batch: dict[str, Any]) -> Mapping[str, Any]:
        """Output the advantages, which rank actions as the Q-values do, and can be exported."""
        return {"action_dist_inputs": self.network.af(self.network.encoder(batch)[ENCODER_OUT])}

    def td_loss(self, minibatch: Minibatch, outputs: dict[str, Tensor]) -> Tensor:
        """Compute RLlib's loss, bootstrapping only from the next step's legal actions."""
        for name in outputs.keys() & {QF_NEXT_PREDS, QF_TARGET_NEXT_PREDS}:
            outputs[name] = masked(outputs[name], minibatch.get("new_mask"))
        return self.learner.loss(minibatch, outputs)


class DQN(OffPolicy, QLearning):
    """Learns a value for each discrete action. The sampler does the epsilon-greedy exploring."""

    critic_weights = ("vf.", "_target_vf.")

    def model_config(self) -> dict[str, Any]:
        algorithm = self.settings.algorithm
        return {
            "double_q": algorithm.double_q,
            "dueling": algorithm.dueling,
            "num_atoms": 1,
            "epsilon": 0.0,
        }

    def initialize(self) -> None:
        """Let the dueling value stream see what only critics see, if there is any.

        It adds the same to every action's Q-value. So it explains what the policy cannot know of a
        return, and has no say in which action is the best, now or in the bootstrapped step.
        """
        if self.critic_inputs:
            (width,) = self.network.vf.config.input_dims
            head = InformedValueHead(width, self.critic_inputs, self.settings.model)
            self.network.vf = head.to(self.device)
            self.network.make_target_networks()

    def loss(self, minibatch: Minibatch) -> Tensor:
        forward = self._informed_forward if self.critic_inputs else self.network.forward_train
        return self.td_loss(minibatch, forward(minibatch))

    def _informed_forward(self, minibatch: Minibatch) -> dict[str, Tensor]:
        """What RLlib's `forward_train` gives, with a value stream that takes two inputs."""
        main, target = zip(*self.network.get_target_network_pairs(), strict=True)
        now = Informed(minibatch["obs"], minibatch["privileged"])
        later = Informed(minibatch["new_obs"], minibatch["new_privileged"])
        outputs = {QF_PREDS: _q_values(main, now), QF_TARGET_NEXT_PREDS: _q_values(target, later)}
        if self.settings.algorithm.double_q:  # these only choose the action, as advantages do
            outputs[QF_NEXT_PREDS] = self.infer({"obs": later.observed})["action_dist_inputs"]
        return outputs


def _q_values(parts: Sequence[Any], inputs: Informed) -> Tensor:
    """Add up the dueling streams of the main network's parts, or of the target network's."""
    encoder, advantage_head, value_head = parts
    encoded = encoder({"obs": inputs.observed})[ENCODER_OUT]
    advantages: Tensor = advantage_head(encoded)
    value: Tensor = value_head(Informed(encoded, inputs.privileged))
    return value + advantages - advantages.mean(1, keepdim=True)
