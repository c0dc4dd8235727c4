"""Wrappers that keep running statistics: NormalizeObservation, NormalizeReward and their copies.

An export cannot hold a wrapper's statistics. So a wrapper that normalises observations is switched
off, and the model's own normaliser takes its place.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from rl_entry.envs.rewards import Meter
from rl_entry.envs.sub_envs import chain_with_sub_env
from rl_entry.envs.wrappers import intercept, layers, normalizes_rewards, wrapper_chain
from rl_entry.platform.user_code import USER_ERRORS

_SWITCHED_OFF = "_rl_entry_switched_off"
_METHODS = ("observation", "observations", "normalize")  # by which such wrappers do their work
_SMALLEST_GUARD = 3.0  # in standard deviations. Tighter clipping is no mere guard against outliers


def normalizes_observations(layer: Any) -> bool:
    return {"obs_rms", "env"} <= getattr(layer, "__dict__", {}).keys()


def is_switched_off(layer: Any) -> bool:
    return _SWITCHED_OFF in getattr(layer, "__dict__", {})


def switch_off_observation_normalizers(env: Any) -> None:
    """Let raw observations pass each normaliser, and any clipping of outliers that follows one."""
    is_normalized = False
    for layer in reversed(chain_with_sub_env(env)):
        if normalizes_observations(layer):
            is_normalized = True
            _switch_off(layer)
        elif is_normalized and _clips_outliers(layer):
            _switch_off(layer)


def _switch_off(layer: Any) -> None:
    method = next((name for name in _METHODS if inspect.ismethod(getattr(layer, name, None))), None)
    if method and not is_switched_off(layer) and not normalizes_rewards(layer):
        intercept(layer, method, _as_declared)
        vars(layer)[_SWITCHED_OFF] = True


def _as_declared(method: Any, observation: Any) -> Any:
    """The observation unchanged, in the dtype of the space of the layer that has `method`."""
    return np.asarray(observation, method.__self__.observation_space.dtype)


def _clips_outliers(layer: Any) -> bool:
    """Whether it is a TransformObservation that only clips, as in CleanRL's scripts."""
    function, space = getattr(layer, "func", None), getattr(layer, "observation_space", None)
    is_transform = isinstance(layer, gym.ObservationWrapper | gym.vector.VectorObservationWrapper)
    if not (is_transform and callable(function) and isinstance(space, gym.spaces.Box)):
        return False
    trials = [np.full(space.shape, value, np.float32) for value in (1e6, -1e6, 0.0, 0.5, -2.5)]
    try:
        limit = float(np.max(function(trials[0].copy())))
        return limit >= _SMALLEST_GUARD and all(
            np.array_equal(function(trial.copy()), trial.clip(-limit, limit)) for trial in trials
        )
    except USER_ERRORS:
        return False


def held_environments(env: Any, depth: int = 3) -> Iterator[Any]:
    """The wrapped environments that it keeps in attributes, and the ones that those keep."""
    chain = wrapper_chain(env)
    for layer in chain if depth else ():
        for value in list(getattr(layer, "__dict__", {}).values()):
            is_list = isinstance(value, list | tuple) and value and _is_wrapper(value[0])
            for held in value if is_list else [value]:
                if _is_wrapper(held) and not any(held is other for other in chain):
                    yield held
                    yield from held_environments(held, depth - 1)


def _is_wrapper(value: Any) -> bool:
    return isinstance(value, gym.Wrapper | gym.vector.VectorWrapper)


def bypass_reward_normalizers(env: Any, *, only_unmetered: bool) -> None:
    """Make the environment return the rewards from beneath any wrapper that normalises them.

    With `only_unmetered`, that is done just for the environments that it keeps in attributes. No
    Meter looks into those, so their normalised rewards would end up in the score.
    """
    parts: Sequence[Any] = list({id(part): part for part in held_environments(env)}.values())
    parts = [part for part in parts if not Meter.of(part)] if only_unmetered else [env, *parts]
    for part in parts:
        if normalizers := list(filter(normalizes_rewards, layers(part))):
            _Bypass(normalizers[-1].env, part)


class _Bypass:
    """Makes `outer` return the rewards of its layer `inner`."""

    def __init__(self, inner: Any, outer: Any) -> None:
        self._reward: Any = 0.0
        intercept(inner, "step", self._step_inner)
        intercept(outer, "step", self._step_outer)

    def _step_inner(self, step: Callable[..., Any], action: Any) -> Any:
        result = step(action)
        self._reward = self._reward + result[1]  # a wrapper above may step several times
        return result

    def _step_outer(self, step: Callable[..., Any], action: Any) -> Any:
        self._reward = 0.0
        observation, _, *rest = step(action)
        return observation, self._reward, *rest
