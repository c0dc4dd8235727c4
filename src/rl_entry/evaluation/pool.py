"""The copies of the environment that a job may have alive for evaluation, and who gets them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self

from rl_entry.evaluation.episodes import EvaluationSetup, Player
from rl_entry.evaluation.order import Examination, Order
from rl_entry.platform.worker import Worker, close_all, wait_for_any


class RemoteWorker(Protocol):
    """A Worker on another host."""

    def send(
        self, method: str, *arguments: Any, limit: float, doing: str, answers: int = 1
    ) -> None: ...

    def poll(self, seconds: float) -> Any: ...

    def close(self) -> None: ...


# Given a copy's index in the pool and what it is to make: a worker elsewhere, or None for one here.
StartElsewhere = Callable[[int, Callable[[], Any]], RemoteWorker | None]


class PoolUser(Protocol):
    """A scorer, as the pool knows it."""

    is_background: bool  # it gives way to the others

    def take_in(self) -> None:
        """Read what its copies have sent."""

    def hand_out(self) -> None:
        """Give the episodes that wait to its idle copies, and to new ones if there is room."""


@dataclass(eq=False)
class Copy:
    """One worker, with one copy of the environment."""

    worker: Worker | RemoteWorker
    scorer: PoolUser
    index: int  # in the pool. It gives the copy its worker_index
    owed: range = range(0)  # the episodes that it has yet to send
    next_number: int = 0  # the first episode that it has not gone past
    examines: str | None = None  # the environment whose order it is finding out

    @property
    def is_idle(self) -> bool:
        return not (self.owed or self.examines)


class Pool:
    """Shares a limited number of copies among scorers.

    It has no thread. Work is handed out in shares, which run on by themselves, and any scorer's
    `poll` moves all of them on.
    """

    def __init__(
        self, size: int = 1, first_worker_index: int = 1, elsewhere: StartElsewhere | None = None
    ) -> None:
        self.size, self.first_worker_index, self._elsewhere = size, first_worker_index, elsewhere
        self.copies: list[Copy] = []
        self.scorers: list[PoolUser] = []
        # While a job trains, half of the copies are kept for the evaluations that it waits for.
        self.background_size = size
        # By environment: its order, or what a first copy showed where it takes a second to tell.
        self.orders: dict[str, Order | Examination] = {}
        # Those that may count their resets, and yet were seen to play by their seed.
        self.seeded: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def advance(self, *, wait: bool = False) -> None:
        """Take in what has come, and hand out what waits. `wait` waits a moment for news."""
        if wait:
            busy = (copy.worker for copy in self.copies if not copy.is_idle)
            wait_for_any(worker for worker in busy if isinstance(worker, Worker))
        for scorer in self.scorers:
            scorer.take_in()
        for scorer in sorted(self.scorers, key=lambda scorer: scorer.is_background):
            scorer.hand_out()

    def grow_to(self, size: int) -> None:
        """Take the room that training has left, and let background work have all of it."""
        self.size = self.background_size = max(self.size, size)

    def copies_of(self, scorer: PoolUser) -> list[Copy]:
        return [copy for copy in self.copies if copy.scorer is scorer]

    def new_copy(self, scorer: PoolUser, setup: EvaluationSetup, wanted: int = 1) -> Copy | None:
        """Start a copy for a scorer, or return None if there is no room.

        To make room it closes idle copies, up to the number that the scorer has still `wanted`.
        """
        in_background = sum(copy.scorer.is_background and not copy.is_idle for copy in self.copies)
        if scorer.is_background and in_background >= self.background_size:
            return None
        if len(self.copies) >= self.size:
            self.retire([copy for copy in self.copies if copy.is_idle][:wanted])
        free = set(range(self.size)) - {copy.index for copy in self.copies}
        if not free:
            return None
        index = min(free)
        make = partial(Player, replace(setup, worker_index=self.first_worker_index + index))
        worker = (self._elsewhere and self._elsewhere(index, make)) or Worker(make)
        self.copies.append(copy := Copy(worker, scorer, index))
        return copy

    def retire(self, copies: Iterable[Copy]) -> None:
        """Close these copies, side by side, whatever they are doing."""
        retired = list(copies)
        self.copies = [copy for copy in self.copies if copy not in retired]
        workers = [copy.worker for copy in retired]
        close_all([worker for worker in workers if isinstance(worker, Worker)])
        for worker in workers:
            if not isinstance(worker, Worker):
                worker.close()

    def close(self) -> None:
        """End all work. The pool can be used again, and still knows the orders."""
        self.scorers = []
        self.retire(self.copies)
