"""A contextual bandit: predict each action's reward, and take the best (Bietti et al. 2021)."""

from ray.rllib.algorithms.dqn.dqn_learner import QF_PREDS
from torch import Tensor

from rl_entry.algorithms.base import Minibatch
from rl_entry.algorithms.cql import QLearningFromLog, conservative_penalty


class Bandit(QLearningFromLog):
    """A light penalty sinks the actions that were never logged, whose predictions mean nothing."""

    def loss(self, minibatch: Minibatch) -> Tensor:
        values = self.network.compute_q_values({"obs": minibatch["obs"]})[QF_PREDS]
        predicted = values.gather(1, minibatch["actions"].long())[:, 0]
        error = (predicted - minibatch["rewards"]).square().mean()
        return error + self.settings.algorithm.caution * conservative_penalty(values, minibatch)  # type: ignore[no-any-return]
