"""Everything needed to make the job's environment in any process, on any host."""

import contextlib
import copy
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import tree
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rl_entry.core.errors import BadInput, EnvironmentCrash, did_you_mean
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.context import EnvConfig, Position
from rl_entry.envs.wrappers import with_own_rewards, wrapped
from rl_entry.platform import adapters
from rl_entry.platform.user_code import (
    USER_ERRORS,
    callable_in,
    import_user_callable,
    import_user_module,
    use_code_folders,
)

_DATA_PREFIXES = ("/opt/ml/input/data/", "input/data/")
# What a constructor may call a first parameter that takes all of `env.config` as one dict.
_CONFIG_PARAMETERS = (
    "config",
    "cfg",
    "conf",
    "context",
    "ctx",
    "env_cfg",
    "env_context",
    "env_ctx",
)


@dataclass(frozen=True)
class Made:
    """A new copy of the environment, inside its wrappers."""

    env: Any
    step_limit: int | None  # from `env.max_episode_steps`, or else from its registration
    config: EnvConfig | None  # what the constructor was given, if it takes one dict

    @property
    def own_step_limit(self) -> int | None:
        """The time limit that the environment brought along, in a TimeLimit wrapper."""
        return getattr(getattr(self.env, "spec", None), "max_episode_steps", None)


@dataclass(frozen=True)
class Recipe:
    """How to make the environment. It can be pickled, and so sent to any worker."""

    id: str
    config: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    agent_count: int | None = None
    code_folders: Sequence[Path] = ()
    root: Path | None = None  # the job's, which holds its input channels
    # A runner never ran the launcher that registered the id, so the registration travels along.
    spec: EnvSpec | None = None
    wrappers: Sequence[str | Mapping[str, Any]] = ()
    info_metrics: Mapping[str, str] = field(default_factory=dict)

    def changed(self, config: Mapping[str, Any]) -> Self:
        """The same recipe, with `config` merged into its own."""
        return replace(self, config=merged(self.config, config))

    def with_registration(self) -> Self:
        """Names its class where it can, so that holding it imports none of the user's code."""
        spec = self.find_spec()
        maker = spec and spec.entry_point
        module, name = getattr(maker, "__module__", "__main__"), getattr(maker, "__name__", "")
        if spec and module != "__main__" and getattr(sys.modules.get(module), name, None) is maker:
            spec = copy.copy(spec)
            spec.entry_point = f"{module}:{name}"
        return replace(self, spec=spec)

    def find_spec(self) -> EnvSpec | None:
        """The registration that the id names, or None if the id is a `module:callable`.

        An id without a version means the latest. Raises BadInput if the id names nothing.
        """
        use_code_folders(self.code_folders)
        if spec := adapters.installed().registered_first(self.id, self.spec):
            return spec
        module_name, _, name = self.id.rpartition(":")
        if module_name and callable_in(import_user_module(module_name), name) is not None:
            return None
        if self.spec is not None:
            return self.spec
        versions = [
            spec for spec in gym.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])
        ]
        if not versions and (spec := adapters.installed().registered_last(name)):
            return spec
        if not versions:
            raise BadInput(self._why_unknown(module_name, name))
        return max(versions, key=lambda spec: spec.version or 0)

    def import_code(self) -> None:
        """Import the module that defines the environment. A failure is left for `make` to tell."""
        with contextlib.suppress(*USER_ERRORS):
            _creator(self.id, self.find_spec())

    def make(self, position: Position, *, render: bool = False) -> Made:
        """Make one copy. With `render`, it is asked to draw its frames as arrays."""
        spec = self.find_spec()
        values = tree.map_structure(self._local_path, copy.deepcopy(self.config))
        try:
            creator = _creator(self.id, spec)
            parameters = _parameters(creator)
            config, keywords = None, values
            if name := _config_parameter(parameters, values):
                registered = spec.kwargs.get(name) if spec else None
                config = EnvConfig.of((registered or {}) | values, position)
                keywords = {name: config}
            else:
                keywords = _as_keywords(values, parameters)
            if render and "render_mode" in parameters:
                keywords["render_mode"] = "rgb_array"
            env = adapters.installed().as_gymnasium(_construct(creator, spec, keywords))
            env = with_own_rewards(wrapped(env, self.wrappers))
        except BadInput:
            raise
        except USER_ERRORS as error:
            raise EnvironmentCrash(f"making it raised {what_raised(error)}") from None
        return Made(
            env, self.max_episode_steps or (spec.max_episode_steps if spec else None), config
        )

    def _local_path(self, value: Any) -> Any:
        """Move a path in one of SageMaker's input channels under the job's root."""
        if self.root and isinstance(value, str) and value.startswith(_DATA_PREFIXES):
            return str(self.root / value.removeprefix("/opt/ml/"))
        return value

    def _why_unknown(self, module_name: str, name: str) -> str:
        """The message for an id that names nothing, with a hint if there is one."""
        if module_name:
            defined = vars(sys.modules[module_name])
            offered = [*(key for key, value in defined.items() if callable(value)), *gym.registry]
            return (
                f"{module_name} neither defines nor registers {name}.{did_you_mean(name, offered)}"
            )
        for file in (path for folder in self.code_folders for path in folder.glob("*.py")):
            if f'"{name}"'.encode() in file.read_bytes().replace(b"'", b'"'):
                return f"no module has registered it. If {file.name} does, write {file.stem}:{name}"
        return (
            f"there is no such environment.{did_you_mean(name, gym.registry)} For your own, "
            "write module:callable, or module:Id if the module registers it"
        )


