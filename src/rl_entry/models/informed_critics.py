"""The parts of critics that see more than their policy.

Their further inputs never pass through a layer that the policy uses. They join behind whatever the
two share, so the exported graph neither takes them nor holds anything that was computed from them.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.configs import MLPHeadConfig
from torch import Tensor, nn

from rl_entry.config.schema import ModelSection
from rl_entry.models.encoders import EncoderConfig, PicturesEncoder
from rl_entry.models.preprocessing import RunningPreprocessing
from rl_entry.spaces.features import FeatureLayout


class Informed(NamedTuple):
    """A critic's two inputs, which travel through RLlib's module as one."""

    observed: Tensor  # what the policy sees too, or what an encoder has made of that
    privileged: Tensor  # the features that only critics see


class CriticInputs(RunningPreprocessing):
    """Preprocesses what only critics see, with statistics of its own."""

    signature: Tensor  # a checksum of the leaves, which tells whether a stored critic saw the same

    def __init__(self, layout: FeatureLayout, model: ModelSection) -> None:
        super().__init__(layout)
        leaves = json.dumps([[leaf.path, leaf.shape, leaf.sizes] for leaf in layout.leaves])
        self.register_buffer("signature", torch.tensor([zlib.crc32(leaves.encode())]))
        self._activation = model.fcnet_activation if model.conv_filters else "relu"

    def encoder(self) -> tuple[nn.Module, int]:
        """Make a critic's encoder for these features, and return it with its output's width.

        Pictures get convolutions, and the rest passes as it is.
        """
        if not self.layout.pictures:
            return PassingEncoder(), self.layout.width
        config = EncoderConfig(
            input_dims=self.shape, make=lambda: PicturesEncoder(self.layout, self._activation)
        )
        return config.build(), config.width


class PassingEncoder(nn.Module):
    """An encoder that changes nothing."""

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {ENCODER_OUT: batch["obs"]}


class InformedValueHead(nn.Module):
    """Estimates a state's value from both of a critic's inputs, through the hidden layers."""

    def __init__(self, observed_width: int, inputs: CriticInputs, model: ModelSection) -> None:
        super().__init__()
        self.privileged, width = inputs.encoder()
        self.layers = MLPHeadConfig(
            input_dims=(observed_width + width,),
            hidden_layer_dims=list(model.fcnet_hiddens),
            hidden_layer_activation=model.fcnet_activation,
            output_layer_dim=1,
            output_layer_activation="linear",
        ).build("torch")

    def forward(self, inputs: Informed) -> Any:
        privileged = self.privileged({"obs": inputs.privileged})[ENCODER_OUT]
        return self.layers(torch.cat([inputs.observed, privileged], 1))


class InformedJointEncoder(nn.Module):
    """A Q function's encoder, which puts both of a critic's inputs and the action side by side.

    `observed` and `privileged` encode the two inputs apart, and `joined` the whole row.
    """

    def __init__(self, observed: nn.Module, privileged: nn.Module, joined: nn.Module) -> None:
        super().__init__()
        self.observed, self.privileged, self.joined = observed, privileged, joined

    def forward(self, batch: Mapping[str, Any]) -> Any:
        observed = self.observed({"obs": batch["obs"].observed})[ENCODER_OUT]
        privileged = self.privileged({"obs": batch["obs"].privileged})[ENCODER_OUT]
        return self.joined({"obs": torch.cat([observed, privileged, batch["actions"]], 1)})


def keep_uninformed(encoder: nn.Module) -> None:
    """Give a policy's encoder only its own observation, where RLlib hands it the critics' too."""

    def own_part(_: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
        inputs = arguments[0]["obs"]
        return ({"obs": inputs.observed},) if isinstance(inputs, Informed) else None

    encoder.register_forward_pre_hook(own_part)
