"""The Source that steps environments: in workers on this host, or under Ray's actors."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Protocol

from rl_entry.config.cadence import Cadence
from rl_entry.config.plan import Plan
from rl_entry.data.batch import Batch
from rl_entry.data.recovery import Recovery
from rl_entry.data.runners import Exchange, LocalRunners, Replies
from rl_entry.data.sampler import Rollout, SampleRequest, SamplerSetup
from rl_entry.data.source import Inference, Source
from rl_entry.envs.episode import Episode, Tally
from rl_entry.envs.faults import Restarts
from rl_entry.envs.task import Task
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.placement import Placement

QUICK_ROLLOUT_SECONDS = 0.01


class Runners(Protocol):
    def exchange(self, exchange: Exchange, infer: Inference | None = None) -> Replies: ...

    def close(self) -> None: ...


class Simulators(Source):
    """Shares each rollout out among the job's workers, and joins what they collect."""

    def __init__(self, plan: Plan, task: Task, placement: Placement, restarts: Restarts) -> None:
        cadence = Cadence.of(plan.settings, placement.copies)
        setup = _sampler_setup(plan, task, placement, cadence)
        self.spaces, self._recovery = task.spaces, Recovery(setup, restarts)
        self._numbers = range(len(setup.shares))
        # A rollout that is counted in episodes has a round for each episode of a copy.
        self._rounds = cadence.episodes_per_env or 1
        self._backlog: deque[SampleRequest] = deque()  # a request for each round on order
        self._sent = Counter[int]()  # by the number of a share: how many of those its worker has
        self._is_quick = False  # whether the latest round took each worker only a moment
        self._runners: Runners = LocalRunners(setup)
        if placement.on_ray:
            with heavy_imports():
                from rl_entry.rllib.remote_runners import RemoteRunners

            self._runners = RemoteRunners(setup)

    def order(self, request: SampleRequest) -> None:
        self._backlog.append(request)
        for number in range(1, self._rounds):
            self._backlog.append(replace(request, entropy=(*request.entropy, number)))

    def collect(self, infer: Inference | None = None) -> Rollout:
        rounds = [self._next_round(infer) for _ in range(self._rounds)]
        parts = [share for shares in rounds for share in shares]
        return Rollout(
            {p: Batch.side_by_side([part.batches[p] for part in parts]) for p in self.spaces},
            Tally(
                [episode for shares in rounds for episode in _in_order_of_ending(shares)],
                sum(part.tally.decisions for part in parts),
                sum(part.tally.simulator_steps for part in parts),
            ),
            busy_seconds=sum(fmean(share.busy_seconds for share in shares) for shares in rounds),
        )

    def close(self) -> None:
        self._runners.close()
        self._sent.clear()

    def _next_round(self, infer: Inference | None) -> list[Rollout]:
        """Each worker's share of the oldest round. One with a fault starts again, by itself."""
        recovery, rollouts = self._recovery, dict[int, Rollout]()
        while missing := [number for number in self._numbers if number not in rollouts]:
            exchange = Exchange(
                {number: self._take_unsent(number) for number in missing},
                {number: self._sent[number] for number in missing},
                {number: recovery.patience(number) for number in missing},
            )
            for number, reply in self._runners.exchange(exchange, infer).items():
                if isinstance(reply, Rollout):
                    rollouts[number] = reply
                    self._sent[number] -= 1
                else:
                    self._sent[number] = 0
                    recovery.replace(number, reply)
        self._backlog.popleft()
        shares = [rollouts[number] for number in self._numbers]
        episodes = sum(len(share.tally.finished) for share in shares)
        longest_seconds = max(share.busy_seconds for share in shares)
        recovery.rollout_ended(episodes, longest_seconds)
        self._is_quick = longest_seconds < QUICK_ROLLOUT_SECONDS
        return shares

    def _take_unsent(self, number: int) -> list[SampleRequest]:
        """The requests on order that a worker does not have yet.

        A quick worker gets them in bursts, when it is about to run out. On a shared CPU, switching
        to it and back for each rollout would cost more than the rollout.
        """
        if self._is_quick and self._sent[number] > math.ceil(len(self._backlog) / 4):
            return []
        sent, self._sent[number] = self._sent[number], len(self._backlog)
        requests = [self._backlog[index] for index in range(sent, len(self._backlog))]
        if replacements := self._recovery.replacements[number]:
            requests = [replace(request, replacements=replacements) for request in requests]
            if sent == 0:
                requests[0] = replace(requests[0], shortening=self._recovery.shortening(number))
        return requests


def _sampler_setup(plan: Plan, task: Task, placement: Placement, cadence: Cadence) -> SamplerSetup:
    settings, rllib = plan.settings, plan.settings.rllib_settings
    in_episodes = bool(cadence.episodes_per_env)
    ends_episodes = in_episodes or rllib.batch_mode == "complete_episodes"
    return SamplerSetup(
        task,
        runners=placement.runners,
        envs_per_runner=placement.copies_per_runner,
        envs_per_process=placement.copies_per_process or placement.copies_per_runner,
        steps_per_env=1 if in_episodes else cadence.steps_per_env,
        action_repeat=settings.env.action_repeat,
        frame_stack=settings.env.frame_stack,
        exploration=plan.algorithm.exploration,
        explores=rllib.explore,
        ends_episodes=ends_episodes and not plan.algorithm.replays,
        timeout_s=settings.algorithm.sample_timeout_s,
        most_bytes=placement.bytes_per_process,
        first_worker_index=placement.first_worker_index,
    )


def _in_order_of_ending(shares: Sequence[Rollout]) -> list[Episode]:
    """The finished episodes as one worker would list them, however many shared the copies."""
    ended = [
        pair for share in shares for pair in zip(share.ended_at, share.tally.finished, strict=True)
    ]
    return [episode for _, episode in sorted(ended, key=lambda pair: pair[0])]
