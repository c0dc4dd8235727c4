"""How an observation is laid out for a network: which parts are pictures, and their scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rl_entry.config.schema import Env, Settings
from rl_entry.core.errors import BadInput
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Leaf, Spaces

SMALLEST_PICTURE, SMALLEST_GREY_PICTURE = 5, 16  # along each side; a smaller grid is a table
LARGE_PICTURE = 60  # along its shorter side
_FEW_CHANNELS = 4
_SMALLEST_FRACTIONAL_GREY_PICTURE = 32


@dataclass(frozen=True)
class Picture:
    """How a leaf goes through convolutions."""

    axes: tuple[int, int]  # of the leaf's shape: the height and the width. The rest are channels
    shape: tuple[int, int, int]  # height, width and channels, over all stacked frames
    filters: list[list[Any]]  # as in `model.conv_filters`


@dataclass(frozen=True)
class FeatureLayout:
    """How observations become a network's features.

    Features are [frames, width]: each leaf flattened, with discrete values one-hot. `offset` is
    subtracted from them, and they are multiplied by `scale`.
    """

    leaves: tuple[Leaf, ...]
    frames: int
    pictures: dict[str, Picture]  # by leaf: those that go through convolutions
    pixels: dict[str, int]  # by leaf that holds pixels: the value of a white one
    offset: Array
    scale: Array
    normalizes: bool  # whether they are then standardised by their running mean and variance
    centred: frozenset[str] = frozenset()  # the pictures that lose each pixel's running mean

    @classmethod
    def of(cls, spaces: Spaces, settings: Settings) -> Self:
        """The layout for these spaces. Raises BadInput if the settings do not fit them."""
        env, model, leaves = settings.env, settings.model, spaces.features.leaves
        looks_like_one = [leaf for leaf in leaves if _is_picture(leaf, env)]
        convolved = [] if model.encoder else looks_like_one
        has_layout = env.pictures.startswith("channels") and not model.encoder
        if (model.conv_filters or has_layout) and not convolved:
            convolved = [
                leaf for leaf in leaves if leaf.kind == "box" and 2 <= len(leaf.shape) <= 4
            ]
            if not convolved:
                path = "model.conv_filters" if model.conv_filters else "env.pictures"
                raise BadInput(
                    f"rl.{path} needs a Box observation of shape [height, width], with or without "
                    f"channels, which {env.id} lacks"
                )
        # A job that scales its observations itself has said what it wants.
        is_scaled = env.observation_offset != [0.0] or env.observation_scale != [1.0]
        pixels = {} if is_scaled else {leaf.name: _brightest(leaf) for leaf in looks_like_one}
        scale = np.array(env.observation_scale, np.float32)
        if pixels:
            factors = [1 / pixels.get(leaf.name, 1) for leaf in leaves]
            scale = np.repeat(np.array(factors, np.float32), [leaf.width for leaf in leaves])
        # The user's own encoder may have been trained on pictures as they are.
        centres = env.normalize_pictures and env.normalize_observations and not model.encoder
        has_other_values = len(pixels) < len(leaves)
        return cls(
            leaves,
            env.frame_stack,
            {leaf.name: _picture(leaf, settings) for leaf in convolved},
            pixels,
            np.array(env.observation_offset, np.float32),
            scale,
            normalizes=env.normalize_observations and (centres or has_other_values),
            centred=frozenset(pixels if centres else ()),
        )

    @classmethod
    def of_critic(cls, spaces: Spaces, settings: Settings) -> Self | None:
        """The layout of what only critics see, or None if they see no more than the policy.

        It has no frame stack and no encoder of the user's. An offset or scale with a number for
        each value is about the policy's values, and so does not apply.
        """
        if not spaces.critic.width:
            return None
        env: dict[str, Any] = {"frame_stack": 1}
        model: dict[str, Any] = {"encoder": None}
        if len(settings.env.observation_offset) > 1 or len(settings.env.observation_scale) > 1:
            env |= {"observation_offset": [0.0], "observation_scale": [1.0]}
        if not any(_is_picture(leaf, settings.env) for leaf in spaces.critic.leaves):
            env["pictures"], model["conv_filters"] = "raw", None
        sections = {
            "env": settings.env.model_copy(update=env),
            "model": settings.model.model_copy(update=model),
        }
        return cls.of(Spaces(spaces.critic, spaces.action), settings.model_copy(update=sections))

    @property
    def width(self) -> int:
        return sum(leaf.width for leaf in self.leaves)

    def notices(self) -> Iterator[str]:
        """Tell the user how each picture is read."""
        for leaf in (leaf for leaf in self.leaves if leaf.name in self.pictures):
            picture = self.pictures[leaf.name]
            height, width, channels = picture.shape
            order = "first" if picture.axes[1] == len(leaf.shape) - 1 else "last"
            divided = " divided by 255 and" if self.pixels.get(leaf.name) == 255 else ""
            scaled = f",{divided} not standardised" if leaf.name in self.pixels else ""
            scaled = ", less each pixel's mean" if leaf.name in self.centred else scaled
            depth = "1 channel" if channels == 1 else f"{channels} channels"
            depth += f" ({order})" if len(leaf.shape) > 2 else ""
            yield (
                f"{leaf.name} is read as a picture of {height} by {width} with {depth}{scaled}. "
                f"Its convolutions are {picture.filters}."
            )


def has_pictures(spaces: Spaces, settings: Settings) -> bool:
    """Whether a policy or its critics have convolutions."""
    layouts = FeatureLayout.of(spaces, settings), FeatureLayout.of_critic(spaces, settings)
    return any(layout and layout.pictures for layout in layouts)


def convolved_shape(picture: Picture) -> tuple[int, int, int]:
    """The height, width and channels of a picture after its convolutions."""
    *size, channels = picture.shape
    for channels, kernel, stride, *padding in picture.filters:  # noqa: B007
        kernels, strides = np.broadcast_to(kernel, 2).tolist(), np.broadcast_to(stride, 2).tolist()
        lost = [extent - 1 if padding == ["valid"] else 0 for extent in kernels]
        size = [
            math.ceil((side - cut) / step)
            for side, cut, step in zip(size, lost, strides, strict=True)
        ]
    return size[0], size[1], channels


def _is_picture(leaf: Leaf, env: Env) -> bool:
    """Whether a leaf's type, size and bounds are those of a picture."""
    if env.pictures == "raw" or leaf.kind != "box" or not 2 <= len(leaf.shape) <= 4:
        return False
    if leaf.dtype != "uint8":
        return env.float_pictures and _is_float_picture(leaf)
    smallest = SMALLEST_GREY_PICTURE if len(leaf.shape) == 2 else SMALLEST_PICTURE
    return sorted(leaf.shape)[-2] >= smallest and leaf.high > 1


