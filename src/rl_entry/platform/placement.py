"""The Placement: what this machine decided about a job's processes and devices."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

# A search scores finished trials while others train, so no trial gets this worker index.
SEARCH_WORKER_INDEX = 129
_INDEX_CYCLE = 64  # trials this far apart get the same worker indices


@dataclass(frozen=True)
class Placement:
    """Where one training runs, and how many run side by side.

    It is decided anew at every start. No job inherits it, and no restart is refused for it.
    """

    copies_per_runner: int = 1  # of the environment
    runners: int = 0  # that step them; with 0, the learner has a single runner of its own
    on_ray: bool = False  # each runner's workers are started by an actor of Ray, on any host
    copies_per_process: int | None = None  # a runner has as many workers as that takes; None: one
    bytes_per_process: int | None = None  # a worker that leaks beyond it is replaced
    scorers: int = 1  # copies of the environment that play evaluation's episodes at once
    final_scorers: int = 1  # likewise, once training's copies are closed
    scorers_wait_for_training: bool = False  # they and training's copies are never alive together
    cpus: int = 1  # that this training has, on all of its hosts
    gpus: int = 0  # of the learner
    threads: int = 1  # of the learner
    fast_path: bool = False
    at_once: int = 1  # seeds or trials
    first_worker_index: int = 0  # no two environments that run at once have the same index
    notices: tuple[str, ...] = ()

    @property
    def copies(self) -> int:
        """The copies of the environment that training steps."""
        return max(self.runners, 1) * self.copies_per_runner

    @property
    def workers(self) -> int:
        """The processes that step training's copies."""
        per_runner = math.ceil(self.copies_per_runner / (self.copies_per_process or math.inf))
        return max(self.runners, 1) * max(per_runner, 1)

    @property
    def evaluation_worker_index(self) -> int:
        return self.first_worker_index + self.runners + 1

    @property
    def scorers_after_training(self) -> int:
        """The copies that evaluate at once when all seeds or trials have ended."""
        return self.final_scorers * self.at_once if self.final_scorers > 1 else self.scorers

    def for_trial(self, number: int) -> Self:
        """A search's placement, with worker indices that only the trial of that number has."""
        indices = 1 + self.scorers  # training's comes first
        first = indices * (number % _INDEX_CYCLE)
        if first + indices > SEARCH_WORKER_INDEX:
            first += indices
        return replace(self, first_worker_index=first)

    def as_settings(self, *, is_search: bool) -> dict[str, Any]:
        """By path: the decisions as `plan` shows them. Each trial of a search makes some itself."""
        shown: dict[str, Any] = {"resources.env_runners": self.runners, "resources.gpus": self.gpus}
        if is_search:
            return shown | {"search.max_concurrent": self.at_once}
        copies = {"algorithm.num_envs_per_env_runner": self.copies_per_runner}
        return shown | copies | {"fast_path": self.fast_path}
