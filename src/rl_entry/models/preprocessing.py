"""From raw observations to what a network takes."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from rl_entry.spaces.actions import ActionLeaf
from rl_entry.spaces.features import FeatureLayout, Picture
from rl_entry.spaces.layout import Leaf

CLIP = 10.0  # standard deviations, beyond which a standardised feature is cut off
LARGEST_PIXEL_GAIN = 10.0  # in a picture that hardly changes


class Preprocessing(nn.Module):
    """Flattens the leaves of an observation, one-hot if discrete, and scales and standardises them.

    It is part of the exported graph, so training and serving cannot preprocess differently.
    """

    mean: Tensor  # this and `gain` follow the running statistics, and are stored
    gain: Tensor
    offset: Tensor  # this and `scale` are fixed by the space
    scale: Tensor

    def __init__(self, layout: FeatureLayout, *, as_picture: bool) -> None:
        """`as_picture` gives [rows, height, width, channels], and otherwise rows are flat."""
        super().__init__()
        self.layout, self._as_picture = layout, as_picture
        self.shape = (layout.frames * layout.width,)
        if as_picture:
            (self.shape,) = (picture.shape for picture in layout.pictures.values())  # type: ignore[assignment]
        self._one_hots = nn.ModuleList(OneHot(leaf) for leaf in layout.leaves)
        self.register_buffer("offset", torch.tensor(layout.offset), persistent=False)
        self.register_buffer("scale", torch.tensor(layout.scale), persistent=False)
        self._is_offset, self._is_scaled = layout.offset.any(), (layout.scale != 1).any()
        if layout.normalizes:
            self.register_buffer("mean", torch.zeros(layout.width))
            self.register_buffer("gain", torch.ones(layout.width))

    def scaled(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return the features before they are standardised, as [rows * frames, width]."""
        pairs = zip(self._one_hots, self.layout.leaves, strict=True)
        parts = [one_hot(observation[leaf.name]) for one_hot, leaf in pairs]
        features = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        features = features - self.offset if self._is_offset else features
        return features * self.scale if self._is_scaled else features

    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Each leaf is [rows, ...], or [rows, frames, ...] with a frame stack."""
        features, layout = self.scaled(observation), self.layout
        if layout.normalizes:
            features = (features - self.mean).mul_(self.gain).clamp_(-CLIP, CLIP)
        if self._as_picture:
            return as_picture(
                features, layout.leaves[0], layout.pictures[layout.leaves[0].name], layout.frames
            )
        return features.reshape(-1, *self.shape) if layout.frames > 1 else features

    def standardize_by(self, mean: np.ndarray, gain: np.ndarray) -> None:
        """Take new running statistics. Pixels that are not centred keep their fixed scale.

        A centred picture has one gain, from its pixels' mean variance. A pixel that seldom changes
        would otherwise get a huge one, and outweigh the rest whenever it does.
        """
        mean, gain, start = mean.copy(), gain.copy(), 0
        for leaf in self.layout.leaves:
            columns, start = slice(start, start + leaf.width), start + leaf.width
            if leaf.name in self.layout.centred:
                gain[columns] = min(np.mean(gain[columns] ** -2) ** -0.5, LARGEST_PIXEL_GAIN)
            elif leaf.name in self.layout.pixels:
                mean[columns], gain[columns] = 0, 1
        self.mean.copy_(torch.from_numpy(mean))
        self.gain.copy_(torch.from_numpy(gain))


class RunningPreprocessing(Preprocessing):
    """Preprocessing of a network's further inputs, whose statistics are stored with the weights."""

    moments: Tensor  # rows: each feature's count, mean, and sum of squared distances from the mean

    def __init__(self, layout: FeatureLayout) -> None:
        super().__init__(layout, as_picture=False)
        if layout.normalizes:
            self.register_buffer("moments", torch.zeros(3, layout.width, dtype=torch.float64))


def as_picture(features: Tensor, leaf: Leaf, picture: Picture, frames: int) -> Tensor:
    """Reshape a leaf's features to [rows, height, width, channels], for RLlib's convolutions.

    Stacked frames become further channels. They come last in memory too, where convolutions
    are fastest.
    """
    features = features.reshape(-1, frames, *leaf.shape)
    height, width = (2 + axis for axis in picture.axes)
    channels = [axis for axis in range(1, features.dim()) if axis not in (height, width)]
    return features.permute(0, height, width, *channels).contiguous().view(-1, *picture.shape)


class OneHot(nn.Module):
    """Flattens a leaf to floats. A discrete leaf gets a column for each choice of each value."""

    owners: Tensor  # by column: which of the leaf's values it is about
    choices: Tensor  # by column: the choice for which it is 1

    def __init__(self, leaf: Leaf | ActionLeaf) -> None:
        super().__init__()
        self._size, self._is_discrete = int(np.prod(leaf.shape)), leaf.kind == "discrete"
        if self._is_discrete:
            owners = np.repeat(np.arange(len(leaf.sizes)), leaf.sizes)
            pairs = zip(leaf.starts, leaf.sizes, strict=True)
            choices = np.concatenate([start + np.arange(size) for start, size in pairs])
            self.register_buffer("owners", torch.tensor(owners), persistent=False)
            self.register_buffer("choices", torch.tensor(choices), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        values = values.reshape(-1, self._size)
        values = (
            values.index_select(1, self.owners) == self.choices if self._is_discrete else values
        )
        return values if values.dtype == torch.float32 else values.float()
