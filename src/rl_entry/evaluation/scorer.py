"""The Scorer: it finds what a policy is worth, in a process of its own, beside training."""

import math
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Self

from rl_entry.core.errors import JobFailure
from rl_entry.envs.episode import Episode
from rl_entry.envs.faults import Restarts, naming
from rl_entry.evaluation.contenders import Contender
from rl_entry.evaluation.episodes import EvaluationSetup, Player
from rl_entry.platform.worker import PENDING, POLL_SECONDS, Worker, close_all


class Scorer(ABC):
    """Scores contenders on numbered episodes. A number means the same episode for all of them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def begin(
        self, contender: Contender, numbers: range, into: list[Episode], seconds: float = math.inf
    ) -> None:
        """Start on these episodes, for at most that long.

        Each is appended as it ends, so neither an interrupt nor the time limit loses it.
        """

    @abstractmethod
    def poll(self, *, wait: bool) -> bool:
        """Take in the episodes that have ended, and return whether those were all."""

    @abstractmethod
    def close(self) -> None: ...

    def play(
        self, contender: Contender, numbers: range, into: list[Episode], seconds: float = math.inf
    ) -> None:
        """`begin`, and wait for the end."""
        self.begin(contender, numbers, into, seconds)
        self.poll(wait=True)


class EpisodeScorer(Scorer):
    """Plays the episodes on the job's environment, in a worker that starts when it is needed."""

    def __init__(self, setup: EvaluationSetup, restarts: Restarts | None = None) -> None:
        self._setup, self._restarts = setup, restarts or Restarts()
        self._worker: Worker | None = None
        self._unplayed = range(0)

    def begin(
        self, contender: Contender, numbers: range, into: list[Episode], seconds: float = math.inf
    ) -> None:
        self._contender, self._unplayed, self._played = contender, numbers, into
        self._deadline = time.monotonic() + seconds
        self._send()

    def poll(self, *, wait: bool) -> bool:
        while self._unplayed and self._worker:
            try:
                with naming(self._setup.task.recipe.id):
                    episode = self._worker.poll(POLL_SECONDS if wait else 0)
            except JobFailure as fault:
                self._restarts.spend(fault)
                self._send()
                continue
            if episode is not PENDING:
                self._played.append(episode)
                self._unplayed = self._unplayed[1:]
            if self._unplayed and time.monotonic() > self._deadline:
                self.close()
            elif episode is PENDING and not wait:
                return False
        return True

    def close(self) -> None:
        worker, self._worker = self._worker, None
        close_all([worker] if worker else [])

    def _send(self) -> None:
        if not self._unplayed:
            return
        if self._worker is None or self._worker.is_closed:
            self._worker = Worker(partial(Player, self._setup))
        self._worker.send(
            *("play_each", self._contender, self._unplayed),
            limit=self._setup.timeout_s,
            doing="an evaluation episode (rl.algorithm.sample_timeout_s)",
            answers=len(self._unplayed),
        )
