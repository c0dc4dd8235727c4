"""Conservative Q-learning (Kumar et al. 2020): RLlib's DQN, with a penalty on unlogged actions."""

from typing import Any

import torch
from ray.rllib.algorithms.dqn.dqn_learner import QF_PREDS
from torch import Tensor

from rl_entry.algorithms.base import Minibatch
from rl_entry.algorithms.dqn import QLearning
from rl_entry.algorithms.from_log import FromLog
from rl_entry.models.policy_module import masked


class QLearningFromLog(FromLog, QLearning):
    """Learns a value for each discrete action, in RLlib's double and dueling network."""

    def model_config(self) -> dict[str, Any]:
        return {"double_q": True, "dueling": True, "num_atoms": 1, "epsilon": 0.0}


class CQL(QLearningFromLog):
    """Looks ahead as DQN does, but holds down the values of actions that the log lacks."""

    def loss(self, minibatch: Minibatch) -> Tensor:
        outputs = self.network.forward_train(minibatch)
        steps: dict[str, Any] = minibatch | {
            "actions": self.logged_actions(minibatch),
            "weights": 1.0,
        }
        loss = self.td_loss(steps, outputs)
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


def conservative_penalty(values: Tensor, minibatch: Minibatch) -> Tensor:
    """How far the legal actions' values lie above the logged one's (Kumar et al. 2020, eq. 4)."""
    logged = values.gather(1, minibatch["actions"].long())[:, 0]
    return (masked(values, minibatch.get("mask")).logsumexp(1) - logged).mean()
