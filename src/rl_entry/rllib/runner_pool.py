"""Get one rollout's steps from every runner, with a bounded number of restarts after crashes."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rl_entry.config.schema import Settings
from rl_entry.core.errors import JobFailure
from rl_entry.envs.faults import NATIVE_HANG_SECONDS, EnvironmentCrash, TooSlow
from rl_entry.training.station import Harvest, Order

REVIVAL_SECONDS = 120.0


class RunnerPool:
    def __init__(self, runner_group: Any, settings: Settings) -> None:
        self._group, self._settings = runner_group, settings
        self._remote = set(range(1, int(settings.resources.env_runners) + 1))
        self.restarts = 0

    def gather(self, order: Order) -> list[Harvest]:
        harvests: dict[int, Harvest] = {}
        while missing := (self._remote or {0}) - harvests.keys():
            replies = self._ask(missing, replace(order, entropy=(*order.entropy, self.restarts)))
            harvests |= {reply.runner: reply for reply in replies if isinstance(reply, Harvest)}
            faults = [reply for reply in replies if isinstance(reply, JobFailure)]
            if len(replies) < len(missing):
                name = self._settings.env.id
                faults.append(EnvironmentCrash(f"the process of a runner of {name} died"))
            if faults:
                self.recover(faults)
        return [harvests[runner] for runner in sorted(harvests)]

    def _ask(self, runners: set[int], order: Order) -> list[Harvest | JobFailure]:
        if not self._remote:
            return [self._group.local_env_runner.collect(order)]
        limit, started = self._settings.algorithm.sample_timeout_s, time.monotonic()
        replies: list[Harvest | JobFailure] = self._group.foreach_env_runner(
            "collect",
            kwargs={"order": order},
            local_env_runner=False,
            remote_worker_ids=sorted(runners),
            timeout_seconds=limit + 2 * NATIVE_HANG_SECONDS,
        )
        if len(replies) < len(runners) and time.monotonic() - started > limit:
            raise TooSlow(
                f"environment {self._settings.env.id}: a runner gave no answer within {limit:g} s "
                "(rl.algorithm.sample_timeout_s)"
            )
        return replies

    def recover(self, faults: Sequence[JobFailure]) -> None:
        for fault in faults:
            if not isinstance(fault, EnvironmentCrash):
                raise fault
        allowed = self._settings.algorithm.max_num_env_runner_restarts
        if self.restarts == allowed:
            raise JobFailure(
                f"{faults[0]}. That is after {allowed} restarts "
                "(rl.algorithm.max_num_env_runner_restarts)"
            )
        self.restarts += 1
        print(f"notice: {faults[0]}. Restart {self.restarts} of {allowed}.", flush=True)
        deadline = time.monotonic() + REVIVAL_SECONDS
        while self._group.num_healthy_remote_workers() < len(self._remote):
            if time.monotonic() > deadline:
                raise JobFailure(f"{faults[0]}, and it was not back in {REVIVAL_SECONDS:g} s")
            time.sleep(0.2)
            self._group.probe_unhealthy_env_runners(timeout_seconds=5)
