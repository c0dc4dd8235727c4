"""Periodic evaluation, beside training, and the choice of the policy to export."""

import math
from collections.abc import Generator, Iterator

from rl_entry.config import smoke_test
from rl_entry.config.schema import Settings
from rl_entry.envs.episode import Episode, mean_info
from rl_entry.evaluation.evaluator import Evaluator
from rl_entry.evaluation.intervals import paired_lead
from rl_entry.evaluation.score import Score
from rl_entry.platform import stopping
from rl_entry.policy.graph import exported_graph
from rl_entry.policy.weights import Snapshot
from rl_entry.training.state import TrainingState

MOST_ROUNDS = 5  # of episodes, for a candidate that is within noise of the best so far


def graphs_of(snapshot: Snapshot) -> dict[str, bytes]:
    return {policy: exported_graph(arrays) for policy, arrays in snapshot.policies.items()}


def seconds_to_spare(training_seconds: float) -> float:
    """For further episodes that tell finished trials or seeds apart."""
    return max(10.0, training_seconds / 4)


class Selection:
    """All policies play the same episodes, so that they differ by skill and not by luck."""

    def __init__(self, settings: Settings, state: TrainingState, evaluator: Evaluator) -> None:
        self._state, self._evaluator = state, evaluator
        self._episodes = settings.evaluation.episodes
        self._seconds = smoke_test.EVALUATION_SECONDS if settings.smoke_test else math.inf
        self._chooses = settings.export.select == "best"
        # More rounds may not cost more simulator steps than the training between evaluations.
        self._affordable = settings.schedule.evaluate_every_env_steps * settings.env.action_repeat
        self._contest: Iterator[None] | None = None
        self.scores: dict[int, Score] = {}  # by iteration, until they are reported

    def poll(self, *, wait: bool, is_last: bool = False) -> None:
        """Begins to evaluate the state's candidate, or goes on with it."""
        if self._contest is None and self._state.candidate:
            self._contest = self._run(self._state.candidate, is_last)
            next(self._contest, None)
        while self._state.candidate and self._evaluator.poll(wait=wait):
            next(self._contest, None)  # type: ignore[arg-type]
        if self._state.candidate is None:
            self._contest = None

    def close(self) -> None:
        self._evaluator.close()

    def _run(self, candidate: Snapshot, is_last: bool) -> Generator[None, None, None]:
        """Yields whenever it has given the evaluator something to play."""
        state, task, lead = self._state, self._evaluator.setup.task, 0.0
        challenger = Score(task)
        champion = Score(task, [Episode({"": value}, 0) for value in state.best_returns])
        for rounds in range(1, MOST_ROUNDS + 1):
            self._play(candidate, challenger, rounds * self._episodes)
            yield
            if not (state.best and challenger.episodes):
                break
            self._play(state.best, champion, len(challenger.episodes))
            yield
            if not champion.episodes:
                break
            estimate = paired_lead(challenger.returns, champion.returns)
            lead, steps = estimate.mean, sum(e.simulator_steps for e in challenger.episodes)
            if not (self._chooses and estimate.is_open and (is_last or steps < self._affordable)):
                break
        with stopping.deferred():
            state.candidate = None
            if challenger.episodes:
                self._record(candidate, challenger)
                state.best, winner = (
                    (candidate, challenger) if lead >= 0 else (state.best, champion)
                )
                state.best_return, state.best_returns = winner.return_mean, winner.returns

    def _play(self, snapshot: Snapshot, score: Score, episodes: int) -> None:
        self._evaluator.begin(graphs_of(snapshot), score, episodes, self._seconds)

    def _record(self, candidate: Snapshot, score: Score) -> None:
        self.scores[candidate.iteration] = score
        for row in reversed(self._state.history):
            if row["iteration"] == candidate.iteration:
                row["evaluation_return_mean"] = score.return_mean
                for policy, own in score.by_policy().items():
                    row["policies"][policy]["evaluation_return_mean"] = own["return_mean"]
                if info := mean_info(score.episodes):
                    row["evaluation_info"] = info
                return
