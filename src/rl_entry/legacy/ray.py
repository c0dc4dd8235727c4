"""The class that Ray launchers extend."""

import contextlib
import importlib
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rl_entry.config.decoding import decoded
from rl_entry.config.evaluation_only import LENGTH_KEYS
from rl_entry.config.names import ALIASES, PRESET_KEYS
from rl_entry.config.request import Request
from rl_entry.core.errors import BadInput
from rl_entry.launcher import Launcher
from rl_entry.old_jobs import ray_agents, registries
from rl_entry.old_jobs.advice import launcher_notices
from rl_entry.old_jobs.ray_experiment import with_experiment
from rl_entry.old_jobs.ray_names import RAY_KEYS
from rl_entry.platform.machine import this_machine
from rl_entry.platform.user_code import USER_ERRORS

_ENV_KEYS = ("rl.training.env", "rl.training.config.env", "rl.env.id")
_NEVER_CALLED = (
    *("launch", "ray_init_config", "start_ray_cluster", "join_ray_cluster", "set_up_checkpoint"),
    *("save_checkpoint_and_serving_model", "create_tf_serving_model", "_save_tf_model"),
    *("copy_checkpoints_to_model_output", "save_experiment_config"),
)


class SageMakerRayLauncher(Launcher):
    """Stands in for the class of that name in `sagemaker_rl.ray_launcher`."""

    _prints_old_metrics = True

    def __init__(self) -> None:
        machine = this_machine()
        self.num_cpus, self.num_gpus = machine.cpus, machine.gpus

    def register_env_creator(self) -> None:
        """Call `ray.tune.registry.register_env` here."""

    def get_experiment_config(self) -> dict[str, Any]:
        """Return `{"training": {"env": ..., "run": ..., "stop": ..., "config": ...}}`."""
        raise BadInput("the launcher must define get_experiment_config")

    def customize_experiment_config(self, config: dict[str, Any]) -> dict[str, Any]:
        """Called on the experiment. Hyperparameters are merged over what it returns."""
        return config

    def map_hyperparameter(self, name: str, value: Any) -> None:
        """Apply the keys that we know. Any other outside `rl.` is left to the user's code."""
        is_ours = name in (*ALIASES, *self.aliases, *RAY_KEYS, *LENGTH_KEYS)
        if is_ours or name.startswith("rl."):
            super().map_hyperparameter(name, value)

    def _register_environments(self) -> None:
        """Register the launcher's environments with Ray, each with the experiment's `multiagent`.

        This also runs where only the environment is wanted, as in `evaluate`. An experiment that
        cannot be read is therefore passed over here, and reported by `_with_own_preset`.
        """
        self.register_env_creator()
        section, env = None, None
        with contextlib.suppress(*USER_ERRORS):
            training = self._experiment["training"]
            config = training.get("config", {})
            env = training.get("env") or config.get("env")
            section = ray_agents.read_section(config.get("multiagent"))
        if isinstance(env, type):  # Tune took a class in place of a registered name
            importlib.import_module("ray.tune.registry").register_env(env.__name__, env)
        ray_agents.attach_section(registries.ray_creators(), section)

    @cached_property
    def _experiment(self) -> Any:
        if tune := sys.modules.get("ray.tune"):
            # Old Tune needed each function in a config wrapped in this.
            vars(tune).setdefault("function", lambda function: function)
        experiment = self._guarded("describing its experiment", self.get_experiment_config)
        return self._guarded("customising it", self.customize_experiment_config, experiment)

    def _with_own_preset(self, request: Request) -> Request:
        """Register the launcher's environment, and add its experiment as the job's preset."""
        module = type(self).__module__
        file = Path(getattr(sys.modules.get(module), "__file__", None) or module)
        module = file.stem if module == "__main__" else module
        self._guarded("registering its environment", registries.register_creators, self, module)

        def qualified(env: Any) -> Any:
            name = str(decoded(env))
            return f"{module}:{name}" if name in registries.ray_creators() else env

        request = replace(
            request,
            overrides=[
                replace(given, value=qualified(given.value)) if given.name in _ENV_KEYS else given
                for given in request.overrides
            ],
            notices=[*launcher_notices(self, "ray_launcher", _NEVER_CALLED), *request.notices],
        )
        if chosen := [given for given in request.overrides if given.name in PRESET_KEYS]:
            notice = f"{chosen[-1]} takes the place of the launcher's experiment."
            return replace(request, notices=[*request.notices, notice])
        return with_experiment(request, self._experiment, file, qualified)
