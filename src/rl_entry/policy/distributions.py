"""Draw actions from a network's outputs, and say how likely they were.

Outputs are [rows, options + 2 * values]: a logit or Q-value for each discrete option, then the
mean and the log of the standard deviation of each continuous value.
"""

import math
from dataclasses import dataclass

import numpy as np

from rl_entry.policy.graph import MASKED
from rl_entry.spaces.actions import ActionLayout, ActionLeaf, Array

_SQUASHED_LOG_STD = (-5, 2)  # where RLlib clamps it
_erfc = np.vectorize(math.erfc, otypes=[float])


@dataclass(frozen=True)
class Noise:
    """The random numbers behind one draw for each row. Those that are not needed are None."""

    gumbel: Array | None  # [rows, options], for discrete choices
    normal: Array | None  # [rows, values], for continuous values
    uniform: Array | None  # [rows], for whether epsilon-greedy explores

    def of(self, rows: Array) -> "Noise":
        """The noise of those rows only."""
        arrays = (self.gumbel, self.normal, self.uniform)
        return Noise(*(None if array is None else array[rows] for array in arrays))


@dataclass(frozen=True)
class Explorer:
    """An algorithm's distribution over actions, in NumPy, for sampling and for serving alike."""

    layout: ActionLayout
    kind: str  # an algorithm's `exploration`
    epsilon: float = 0.0

    def noise(self, random: np.random.Generator, rows: int) -> Noise:
        """Draw the random numbers that `draw` needs for that many rows."""
        options, values = self.layout.options, self.layout.values
        return Noise(
            random.gumbel(size=(rows, options)) if options else None,
            random.standard_normal((rows, values), np.float32) if values else None,
            random.random(rows) if self.kind == "epsilon_greedy" else None,
        )

    def draw(self, outputs: Array, noise: Noise | None) -> Array:
        """Choose actions, as [rows, choices + values] in the network's units.

        With no noise, they are the most likely ones.
        """
        layout = self.layout
        actions = np.empty((len(outputs), len(layout.sizes) + layout.values), np.float32)
        if layout.options:
            scores = outputs[:, : layout.options]
            if noise is not None and noise.uniform is not None:
                at_random = np.where(scores > MASKED / 2, noise.gumbel, MASKED)  # type: ignore[arg-type]
                scores = np.where(noise.uniform[:, None] < self.epsilon, at_random, scores)
            elif noise is not None:
                scores = scores + noise.gumbel  # the largest is a draw from the softmax
            for column, block in enumerate(layout.blocks):
                actions[:, column] = scores[:, block].argmax(axis=1)
        if layout.values:
            values, std = self._mean_and_std(outputs)
            if noise is not None:
                values = values + std * noise.normal
            actions[:, len(layout.sizes) :] = np.tanh(values) if self.kind == "squashed" else values
        return actions

    def log_probability(self, outputs: Array, actions: Array) -> Array:
        """The log-probability of each row's action, as the environment gets it.

        A continuous value counts with its density, in the environment's units. One that was
        clipped to a bound, or rounded, counts with the probability of all that would be.
        """
        layout, total = self.layout, np.zeros(len(outputs))
        for column, block in enumerate(layout.blocks):
            scores, chosen = outputs[:, block].astype(float), actions[:, column].astype(int)
            if self.kind == "epsilon_greedy":
                greedy = (1 - self.epsilon) * (chosen == scores.argmax(axis=1))
                total += np.log(greedy + self.epsilon / (scores > MASKED / 2).sum(axis=1))
            else:
                total += scores[np.arange(len(scores)), chosen] - np.logaddexp.reduce(
                    scores, axis=1
                )
        mean, std = self._mean_and_std(outputs.astype(float))
        for leaf, columns in zip(layout.leaves, layout.columns, strict=True):
            if leaf.kind == "box":
                span = slice(columns.start - len(layout.sizes), columns.stop - len(layout.sizes))
                by_value = self._box_log_probabilities(
                    leaf, actions[:, columns], mean[:, span], std[:, span]
                )
                total += by_value.sum(axis=1)
        return total

    def _mean_and_std(self, outputs: Array) -> tuple[Array, Array]:
        """The normal distribution of each continuous value, before any squashing."""
        start, count = self.layout.options, self.layout.values
        log_std = outputs[:, start + count :]
        log_std = np.clip(log_std, *_SQUASHED_LOG_STD) if self.kind == "squashed" else log_std
        return outputs[:, start : start + count], np.exp(log_std)

    @np.errstate(divide="ignore", invalid="ignore")
    def _box_log_probabilities(
        self, leaf: ActionLeaf, drawn: Array, mean: Array, std: Array
    ) -> Array:
        """The log-probability of each value of one Box, as [rows, width]."""
        (centre, radius), (low, high) = leaf.centre_and_radius, leaf.bounds
        values = leaf.decoded(drawn).reshape(drawn.shape).astype(float)

        def standardized(points: Array) -> Array:
            unit = (points - centre) / radius
            unit = np.arctanh(np.clip(unit, -1, 1)) if self.kind == "squashed" else unit
            return (unit - mean) / std  # type: ignore[no-any-return]

        slope = radius * std
        if self.kind == "squashed":
            slope = slope * (1 - ((values - centre) / radius) ** 2)
        density = -0.5 * standardized(values) ** 2 - np.log(math.sqrt(2 * math.pi) * slope)
        # A value that is rounded or clipped stands for an interval of draws.
        margin = 0.5 if leaf.is_whole else 1e-7 * radius
        start = np.where(values <= low, -np.inf, standardized(values - margin))
        end = np.where(values >= high, np.inf, standardized(values + margin))
        mass = np.log(0.5 * (_erfc(start / math.sqrt(2)) - _erfc(end / math.sqrt(2))))
        is_interval = leaf.is_whole | (values <= low) | (values >= high)
        return np.asarray(np.where(is_interval, mass, density))
