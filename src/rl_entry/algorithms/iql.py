"""Implicit Q-learning (Kostrikov et al. 2022), on RLlib's module and loss."""

from typing import Any

import torch
from ray.rllib.algorithms.iql import IQLConfig
from ray.rllib.algorithms.iql.iql_learner import QF_TARGET_PREDS, VF_PREDS_NEXT
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.algorithms.sac.sac_learner import QF_PREDS, QF_TWIN_PREDS
from ray.rllib.core.distribution.torch.torch_distribution import TorchDiagGaussian
from ray.rllib.core.models.base import ENCODER_OUT
from torch import Tensor

from rl_entry.algorithms.base import Minibatch
from rl_entry.algorithms.from_log import FromLog
from rl_entry.algorithms.ppo import FreeNoiseHead
from rl_entry.algorithms.sac import with_joint_critics
from rl_entry.data.batch import Batch
from rl_entry.models.networks import Architecture


class IQL(FromLog):
    """Values only the logged actions, and copies those most that did best.

    The policy is a plain normal distribution, as in the paper. RLlib's is squashed, which lets the
    actions that were logged at a bound outweigh all others.
    """

    rllib_config, rllib_catalog = IQLConfig, SACCatalog

    def catalog(self, design: Architecture) -> type:
        return with_joint_critics(self.rllib_catalog, design, layer_norm=False)

    def model_config(self) -> dict[str, Any]:
        return {"twin_q": True}

    def initialize(self) -> None:
        values = self.spaces.action.values
        self.network.pi = FreeNoiseHead(self.network.pi, values, values).to(self.device)
        self.network.get_train_action_dist_cls = lambda: TorchDiagGaussian
        self._temperature: Tensor = self.learner.entry_in("temperature")

    def coefficients(self) -> dict[str, Tensor]:
        return {"temperature": self._temperature}

    def loss(self, minibatch: Minibatch) -> Tensor:
        outputs = self._values(minibatch)
        with torch.no_grad():
            # RLlib's loss discounts by one step.
            further = self.settings.algorithm.gamma ** (minibatch["n_step"] - 1)
            later = self.network.compute_values({"obs": minibatch["new_obs"]})
        outputs |= {
            QF_PREDS: self._critic("qf", minibatch),
            QF_TWIN_PREDS: self._critic("qf_twin", minibatch),
            VF_PREDS_NEXT: further * later,
            "action_dist_inputs": self.network.pi(self.network.pi_encoder(minibatch)[ENCODER_OUT]),
        }
        return self.learner.loss(minibatch, outputs)

    def learn(self, batch: Batch, env_steps: int) -> dict[str, float]:
        """Also scale `beta` by the spread of the advantages, so that it suits any rewards."""
        figures = super().learn(batch, env_steps)
        with torch.no_grad():
            values = self._values(self.last_minibatch)
            advantages = values[QF_TARGET_PREDS] - values["vf_preds"]
            spread = advantages.abs().mean().clamp(min=1e-6)
            self._temperature.lerp_(self.settings.algorithm.beta / spread, 0.1)
        return figures

    @torch.no_grad()
    def measure(self) -> dict[str, float]:
        self.loss(self.last_minibatch)
        logged = self.learner.metrics
        return {"critic_loss": float(logged["qf_loss"]), "actor_loss": float(logged["policy_loss"])}

    def _values(self, minibatch: Minibatch) -> dict[str, Tensor]:
        """The value of each logged action, by the lower target critic, and that of its state."""
        with torch.no_grad():
            targets = [self._critic(name, minibatch) for name in ("target_qf", "target_qf_twin")]
        return {
            QF_TARGET_PREDS: torch.minimum(*targets),
            "vf_preds": self.network.compute_values(minibatch),
        }

    def _critic(self, name: str, minibatch: Minibatch) -> Tensor:
        encoder, head = getattr(self.network, f"{name}_encoder"), getattr(self.network, name)
        return head(encoder(minibatch)[ENCODER_OUT]).squeeze(-1)  # type: ignore[no-any-return]
