"""Every use of Ray's private API. test_compat.py fails when Ray changes one of them."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import ray
from ray._private import auto_init_hook, ray_constants

from rl_entry.platform.folders import scratch_folder


def _require_ray() -> None:
    if not ray.is_initialized():
        raise RuntimeError("Ray is not running, and this call would have started it")


# Most of Ray's functions start it unasked, with a SIGTERM handler that exits without saving.
auto_init_hook.auto_init_ray = _require_ray


def without_asking_for_gpus() -> contextlib.AbstractContextManager[Any]:
    """A learner would ask Ray which GPUs it was given. With no answer it takes the first."""
    return patch("ray.air._internal.torch_utils.get_devices", list)


def stay_on_loopback() -> None:
    """Otherwise Ray finds its address by routing towards a public one, and listens there."""
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which the user's code may have done


@contextlib.contextmanager
def without_needless_puts(*, has_remote_runners: bool) -> Iterator[None]:
    """With no remote runners, only `ray.put` makes RLlib start a cluster while it is built.

    With some, a config in the object store makes Ray warn that their restarts may fail.
    """
    from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

    real_put = ray.put

    def put(value: Any) -> Any:
        is_needed = has_remote_runners and not isinstance(value, AlgorithmConfig)
        return real_put(value) if is_needed else value

    with patch.object(ray, "put", put):
        yield


@contextlib.contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """`ray.init` would replace the SIGTERM handler with one that exits without saving."""
    with (
        patch("ray._private.utils.set_sigterm_handler"),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


def listening_on(address: str | None) -> dict[str, Any]:
    """Arguments for `ray.init`."""
    return {"_node_ip_address": address} if address else {}


class WithoutResultsFolder:
    """For an Algorithm, which would otherwise make a folder under ~/ray_results."""

    def _setup_logdir(self) -> None:
        self._logdir = str(scratch_folder())
