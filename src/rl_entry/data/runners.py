"""The workers on this host that step environments for training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from rl_entry.core.errors import EnvironmentCrash, JobFailure
from rl_entry.data.sampler import Rollout, Sampler, SampleRequest, SamplerSetup
from rl_entry.data.source import Inference
from rl_entry.envs.faults import naming
from rl_entry.platform.worker import (
    CLOSING_SECONDS,
    HURRIED_CLOSING_SECONDS,
    PENDING,
    Question,
    Worker,
    close_all,
    wait_for_any,
)

Replies = dict[int, Rollout | JobFailure]  # by the number of a share


@dataclass(frozen=True)
class Exchange:
    """New requests for some workers, each of which is then to give its oldest rollout."""

    requests: Mapping[int, Sequence[SampleRequest]]  # by the number of a share; may be empty
    owed: Mapping[int, int]  # the rollouts that each then owes
    patience: Mapping[int, float]  # the seconds after which each counts as hung


class LocalRunners:
    """A worker for each share of the copies. It starts when first asked, and again after a fault.

    A worker goes through its requests at its own pace, whatever the others and the learner do.
    """

    def __init__(self, setup: SamplerSetup) -> None:
        self._setup = setup
        self._workers: dict[int, Worker] = {}  # by the number of a share
        self._is_in_order = True  # the last exchange ended, and with no fault

    def exchange(self, exchange: Exchange, infer: Inference | None = None) -> Replies:
        """Wait until each worker has answered, or until one has a fault and should be replaced."""
        self._is_in_order = False
        replies, awaited = Replies(), dict[Worker, int]()
        for number, requests in exchange.requests.items():
            worker = self._worker(number)
            worker.post("collect", [(request,) for request in requests])
            worker.expect(limit=exchange.patience[number], doing=self._setup.rollout)
            if worker.answers_owed == exchange.owed[number]:
                awaited[worker] = number
            else:
                close_all([worker])
                replies[number] = EnvironmentCrash("the process of its runner died")
        has_fault = bool(replies)
        while awaited and not has_fault:
            for worker in wait_for_any(awaited, while_feeding=self._workers.values()):
                if (reply := self._reply_of(worker, infer)) is not PENDING:
                    replies[awaited.pop(worker)] = reply
                    has_fault |= isinstance(reply, JobFailure)
        for worker in self._workers.values():
            worker.hand_over()  # so that none is idle while the learner is busy
        self._is_in_order = not has_fault
        return replies

    def close(self) -> None:
        seconds = CLOSING_SECONDS if self._is_in_order else HURRIED_CLOSING_SECONDS
        close_all(list(self._workers.values()), seconds)

    def _worker(self, number: int) -> Worker:
        if number not in self._workers or self._workers[number].is_closed:
            self._workers[number] = Worker(
                partial(Sampler, self._setup, self._setup.shares[number])
            )
        return self._workers[number]

    def _reply_of(self, worker: Worker, infer: Inference | None) -> Rollout | JobFailure:
        """Its rollout or its fault, or else PENDING."""
        try:
            with naming(self._setup.task.recipe.id):
                answer = worker.poll(0)
        except JobFailure as fault:
            return fault
        if isinstance(answer, Question) and infer:
            worker.reply(infer(*answer.content))
            answer = PENDING
        return answer  # type: ignore[no-any-return]
