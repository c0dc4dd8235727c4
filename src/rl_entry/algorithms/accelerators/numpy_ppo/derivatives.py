"""The derivatives of RLlib's action distributions. Arrays are [features, rows]."""

import math
from typing import Any

import numpy as np

from rl_entry.algorithms.ppo import LOG_STD_LIMIT
from rl_entry.envs.actions import ActionLayout, Array

_HALF_LOG_2_PI = 0.5 * math.log(2 * math.pi)


class Gaussian:
    def __init__(self, outputs: Array, free_log_std: Array | None, _layout: ActionLayout) -> None:
        self._is_free = free_log_std is not None
        halves = np.split(outputs, 2) if free_log_std is None else [outputs, free_log_std]
        self.mean, self._raw_log_std = halves
        self.log_std = np.minimum(np.maximum(self._raw_log_std, -LOG_STD_LIMIT), LOG_STD_LIMIT)
        self._precision = np.exp(-2 * self.log_std)

    def log_probability(self, actions: Array) -> Array:
        distance = actions - self.mean
        self._pull = distance * self._precision
        self._squares = distance * self._pull
        return (-0.5 * self._squares - (self.log_std + _HALF_LOG_2_PI)).sum(axis=0)  # type: ignore[no-any-return]

    def compare_with(self, old: Array) -> None:
        """Prepares the KL divergence from the distribution with these outputs."""
        old_mean, old_log_std = old[: len(self.mean)], old[len(self.mean) :]
        self._shift = self.mean - old_mean
        self._spread = (np.exp(2 * old_log_std) + self._shift**2) * self._precision

    def backward(self, log_probability: Array, entropy: Any, kl: Any) -> tuple[Array, Any]:
        """From the loss's gradient at each row's three terms (None: absent) to the network's."""
        mean, log_std = log_probability * self._pull, log_probability * (self._squares - 1)
        if entropy is not None:
            log_std += entropy
        if kl is not None:
            mean += kl * self._shift * self._precision
            log_std += kl * (1 - self._spread)
        log_std *= self._raw_log_std == self.log_std
        return (
            (mean, log_std.sum(axis=1))
            if self._is_free
            else (np.concatenate([mean, log_std]), None)
        )


class Categorical:
    """One choice for each dimension of the action."""

    def __init__(self, outputs: Array, _log_std: Array | None, layout: ActionLayout) -> None:
        self._blocks = layout.blocks
        self._logits = outputs

    def log_probability(self, actions: Array) -> Array:
        self._log_p, self._chosen = np.empty_like(self._logits), np.empty_like(self._logits)
        for block, action in zip(self._blocks, actions, strict=True):
            shifted = self._logits[block] - self._logits[block].max(axis=0)
            self._log_p[block] = shifted - np.log(np.exp(shifted).sum(axis=0))
            self._chosen[block] = np.arange(len(shifted))[:, None] == action
        self._p = np.exp(self._log_p)
        return (self._chosen * self._log_p).sum(axis=0)  # type: ignore[no-any-return]

    def compare_with(self, old: Array) -> None:
        self._old_p = np.empty_like(old)
        for block in self._blocks:
            weights = np.exp(old[block] - old[block].max(axis=0))
            self._old_p[block] = weights / weights.sum(axis=0)

    def backward(self, log_probability: Array, entropy: Any, kl: Any) -> tuple[Array, Any]:
        gradient = log_probability * (self._chosen - self._p)
        if entropy is not None:
            for block in self._blocks:
                p, log_p = self._p[block], self._log_p[block]
                gradient[block] -= entropy * p * (log_p - (p * log_p).sum(axis=0))
        if kl is not None:
            gradient += kl * (self._p - self._old_p)
        return gradient, None
