"""Encoders that RLlib's catalog lacks: for pictures beside numbers, and the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import torch
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.models.configs import CNNEncoderConfig, ModelConfig
from torch import Tensor, nn

from rl_entry.core.errors import JobFailure
from rl_entry.models.preprocessing import as_picture
from rl_entry.platform.user_code import import_user_callable
from rl_entry.spaces.features import FeatureLayout
from rl_entry.spaces.layout import Leaf


@dataclass
class EncoderConfig(ModelConfig):
    """Lets RLlib's catalog build one of our encoders, as it builds its own from their configs."""

    make: Callable[[], nn.Module] = nn.Identity
    width: int = field(init=False)  # of its output

    def __post_init__(self) -> None:
        self.width = self._made()[1]

    @property
    def output_dims(self) -> tuple[int]:
        return (self.width,)

    def build(self, framework: str = "torch") -> Any:
        return self._made()[0]

    @torch.no_grad()
    def _made(self) -> tuple[nn.Module, int]:
        """Make an encoder, and run it once: that tells its width, and fills its lazy layers."""
        encoder, batch = self.make().eval(), {"obs": torch.zeros(2, *self.input_dims)}
        return encoder, encoder(batch)[ENCODER_OUT].shape[1]


class _PartsEncoder(nn.Module):
    """An encoder that treats the leaves of an observation apart. RLlib hands it one flat row."""

    def __init__(self, layout: FeatureLayout) -> None:
        super().__init__()
        self._layout = layout

    def parts(self, batch: Mapping[str, Tensor]) -> list[tuple[Leaf, Tensor]]:
        """Return each leaf's share of the flat features, as [rows, frames, width]."""
        layout = self._layout
        frames = batch["obs"].reshape(-1, layout.frames, layout.width)
        parts = frames.split([leaf.width for leaf in layout.leaves], 2)
        return list(zip(layout.leaves, parts, strict=True))


class PicturesEncoder(_PartsEncoder):
    """Runs RLlib's convolutions on each picture, and puts the other leaves beside the results."""

    def __init__(self, layout: FeatureLayout, activation: str) -> None:
        super().__init__(layout)
        self.convolutions = nn.ModuleList(
            CNNEncoderConfig(
                input_dims=picture.shape,
                cnn_filter_specifiers=picture.filters,
                cnn_activation=activation,
            ).build("torch")
            for picture in layout.pictures.values()
        )

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        layout, convolutions, encoded = self._layout, iter(self.convolutions), []
        for leaf, part in self.parts(batch):
            if picture := layout.pictures.get(leaf.name):
                part = next(convolutions)({"obs": as_picture(part, leaf, picture, layout.frames)})
                part = part[ENCODER_OUT]
            encoded.append(part.flatten(1))
        return {ENCODER_OUT: torch.cat(encoded, 1)}


class UsersEncoder(_PartsEncoder):
    """Gives the user's module float tensors in the form of its space, discrete ones one-hot."""

    def __init__(
        self, layout: FeatureLayout, reference: str, space: Any, arguments: Mapping[str, Any]
    ) -> None:
        super().__init__(layout)
        if layout.frames > 1:
            space = gym.vector.utils.batch_space(space, layout.frames)
        self._space = space
        # Checkpoints store its weights under this attribute's name, so that cannot change.
        self.own = import_user_callable(reference)(space, **arguments)
        if not isinstance(self.own, nn.Module):
            raise JobFailure(f"it returned a {type(self.own).__name__}, which is no torch module")

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        frames, leaves = self._layout.frames, {}
        for leaf, part in self.parts(batch):
            shape = (leaf.width,) if leaf.kind == "discrete" else leaf.shape
            leaves[leaf.path] = part.reshape(-1, *([frames] if frames > 1 else []), *shape)
        features = self.own(_in_the_form_of(self._space, leaves, ()))
        rows, is_tensor = batch["obs"].shape[0], isinstance(features, Tensor)
        if not (is_tensor and features.dim() == 2 and features.shape[0] == rows):
            found = list(features.shape) if is_tensor else f"a {type(features).__name__}"
            raise JobFailure(
                f"its forward() must return [batch, features], and for a batch of {rows} "
                f"returned {found}"
            )
        return {ENCODER_OUT: features.float()}


class JointEncoder(nn.Module):
    """A critic's encoder, which puts the observation and the action side by side.

    `before` encodes the observation alone, and `after` the two together. Either may be None.
    """

    def __init__(self, before: nn.Module | None, after: nn.Module | None) -> None:
        super().__init__()
        self.before, self.after = before, after

    def forward(self, batch: Mapping[str, Tensor]) -> Any:
        observed = self.before(batch)[ENCODER_OUT] if self.before else batch["obs"]
        joined = torch.cat([observed, batch["actions"]], 1)
        return self.after({"obs": joined}) if self.after else {ENCODER_OUT: joined}


def without_key(space: Any, key: str | None) -> Any:
    """Return a Dict space without one key, such as its action mask's."""
    if key is None:
        return space
    return gym.spaces.Dict([(name, part) for name, part in space.items() if name != key])


def _in_the_form_of(space: Any, leaves: Mapping[Any, Tensor], path: tuple[Any, ...]) -> Any:
    """Nest the leaves, which are keyed by their paths, in the dicts and tuples of the space."""
    if isinstance(space, gym.spaces.Dict):
        return {key: _in_the_form_of(part, leaves, (*path, key)) for key, part in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_in_the_form_of(part, leaves, (*path, i)) for i, part in enumerate(space))
    return leaves[path]
