"""`gym` as of 0.21, on top of Gymnasium, for a job that imports it where it is not installed."""

import hashlib
import importlib
from functools import cache
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs import registration
from gymnasium.utils import seeding
from gymnasium.utils.step_api_compatibility import convert_to_done_step_api

from rl_entry.old_jobs.old_api import TRUNCATED, OldEnv


class _AnyBox(type):
    """Makes `isinstance(space, gym.spaces.Box)` true of Gymnasium's own Box too."""

    def __instancecheck__(cls, instance: Any) -> bool:
        is_plain = cls is Box and type(instance) is gymnasium.spaces.Box
        return is_plain or super().__instancecheck__(instance)


class Box(gymnasium.spaces.Box, metaclass=_AnyBox):
    """A Box that casts any bound to its type, as gym's did. Gymnasium's refuses or warns."""

    def __init__(
        self, low: Any, high: Any, shape: Any = None, dtype: Any = None, seed: Any = None
    ) -> None:
        dtype = np.dtype(np.float32 if dtype is None else dtype)
        if shape is None:
            shape = np.broadcast_shapes(np.shape(low), np.shape(high)) or (1,)
        low, high = (_cast(np.broadcast_to(bound, shape), dtype) for bound in (low, high))
        super().__init__(low, high, tuple(shape), dtype.type, seed)


def _cast(bound: Any, dtype: np.dtype[Any]) -> Any:
    """Cast a bound to `dtype`. One beyond an integer type's range becomes the end of that range."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = bound.astype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        cast[bound <= limits.min], cast[bound >= limits.max] = limits.min, limits.max
    return cast


class Wrapper(OldEnv):
    def __init__(self, env: Any) -> None:
        self.env, self.spec = env, getattr(env, "spec", None)
        self.metadata = getattr(env, "metadata", self.metadata)

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.env, name)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, **keywords: Any) -> Any:
        return self.env.reset(**keywords)

    def step(self, action: Any) -> Any:
        return self.env.step(action)

    def render(self, *arguments: Any, **keywords: Any) -> Any:
        return self.env.render(*arguments, **keywords)

    def seed(self, seed: int | None = None) -> Any:
        return self.env.seed(seed) if hasattr(self.env, "seed") else None

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()


class ObservationWrapper(Wrapper):
    def reset(self, **keywords: Any) -> Any:
        return self.observation(self.env.reset(**keywords))

    def step(self, action: Any) -> Any:
        observation, *rest = self.env.step(action)
        return self.observation(observation), *rest


class RewardWrapper(Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.env.step(action)
        return observation, self.reward(reward), *rest


class ActionWrapper(Wrapper):
    def step(self, action: Any) -> Any:
        return self.env.step(self.action(action))


class TimeLimit(Wrapper):
    def __init__(self, env: Any, max_episode_steps: int | None = None) -> None:
        super().__init__(env)
        self._max_episode_steps = max_episode_steps or env.spec.max_episode_steps
        self._elapsed_steps = 0

    def reset(self, **keywords: Any) -> Any:
        self._elapsed_steps = 0
        return self.env.reset(**keywords)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._elapsed_steps += 1
        if self._elapsed_steps < self._max_episode_steps:
            return result
        if len(result) == 5:  # as of gym 0.26
            return *result[:3], True, result[4]
        observation, reward, done, info = result
        return observation, reward, True, {TRUNCATED: not done, **(info or {})}


@cache
def _with_old_api(new: Any) -> Any:
    """Give one of Gymnasium's environment classes the old API, so that old code can extend it.

    Anything else is returned as it is.
    """
    if not (isinstance(new, type) and new.__module__.startswith("gymnasium.envs.")):
        return new

    class Old(new, OldEnv):  # type: ignore[misc]
        def reset(self) -> Any:  # type: ignore[override]
            return new.reset(self)[0]

        def step(self, action: Any) -> Any:
            return convert_to_done_step_api(new.step(self, action))

        def render(self, mode: str = "human") -> Any:
            self.render_mode = mode
            return new.render(self)

    Old.__name__ = new.__name__
    return Old


def make(id: str, **keywords: Any) -> Any:
    """`gym.make`: build a registered environment, on the old API and with its time limit."""
    module, _, name = id.rpartition(":")
    if module:
        importlib.import_module(module)
    spec = gymnasium.spec(name)
    creator: Any = spec.entry_point
    creator = creator if callable(creator) else registration.load_env_creator(creator)
    limit = keywords.pop("max_episode_steps", spec.max_episode_steps)
    env = _with_old_api(creator)(**(spec.kwargs | keywords))
    env.spec = spec
    return TimeLimit(env, limit) if limit else env


def register(id: str, entry_point: Any = None, **keywords: Any) -> None:
    """`gym.register`: add an environment to Gymnasium's registry, in place of any namesake."""
    keywords.pop("tags", None)
    gymnasium.registry.pop(id, None)
    gymnasium.register(id, entry_point, **keywords)


