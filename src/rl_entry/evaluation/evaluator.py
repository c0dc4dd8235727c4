"""Score contenders in a process of their own, so that evaluation cannot disturb training."""

import math
import time
from functools import partial
from typing import Self

from rl_entry.core.errors import JobFailure
from rl_entry.envs.faults import Restarts, naming
from rl_entry.evaluation.contenders import Contender
from rl_entry.evaluation.episodes import EvaluationSetup, Player
from rl_entry.evaluation.score import Score
from rl_entry.platform.worker import PENDING, POLL_SECONDS, Worker, close_all


class Evaluator:
    """Its process starts at once, while a fork is still small. Its environment is made later."""

    def __init__(self, setup: EvaluationSetup, restarts: Restarts | None = None) -> None:
        self.setup, self._restarts = setup, restarts or Restarts()
        self._worker = Worker(partial(Player, setup))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def begin(
        self, contender: Contender, score: Score, episodes: int, seconds: float = math.inf
    ) -> None:
        """Plays until the score holds that many. Any contender gets the same episodes.

        They go into the score as they end, so an interrupt keeps them. So does `seconds`.
        """
        self._contender, self._score, self._wanted = contender, score, episodes
        self._deadline = time.monotonic() + seconds
        self._send()

    def poll(self, *, wait: bool) -> bool:
        """Whether it is done."""
        while len(self._score.episodes) < self._wanted:
            if time.monotonic() > self._deadline:
                self.close()
                break
            try:
                with naming(self.setup.task.recipe.id):
                    episode = self._worker.poll(POLL_SECONDS if wait else 0)
            except JobFailure as fault:
                self._restarts.spend(fault)
                self._send()
                continue
            if episode is not PENDING:
                self._score.episodes.append(episode)
            elif not wait:
                return False
        return True

    def play(
        self, contender: Contender, score: Score, episodes: int, seconds: float = math.inf
    ) -> None:
        self.begin(contender, score, episodes, seconds)
        self.poll(wait=True)

    def close(self) -> None:
        close_all([self._worker])

    def _send(self) -> None:
        if numbers := range(len(self._score.episodes), self._wanted):
            if self._worker.is_closed:
                self._worker = Worker(partial(Player, self.setup))
            self._worker.send(
                *("play_each", self._contender, numbers),
                limit=self.setup.timeout_s,
                doing="an evaluation episode (rl.algorithm.sample_timeout_s)",
                answers=len(numbers),
            )
