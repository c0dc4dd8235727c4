"""The Source that steps environments: in workers on this host, or in Ray's actors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from rl_entry.config.cadence import Cadence
from rl_entry.config.plan import Plan
from rl_entry.core.errors import JobFailure
from rl_entry.data.batch import Batch
from rl_entry.data.runners import LocalRunners
from rl_entry.data.sampler import Rollout, SampleRequest, SamplerSetup
from rl_entry.data.source import Inference, Source
from rl_entry.envs.episode import Episode, Tally
from rl_entry.envs.faults import Restarts
from rl_entry.envs.task import Task
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.placement import Placement


class Runners(Protocol):
    def ask(
        self, numbers: Sequence[int], request: SampleRequest, infer: Inference | None = None
    ) -> dict[int, Rollout | JobFailure]: ...

    def close(self) -> None: ...


class Simulators(Source):
    """Shares each rollout out among the job's runners, and joins what they collect."""

    def __init__(self, plan: Plan, task: Task, placement: Placement, restarts: Restarts) -> None:
        cadence = Cadence.of(plan.settings, placement.copies)
        setup = _sampler_setup(plan, task, placement, cadence)
        self.spaces, self._restarts = task.spaces, restarts
        self._numbers = range(max(placement.runners, 1))
        # A rollout that is counted in episodes has a round for each episode of a copy.
        self._rounds = cadence.episodes_per_env or 1
        self._runners: Runners = LocalRunners(setup)
        if placement.on_ray:
            with heavy_imports():
                from rl_entry.rllib.remote_runners import RemoteRunners

            self._runners = RemoteRunners(setup)

    def collect(self, request: SampleRequest, infer: Inference | None = None) -> Rollout:
        later_rounds = ((*request.entropy, number) for number in range(1, self._rounds))
        parts: list[Rollout] = []
        episodes: list[Episode] = []
        for entropy in (request.entropy, *later_rounds):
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
        """Each runner's share of one round. One whose environment crashes starts again."""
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


def _sampler_setup(plan: Plan, task: Task, placement: Placement, cadence: Cadence) -> SamplerSetup:
    settings, rllib = plan.settings, plan.settings.rllib_settings
    in_episodes = bool(cadence.episodes_per_env)
    ends_episodes = in_episodes or rllib.batch_mode == "complete_episodes"
    return SamplerSetup(
        task,
        runners=placement.runners,
        envs_per_runner=placement.copies_per_runner,
        steps_per_env=1 if in_episodes else cadence.steps_per_env,
        action_repeat=settings.env.action_repeat,
        frame_stack=settings.env.frame_stack,
        exploration=plan.algorithm.exploration,
        explores=rllib.explore,
        ends_episodes=ends_episodes and not plan.algorithm.replays,
        timeout_s=settings.algorithm.sample_timeout_s,
        first_worker_index=placement.first_worker_index,
    )


def _in_order_of_ending(shares: Sequence[Rollout]) -> list[Episode]:
    """The finished episodes as one runner would list them, however many shared the copies."""
    ended = [
        pair for share in shares for pair in zip(share.ended_at, share.tally.finished, strict=True)
    ]
    return [episode for _, episode in sorted(ended, key=lambda pair: pair[0])]