def _np_random(seed: int | None = None) -> tuple[np.random.RandomState, int]:
    seed = seeding.np_random(seed)[1]
    return np.random.RandomState(seed % 2**32), seed


def _hash_seed(seed: int | None = None, max_bytes: int = 8) -> int:
    digest = hashlib.sha512(str(seeding.np_random(seed)[1]).encode()).digest()
    return int.from_bytes(digest[:max_bytes], "little")


def _public(module: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


_SPACES = {name: getattr(gymnasium.spaces, name) for name in gymnasium.spaces.__all__}
_SPACES["Box"] = Box
_CORE = {
    "Env": OldEnv,
    **{base.__name__: base for base in (Wrapper, ObservationWrapper, RewardWrapper, ActionWrapper)},
}
_REGISTRY = {
    "make": make,
    "register": register,
    "spec": gymnasium.spec,
    "registry": gymnasium.registry,
    "EnvSpec": registration.EnvSpec,
}
_MODULES: dict[str, dict[str, Any]] = {
    "gym": {**_CORE, **_REGISTRY, "Space": gymnasium.Space, "__version__": "0.21.0"},
    "gym.core": _CORE,
    "gym.envs": _REGISTRY,
    "gym.envs.registration": _REGISTRY,
    "gym.error": _public(gymnasium.error),
    "gym.logger": _public(gymnasium.logger),
    "gym.utils": {"EzPickle": gymnasium.utils.EzPickle, "colorize": gymnasium.utils.colorize},
    "gym.utils.seeding": {"np_random": _np_random, "hash_seed": _hash_seed},
    "gym.wrappers": {"TimeLimit": TimeLimit},
    "gym.wrappers.time_limit": {"TimeLimit": TimeLimit},
}


def module_contents(name: str) -> dict[str, Any] | None:
    """The names that the stand-in for a module of gym defines, or None if it has no stand-in."""
    if name == "gym":
        # Code of that age may use these, which NumPy 1.24 removed.
        vars(np).update({"int": int, "float": float})
    twin = "gymnasium" + name.removeprefix("gym")
    if name in _MODULES:
        contents = _MODULES[name]
    elif not (name.startswith(("gym.spaces", "gym.envs.")) and find_spec(twin)):
        return None
    elif name.startswith("gym.spaces"):
        contents = _SPACES
    else:
        classes = _public(importlib.import_module(twin)).items()
        contents = {
            key: _with_old_api(value) for key, value in classes if _is_an_environment(value)
        }

    def submodule(attribute: str) -> Any:
        """Import a submodule on first use, as `import gym` brought `gym.spaces` along."""
        if attribute.startswith("_") or module_contents(f"{name}.{attribute}") is None:
            raise AttributeError(
                f"the stand-in for the old gym has no {name}.{attribute}. List gym in "
                "requirements.txt, or move to Gymnasium"
            )
        return importlib.import_module(f"{name}.{attribute}")

    return {**contents, "__getattr__": submodule}


def _is_an_environment(value: Any) -> bool:
    return type(value) is type and issubclass(value, gymnasium.Env)
