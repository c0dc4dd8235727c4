"""Record what a player sees and does in the final episodes, while they are scored.

The record tells replays of one path from different episodes, and gives the report and the diagnoses
the distribution of actions and the trace of the first episode. No episode is played again for it.
"""

import functools
import math
import operator
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rl_entry.envs.env_batch import TimeStep
from rl_entry.envs.episode import Episode
from rl_entry.envs.simulation import TERMINATED, Simulation
from rl_entry.spaces.actions import ActionLayout, Array

SAMPLED_EPISODES = 50  # the first ones, whose actions are kept
TRACED_DECISIONS = 2000  # the first ones, of the first episode
TRACED_VALUES = 6  # the first ones, of an action and of an observation
_SAMPLED_NUMBERS = 2**13  # at most, of one policy's actions in one episode
_FEWEST_SAMPLED_ROWS = 64
_LARGEST_TABLE = 256  # values; a larger observation with several axes is taken for a picture

# By the name of a figure: its value at each simulator step at which it was noted.
Trace = dict[str, list[tuple[float, float]]]


@dataclass(frozen=True)
class ActionSample:
    """A random sample of the actions that one policy took in one episode."""

    layout: ActionLayout
    rows: Array  # [actions, values], in the environment's units, leaf after leaf
    weight: int  # the actions that each row stands for


@dataclass(frozen=True)
class RecordedEpisode(Episode):
    """An episode, with the record of how it went."""

    path: int = 0  # a checksum of every observation and reward
    sights: frozenset[int] = frozenset()  # checksums of its first two different observations
    actions: Mapping[str, ActionSample] = field(default_factory=dict, compare=False)  # by policy
    trace: Trace = field(default_factory=dict, compare=False)


def count_paths(episodes: Sequence[Episode]) -> int:
    """How many of the episodes differ, in what was observed or in what they came to."""
    return len(
        {
            (episode.path, episode.total) if isinstance(episode, RecordedEpisode) else number
            for number, episode in enumerate(episodes)
        }
    )


def value_names(name: str, count: int) -> list[str]:
    """A name for each value of a flattened array."""
    return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]


class TraceRecorder:
    """Follows one episode, decision by decision."""

    def __init__(self, simulation: Simulation, number: int) -> None:
        self._simulation, self._number = simulation, number
        self._path, self._sights = 0, set[int]()
        self._samplers: dict[str, _ActionSampler] = {}
        self._trace: Trace = {}
        self._traced: tuple[str, int] | None = None  # the policy and slot of the first to act
        self._decisions_to_trace = TRACED_DECISIONS if number == 0 else 0

    def add(
        self, policy: str, layout: ActionLayout, step: TimeStep, actions: Sequence[Any]
    ) -> None:
        """Note what a policy's agents saw and chose, before the environment carries it out."""
        sight = 0
        for array in step.observation.values():
            sight = zlib.crc32(array.tobytes(), sight)
        self._path = hash((self._path, sight, *step.rewards))
        if len(self._sights) < 2:
            self._sights.add(sight)
        if self._number >= SAMPLED_EPISODES:
            return
        if policy not in self._samplers:
            self._samplers[policy] = _ActionSampler(layout, self._number)
        for row, phase in enumerate(step.phases):
            if phase < TERMINATED:
                self._samplers[policy].add(actions[row])
                if self._decisions_to_trace:
                    self._traced = self._traced or (policy, step.slots[row])
                    if self._traced == (policy, step.slots[row]):
                        self._add_to_trace(layout, step, row, actions[row])

    def recorded(self, episode: Episode) -> RecordedEpisode:
        """The episode that has ended, with its record."""
        if self._decisions_to_trace:
            self._note(episode.simulator_steps, _figures_of(episode))
        return RecordedEpisode(
            **vars(episode),
            path=self._path,
            sights=frozenset(self._sights),
            actions={policy: sampler.sample() for policy, sampler in self._samplers.items()},
            trace=self._trace,
        )

    def _add_to_trace(self, layout: ActionLayout, step: TimeStep, row: int, action: Any) -> None:
        so_far = self._simulation.episode()
        names = [name for leaf in layout.leaves for name in value_names(leaf.name, leaf.width)]
        chosen = list(zip(names[:TRACED_VALUES], _flattened(layout, action), strict=False))
        seen = [
            pair
            for name, array in step.observation.items()
            if array.ndim <= 2 or array[row].size <= _LARGEST_TABLE
            for pair in zip(
                value_names(name, min(array[row].size, TRACED_VALUES)),
                array[row].ravel()[:TRACED_VALUES].tolist(),
                strict=True,
            )
        ]
        self._note(
            so_far.simulator_steps, _figures_of(so_far) | dict(chosen + seen[:TRACED_VALUES])
        )
        self._decisions_to_trace -= 1

    def _note(self, simulator_steps: int, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            if math.isfinite(value):
                self._trace.setdefault(name, []).append((simulator_steps, float(value)))


class _ActionSampler:
    """Keeps each action with a probability that halves whenever too many are kept.

    Keeping every n-th would make one action out of two that alternate.
    """

    def __init__(self, layout: ActionLayout, seed: int) -> None:
        self._layout, self._random = layout, np.random.default_rng(seed)
        self._width = sum(leaf.width for leaf in layout.leaves)
        self._most_rows = max(_SAMPLED_NUMBERS // self._width, _FEWEST_SAMPLED_ROWS)
        self._rows: list[list[float]] = []
        self._weight = 1

    def add(self, action: Any) -> None:
        if self._weight > 1 and self._random.random() * self._weight >= 1:
            return
        if len(values := _flattened(self._layout, action)) == self._width:
            self._rows.append(values)
        if len(self._rows) > self._most_rows:
            self._rows = [row for row in self._rows if self._random.random() < 0.5]
            self._weight *= 2

    def sample(self) -> ActionSample:
        rows = np.array(self._rows, float).reshape(-1, self._width)
        return ActionSample(self._layout, rows, self._weight)


def _figures_of(episode: Episode) -> dict[str, float]:
    info = {f"info.{key}": value for key, value in episode.info.items()}
    return {"return": episode.total, **info}


def _flattened(layout: ActionLayout, action: Any) -> list[float]:
    """An action's values. Empty for a rule's answer that is none, which is not ours to refuse."""
    if type(action) is int:
        return [action]
    try:
        parts = (functools.reduce(operator.getitem, leaf.path, action) for leaf in layout.leaves)
        return [value for part in parts for value in np.asarray(part, float).ravel().tolist()]
    except (TypeError, ValueError, LookupError):
        return []
