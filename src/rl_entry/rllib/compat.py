"""Every use of Ray's private API. test_compat.py fails when Ray changes one of them."""

import inspect
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ray
from ray._private import auto_init_hook, ray_constants, utils


def _require_ray() -> None:
    if not ray.is_initialized():
        raise RuntimeError("Ray is not running, and this call would have started it")


# Most of Ray's functions start it unasked, with a SIGTERM handler that exits without saving.
auto_init_hook.auto_init_ray = _require_ray


def stay_on_loopback() -> None:
    """Otherwise Ray finds its address by routing towards a public one, and listens there."""
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which the user's code may have done


def keep_signal_handlers() -> None:
    """`ray.init` would replace the SIGTERM handler with one that exits without saving."""
    utils.set_sigterm_handler = lambda sigterm_handler: None
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True


def listening_on(address: str | None) -> dict[str, Any]:
    """Arguments for `ray.init`."""
    return {"_node_ip_address": address} if address else {}


def env_runner_group(config: Any, env_creator: Callable[..., Any], runners: int) -> Any:
    """With no local runner. A config in the object store makes Ray warn that restarts may fail."""
    from ray.rllib.env.env_runner_group import EnvRunnerGroup

    group: Any = EnvRunnerGroup(env_creator=env_creator, config=config, _setup=False)
    group._remote_config_obj_ref, group._ds_shards, group._local_env_runner = config, None, None
    group.add_workers(runners)
    return group


def learner_without_optimizers(config: Any, module_spec: Any, device: Any) -> Any:
    """RLlib would ask Ray for the device, and torch's optimisers take a second to import."""

    class Learner(config.get_default_learner_class()):  # type: ignore[misc]
        def _make_module(self) -> Any:
            self._device = device
            return super()._make_module()

        def configure_optimizers(self) -> None:
            pass

    _make_connectors_quickly()
    learner = Learner(config=config, module_spec=module_spec.as_multi_rl_module_spec())
    learner.build()
    return learner


def _make_connectors_quickly() -> None:
    """Each connector reads the source of the entire stack, only to find its caller's frame."""
    from ray.rllib.connectors import connector_v2

    def stack() -> list[SimpleNamespace]:
        return [SimpleNamespace(frame=sys._getframe(1)), SimpleNamespace(frame=sys._getframe(2))]

    vars(connector_v2)["inspect"] = SimpleNamespace(stack=stack, getargvalues=inspect.getargvalues)


def with_encoder(catalog: type, encoder_config: Any) -> type:
    """A catalog that builds this encoder for observations, also in front of an LSTM."""

    class Catalog(catalog):  # type: ignore[misc]
        @classmethod
        def _get_encoder_config(
            cls, observation_space: Any, model_config_dict: Any, **rest: Any
        ) -> Any:
            if model_config_dict["use_lstm"]:
                return super()._get_encoder_config(observation_space, model_config_dict, **rest)
            return encoder_config

    return Catalog
