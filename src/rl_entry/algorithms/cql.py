"""Conservative Q-learning (Kumar et al. 2020): RLlib's DQN, with a penalty on unlogged actions."""

from collections.abc import Mapping
from typing import Any

import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.dqn_catalog import DQNCatalog
from ray.rllib.algorithms.dqn.dqn_learner import QF_NEXT_PREDS, QF_PREDS, QF_TARGET_NEXT_PREDS
from ray.rllib.core.models.base import ENCODER_OUT
from torch import Tensor

from rl_entry.algorithms.base import Minibatch
from rl_entry.algorithms.from_log import FromLog, conservative_penalty
from rl_entry.models.policy_module import masked


class ActionValues(FromLog):
    """Learns a value for each discrete action, in RLlib's double and dueling network."""

    rllib_config, rllib_catalog = DQNConfig, DQNCatalog

    def model_config(self) -> dict[str, Any]:
        return {"double_q": True, "dueling": True, "num_atoms": 1, "epsilon": 0.0}

    def infer(self, batch: dict[str, Any]) -> Mapping[str, Any]:
        """Output the advantages, which rank actions as the values do, and can be exported."""
        return {"action_dist_inputs": self.network.af(self.network.encoder(batch)[ENCODER_OUT])}


class CQL(ActionValues):
    def loss(self, minibatch: Minibatch) -> Tensor:
        outputs = self.network.forward_train(minibatch)
        for name in (QF_NEXT_PREDS, QF_TARGET_NEXT_PREDS):
            outputs[name] = masked(outputs[name], minibatch.get("new_mask"))
        steps = minibatch | {"actions": self.logged_actions(minibatch), "weights": 1.0}
        loss = self.learner.loss(steps, outputs)
        logged = outputs[QF_PREDS].gather(1, minibatch["actions"].long())
        # The errors of values grow with their size. A fixed weight that suits a long horizon would
        # drown a short one's small differences between actions, and copy the logger's habits.
        caution = self.settings.algorithm.caution * logged.detach().abs().mean()
        return loss + caution * conservative_penalty(outputs[QF_PREDS], minibatch)  # type: ignore[no-any-return]

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        self.loss(self.last_minibatch)
        logged = self.learner.metrics
        return {"q_mean": float(logged["qf_mean"]), "td_error": float(logged["td_error_mean"])}
