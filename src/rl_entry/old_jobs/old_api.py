"""Step an environment that was written for `gym` as one of Gymnasium's.

Shimmy's adapter is of no use here: it needs `gym` installed, and to be told which API it meets.
"""

import inspect
from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import seeding
from gymnasium.utils.step_api_compatibility import convert_to_terminated_truncated_step_api

from rl_entry.envs.wrappers import layers

TRUNCATED = "TimeLimit.truncated"


class OldEnv(gymnasium.Env[Any, Any]):
    """Stands in for `gym.Env`, where gym is not installed."""

    reward_range = (-float("inf"), float("inf"))

    def seed(self, seed: int | None = None) -> Any:
        self._np_random, seed = seeding.np_random(seed)
        return [seed]


class FromOldApi(gymnasium.Env[Any, Any]):
    """Gives an old environment Gymnasium's spaces, `reset`, `step` and `render`.

    gym changed its API in stages, so each result is converted by the shape that it has.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space = as_gymnasium_space(env.observation_space)
        self.action_space = as_gymnasium_space(env.action_space)
        self._takes_seed = all(takes(layer.reset, "seed") for layer in _layers(env))
        self._takes_seed &= any("seed" in _parameters(layer.reset) for layer in _layers(env))
        time_limits = [
            getattr(layer, "__dict__", {}).get("_max_episode_steps") for layer in _layers(env)
        ]
        if limits := list(filter(None, time_limits)):
            self.spec = EnvSpec("old", max_episode_steps=min(limits))

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if self._takes_seed:
            result = self.env.reset(seed=seed)
        else:
            if seed is not None and callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
            result = self.env.reset()
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
        return result if is_pair and not _has_such_pairs(self.observation_space) else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not isinstance(result, tuple | list) or len(result) != 4:
            return result
        observation, reward, done, info = result
        info = dict(info) if isinstance(info, Mapping) else {}  # the conversion changes it
        return convert_to_terminated_truncated_step_api((observation, reward, bool(done), info))

    def render(self) -> Any:
        if not hasattr(self.env, "render"):
            return None
        has_modes = all(
            takes(getattr(layer, "render", bool), "mode") for layer in _layers(self.env)
        )
        return self.env.render(mode="rgb_array") if has_modes else self.env.render()

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()


def on_new_api(env: Any) -> Any:
    """Convert an environment that is on the old gym API. Any other is returned as it is."""
    return FromOldApi(env) if _is_old(env) else env


def old_api_notices(env: Any) -> Iterator[str]:
    """Yield a notice if the environment, or one that it wraps, was converted."""
    if any(isinstance(layer, FromOldApi) for layer in _layers(env)):
        yield (
            "The environment is on the old gym API, and is converted. An episode's end counts as "
            f'a time limit where info["{TRUNCATED}"] is true.'
        )


def _is_old(env: Any) -> bool:
    """Whether it extends the old `gym.Env`, has gym's spaces, or has a `reset` with no seed."""
    if isinstance(env, OldEnv):
        return True
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        return False
    if not (hasattr(env, "reset") and hasattr(env, "step") and hasattr(env, "action_space")):
        return False
    space = getattr(env, "observation_space", None)
    is_space = isinstance(space, gymnasium.Space)
    is_python = inspect.isfunction(getattr(env.reset, "__func__", None))
    return bool(_gym_classes(space)) or (is_space and is_python and not takes(env.reset, "seed"))


def _gym_classes(space: Any) -> set[str]:
    """The names of the classes of an installed gym that a space is an instance of."""
    return {base.__name__ for base in type(space).__mro__ if base.__module__.startswith("gym.")}


def as_gymnasium_space(space: Any) -> Any:
    """Convert a space of an installed gym to Gymnasium's. Any other is returned as it is."""
    kinds = _gym_classes(space)
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Tuple" in kinds:
        return spaces.Tuple(map(as_gymnasium_space, space.spaces))
    if "Dict" in kinds:
        return spaces.Dict([(key, as_gymnasium_space(part)) for key, part in space.spaces.items()])
    return space


def _has_such_pairs(space: Any) -> bool:
    """Whether an observation by itself looks like an observation with its info."""
    return isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict)


def _layers(env: Any) -> Iterator[Any]:
    """The environment, and then each one that it wraps."""
    return takewhile(lambda layer: hasattr(layer, "reset"), layers(env))


def _parameters(method: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(method).parameters
    except ValueError:  # a compiled method may not tell
        return {}


def takes(method: Any, name: str) -> bool:
    """Whether a method accepts a keyword argument, by name or through `**kwargs`."""
    parameters = _parameters(method)
    return name in parameters or any(
        parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()
    )
