"""Behaviour cloning (Pomerleau 1991), on RLlib's module."""

from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.bc.bc_catalog import BCCatalog
from torch import Tensor

from rl_entry.algorithms.base import Minibatch
from rl_entry.algorithms.from_log import FromLog
from rl_entry.algorithms.ppo import FreeNoiseHead
from rl_entry.models.policy_module import masked
from rl_entry.rllib import compat


class BC(FromLog):
    """Makes the logged actions as likely as it can."""

    rllib_config, rllib_catalog = BCConfig, BCCatalog

    def initialize(self) -> None:
        layout = self.spaces.action
        if layout.values:
            compat.replace_bc_head(
                self.network,
                lambda head: FreeNoiseHead(head, layout.options + layout.values, layout.values),
            )
            self.network.to(self.device)

    def loss(self, minibatch: Minibatch) -> Tensor:
        outputs = self.network.forward_train(minibatch)["action_dist_inputs"]
        logits = masked(outputs, minibatch.get("mask"))
        distribution = self.network.get_train_action_dist_cls().from_logits(logits)
        return -distribution.logp(self.logged_actions(minibatch)).mean()  # type: ignore[no-any-return]
