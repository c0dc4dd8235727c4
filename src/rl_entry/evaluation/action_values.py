"""How a player's actions were distributed in its recorded episodes, value by value."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rl_entry.envs.episode import Episode
from rl_entry.evaluation.recording import RecordedEpisode, value_names
from rl_entry.spaces.actions import ActionLayout, Array

NEAR = 0.01  # two continuous values are the same within this share of the range between the bounds


@dataclass(frozen=True)
class ActionValue:
    """One number of an action, such as a torque or a choice, and what it was in each decision."""

    name: str
    is_discrete: bool
    low: float  # its bounds, which may be infinite, or its first and last option
    high: float
    taken: Array
    weights: Array  # the share of all decisions that each of `taken` stands for

    @property
    def median(self) -> float:
        order = self.taken.argsort()
        return float(self.taken[order][np.searchsorted(self.weights[order].cumsum(), 0.5)])

    @property
    def share_at_median(self) -> float:
        return float(self.weights[abs(self.taken - self.median) <= self._tolerance].sum())

    @property
    def share_at_bounds(self) -> float:
        """The share of decisions at either bound. A discrete choice has no bounds."""
        if self.is_discrete or self.low == self.high:
            return 0.0
        distance = np.minimum(self.taken - self.low, self.high - self.taken)
        return float(self.weights[distance <= self._tolerance].sum())

    def shares(self, edges: Array) -> list[float]:
        """The share of decisions between each two edges. Those outside count at the ends."""
        inside = self.taken.clip(edges[0], edges[-1])
        return list(np.histogram(inside, edges, weights=self.weights)[0].tolist())

    @property
    def _tolerance(self) -> float:
        if self.is_discrete:
            return 0.0
        width = self.high - self.low
        return NEAR * (width if math.isfinite(width) else abs(self.median))


def action_values(
    episodes: Sequence[Episode], policy: str, layout: ActionLayout
) -> list[ActionValue]:
    """Each value of a policy's action. Empty if the episodes recorded no such action."""
    samples = [
        sample
        for episode in episodes
        if isinstance(episode, RecordedEpisode)
        and (sample := episode.actions.get(policy))
        and sample.layout == layout
        and len(sample.rows)
    ]
    if not samples:
        return []
    rows = np.concatenate([sample.rows for sample in samples])
    weights = np.concatenate([np.full(len(sample.rows), sample.weight) for sample in samples])
    if not np.isfinite(rows).all():
        return []
    return [
        ActionValue(*description, column, weights / weights.sum())
        for description, column in zip(_described(layout), rows.T, strict=True)
    ]


def saw_differences(episodes: Sequence[Episode]) -> bool:
    """Whether the player met more than one observation, and so had anything to react to."""
    recorded = (episode for episode in episodes if isinstance(episode, RecordedEpisode))
    return len({sight for episode in recorded for sight in episode.sights}) > 1


def _described(layout: ActionLayout) -> Iterator[tuple[str, bool, float, float]]:
    """Each value's name, whether it is discrete, and its lowest and highest possible value."""
    for leaf in layout.leaves:
        for index, name in enumerate(value_names(leaf.name, leaf.width)):
            if leaf.kind == "discrete":
                yield name, True, leaf.starts[index], leaf.starts[index] + leaf.sizes[index] - 1
            elif index in leaf.unlimited:
                yield name, False, -math.inf, math.inf
            else:
                yield name, False, float(leaf.bounds[0][index]), float(leaf.bounds[1][index])
