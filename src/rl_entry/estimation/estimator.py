"""What both estimators share: the rows that they score, and a policy's actions there."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from rl_entry.envs.task import generator_for_actions
from rl_entry.estimation.logging_policy import LoggingPolicy
from rl_entry.estimation.regression import NetworkInputs
from rl_entry.estimation.value import Assessment, Sides, Value
from rl_entry.logs.log import Log
from rl_entry.logs.split import groups_of
from rl_entry.policy.actor import Actor
from rl_entry.spaces.actions import Array

_ROWS_AT_ONCE = 8192

# Takes episodes, and returns a policy's action for each of their rows, in a network's units.
Decide = Callable[[Array], Array]


@dataclass(frozen=True)
class Fold:
    """Episodes that are scored, and what has been fitted on others to score them."""

    episodes: Array
    rows: Array  # of those
    inputs: NetworkInputs
    logging_policy: LoggingPolicy


class Estimator(ABC):
    """Estimates any number of policies on the same rows, so that their differences are paired."""

    method: ClassVar[str]

    def __init__(self, log: Log, folds: Sequence[Fold]) -> None:
        self.log, self.folds = log, folds
        self.episodes = np.concatenate([fold.episodes for fold in folds])
        self.rows = sum(len(fold.rows) for fold in folds)
        # By episode: its group's number, from 0 in their shuffled order.
        groups = groups_of(log, self.episodes)
        self.groups = np.append(0, groups[1:] != groups[:-1]).cumsum()
        self.has_fitted_probabilities = folds[0].logging_policy.is_fitted

    @abstractmethod
    def assess(self, decide: Decide) -> Assessment:
        """What the log says of a policy."""

    @abstractmethod
    def rank(self, decide: Decide) -> Value:
        """A quicker and more cautious value, by which to choose among policies."""

    def baselines(self) -> dict[str, Assessment]:
        """By name: what the log says of the simple policies that a model should beat."""
        return {"logged": Assessment(self.logged(), self.rows, [])}

    def logged(self) -> Value:
        """What the logging policy earned."""
        returns, count = self.log.returns_of(self.episodes), len(self.episodes)
        mean = returns.mean()
        reach = Sides((mean - returns.min()) / count, (returns.max() - mean) / count)
        return Value.of(returns, self.groups, reach)

    def is_deterministic(self) -> bool:
        return all(fold.logging_policy.is_deterministic(fold.rows) for fold in self.folds)

    def description(self) -> dict[str, Any]:
        """Its part of summary.json."""
        return {
            "method": self.method,
            "log": self.log.fingerprint,
            "rows": self.rows,
            "probabilities": "fitted" if self.has_fitted_probabilities else "logged",
        }


def decisions_of(actor: Actor, log: Log) -> Decide:
    """What an exported policy decides on seeing the log's observations."""
    layout = actor.spaces.action

    def act(rows: Array, state: Array | None, random: np.random.Generator) -> tuple[Array, Any]:
        mask = None if log.mask is None else log.mask[rows]
        decision = actor.run(log.inputs(rows), state, mask, random)
        return layout.encoded(decision.actions), decision.state

    def decide(episodes: Array) -> Array:
        rows, random = log.rows_of(episodes), generator_for_actions(0)
        if not actor.state_size:
            parts = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
            return np.concatenate([act(part, None, random)[0] for part in parts])
        # A policy with memory goes through all episodes side by side.
        lengths, actions = log.lengths_of(episodes), np.empty_like(log.action[rows])
        state = np.zeros((len(episodes), actor.state_size), np.float32)
        for step in range(lengths.max()):
            running = lengths > step
            places = (lengths.cumsum() - lengths)[running] + step
            actions[places], state[running] = act(rows[places], state[running], random)
        return actions

    return decide
