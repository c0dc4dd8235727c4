"""What a network sees: the flattened observation, scaled, and standardised if asked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rl_entry.config.schema import Settings
from rl_entry.envs.layout import Array, ObservationLayout

CLIP = 10.0
_VARIANCE_FLOOR = 1e-8


@dataclass(frozen=True)
class Scaling:
    layout: ObservationLayout
    offset: Array
    scale: Array
    shape: tuple[int, ...]  # [width], or [height, width, channels] for convolutions

    @classmethod
    def of(cls, layout: ObservationLayout, settings: Settings) -> Self:
        shape = (*layout.leaves[0].shape, 1)[:3] if settings.model.conv_filters else (layout.width,)
        offset, scale = settings.env.observation_offset, settings.env.observation_scale
        return cls(layout, np.array(offset, np.float32), np.array(scale, np.float32), shape)

    def __call__(self, inputs: Mapping[str, Array]) -> Array:
        flat = (self.layout.flattened(inputs) - self.offset) * self.scale
        return flat.reshape(-1, *self.shape)  # type: ignore[no-any-return]


@dataclass
class Moments:
    """Running sums, which runners can gather apart and the learner can simply add up."""

    count: float
    mean: Array
    squares: Array  # of the distances from the mean

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        return cls(0.0, np.zeros(shape), np.zeros(shape))

    @classmethod
    def of(cls, rows: Array) -> Self:
        mean = rows.sum(axis=0, dtype=np.float64) / len(rows)
        return cls(len(rows), mean, np.square(rows - mean).sum(axis=0))

    def __add__(self, other: "Moments") -> "Moments":
        """Chan's formula, which stays exact where the mean is far larger than the spread."""
        count = self.count + other.count
        share, shift = other.count / max(count, 1), other.mean - self.mean
        squares = self.squares + other.squares + np.square(shift) * (self.count * share)
        return Moments(count, self.mean + shift * share, squares)

    def mean_and_gain(self) -> tuple[Array, Array]:
        variance = self.squares / self.count if self.count > 1 else np.ones_like(self.squares)
        gain = 1 / np.sqrt(variance + _VARIANCE_FLOOR)
        return self.mean.astype(np.float32), gain.astype(np.float32)


@dataclass
class Normalizer:
    """A runner's view of one policy's moments: the learner's, and what it has seen since.

    New rows are taken in whenever they amount to a set share of the old ones. That follows the
    first observations closely, and later costs next to nothing.
    """

    known: Moments
    fresh: Moments = field(init=False)
    REFRESH_SHARE = 0.05
    MAX_WAITING_VALUES = 1_000_000

    def __post_init__(self) -> None:
        self.fresh = Moments.empty(self.known.mean.shape)
        self._waiting: list[Array] = []
        self.refresh()

    def observe(self, rows: Array) -> Array:
        self._waiting.append(rows)
        self._rows_until_refresh -= len(rows)
        if self._rows_until_refresh <= 0:
            self.refresh()
        return self.standardized(rows)

    def standardized(self, rows: Array) -> Array:
        return np.minimum(np.maximum((rows - self._mean) * self._gain, -CLIP), CLIP)  # type: ignore[no-any-return]

    def refresh(self) -> Moments:
        """Returns everything seen since `known`."""
        if self._waiting:
            self.fresh += Moments.of(np.concatenate(self._waiting))
            self._waiting = []
        total = self.known + self.fresh
        self._mean, self._gain = total.mean_and_gain()
        most_rows = self.MAX_WAITING_VALUES / math.prod(total.mean.shape)
        self._rows_until_refresh: float = min(total.count * self.REFRESH_SHARE, most_rows)
        return self.fresh
