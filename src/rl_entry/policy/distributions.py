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
    gumbel: Array | None  # [rows, options]
    normal: Array | None  # [rows, values]
    uniform: Array | None  # [rows]

    def of(self, rows: Array) -> "Noise":
        return Noise(
            *(x if x is None else x[rows] for x in (self.gumbel, self.normal, self.uniform))
        )


@dataclass(frozen=True)
class Explorer:
    layout: ActionLayout
    kind: str  # an algorithm's `exploration`
    epsilon: float = 0.0

    def noise(self, random: np.random.Generator, rows: int) -> Noise:
        options, values = self.layout.options, self.layout.values
        return Noise(
            random.gumbel(size=(rows, options)) if options else None,
            random.standard_normal((rows, values), np.float32) if values else None,
            random.random(rows) if self.kind == "epsilon_greedy" else None,
        )

    def draw(self, outputs: Array, noise: Noise | None) -> Array:
        """A network's actions, [rows, choices + values]. With no noise, the most likely ones."""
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
            values, std = self._normal(outputs)
            if noise is not None:
                values = values + std * noise.normal
            actions[:, len(layout.sizes) :] = np.tanh(values) if self.kind == "squashed" else values
        return actions

    def log_probability(self, outputs: Array, actions: Array) -> Array:
        """Of the action as the environment gets it.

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
        mean, std = self._normal(outputs.astype(float))
        for leaf, columns in zip(layout.leaves, layout.columns, strict=True):
            if leaf.kind == "box":
                own = slice(columns.start - len(layout.sizes), columns.stop - len(layout.sizes))
                parts = self._of_values(leaf, actions[:, columns], mean[:, own], std[:, own])
                total += parts.sum(axis=1)
        return total

    def _normal(self, outputs: Array) -> tuple[Array, Array]:
        start, count = self.layout.options, self.layout.values
        log_std = outputs[:, start + count :]
        log_std = np.clip(log_std, *_SQUASHED_LOG_STD) if self.kind == "squashed" else log_std
        return outputs[:, start : start + count], np.exp(log_std)

    @np.errstate(divide="ignore", invalid="ignore")
    def _of_values(self, leaf: ActionLeaf, drawn: Array, mean: Array, std: Array) -> Array:
        (centre, radius), (low, high) = leaf.centre_and_radius, leaf.bounds
        values = leaf.decoded(drawn).reshape(drawn.shape).astype(float)

        def standardized(x: Array) -> Array:
            unit = (x - centre) / radius
            unit = np.arctanh(np.clip(unit, -1, 1)) if self.kind == "squashed" else unit
            return (unit - mean) / std  # type: ignore[no-any-return]

        slope = radius * std
        if self.kind == "squashed":
            slope = slope * (1 - ((values - centre) / radius) ** 2)
        density = -0.5 * standardized(values) ** 2 - np.log(math.sqrt(2 * math.pi) * slope)
        margin = 0.5 if leaf.is_whole else 1e-7 * radius
        above = np.where(values <= low, -np.inf, standardized(values - margin))
        below = np.where(values >= high, np.inf, standardized(values + margin))
        mass = np.log(0.5 * (_erfc(above / math.sqrt(2)) - _erfc(below / math.sqrt(2))))
        is_lumped = leaf.is_whole | (values <= low) | (values >= high)
        return np.asarray(np.where(is_lumped, mass, density))
