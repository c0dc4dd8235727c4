"""Evaluation's workers on the job's other hosts. One of Ray's actors on each host keeps them."""

import contextlib
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rl_entry.core.errors import EnvironmentCrash, JobFailure
from rl_entry.platform import fork_server, stopping
from rl_entry.platform.code_snapshot import WithCode
from rl_entry.platform.worker import CLOSING_SECONDS, PENDING, Worker, close_all
from rl_entry.rllib.cluster import restore_home

ANSWER_SECONDS = 120.0  # for an actor, which only passes messages on, but has to start first


class _Keeper:
    """Runs the workers of one host, each by its place in the pool."""

    def __init__(self) -> None:
        restore_home()
        fork_server.start()
        self._workers: dict[int, Worker] = {}

    def start(self, place: int, make: WithCode[Callable[[], Any]]) -> None:
        self.close(place)
        self._workers[place] = Worker(make.unpack())

    def send(self, place: int, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._workers[place].send(*arguments, **keywords)

    def poll(self, place: int) -> list[Any]:
        """The next answer or fault, in a list that is empty if there is none yet."""
        try:
            answer = self._workers[place].poll(0)
        except JobFailure as fault:
            return [fault]
        return [] if answer is PENDING else [answer]

    def close(self, place: int) -> None:
        if worker := self._workers.pop(place, None):
            close_all([worker])


class OtherHosts:
    """Spreads a pool's places evenly over the cluster's hosts. The first is on this one."""

    def __init__(self) -> None:
        self._keepers: list[Any] = []  # by host, with None for this one and any that was lost

    def __call__(self, place: int, make: Callable[[], Any]) -> "_RemoteWorker | None":
        """Start a worker on the host of that place, or return None if that is this one."""
        if stopping.requested() or not ray.is_initialized():
            return None
        self._keepers = self._keepers or [None, *map(_new_keeper, _other_nodes())]
        host = place % len(self._keepers)
        if (keeper := self._keepers[host]) is None:
            return None

        def give_up() -> None:
            self._keepers[host] = None

        keeper.start.remote(place, WithCode.of(make))
        return _RemoteWorker(keeper, place, give_up)


class _RemoteWorker:
    def __init__(self, keeper: Any, place: int, give_up_host: Callable[[], None]) -> None:
        self._keeper, self._place, self._give_up_host = keeper, place, give_up_host

    def send(
        self, method: str, *arguments: Any, limit: float, doing: str, answers: int = 1
    ) -> None:
        keywords = {"limit": limit, "doing": doing, "answers": answers}
        self._keeper.send.remote(self._place, (method, *arguments), keywords)

    def poll(self, seconds: float) -> Any:
        """The next answer, or PENDING at once."""
        try:
            answers = ray.get(self._keeper.poll.remote(self._place), timeout=ANSWER_SECONDS)
        except RayError:
            self._give_up_host()
            raise EnvironmentCrash("the host that it ran on stopped answering") from None
        if answers and isinstance(answers[0], JobFailure):
            raise answers[0]
        return answers[0] if answers else PENDING

    def close(self) -> None:
        """Wait for it to close, since its worker_index may be given to another."""
        if not stopping.requested():
            with contextlib.suppress(RayError):
                ray.get(self._keeper.close.remote(self._place), timeout=CLOSING_SECONDS + 2)


def _other_nodes() -> list[str]:
    here = ray.get_runtime_context().get_node_id()
    nodes = (node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU"))
    return sorted(node["NodeID"] for node in nodes if node["NodeID"] != here)


def _new_keeper(node: str) -> Any:
    on_node = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(_Keeper).options(num_cpus=0, scheduling_strategy=on_node).remote()
