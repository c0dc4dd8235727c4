"""Call the class or function that makes an environment, with `env.config` in the form it takes."""

import contextlib
import copy
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rl_entry.core.errors import BadInput, did_you_mean
from rl_entry.envs.context import EnvConfig, Position
from rl_entry.platform.user_code import (
    USER_ERRORS,
    import_user_callable,
)

_DRAWING = {"render_mode": "rgb_array"}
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


def creator_of(env_id: str, spec: EnvSpec | None) -> Callable[..., Any]:
    """The class or function that makes the environment."""
    if spec is None or spec.entry_point is None:
        return import_user_callable(env_id)
    return spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)


def keywords_for(
    creator: Callable[..., Any], spec: EnvSpec | None, values: dict[str, Any], position: Position
) -> tuple[dict[str, Any], EnvConfig | None]:
    """The creator's keywords: the registered ones, and the `values` of `env.config`.

    If it takes those values as one dict, that dict is returned as well.
    """
    parameters, registered = _parameters(creator), copy.deepcopy(spec.kwargs) if spec else {}
    if name := _config_parameter(parameters, values):
        config = EnvConfig.of((registered.get(name) or {}) | values, position)
        return registered | {name: config}, config
    return registered | _as_keywords(values, parameters), None


def construct(creator: Callable[..., Any], keywords: dict[str, Any], *, render: bool) -> Any:
    """Call the creator. gymnasium.make is not used, since its checks slow every step."""
    parameters, keywords = _parameters(creator), dict(keywords)
    positional = [
        keywords.pop(name)
        for name, parameter in parameters.items()
        if parameter.kind is parameter.POSITIONAL_ONLY and name in keywords
    ]
    if render and "render_mode" in parameters:
        return creator(*positional, **keywords | _DRAWING)
    if render and _takes_any_keyword(parameters):
        with contextlib.suppress(*USER_ERRORS):  # it may hand them to something that takes none
            return creator(*positional, **keywords | _DRAWING)
    return creator(*positional, **keywords)


def set_spec(env: Any, spec: EnvSpec, keywords: Mapping[str, Any]) -> None:
    """Give the innermost environment its `spec`, as gymnasium.make does, unless it has one."""
    inner = getattr(env, "unwrapped", None)
    if isinstance(inner, gym.Env) and inner.spec is None:
        # Copying an EnvConfig in the usual way would count as reading all its keys.
        kwargs = {
            name: dict(dict.items(value)) if isinstance(value, EnvConfig) else value
            for name, value in keywords.items()
        }
        with contextlib.suppress(AttributeError):  # a property of its own
            # Each wrapper adds itself to the spec that it shows, the time limit included.
            inner.spec = replace(
                spec, kwargs=kwargs, max_episode_steps=None, additional_wrappers=()
            )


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