def _is_float_picture(leaf: Leaf) -> bool:
    """Other types than uint8 also hold tables, so both the bounds and the shape must be plain."""
    is_fractional = leaf.dtype is None and leaf.low in (-1, 0) and leaf.high == 1
    if not (is_fractional or (leaf.low, leaf.high) == (0, 255)):
        return False
    if len(leaf.shape) == 2:
        height, width = leaf.shape
        if is_fractional:
            return height == width >= _SMALLEST_FRACTIONAL_GREY_PICTURE
        return min(height, width) >= SMALLEST_GREY_PICTURE
    first, middle, last = leaf.shape[-3:]
    channels, side = sorted((first, last))
    has_channels = channels <= _FEW_CHANNELS or (not is_fractional and side == middle > channels)
    return has_channels and min(side, middle) >= SMALLEST_GREY_PICTURE


def _brightest(leaf: Leaf) -> int:
    """The value of a white pixel."""
    return 1 if leaf.high == 1 else 255


def _picture(leaf: Leaf, settings: Settings) -> Picture:
    rank = len(leaf.shape)
    is_first = rank > 2 and _channels_come_first(leaf, settings.env.pictures)
    axes = (rank - 2, rank - 1) if is_first or rank == 2 else (rank - 3, rank - 2)
    height, width = (leaf.shape[axis] for axis in axes)
    channels = math.prod(leaf.shape) // (height * width) * settings.env.frame_stack
    filters = settings.model.conv_filters or _usual_filters(min(height, width))
    picture = Picture(axes, (height, width, channels), filters)
    if min(convolved_shape(picture)) < 1:
        raise BadInput(f"rl.model.conv_filters leave nothing of a picture of {height} by {width}")
    return picture


def _channels_come_first(leaf: Leaf, setting: str) -> bool:
    """Follow `env.pictures`. Under `auto`, the sides are the two equal axes, or the long ones."""
    first, middle, last = leaf.shape[-3:]
    if setting != "auto":
        return setting == "channels_first"
    if (first == middle) != (middle == last):
        return middle == last
    if (first <= _FEW_CHANNELS) != (last <= _FEW_CHANNELS):
        return first <= _FEW_CHANNELS
    raise BadInput(
        f"{leaf.name} has shape {list(leaf.shape)}, where either end could be the channels. Set "
        "rl.env.pictures to channels_first or channels_last, or to raw if it is no picture"
    )


def _usual_filters(side: int) -> list[list[Any]]:
    """The default convolutions for a picture whose shorter side has this many pixels."""
    if side >= LARGE_PICTURE:  # Mnih et al. 2015
        return [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]
    if side >= SMALLEST_GREY_PICTURE:
        return [[16, 4, 2], [32, 4, 2], [32, 3, 2]]
    return [[16, 3, 1], [32, 3, 2]]
