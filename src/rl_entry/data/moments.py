"""Running statistics of observations and of rewards."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from rl_entry.data.batch import Batch
from rl_entry.spaces.actions import Array

_VARIANCE_FLOOR = 1e-8


@dataclass(frozen=True)
class Moments:
    """The count, mean and spread of each feature. Adding two gives those of all their rows."""

    count: float
    mean: Array
    squares: Array  # the sum of the squared distances from the mean

    @classmethod
    def empty(cls, width: int) -> Self:
        return cls(0.0, np.zeros(width), np.zeros(width))

    @classmethod
    def of(cls, rows: Array) -> Self:
        mean = rows.sum(axis=0, dtype=np.float64) / max(len(rows), 1)
        return cls(len(rows), mean, np.square(rows - mean).sum(axis=0))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["count"].item(), arrays["mean"].ravel(), arrays["squares"].ravel())

    def arrays(self) -> dict[str, Array]:
        return {"count": np.array([self.count], float), "mean": self.mean, "squares": self.squares}

    def __add__(self, other: "Moments") -> "Moments":
        """Merge by Chan's formula, which stays exact where the mean far exceeds the spread."""
        count = self.count + other.count
        share, shift = other.count / max(count, 1), other.mean - self.mean
        squares = self.squares + other.squares + np.square(shift) * (self.count * share)
        return Moments(count, self.mean + shift * share, squares)

    def mean_and_gain(self) -> tuple[Array, Array]:
        """Return what standardises a row, as `(row - mean) * gain`."""
        variance = self.squares / self.count if self.count > 1 else np.ones_like(self.squares)
        gain = 1 / np.sqrt(variance + _VARIANCE_FLOOR)
        return self.mean.astype(np.float32), gain.astype(np.float32)


class RewardScaler:
    """Turns the environment's rewards into those that are learned from."""

    def __init__(self, scale: float, clip: bool | float | None, gamma: float | None) -> None:
        """Rewards are clipped to ±`clip`, or to their sign if it is True, and then scaled.

        With a `gamma`, they are also divided by the standard deviation of the discounted return.
        """
        self._scale, self.clip, self._gamma = scale, clip, gamma
        self.moments = Moments.empty(1)
        self._returns: Array | float = 0.0  # of each slot's episode so far

    def observe(self, batch: Batch) -> None:
        """Add a rollout to the statistics of the discounted return."""
        if self._gamma is None:
            return
        returns = self._clipped(batch["reward"]).astype(float)
        decays = np.where(batch["is_first"], 0, np.where(batch["is_step"], self._gamma, 1))
        for returns_now, decay in zip(returns, decays, strict=True):
            returns_now += decay * self._returns
            self._returns = returns_now
        self.moments += Moments.of(returns[batch["is_step"]][:, None])

    @property
    def divisor(self) -> float:
        """The spread of the discounted return, or 1 if that is not followed."""
        # No constant is added to the divisor: the result must not depend on the rewards' unit.
        std = np.sqrt(self.moments.squares.item() / max(self.moments.count, 1))
        return max(std, 0.01 * abs(self.moments.mean.item())) or 1.0

    @property
    def factor(self) -> float:
        """What a clipped reward is multiplied by."""
        return self._scale / self.divisor

    def __call__(self, rewards: Array) -> Array:
        return (self._clipped(rewards) * self.factor).astype(np.float32)

    def _clipped(self, rewards: Array) -> Array:
        if self.clip is True:
            return np.sign(rewards)
        return np.clip(rewards, -self.clip, self.clip) if self.clip else rewards
