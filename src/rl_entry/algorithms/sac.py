"""Soft actor-critic (Haarnoja et al. 2018), on RLlib's module and loss."""

from typing import Any

import gymnasium as gym
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.algorithms.sac.sac_catalog import SACCatalog
from ray.rllib.core.models.catalog import Catalog
from torch import Tensor

from rl_entry.algorithms.off_policy import OffPolicy
from rl_entry.models.encoders import JointEncoder
from rl_entry.models.networks import Architecture


class SoftActorCritic(OffPolicy):
    """RLlib keeps each loss to its own parameters, so their sum gives all the gradients."""

    adam_epsilon = 1e-7

    def catalog(self, shape: Architecture) -> type:
        if not self.settings.algorithm.joint_critic:
            return super().catalog(shape)

        class JointCatalog(self.rllib_catalog):  # type: ignore[misc, name-defined]
            def build_qf_encoder(self, framework: str) -> JointEncoder:
                (values,) = self.action_space.shape
                if not shape.is_flat:  # the hidden layers are the head's
                    self.qf_head_config.input_dims = (self.latent_dims[0] + values,)
                    return JointEncoder(self.build_encoder(framework), None)
                joined = gym.spaces.Box(-1, 1, (self.observation_space.shape[0] + values,))
                layers = Catalog(joined, self.action_space, shape.model_config)
                return JointEncoder(None, layers.build_encoder(framework))  # type: ignore[arg-type]

        return JointCatalog

    def coefficients(self) -> dict[str, Tensor]:
        return {"log_alpha": self.learner.own("curr_log_alpha")}

    def critics(self) -> list[dict[str, Tensor]]:
        return [self.parameters("qf")]

    def parameter_groups(self) -> list[dict[str, Tensor]]:
        return [*self.critics(), self.parameters("pi"), self.coefficients()]


class SAC(SoftActorCritic):
    rllib_config, rllib_catalog = SACConfig, SACCatalog

    def model_config(self) -> dict[str, Any]:
        return {"twin_q": self.settings.algorithm.twin_q}

    def critics(self) -> list[dict[str, Tensor]]:
        return [self.parameters("qf_encoder.", "qf."), self.parameters("qf_twin")]
