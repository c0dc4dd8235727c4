"""Soft actor-critic (Haarnoja et al. 2018), on RLlib's module and loss."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium as gym
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.core.models.catalog import Catalog
from torch import Tensor

from rl_entry.algorithms.base import Minibatch
from rl_entry.algorithms.off_policy import OffPolicy
from rl_entry.models.encoders import JointEncoder
from rl_entry.models.informed_critics import (
    CriticInputs,
    Informed,
    InformedJointEncoder,
    PassingEncoder,
    keep_uninformed,
)
from rl_entry.models.networks import Architecture


def with_joint_critics(catalog: type, design: Architecture, *, layer_norm: bool) -> type:
    """Subclass SAC's catalog, so that a critic's first layer takes observation and action."""

    class JointCatalog(catalog):  # type: ignore[misc]
        def build_qf_encoder(self, framework: str) -> JointEncoder:
            (action_size,) = self.action_space.shape
            if not design.is_flat:  # the hidden layers are the head's
                self.qf_head_config.input_dims = (self.latent_dims[0] + action_size,)
                return JointEncoder(self.build_encoder(framework), None)
            joined = gym.spaces.Box(-1, 1, (self.observation_space.shape[0] + action_size,))
            config = design.model_config | {"fcnet_use_layernorm": layer_norm}
            layers = Catalog(joined, self.action_space, config)
            return JointEncoder(None, layers.build_encoder(framework))  # type: ignore[arg-type]

    return JointCatalog


class SoftActorCritic(OffPolicy):
    """What SAC and TQC share: an actor, critics, and an entropy weight (alpha) that is learned.

    RLlib keeps each of their losses to its own parameters, so the sum gives all the gradients.
    """

    adam_epsilon = 1e-7
    critic_weights = ("qf", "target_qf")
    logged_figures: ClassVar[Mapping[str, str]] = {
        **OffPolicy.logged_figures,
        "critic_loss": "qf_loss",
        "actor_loss": "policy_loss",
        "temperature": "alpha_value",
    }

    def catalog(self, design: Architecture) -> type:
        """With `joint_critic`, give each critic the observation and the action in one layer."""
        if self.critic_inputs:
            return self._informed_catalog(design, self.critic_inputs)
        algorithm = self.settings.algorithm
        if not algorithm.joint_critic:
            return super().catalog(design)
        return with_joint_critics(
            self.rllib_catalog, design, layer_norm=algorithm.critic_layer_norm
        )

    def initialize(self) -> None:
        if self.critic_inputs:
            keep_uninformed(self.network.pi_encoder)

    def loss(self, minibatch: Minibatch) -> Tensor:
        if not self.critic_inputs:
            return super().loss(minibatch)
        informed = {
            "obs": Informed(minibatch["obs"], minibatch["privileged"]),
            "new_obs": Informed(minibatch["new_obs"], minibatch["new_privileged"]),
        }
        return self.learner.loss(minibatch, self.network.forward_train(minibatch | informed))

    def coefficients(self) -> dict[str, Tensor]:
        return {"log_alpha": self.learner.entry_in("curr_log_alpha")}

    def critics(self) -> list[dict[str, Tensor]]:
        """Return the critics' parameters, grouped as RLlib's optimisers group them."""
        return [self.parameters("qf")]

    def parameter_groups(self) -> list[dict[str, Tensor]]:
        return [*self.critics(), self.parameters("pi"), self.coefficients()]

    def _informed_catalog(self, design: Architecture, inputs: CriticInputs) -> type:
        """Build joint critics that also take what only critics see."""
        normalized = {"fcnet_use_layernorm": self.settings.algorithm.critic_layer_norm}

        class InformedCatalog(self.rllib_catalog):  # type: ignore[misc, name-defined]
            def build_qf_encoder(self, framework: str) -> InformedJointEncoder:
                privileged, width = inputs.encoder()
                width += self.action_space.shape[0]
                if not design.is_flat:  # the hidden layers are the head's
                    self.qf_head_config.input_dims = (self.latent_dims[0] + width,)
                    observed = self.build_encoder(framework)
                    return InformedJointEncoder(observed, privileged, PassingEncoder())
                row = gym.spaces.Box(-1, 1, (self.observation_space.shape[0] + width,))
                layers = Catalog(row, self.action_space, design.model_config | normalized)
                joined: Any = layers.build_encoder(framework)
                return InformedJointEncoder(PassingEncoder(), privileged, joined)

        return InformedCatalog


class SAC(SoftActorCritic):
    """Its critics, one or two, each estimate the mean of the return."""

    rllib_config, rllib_catalog = SACConfig, SACCatalog

    def model_config(self) -> dict[str, Any]:
        return {"twin_q": self.settings.algorithm.twin_q}

    def critics(self) -> list[dict[str, Tensor]]:
        return [self.parameters("qf_encoder.", "qf."), self.parameters("qf_twin")]
