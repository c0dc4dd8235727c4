"""Every use of Ray's private API. test_compat.py fails when Ray changes one of them."""

import inspect
import os
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ray
from ray._private import auto_init_hook, node, ray_constants, ray_logging, utils


def _require_ray() -> None:
    if not ray.is_initialized():
        raise RuntimeError("Ray is not running, and this call would have started it")


# Most of Ray's functions start it unasked, with a SIGTERM handler that exits without saving.
auto_init_hook.auto_init_ray = _require_ray


def stay_on_loopback() -> None:
    """Make Ray take the loopback address for its own.

    Otherwise it finds its address by routing towards a public one, and listens there.
    """
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False  # read at import, which the user's code may have done


def keep_signal_handlers() -> None:
    """Stop `ray.init` from replacing our SIGTERM handler with one that exits without saving."""
    utils.set_sigterm_handler = lambda sigterm_handler: None
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True


def show_every_log_line() -> None:
    """Stop Ray from holding back a worker's line that differs from another's only in its numbers.

    Such lines are notices of different trials, and Ray prints the last of them only at a shutdown.
    """
    vars(ray_logging)["RAY_DEDUP_LOGS"] = False  # read from the environment at import


def start_no_idle_services() -> None:
    """Stop `ray.init` from starting the autoscaler's monitor and the dashboard's server.

    Neither has any work on a cluster of fixed size with no dashboard, and each imports all of Ray.
    """
    for method in ("start_monitor", "start_api_server"):
        setattr(node.Node, method, lambda *_arguments, **_options: None)


def listening_on(address: str | None) -> dict[str, Any]:
    """Return the arguments that make `ray.init` listen on an address, if one is given."""
    return {"_node_ip_address": address} if address else {}


def env_runner_group(config: Any, env_creator: Callable[..., Any], runners: int) -> Any:
    """Start RLlib's group of that many remote runners, with no local one.

    The config is passed by value: from the object store, Ray warns that restarts may fail.
    """
    from ray.rllib.env.env_runner_group import EnvRunnerGroup

    group: Any = EnvRunnerGroup(env_creator=env_creator, config=config, _setup=False)
    group._remote_config_obj_ref, group._ds_shards, group._local_env_runner = config, None, None
    group.add_workers(runners)
    return group


def learner_without_optimizers(config: Any, module_spec: Any, device: Any) -> Any:
    """Build the config's Learner on the given device, for its module and its loss alone.

    Left to itself, it would ask Ray for a device, and spend a second importing torch's optimisers.
    """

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
    """Give RLlib's connectors a cheap `inspect.stack`.

    With the real one, each reads the source of the entire stack, only to find its caller's frame.
    """
    from ray.rllib.connectors import connector_v2

    def stack() -> list[SimpleNamespace]:
        return [SimpleNamespace(frame=sys._getframe(1)), SimpleNamespace(frame=sys._getframe(2))]

    vars(connector_v2)["inspect"] = SimpleNamespace(stack=stack, getargvalues=inspect.getargvalues)


def with_encoder(catalog: type, encoder_config: Any) -> type:
    """Subclass a catalog so that it builds this encoder for observations.

    For an LSTM, RLlib asks again with `use_lstm` off, and puts the answer in front of it.
    """

    class Catalog(catalog):  # type: ignore[misc]
        @classmethod
        def _get_encoder_config(
            cls, observation_space: Any, model_config_dict: Any, **rest: Any
        ) -> Any:
            if model_config_dict["use_lstm"]:
                return super()._get_encoder_config(observation_space, model_config_dict, **rest)
            return encoder_config

    return Catalog


def replace_bc_head(module: Any, changed: Callable[[Any], Any]) -> None:
    """Put `changed(head)` in the place of the policy head of RLlib's module for cloning."""
    module._pi_head = changed(module._pi_head)


def registered_env_creators() -> dict[str, bytes]:
    """By name: the pickled functions that were given to `register_env` before Ray started."""
    from ray.tune import registry

    waiting = registry._global_registry._to_flush.items()
    return {name: pickled for (kind, name), pickled in waiting if kind == registry.ENV_CREATOR}
