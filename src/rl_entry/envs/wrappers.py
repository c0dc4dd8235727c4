"""Apply `env.wrappers`, look through wrappers, and deal with those that keep running statistics."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym

from rl_entry.core.errors import BadInput
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform.user_code import USER_ERRORS, import_user_callable

_MOST_LAYERS = 100  # ends the search through an environment that holds itself


def wrapped(env: Any, wrapper: str | Mapping[str, Any]) -> Any:
    """Apply one of `env.wrappers`: a `module:callable`, or a mapping of that to its arguments."""
    ((name, arguments),) = ({wrapper: {}} if isinstance(wrapper, str) else wrapper).items()
    try:
        env = import_user_callable(name)(env, **(arguments or {}))
    except BadInput as error:
        raise BadInput(f"its wrapper {name}: {error}") from None
    except USER_ERRORS as error:
        raise BadInput(f"its wrapper {name} raised {what_raised(error)}") from None
    if env is None:
        raise BadInput(f"its wrapper {name} returned no environment")
    return env


def layers(env: Any) -> Iterator[Any]:
    """The environment and all that it wraps, from the outside in."""
    for _ in range(_MOST_LAYERS):
        yield env
        if (env := getattr(env, "__dict__", {}).get("env")) is None:
            return


def observation_space_of(layer: Any, *agent_id: Any) -> Any:
    """What one agent observes of a layer, or None. `agent_id` is given where there are several."""
    if isinstance(layer, gym.vector.VectorEnv):
        return layer.single_observation_space
    space = getattr(layer, "observation_space", None)
    if not agent_id:
        return space
    try:
        if hasattr(layer, "get_observation_space"):  # RLlib
            return layer.get_observation_space(*agent_id)
        return space(*agent_id) if callable(space) else layer.observation_spaces[agent_id[0]]
    except (AttributeError, LookupError, TypeError):  # a wrapper may rename the agents
        return None


def watch_observations(layer: Any) -> Callable[..., Any]:
    """Return a function that gives a layer's latest observation, of an agent if it is given one.

    The wrappers above do not pass it on, so the layer's `reset` and `step` are patched to keep it.
    """
    if hasattr(layer, "agent_iter"):  # PettingZoo's AEC API can simply be asked
        return layer.observe  # type: ignore[no-any-return]
    if (watcher := vars(layer).get("_latest_observation")) is not None:
        return watcher  # type: ignore[no-any-return]
    latest: Any = None

    def keeping(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            nonlocal latest
            result = method(*arguments, **keywords)
            latest = result[0]
            return result

        return call

    def latest_observation(*agent_id: Any) -> Any:
        return latest.get(*agent_id) if agent_id else latest

    layer.reset, layer.step = keeping(layer.reset), keeping(layer.step)
    layer._latest_observation = latest_observation
    return latest_observation


def _with_sub_envs(env: Any, depth: int = 3) -> Iterator[Any]:
    """The environment, and the wrapped ones that it keeps in attributes, as SyncVectorEnv does."""
    yield env
    for layer in layers(env) if depth else ():
        for name, value in list(getattr(layer, "__dict__", {}).items()):
            is_list = (
                isinstance(value, list | tuple) and value and isinstance(value[0], gym.Wrapper)
            )
            for inner in value if is_list else [value]:
                if name != "env" and isinstance(inner, gym.Wrapper):
                    yield from _with_sub_envs(inner, depth - 1)


def _normalizers(env: Any, statistics: str) -> list[Any]:
    """Its wrappers that keep `statistics`, from the outside in.

    That is `obs_rms` or `return_rms`, in Gymnasium's wrappers and in the many copies of them.
    """
    return [
        layer
        for layer in layers(env)
        if {statistics, "env"} <= getattr(layer, "__dict__", {}).keys()
    ]


def with_own_rewards(env: Any) -> Any:
    """Make the environment return the rewards from beneath any wrapper that normalises them."""
    for part in {id(part): part for part in _with_sub_envs(env)}.values():
        if normalizers := _normalizers(part, "return_rms"):
            _pass_rewards_on(normalizers[-1].env, part)
    return env


def _pass_rewards_on(inner: Any, env: Any) -> None:
    """Patch both `step` methods, so that `env` returns the rewards of its layer `inner`."""
    outer_step = env.step
    inner_step, rewards = inner.step, [0.0]

    def step_inner(action: Any) -> Any:
        result = inner_step(action)
        rewards[0] = rewards[0] + result[1]  # a wrapper above may step several times
        return result

    def step_outer(action: Any) -> Any:
        rewards[0] = 0.0
        observation, _, *rest = outer_step(action)
        return observation, rewards[0], *rest

    inner.step, env.step = step_inner, step_outer


def stateful_wrapper_notices(env: Any) -> Iterator[str]:
    """A warning for each wrapper whose running statistics an export cannot hold."""

    def names(statistics: str) -> list[str]:
        parts = _with_sub_envs(env)
        found = (wrapper for part in parts for wrapper in _normalizers(part, statistics))
        return sorted({type(wrapper).__name__ for wrapper in found})

    for name in names("obs_rms"):
        yield (
            f"WARNING: the statistics of {name} are NOT in the exported model, "
            "so it will act wrongly on raw observations. Remove that wrapper, and set "
            "rl.env.normalize_observations=true."
        )
    for name in names("return_rms"):
        yield (
            f"WARNING: {name} is bypassed, so that scores are the environment's "
            "own. Remove that wrapper: rl.env.normalize_rewards=true does the same for learning."
        )