def merged(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The config with the changes applied. A dict that both have is merged in the same way."""
    return dict(config) | {
        key: merged(config[key], value)
        if isinstance(value, dict) and isinstance(config.get(key), dict)
        else value
        for key, value in changes.items()
    }


def _creator(env_id: str, spec: EnvSpec | None) -> Callable[..., Any]:
    """The class or function that makes the environment."""
    if spec is None or spec.entry_point is None:
        return import_user_callable(env_id)
    return spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)


def _construct(creator: Callable[..., Any], spec: EnvSpec | None, keywords: dict[str, Any]) -> Any:
    """Call the creator with its registered arguments and with `keywords`."""
    if spec and spec.additional_wrappers:
        return gym.make(spec, max_episode_steps=-1, disable_env_checker=True, **keywords)
    # Not through gym.make: its checks and time limit are Simulation's job, and slow every step.
    keywords = (copy.deepcopy(spec.kwargs) if spec else {}) | keywords
    positional = [
        keywords.pop(name)
        for name, parameter in _parameters(creator).items()
        if parameter.kind is parameter.POSITIONAL_ONLY and name in keywords
    ]
    return creator(*positional, **keywords)


def _parameters(creator: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The creator's parameters. One whose signature cannot be read is taken to accept any."""
    if isinstance(creator, type) and creator.__init__ is object.__init__:  # type: ignore[misc]
        return {}
    with contextlib.suppress(ValueError):  # a compiled class may not tell
        return dict(inspect.signature(creator).parameters)
    return {"keywords": inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)}


def _config_parameter(
    parameters: dict[str, inspect.Parameter], values: dict[str, Any]
) -> str | None:
    """The name of the parameter that takes all of `env.config` as one dict, if there is one."""
    named = [
        parameter
        for parameter in parameters.values()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    ]
    if not named or any(parameter.name in values for parameter in named):
        return None
    first = named[0]
    is_config = first.name.strip("_") in ("", *_CONFIG_PARAMETERS) or first.name.endswith("config")
    hint = str(first.annotation)
    is_mapping = first.default is first.empty and re.match(r"([\w.]+\.)?([dD]ict|Mapping)\b", hint)
    is_typed = first.annotation in (dict, "dict") or "EnvContext" in hint or is_mapping
    return first.name if is_config or is_typed else None


def _as_keywords(
    values: dict[str, Any], parameters: dict[str, inspect.Parameter]
) -> dict[str, Any]:
    """`env.config` as the creator's keywords. Raises BadInput for those that it lacks."""
    if not _takes_any_keyword(parameters):
        takes = ", ".join(parameters) or "no arguments"
        unknown = [
            f"rl.env.config.{key} is not one of its arguments.{did_you_mean(key, parameters)} "
            f"It takes {takes}"
            for key in values
            if key not in parameters
        ]
        if unknown:
            raise BadInput(*unknown)
    return {key: _as_declared(value, parameters.get(key)) for key, value in values.items()}


def _takes_any_keyword(parameters: Mapping[str, inspect.Parameter]) -> bool:
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


def _as_declared(value: Any, parameter: inspect.Parameter | None) -> Any:
    """Turn a whole float into an int where the parameter is one. A tuner may send 3.0 or 1e5."""
    if parameter and isinstance(value, float) and value.is_integer():
        wants_int = parameter.annotation in (int, "int") or type(parameter.default) is int
        return int(value) if wants_int else value
    return value
