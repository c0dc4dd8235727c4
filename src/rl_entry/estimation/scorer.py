"""The Scorer of a job that has no simulator, and the estimators for the parts of its log."""

import math
from functools import lru_cache
from typing import Literal

import numpy as np

from rl_entry.config.schema import Settings
from rl_entry.envs.episode import Episode
from rl_entry.envs.simulation import SOLE_AGENT
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.estimation.doubly_robust import DoublyRobust
from rl_entry.estimation.estimator import Estimator, Fold, decisions_of
from rl_entry.estimation.fitted_q import FittedQ
from rl_entry.estimation.logging_policy import LoggingPolicy
from rl_entry.estimation.regression import NetworkInputs, on_one_thread
from rl_entry.evaluation.contenders import Contender
from rl_entry.evaluation.score import Result
from rl_entry.evaluation.scorer import Scorer
from rl_entry.logs.log import Log
from rl_entry.logs.opening import OpenLog, log_of
from rl_entry.logs.split import cut, first_rows, shuffled
from rl_entry.policy.actor import actors_of
from rl_entry.spaces.actions import Array

# By purpose: the most rows that are scored, of one-step decisions and of episodes.
_MOST_ROWS = {"selection": (100_000, 4000), "final": (2_000_000, 15_000)}


class LogScorer(Scorer):
    """Estimates policies on the log's selection rows. An "episode" is one slice of those."""

    def __init__(self, task: Task, settings: Settings) -> None:
        self._task, self._settings = task, settings

    @property
    def may_run_out(self) -> bool:
        return True  # the first round has used every row

    @on_one_thread()
    def begin(
        self, contender: Contender, numbers: range, into: list[Result], seconds: float = math.inf
    ) -> None:
        if not numbers:
            return
        assert not isinstance(contender, str)
        opened = log_of(self._task, self._settings)
        actor = actors_of(contender, self._task.spaces)[SOLE_POLICY]
        value = held_out(opened, "selection").rank(decisions_of(actor, opened.log))
        slices = value.in_slices(numbers.stop)[numbers.start :]
        into += [Episode({SOLE_AGENT: each}, simulator_steps=0) for each in slices]

    def poll(self, *, wait: bool) -> bool:
        return True

    def close(self) -> None:
        pass


@lru_cache(maxsize=2)
def held_out(opened: OpenLog, purpose: Literal["selection", "final"]) -> Estimator:
    """The estimator on the selection or the reporting rows. Its networks see the training rows."""
    log, split = opened.log, opened.split
    episodes = split.selection if purpose == "selection" else split.reporting
    inputs, logging_policy = _fitted_on_training_rows(opened)
    episodes = _enough_of(log, episodes, purpose)
    return _estimator(log, [Fold(episodes, log.rows_of(episodes), inputs, logging_policy)])


def cross_fitted(log: Log, is_seen: Array | None = None) -> Estimator:
    """The estimator on all of a log: each half is scored by networks that saw the other.

    The episodes that the policy has seen help to fit the networks, and are not scored.
    """
    order = shuffled(log)
    is_seen = np.zeros(len(order), bool) if is_seen is None else is_seen[order]
    seen, halves, folds = order[is_seen], cut(log, order[~is_seen], [0.5]), []
    for half, other in (halves, halves[::-1]):
        episodes, inputs = (
            _enough_of(log, half, "final"),
            NetworkInputs.of(log, np.append(other, seen)),
        )
        folds.append(Fold(episodes, log.rows_of(episodes), inputs, LoggingPolicy(inputs)))
    return _estimator(log, folds)


@lru_cache(maxsize=1)
def _fitted_on_training_rows(opened: OpenLog) -> tuple[NetworkInputs, LoggingPolicy]:
    inputs = NetworkInputs.of(opened.log, opened.split.training)
    return inputs, LoggingPolicy(inputs)


def _enough_of(log: Log, episodes: Array, purpose: str) -> Array:
    """The first of these episodes. Beyond some rows, more would only cost time."""
    of_one_step, of_episodes = _MOST_ROWS[purpose]
    return first_rows(log, episodes, of_one_step if log.is_one_step else of_episodes)


def _estimator(log: Log, folds: list[Fold]) -> Estimator:
    return DoublyRobust(log, folds) if log.is_one_step else FittedQ(log, folds)
