"""From the model's settings to what RLlib builds a module from."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from torch import nn

from rl_entry.config.schema import ModelSection
from rl_entry.models.encoders import EncoderConfig, PicturesEncoder, UsersEncoder
from rl_entry.models.preprocessing import Preprocessing
from rl_entry.spaces.actions import ActionLayout
from rl_entry.spaces.features import FeatureLayout


@dataclass(frozen=True)
class Architecture:
    """How one policy's network is made, whatever the algorithm."""

    preprocessing: Preprocessing
    model_config: dict[str, Any]  # RLlib's
    encoder: EncoderConfig | None  # None: RLlib's own

    @property
    def observation_space(self) -> gym.spaces.Box:
        """The space of the preprocessed observation, which is all that RLlib sees."""
        return gym.spaces.Box(-np.inf, np.inf, self.preprocessing.shape)

    @property
    def is_flat(self) -> bool:
        """Whether the hidden layers take the observation itself."""
        return self.encoder is None and not self.preprocessing.layout.pictures


def architecture(layout: FeatureLayout, model: ModelSection, gym_space: Any) -> Architecture:
    """Choose the preprocessing, the encoder and the layers for an observation.

    `gym_space` is the observation's own space, which only the user's encoder is given.
    """
    hiddens, activation = list(model.fcnet_hiddens), model.fcnet_activation
    conv_activation = activation if model.conv_filters else "relu"
    is_one_picture = len(layout.leaves) == len(layout.pictures) == 1 and not model.use_lstm
    preprocessing, encoder = Preprocessing(layout, as_picture=is_one_picture), None
    if model.encoder:
        users = partial(UsersEncoder, layout, model.encoder, gym_space, model.encoder_config)
        encoder = EncoderConfig(input_dims=preprocessing.shape, make=users)
    elif layout.pictures and not is_one_picture:
        pictures = partial(PicturesEncoder, layout, conv_activation)
        encoder = EncoderConfig(input_dims=preprocessing.shape, make=pictures)
    config = vars(DefaultModelConfig()) | {
        "fcnet_hiddens": hiddens,
        "conv_filters": next((picture.filters for picture in layout.pictures.values()), None),
        "conv_activation": conv_activation,
        "head_fcnet_hiddens": hiddens if layout.pictures or encoder else [],
        # RLlib's critics join what they made of the observation and the action in one more layer.
        "fusionnet_hiddens": hiddens[-1:],
        **{f"{part}_activation": activation for part in ("fcnet", "head_fcnet", "fusionnet")},
        "use_lstm": model.use_lstm,
        "lstm_cell_size": model.lstm_cell_size,
    }
    return Architecture(preprocessing, config, encoder)


def action_space(layout: ActionLayout) -> gym.Space[Any]:
    """Describe a network's actions to RLlib: all discrete choices, then all values in [-1, 1]."""
    sizes, parts = layout.sizes, list[gym.Space[Any]]()
    if sizes:
        parts.append(
            gym.spaces.MultiDiscrete(list(sizes)) if sizes[1:] else gym.spaces.Discrete(sizes[0])
        )
    if layout.values:
        parts.append(gym.spaces.Box(-1, 1, (layout.values,)))
    return parts[0] if len(parts) == 1 else gym.spaces.Tuple(parts)


def in_action_space(actions: torch.Tensor, layout: ActionLayout) -> Any:
    """Put a network's actions, [..., choices + values], in the form of `action_space`."""
    count = len(layout.sizes)
    if not count:
        return actions
    choices = actions[..., :count].long() if count > 1 else actions[..., 0].long()
    return (choices, actions[..., count:]) if layout.values else choices


def initialize_orthogonally(network: nn.Module, last_gains: dict[nn.Module, float]) -> None:
    """Give the layers orthogonal weights and zero biases, as in Engstrom et al. 2020.

    `last_gains` gives the gain of each head's last layer. The user's own encoder is left alone.
    """
    users = [module for module in network.modules() if isinstance(module, UsersEncoder)]
    skipped = {layer for encoder in users for layer in encoder.modules()}
    gains = {_layers(head)[-1]: gain for head, gain in last_gains.items()}
    for layer in _layers(network):
        if layer not in skipped:
            nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
            nn.init.zeros_(layer.bias)


def _layers(module: nn.Module) -> list[Any]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
