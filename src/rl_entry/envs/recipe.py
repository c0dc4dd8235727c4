"""Everything needed to make the job's environment in any process, on any host."""

import contextlib
import copy
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rl_entry.core.errors import BadInput, did_you_mean, shortened
from rl_entry.envs.faults import what_raised

_DATA_PREFIXES = ("/opt/ml/input/data/", "input/data/")
_CONFIG_PARAMETERS = ("config", "env_config", "cfg", "env_context", "env_ctx")


class EnvConfig(dict[str, Any]):
    """The argument of a constructor that takes one dict. It remembers which keys were read."""

    def __init__(self, values: dict[str, Any], worker_index: int = 0, vector_index: int = 0):
        super().__init__(values)
        self.unread = set(values)
        self.worker_index, self.vector_index = worker_index, vector_index  # as RLlib's EnvContext

    def __getitem__(self, key: str) -> Any:
        self.unread.discard(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Any:
        self.unread.clear()
        return super().__iter__()

    def items(self) -> Any:
        self.unread.clear()
        return super().items()


@dataclass(frozen=True)
class Made:
    env: Any
    step_limit: int | None
    config: EnvConfig | None  # where the constructor took one dict


@dataclass(frozen=True)
class Recipe:
    id: str
    config: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    agent_count: int | None = None
    code_folders: Sequence[Path] = ()
    root: Path | None = None
    # A runner never ran the launcher that registered the id, so the registration travels along.
    spec: EnvSpec | None = None

    def find_spec(self) -> EnvSpec | None:
        """None for `module:callable`."""
        use_code_folders(self.code_folders)
        module_name, _, name = self.id.rpartition(":")
        if module_name and _attribute(import_user_module(module_name), name) is not None:
            return None
        if self.spec is not None:
            return self.spec
        versions = [s for s in gym.registry.values() if name in (s.id, s.id.rpartition("-v")[0])]
        if not versions:
            raise BadInput(self._unknown(module_name, name))
        return max(versions, key=lambda spec: spec.version or 0)

    def make(self, worker_index: int = 0, vector_index: int = 0, *, render: bool = False) -> Made:
        spec = self.find_spec()
        values = self._with_local_paths(copy.deepcopy(self.config))
        try:
            creator = _creator(self.id, spec)
            parameters = _parameters(creator)
            config, keywords = None, values
            if name := _config_parameter(parameters, values):
                registered = spec.kwargs.get(name) if spec else None
                config = EnvConfig((registered or {}) | values, worker_index, vector_index)
                keywords = {name: config}
            else:
                keywords = _as_keywords(values, parameters)
            if render and "render_mode" in parameters:
                keywords["render_mode"] = "rgb_array"
            env = _construct(creator, spec, keywords)
        except BadInput:
            raise
        except (Exception, SystemExit) as error:
            raise BadInput(f"making it raised {what_raised(error)}") from None
        return Made(
            env, self.max_episode_steps or (spec.max_episode_steps if spec else None), config
        )

    def _with_local_paths(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._with_local_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._with_local_paths(item) for item in value]
        if self.root and isinstance(value, str) and value.startswith(_DATA_PREFIXES):
            return str(self.root / value.removeprefix("/opt/ml/"))
        return value

    def _unknown(self, module_name: str, name: str) -> str:
        if module_name:
            offered = [*dir(sys.modules[module_name]), *gym.registry]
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


def use_code_folders(folders: Sequence[Path]) -> None:
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]


def import_user_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError) and error.name == "gym":
            hint = ". The old gym is not installed; use `import gymnasium as gym`"
        raise BadInput(f"importing {shortened(name)} raised {what_raised(error)}{hint}") from None


def import_user_callable(reference: str) -> Callable[..., Any]:
    module_name, _, name = reference.partition(":")
    module = import_user_module(module_name)
    found = _attribute(module, name)
    if found is None:
        raise BadInput(f"{module_name} has no function {name}.{did_you_mean(name, dir(module))}")
    return found


def _attribute(owner: Any, dotted: str) -> Callable[..., Any] | None:
    for name in dotted.split("."):
        owner = getattr(owner, name, None)
    return owner if callable(owner) else None


def _creator(env_id: str, spec: EnvSpec | None) -> Callable[..., Any]:
    if spec is None or spec.entry_point is None:
        return import_user_callable(env_id)
    return spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)


def _construct(creator: Callable[..., Any], spec: EnvSpec | None, keywords: dict[str, Any]) -> Any:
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
    if isinstance(creator, type) and creator.__init__ is object.__init__:  # type: ignore[misc]
        return {}
    with contextlib.suppress(ValueError):  # a compiled class may not tell
        return dict(inspect.signature(creator).parameters)
    return {"keywords": inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)}


def _config_parameter(
    parameters: dict[str, inspect.Parameter], values: dict[str, Any]
) -> str | None:
    """The name of the parameter that takes all of `env.config` as one dict, if there is one."""
    named = [p for p in parameters.values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    if not named or any(p.name in values for p in named):
        return None
    first = named[0]
    is_config = first.name.strip("_") in ("", *_CONFIG_PARAMETERS) or first.name.endswith("config")
    return first.name if is_config or first.annotation in (dict, "dict") else None


def _as_keywords(
    values: dict[str, Any], parameters: dict[str, inspect.Parameter]
) -> dict[str, Any]:
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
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


def _as_declared(value: Any, parameter: inspect.Parameter | None) -> Any:
    """A tuner may send 3.0 or 1e5 where the constructor counts."""
    if parameter and isinstance(value, float) and value.is_integer():
        wants_int = parameter.annotation in (int, "int") or type(parameter.default) is int
        return int(value) if wants_int else value
    return value
