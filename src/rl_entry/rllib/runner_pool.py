"""The runners of a job: forks of its process, or RLlib's EnvRunnerGroup on a Ray cluster."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from rl_entry.core.errors import JobFailure
from rl_entry.data.batch import Batch
from rl_entry.data.runners import Inference, LocalRunners
from rl_entry.data.sampler import Rollout, SampleRequest, SamplerSetup
from rl_entry.envs.episode import Episode, Tally
from rl_entry.envs.faults import Restarts
from rl_entry.platform.imports import heavy_imports


class Runners(Protocol):
    def ask(
        self, numbers: Sequence[int], request: SampleRequest, infer: Inference | None = None
    ) -> dict[int, Rollout | JobFailure]: ...

    def close(self) -> None: ...


class RunnerPool:
    def __init__(self, setup: SamplerSetup, restarts: Restarts, *, on_ray: bool) -> None:
        self._numbers, self._restarts = range(max(setup.runners, 1)), restarts
        self._runners: Runners
        if on_ray:
            with heavy_imports():
                from rl_entry.rllib.remote_runners import RemoteRunners

            self._runners = RemoteRunners(setup)
        else:
            self._runners = LocalRunners(setup, self._numbers)

    def collect(
        self, request: SampleRequest, infer: Inference | None = None, rounds: int = 1
    ) -> Rollout:
        """One rollout of all runners. More `rounds` need each of them to end its episodes."""
        entropies = [request.entropy, *((*request.entropy, number) for number in range(1, rounds))]
        parts: list[Rollout] = []
        episodes: list[Episode] = []
        for entropy in entropies:
            shares = self._shares(replace(request, entropy=entropy), infer)
            parts += shares
            episodes += _in_order_of_ending(shares)
        return Rollout(
            {p: Batch.side_by_side([part.batches[p] for part in parts]) for p in request.graphs},
            Tally(
                episodes,
                sum(part.tally.decisions for part in parts),
                sum(part.tally.simulator_steps for part in parts),
            ),
        )

    def _shares(self, request: SampleRequest, infer: Inference | None) -> list[Rollout]:
        """A runner whose environment crashes starts its share again."""
        rollouts: dict[int, Rollout] = {}
        while missing := [number for number in self._numbers if number not in rollouts]:
            attempt = replace(request, entropy=(*request.entropy, self._restarts.used))
            replies = self._runners.ask(missing, attempt, infer)
            rollouts |= {n: reply for n, reply in replies.items() if isinstance(reply, Rollout)}
            if faults := [reply for reply in replies.values() if isinstance(reply, JobFailure)]:
                self._restarts.spend(*faults)
        return [rollouts[number] for number in self._numbers]

    def close(self) -> None:
        self._runners.close()


def _in_order_of_ending(shares: Sequence[Rollout]) -> list[Episode]:
    """As one runner would list them, so that the most recent are the same with any number."""
    ended = [
        pair for share in shares for pair in zip(share.ended_at, share.tally.finished, strict=True)
    ]
    return [episode for _, episode in sorted(ended, key=lambda pair: pair[0])]
