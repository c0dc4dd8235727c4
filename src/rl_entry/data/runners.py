"""Get one rollout from every runner, and start a runner again if its environment crashes."""

import select
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rl_entry.core.errors import JobFailure
from rl_entry.data.sampler import Rollout, Sampler, SampleRequest, SamplerSetup
from rl_entry.envs.faults import naming
from rl_entry.platform.worker import PENDING, POLL_SECONDS, Question, Worker, close_all

# Takes a policy and its graph's inputs, and returns the outputs.
Inference = Callable[..., Any]


class LocalRunners:
    """Runners that are forks of this process. They start at once, and need no Ray."""

    def __init__(self, setup: SamplerSetup, numbers: Sequence[int]) -> None:
        self._setup = setup
        self._workers = {number: self._start(number) for number in numbers}

    def ask(
        self, numbers: Sequence[int], request: SampleRequest, infer: Inference | None = None
    ) -> dict[int, Rollout | JobFailure]:
        setup, replies = self._setup, dict[int, Rollout | JobFailure]()
        for number in numbers:
            if self._workers[number].is_closed:
                self._workers[number] = self._start(number)
            self._workers[number].send(
                "collect", request, limit=setup.timeout_s, doing=setup.rollout
            )
        while busy := {n: self._workers[n] for n in numbers if n not in replies}:
            if len(busy) > 1:
                waiting = select.poll()
                for worker in busy.values():
                    waiting.register(worker.fileno(), select.POLLIN)
                waiting.poll(1000 * POLL_SECONDS)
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

    def _start(self, number: int) -> Worker:
        return Worker(partial(Sampler, self._setup, number))
