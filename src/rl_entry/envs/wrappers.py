"""Apply `env.wrappers`, look through wrappers, and listen in between them."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym

from rl_entry.config.wrapper_list import name_and_arguments
from rl_entry.core.errors import BadInput
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform.user_code import USER_ERRORS, import_user_callable

_MOST_LAYERS = 100  # ends the search through an environment that holds itself
_OBSERVATION_WATCH = "_rl_entry_observation_watch"  # the attribute of a layer that holds it


def wrapped(env: Any, wrapper: str | Mapping[str, Any]) -> Any:
    """Apply one of `env.wrappers`: a `module:callable`, or a mapping of that to its arguments."""
    name, arguments = name_and_arguments(wrapper)
    try:
        env = import_user_callable(name)(env, **copy.deepcopy(arguments))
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


def wrapper_chain(env: Any) -> list[Any]:
    """The environment's wrappers from the outside in, and then the environment that they wrap.

    Unlike `layers`, it does not enter what an environment merely keeps in an attribute `env`.
    """
    chain = []
    for layer in layers(env):
        chain.append(layer)
        is_environment = isinstance(layer, gym.Env | gym.vector.VectorEnv)
        if is_environment and layer.unwrapped is layer and not is_kind_of(layer, "Wrapper"):
            break
        if not hasattr(getattr(layer, "env", None), "reset"):
            break
    return chain


def is_kind_of(layer: Any, *words: str) -> bool:
    """Whether its class, or a base class, has one of these words in its name.

    Each library has its own copy of the usual wrappers, and only the names are the same.
    """
    return any(word in kind.__name__ for kind in type(layer).__mro__ for word in words)


def intercept(layer: Any, method: str, handler: Callable[..., Any]) -> None:
    """Send calls of a layer's method to `handler`, which gets the real method before the arguments.

    The layer keeps its type, so the wrappers around it notice nothing. If the handler is a bound
    method, a deep copy of the environment gets a handler of its own.
    """
    original = getattr(layer, method)
    vars(layer)[method] = functools.update_wrapper(functools.partial(handler, original), original)


def normalizes_rewards(layer: Any) -> bool:
    """Whether it is a NormalizeReward, or one of its copies in other libraries."""
    return {"return_rms", "env"} <= getattr(layer, "__dict__", {}).keys()


def can_intercept(layer: Any) -> bool:
    return hasattr(layer, "__dict__") and hasattr(layer, "step") and hasattr(layer, "reset")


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
    if _OBSERVATION_WATCH not in vars(layer):
        vars(layer)[_OBSERVATION_WATCH] = _ObservationWatch(layer)
    return vars(layer)[_OBSERVATION_WATCH].latest  # type: ignore[no-any-return]


class _ObservationWatch:
    """Keeps the observation that a layer's `reset` or `step` has last returned."""

    def __init__(self, layer: Any) -> None:
        self._observation: Any = None
        intercept(layer, "reset", self._keep)
        intercept(layer, "step", self._keep)

    def latest(self, *agent_id: Any) -> Any:
        return self._observation.get(*agent_id) if agent_id else self._observation

    def _keep(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        self._observation = result[0]
        return result
