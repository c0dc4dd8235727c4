"""Periodic evaluation, beside training, and the choice of the policy to export."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from rl_entry.config import smoke_test
from rl_entry.config.schema import Settings
from rl_entry.envs.episode import mean_info
from rl_entry.envs.task import Task
from rl_entry.evaluation.race import Race, Racer, leader, undecided
from rl_entry.evaluation.score import Score
from rl_entry.evaluation.scorer import Scorer
from rl_entry.platform import stopping
from rl_entry.policy.graph import exported_graph
from rl_entry.policy.weights import Snapshot
from rl_entry.training.state import TrainingState


def graphs_of(snapshot: Snapshot) -> dict[str, bytes]:
    """By policy: the graph that would be exported."""
    return {policy: exported_graph(arrays) for policy, arrays in snapshot.policies.items()}


class Selection:
    """Races each of the state's candidates against its best policy so far."""

    def __init__(
        self, settings: Settings, task: Task, state: TrainingState, scorer: Scorer
    ) -> None:
        self._settings, self._task, self._state, self._scorer = settings, task, state, scorer
        self._turns: Iterator[None] | None = None  # of the race that is under way
        self.scores: dict[int, Score] = {}  # by iteration, until they are reported

    def poll(self, *, wait: bool, is_last: bool = False) -> None:
        """Begin to evaluate the state's candidate, or go on with it."""
        if self._state.candidate is None:
            return
        if self._turns is None:
            self._turns = self._race(self._state.candidate, is_last)
            next(self._turns, None)
        while self._state.candidate and self._scorer.poll(wait=wait):
            next(self._turns, None)
        if self._state.candidate is None:
            self._turns = None

    def _race(self, candidate: Snapshot, is_last: bool) -> Iterator[None]:
        state, settings = self._state, self._settings
        challenger = Racer(graphs_of(candidate))
        racers = [
            challenger,
            *([Racer(graphs_of(state.best), state.best_returns)] if state.best else []),
        ]
        # More rounds may not cost more simulator steps than the training between evaluations.
        affordable = settings.schedule.evaluate_every_env_steps * settings.env.action_repeat

        def next_round(racing: Sequence[Racer]) -> Sequence[Racer]:
            steps = sum(episode.simulator_steps for episode in challenger.episodes)
            is_worth_it = settings.export.select == "best" and (is_last or steps < affordable)
            return undecided(racing) if is_worth_it else []

        seconds = smoke_test.EVALUATION_SECONDS if settings.smoke_test else math.inf
        race = Race(self._scorer, racers, settings.evaluation.episodes, next_round, lambda: seconds)
        yield from race.turns()
        with stopping.deferred():
            state.candidate = None
            if challenger.episodes and (winner := leader(racers)):
                self._record(candidate, Score(self._task, challenger.episodes))
                state.best = candidate if winner is challenger else state.best
                state.best_return, state.best_returns = fmean(winner.values), winner.values

    def _record(self, candidate: Snapshot, score: Score) -> None:
        """Add a candidate's score to the row of the iteration that it is from."""
        self.scores[candidate.iteration] = score
        for row in reversed(self._state.history):
            if row["iteration"] == candidate.iteration:
                row["evaluation_return_mean"] = score.return_mean
                for policy, statistics in score.by_policy().items():
                    row["policies"][policy]["evaluation_return_mean"] = statistics["return_mean"]
                if info := mean_info(score.episodes):
                    row["evaluation_info"] = info
                return
