"""Runners on a Ray cluster, placed and restarted by RLlib's EnvRunnerGroup."""

import time
from dataclasses import replace
from typing import Any

import ray
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.env_runner import EnvRunner

from rl_entry.core.errors import EnvironmentCrash, JobFailure, TooSlow
from rl_entry.data.runners import Exchange, LocalRunners, Replies
from rl_entry.data.sampler import SamplerSetup
from rl_entry.data.source import Inference
from rl_entry.platform import fork_server, stopping
from rl_entry.platform.code_snapshot import WithCode
from rl_entry.platform.worker import CLOSING_SECONDS
from rl_entry.rllib import compat
from rl_entry.rllib.cluster import restore_home
from rl_entry.rllib.logs import quieten_ray

REVIVAL_SECONDS = 120.0
_MARGIN_SECONDS = 60.0  # a runner keeps the time limit itself, and says where it was waiting


class RemoteRunner(EnvRunner):
    """One of Ray's actors. It starts the workers of one runner on its host, and speaks for them."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        restore_home()
        fork_server.start()
        quieten_ray(config.log_level)
        super().__init__(config=config, **kwargs)
        self._number = self.worker_index - 1
        self._local: LocalRunners | None = None

    def sample(self, exchange: Exchange, stored: list[Any]) -> tuple[int, Replies]:  # type: ignore[override]
        """Its part of an exchange. Faults are returned, since RLlib would drop an exception.

        `stored` refers to the setup with the user's code, which a new actor fetches.
        """
        if self._local is None:
            self._setup: SamplerSetup = ray.get(stored[0]).unpack()
            self._local = LocalRunners(self._setup)
        requests = {
            number: requests
            for number, requests in exchange.requests.items()
            if self._setup.shares[number].runner == self._number
        }
        return self._number, self._local.exchange(replace(exchange, requests=requests))

    def assert_healthy(self) -> None:
        pass  # each request gets an answer or a fault

    def get_spaces(self) -> dict[str, Any]:
        return {}  # the preflight has found them

    def stop(self) -> None:
        if self._local:
            self._local.close()


class RemoteRunners:
    def __init__(self, setup: SamplerSetup) -> None:
        self._setup = setup
        config = AlgorithmConfig().env_runners(env_runner_cls=RemoteRunner)
        config.log_level = None  # type: ignore[assignment]
        self._stored = [ray.put(WithCode.of(setup))]  # in a list, or Ray sends it with every call
        self._group = compat.env_runner_group(config, lambda _: None, setup.runners)

    def exchange(self, exchange: Exchange, infer: Inference | None = None) -> Replies:
        runner_of = {number: self._setup.shares[number].runner for number in exchange.requests}
        self._wait_for_restarts()
        name, limit, started = self._setup.task.recipe.id, self._setup.timeout_s, time.monotonic()
        answers = self._group.foreach_env_runner(
            "sample",
            kwargs={"exchange": exchange, "stored": self._stored},
            local_env_runner=False,
            remote_worker_ids=sorted({runner + 1 for runner in runner_of.values()}),
            timeout_seconds=limit + _MARGIN_SECONDS,
        )
        silence: JobFailure = EnvironmentCrash(f"the process of a runner of {name} died")
        if time.monotonic() - started > limit:
            silence = TooSlow(
                f"environment {name}: {self._setup.rollout} got no answer in {limit:g} s"
            )
        by_runner: dict[int, Replies] = dict(answers)
        replies: Replies = {
            n: silence for n, runner in runner_of.items() if runner not in by_runner
        }
        for answer in by_runner.values():
            replies |= answer
        return replies

    def close(self) -> None:
        """Wait for the environments to close. The supervisor ends the cluster."""
        if not stopping.requested():
            self._group.foreach_env_runner(
                "stop", local_env_runner=False, timeout_seconds=CLOSING_SECONDS + 2
            )

    def _wait_for_restarts(self) -> None:
        deadline = time.monotonic() + REVIVAL_SECONDS
        while self._group.num_healthy_remote_workers() < self._setup.runners:
            if time.monotonic() > deadline:
                raise JobFailure(f"a runner died, and it was not back in {REVIVAL_SECONDS:g} s")
            time.sleep(0.2)
            self._group.probe_unhealthy_env_runners(timeout_seconds=5)
