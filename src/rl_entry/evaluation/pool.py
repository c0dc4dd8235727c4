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


# Given a copy's place in the pool and what it is to make: a worker elsewhere, or None for one here.
StartElsewhere = Callable[[int, Callable[[], Any]], RemoteWorker | None]


class Tenant(Protocol):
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
    tenant: Tenant
    place: int  # in the pool. It gives the copy its worker_index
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
        self.tenants: list[Tenant] = []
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
        for tenant in self.tenants:
            tenant.take_in()
        for tenant in sorted(self.tenants, key=lambda tenant: tenant.is_background):
            tenant.hand_out()

    def grow_to(self, size: int) -> None:
        """Take the room that training has left, and let background work have all of it."""
        self.size = self.background_size = max(self.size, size)

    def copies_of(self, tenant: Tenant) -> list[Copy]:
        return [copy for copy in self.copies if copy.tenant is tenant]

    def new_copy(self, tenant: Tenant, setup: EvaluationSetup, wanted: int = 1) -> Copy | None:
        """Start a copy, if there is room or idle ones can make some. `wanted` are still to come."""
        in_background = sum(copy.tenant.is_background and not copy.is_idle for copy in self.copies)
        if tenant.is_background and in_background >= self.background_size:
            return None
        if len(self.copies) >= self.size:
            self.retire([copy for copy in self.copies if copy.is_idle][:wanted])
        free = set(range(self.size)) - {copy.place for copy in self.copies}
        if not free:
            return None
        place = min(free)
        make = partial(Player, replace(setup, worker_index=self.first_worker_index + place))
        worker = (self._elsewhere and self._elsewhere(place, make)) or Worker(make)
        self.copies.append(copy := Copy(worker, tenant, place))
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
        self.tenants = []
        self.retire(self.copies)
