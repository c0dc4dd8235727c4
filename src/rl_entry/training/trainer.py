"""Train iteration by iteration, and keep a TrainingState that is whole at every moment."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from rl_entry.config import smoke_test
from rl_entry.config.schema import Settings
from rl_entry.core.errors import JobFailure
from rl_entry.envs.faults import EnvironmentFault, time_limit
from rl_entry.envs.simulation import Episode
from rl_entry.envs.task import Task, draw_seed
from rl_entry.evaluation.episodes import Player, Score
from rl_entry.models.export import Trained
from rl_entry.platform import stopping
from rl_entry.policy.weights import Arrays
from rl_entry.training.algorithms import Iteration
from rl_entry.training.building import build_algorithm
from rl_entry.training.processes import prepare_process, seed_process
from rl_entry.training.schedules import stop_reason
from rl_entry.training.state import Row, TrainingState

RECENT_EPISODES = 100
CLOSING_SECONDS = 10.0


@dataclass(frozen=True)
class Result:
    row: Row
    episodes: Sequence[Episode]  # those that ended in this iteration's training
    evaluation: Score | None


class Run:
    def __init__(
        self,
        settings: Settings,
        task: Task,
        state: TrainingState,
        start_from: Mapping[str, Arrays] | None = None,
        threads: int = 1,
    ) -> None:
        self.settings, self.task, self.state = settings, task, state
        prepare_process(settings.rllib.get("log_level"), threads)
        seed_process(settings.seed, state.counters.env_steps)
        self.algorithm = build_algorithm(settings, task)
        self.algorithm.load_arrays(state.latest or start_from or {})
        self._player: Player | None = None

    @property
    def stop_reason(self) -> str | None:
        return stop_reason(self.settings, self.state.counters, self.state.return_mean)

    def advance(self, evaluate_from_env_steps: float = math.inf) -> Result:
        state, started = self.state, time.perf_counter()
        seconds_before = state.counters.seconds
        iteration = Iteration(replace(state.counters), state.replay)
        self.algorithm.iterate(iteration)
        latest, counters = self.algorithm.arrays(), iteration.counters
        _check_finite(latest, iteration)
        window = self.settings.rllib.get("metrics_num_episodes_for_smoothing", RECENT_EPISODES)
        recent = [*state.recent_episodes, *iteration.episodes][-window:]
        with stopping.deferred():
            counters.seconds = seconds_before + time.perf_counter() - started
            row = _row(iteration, recent, self.task)
            state.counters, state.latest, state.recent_episodes = counters, latest, recent
            state.history.append(row)
            for activity, seconds in iteration.seconds_spent.items():
                state.spend(activity, seconds)
        is_due = self._is_evaluation_due() or counters.env_steps >= evaluate_from_env_steps
        evaluation = self._evaluate(row) if is_due and self.settings.evaluation.episodes else None
        return Result(row, iteration.episodes, evaluation)

    def close(self) -> None:
        """Lets environments end their simulators, if they can do it promptly."""
        with contextlib.suppress(Exception), time_limit(CLOSING_SECONDS, "closing"):
            self.algorithm.stop()  # type: ignore[no-untyped-call]
            if self._player:
                self._player.simulation.close()

    def _is_evaluation_due(self) -> bool:
        period = self.algorithm.cadence.iterations_per_evaluation
        # The last policy gets its chance to be the best.
        competes = self.settings.export.select == "best" or self.settings.search.trials > 0
        return self.state.counters.iterations % period == 0 or bool(competes and self.stop_reason)

    def _evaluate(self, row: Row) -> Score | None:
        state, started = self.state, time.perf_counter()
        if state.best and state.best_return is None:  # evaluation's settings have changed
            state.best_return = self._score(state.best).return_mean
        score = self._score(state.last())
        seconds = time.perf_counter() - started
        with stopping.deferred():
            state.spend("evaluation", seconds)
            state.counters.seconds += seconds
            if score.return_mean is None:
                return None
            row["evaluation_return_mean"] = score.return_mean
            for policy, own in score.by_policy().items():
                row["policies"][policy]["evaluation_return_mean"] = own["return_mean"]
            if state.best_return is None or score.return_mean >= state.best_return:
                state.best, state.best_return = state.last(), score.return_mean
        return score

    def _score(self, trained: Trained) -> Score:
        """Always on the same seeds, so that two policies differ by skill and not by luck."""
        settings, gatherer = self.settings, self.algorithm.gatherer
        seeds = [
            draw_seed("selection", settings.seed, i) for i in range(settings.evaluation.episodes)
        ]
        seconds = smoke_test.EVALUATION_SECONDS if settings.smoke_test else math.inf
        while True:
            self._player = self._player or Player.of(self.task, settings)
            try:
                return self._player.score(trained.actors(self.task, settings), seeds, seconds)
            except EnvironmentFault as fault:
                self._player = None
                gatherer.recover([fault])


def _check_finite(policies: Mapping[str, Arrays], iteration: Iteration) -> None:
    arrays = [array for own in policies.values() for array in own.values()]
    losses = [value for own in iteration.losses.values() for value in own.values()]
    if not all(np.isfinite(values).all() for values in (*arrays, np.array(losses))):
        raise JobFailure(
            f"training diverged in iteration {iteration.counters.iterations}: the weights or the "
            "loss are NaN or infinite. Lower rl.algorithm.lr or rl.env.reward_scale"
        )


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _row(iteration: Iteration, recent: Sequence[Episode], task: Task) -> Row:
    counters, losses = iteration.counters, list(iteration.losses.values())
    returns = [sum(episode.returns.values()) for episode in recent]
    own_returns = [task.returns_by_policy(episode) for episode in recent]
    values: dict[str, Any] = vars(iteration.scheduled)
    return {
        "iteration": counters.iterations,
        "env_steps": counters.env_steps,
        "simulator_steps": counters.simulator_steps,
        "episodes": counters.episodes,
        "seconds": round(counters.seconds, 3),
        "return_mean": _mean(returns),
        "return_min": min(returns, default=None),
        "return_max": max(returns, default=None),
        "episode_len_mean": _mean([episode.simulator_steps for episode in recent]),
        **{name: value for name, value in values.items() if value is not None},
        **{name: fmean(own[name] for own in losses) for name in (losses[0] if losses else ())},
        "policies": {
            policy: {"return_mean": _mean([own[policy] for own in own_returns if policy in own])}
            for policy in task.spaces
        },
    }
