"""Runners on this host: workers that each step a share of the environments."""

from collections.abc import Sequence
from functools import partial

from rl_entry.core.errors import JobFailure
from rl_entry.data.sampler import Rollout, Sampler, SampleRequest, SamplerSetup
from rl_entry.data.source import Inference
from rl_entry.envs.faults import naming
from rl_entry.platform.worker import (
    PENDING,
    POLL_SECONDS,
    Question,
    Worker,
    close_all,
    wait_for_any,
)


class LocalRunners:
    """They need no Ray. Each starts when it is first asked, and again after a fault."""

    def __init__(self, setup: SamplerSetup) -> None:
        self._setup = setup
        self._workers: dict[int, Worker] = {}  # by runner's number

    def ask(
        self, numbers: Sequence[int], request: SampleRequest, infer: Inference | None = None
    ) -> dict[int, Rollout | JobFailure]:
        """Have these runners collect side by side. Returns each one's share, or its fault."""
        setup, replies = self._setup, dict[int, Rollout | JobFailure]()
        for number in numbers:
            if number not in self._workers or self._workers[number].is_closed:
                self._workers[number] = Worker(partial(Sampler, setup, number))
            self._workers[number].send(
                "collect", request, limit=setup.timeout_s, doing=setup.rollout
            )
        while busy := {n: self._workers[n] for n in numbers if n not in replies}:
            if len(busy) > 1:
                wait_for_any(busy.values())
            for number, worker in busy.items():
                try:
                    with naming(setup.task.recipe.id):
                        answer = worker.poll(POLL_SECONDS if len(busy) == 1 else 0)
                except JobFailure as fault:
                    answer = fault
                if isinstance(answer, Question) and infer:
                    worker.reply(infer(*answer.content))
                elif answer is not PENDING:
                    replies[number] = answer
        return replies

    def close(self) -> None:
        close_all(list(self._workers.values()))
