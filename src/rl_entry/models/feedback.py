"""Let an LSTM see the last action and the reward that followed it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.catalog import Catalog
from torch import Tensor, nn

from rl_entry.config.schema import ModelSection
from rl_entry.models.encoders import EncoderConfig
from rl_entry.models.networks import Architecture
from rl_entry.models.preprocessing import OneHot, RunningPreprocessing
from rl_entry.policy.feedback import centre_and_divisor
from rl_entry.spaces.actions import ActionLayout
from rl_entry.spaces.features import FeatureLayout
from rl_entry.spaces.layout import Leaf

REWARD_LEAF = Leaf(("reward",), "box", ())


class Feedback(nn.Module):
    """Turns the last action and reward into features. It is part of the exported graph.

    The reward is standardised by running statistics, so its unit does not matter.
    """

    def __init__(self, action: ActionLayout, model: ModelSection) -> None:
        super().__init__()
        self._leaves = action.leaves
        self._one_hots = nn.ModuleList(OneHot(leaf) for leaf in action.leaves)
        self.action_size = (action.options + action.values) * model.lstm_use_prev_action
        self.reward: RunningPreprocessing | None = None
        if model.lstm_use_prev_reward:
            offset, scale = np.zeros(1, np.float32), np.ones(1, np.float32)
            self.reward = RunningPreprocessing(
                FeatureLayout((REWARD_LEAF,), 1, {}, {}, offset, scale, normalizes=True)
            )
        self.width = self.action_size + model.lstm_use_prev_reward

    def forward(self, last_action: Tensor | None, reward: Tensor | None) -> Tensor:
        """Return [rows, width], from the action as `remembered` gave it and the raw reward."""
        parts = [last_action] if self.action_size else []
        parts += [self.reward({REWARD_LEAF.name: reward})] if self.reward else []
        return torch.cat(parts, 1)  # type: ignore[arg-type]

    def remembered(self, actions: Sequence[Tensor]) -> Tensor:
        """Encode actions for the state, just as `policy.feedback.remembered` does in NumPy."""
        parts = []
        for leaf, one_hot, values in zip(self._leaves, self._one_hots, actions, strict=True):
            part = one_hot(values)
            if leaf.kind == "box":
                centre, divisor = map(part.new_tensor, centre_and_divisor(leaf))
                part = (part - centre) / divisor
            parts.append(part)
        return torch.cat(parts, 1)

    def encoder_config(self, design: Architecture) -> EncoderConfig:
        """What comes before the LSTM: the usual encoder, with these features beside its output."""
        usual = design.encoder or Catalog.get_tokenizer_config(
            design.observation_space, design.model_config
        )
        (observed,) = design.preprocessing.shape
        return EncoderConfig(
            input_dims=(observed + self.width,), make=partial(_FeedbackEncoder, usual, observed)
        )


class _FeedbackEncoder(nn.Module):
    """Encodes the first columns, which are the observation's, and passes the others by."""

    def __init__(self, usual: Any, observed: int) -> None:
        super().__init__()
        self.usual, self._observed = usual.build("torch"), observed

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        observation, feedback = batch["obs"][:, : self._observed], batch["obs"][:, self._observed :]
        encoded = self.usual({"obs": observation})[ENCODER_OUT]
        return {ENCODER_OUT: torch.cat([encoded, feedback], 1)}
