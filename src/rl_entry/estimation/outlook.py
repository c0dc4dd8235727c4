"""What followed each logged step, and a network that predicts that for any action."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rl_entry.estimation.regression import NetworkInputs, fitted, squared_error, standardized
from rl_entry.logs.log import Log
from rl_entry.spaces.actions import Array

_UPDATES = 2000
_MOST_PREDICTED = 64  # values of the next observation; more are projected onto this many


@dataclass(frozen=True)
class Steps:
    """What followed each of some rows."""

    rewards: Array
    is_first: Array  # of its episode
    goes_on: Array  # the log's next row is of the same episode
    is_known: Array  # it goes on, or it truly ended; not so at a time limit

    @classmethod
    def of(cls, log: Log, rows: Array, horizon: int) -> Self:
        assert log.edges is not None
        episodes = log.edges.searchsorted(rows, "right") - 1
        goes_on = rows + 1 < log.edges[episodes + 1]
        # The horizon ends an episode by itself, whether or not the log calls that a true end.
        has_ended = log.lengths_of(episodes) < horizon
        if log.terminated is not None:
            has_ended &= log.terminated[episodes]
        is_first = rows == log.edges[episodes]
        return cls(log.reward[rows].astype(float), is_first, goes_on, goes_on | has_ended)

    def following(self, by_row: Array) -> Array:
        """For each row of whole episodes: the next row's value, or zero at an episode's end."""
        return np.asarray((np.roll(by_row, -1, axis=0).T * self.goes_on).T)

    def by_episode(self, by_row: Array) -> Array:
        return np.add.reduceat(by_row, np.flatnonzero(self.is_first))


@dataclass(frozen=True)
class Outlook:
    """What is expected to follow an action, for each of some rows."""

    reward: Array
    goes_on: Array  # the chance that the episode does
    observation: Array  # the next one, standardised


class OutlookModel:
    """Predicts outlooks. Q is fitted on those, so that actions which lead to the same are alike."""

    def __init__(self, inputs: NetworkInputs, horizon: int) -> None:
        self._inputs, log, rows = inputs, inputs.log, inputs.rows
        steps, width = Steps.of(log, rows, horizon), len(inputs.mean)
        self._projection = torch.eye(width) if width <= _MOST_PREDICTED else _projection(width)
        change = (inputs.observed(rows + steps.goes_on) - inputs.observed(rows)) @ self._projection
        has_ended = steps.is_known & ~steps.goes_on
        targets, mean, spread = standardized(np.column_stack([steps.rewards, has_ended, change]))
        self._mean, self._spread = torch.tensor(mean).float(), torch.tensor(spread).float()
        targets[~steps.is_known, 1] = targets[~steps.goes_on, 2:] = math.nan
        acted = inputs.acted(rows, log.action[rows])
        self._network = fitted(acted, targets, targets.shape[1], _error_where_known, _UPDATES)

    def __call__(self, rows: Array, actions: Array) -> Outlook:
        def predicted(part: slice) -> Tensor:
            outputs = self._network(self._inputs.acted(rows[part], actions[part]))
            outputs = outputs * self._spread + self._mean
            outputs[:, 2:] += self._inputs.observed(rows[part]) @ self._projection
            return outputs  # type: ignore[no-any-return]

        outputs = self._inputs.in_parts(rows, predicted)
        return Outlook(outputs[:, 0], (1 - outputs[:, 1]).clip(0, 1), outputs[:, 2:])


def _error_where_known(outputs: Tensor, targets: Tensor) -> Tensor:
    return squared_error(outputs, torch.where(targets.isnan(), outputs.detach(), targets))


def _projection(width: int) -> Tensor:
    normal = np.random.default_rng(0).standard_normal((width, _MOST_PREDICTED), np.float32)
    return torch.from_numpy(normal) / math.sqrt(width)
