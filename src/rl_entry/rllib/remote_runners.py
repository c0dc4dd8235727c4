"""Runners on a Ray cluster, placed and restarted by RLlib's EnvRunnerGroup."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.env_runner import EnvRunner

from rl_entry.core.errors import EnvironmentCrash, JobFailure, TooSlow
from rl_entry.data.runners import LocalRunners
from rl_entry.data.sampler import Rollout, SampleRequest, SamplerSetup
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
    """One of Ray's actors. It hosts a runner like the local ones."""

    def __init__(
        self, *, config: Any, env_creator: Callable[[], SamplerSetup], **kwargs: Any
    ) -> None:
        restore_home()
        fork_server.start()
        quieten_ray(config.log_level)
        super().__init__(config=config, **kwargs)
        self._number = self.worker_index - 1
        self._local = LocalRunners(env_creator())

    def sample(self, request: SampleRequest) -> tuple[int, Rollout | JobFailure]:  # type: ignore[override]
        """Its share of a rollout, or else the fault, since RLlib would drop an exception."""
        return self._local.ask([self._number], request).popitem()

    def assert_healthy(self) -> None:
        pass  # each request gets an answer or a fault

    def get_spaces(self) -> dict[str, Any]:
        return {}  # the preflight has found them

    def stop(self) -> None:
        self._local.close()


class RemoteRunners:
    def __init__(self, setup: SamplerSetup) -> None:
        self._setup = setup
        config = AlgorithmConfig().env_runners(env_runner_cls=RemoteRunner)
        config.log_level = None  # type: ignore[assignment]
        self._group = compat.env_runner_group(config, WithCode.of(setup).unpack, setup.runners)

    def ask(
        self, numbers: Sequence[int], request: SampleRequest, infer: Inference | None = None
    ) -> dict[int, Rollout | JobFailure]:
        self._wait_for_restarts()
        name, limit, started = self._setup.task.recipe.id, self._setup.timeout_s, time.monotonic()
        replies = self._group.foreach_env_runner(
            "sample",
            kwargs={"request": request},
            local_env_runner=False,
            remote_worker_ids=[number + 1 for number in numbers],
            timeout_seconds=limit + _MARGIN_SECONDS,
        )
        silence: JobFailure = EnvironmentCrash(f"the process of a runner of {name} died")
        if time.monotonic() - started > limit:
            silence = TooSlow(
                f"environment {name}: {self._setup.rollout} got no answer in {limit:g} s"
            )
        return dict.fromkeys(numbers, silence) | dict(replies)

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
