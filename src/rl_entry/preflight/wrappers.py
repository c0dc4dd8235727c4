"""Find out what an environment's wrappers do to observations, actions and rewards."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from rl_entry.core.errors import BadInput
from rl_entry.envs.interface import Interface
from rl_entry.envs.multi_agent import MultiAgent
from rl_entry.envs.normalizers import held_environments, is_switched_off, normalizes_observations
from rl_entry.envs.recipe import Made, Recipe
from rl_entry.envs.rewards import Meter, Tap
from rl_entry.envs.simulation import Simulation
from rl_entry.envs.sub_envs import chain_with_sub_env
from rl_entry.envs.wrappers import can_intercept, intercept, is_kind_of, layers
from rl_entry.preflight.constant_rewards import never_rewards

_WATCHED_STEPS = 20  # watching is slow, and the rest of the probe's steps tell how fast it is
# These only move an observation's values about, so it is the same if they are standardised later.
_REARRANGING = (
    *("FlattenObservation", "ReshapeObservation", "FrameStack"),
    *("TimeAwareObservation", "DelayObservation"),
)


@dataclass(frozen=True)
class WrapperFindings:
    interface: Interface
    replaced_normalizer: str | None  # the name of a wrapper whose work the model has to do
    # `evaluation.rewards` for an environment whose own rewards cannot be scored, or else None.
    first_rewards: str | int | None
    is_unrewarded: bool  # whether only wrappers gave rewards, though the environment might too


class _Watch:
    """Notes whether one layer's `step` passes on the very action and observation that it gets."""

    def __init__(self, layer: Any, inner: "_Watch | None") -> None:
        self.changes_observations = self.changes_actions = False
        self._inner, self._steps_left = inner, _WATCHED_STEPS
        self._calls: list[tuple[Any, Any]] | None = None  # while the layer above wants them
        if can_intercept(layer) and not hasattr(layer, "agent_iter"):
            intercept(layer, "step", self._step)

    def _step(self, step: Callable[..., Any], action: Any) -> Any:
        if self._steps_left <= 0 and self._calls is None:
            return step(action)
        self._steps_left -= 1
        given, inner_calls = copy.deepcopy(action), list[tuple[Any, Any]]()
        if self._inner:
            self._inner._calls = inner_calls
        result = step(action)
        if self._inner:
            self._inner._calls = None
        if isinstance(result, tuple | list) and result:
            if inner_calls:
                passed_on, observation = inner_calls[-1]
                self.changes_actions |= len(inner_calls) > 1 or not _same(given, passed_on)
                self.changes_observations |= not _same(observation, result[0])
            if self._calls is not None:
                self._calls.append((given, copy.deepcopy(result[0])))
        return result


class WrapperProbe:
    """Listens in between the layers of one copy, while the probe steps it."""

    def __init__(self, recipe: Recipe, made: Made, simulation: Simulation) -> None:
        self._recipe, self._env = recipe, made.env
        self._agents = simulation.agents() if isinstance(simulation, MultiAgent) else None
        self._agent_id = simulation.id_of(simulation.agents()[0])
        # From the inside out. An entry of `env.wrappers` need not keep its environment in `env`.
        found = (layer for stage in made.stages for layer in reversed(chain_with_sub_env(stage)))
        self._layers = list({id(layer): layer for layer in found}.values())
        self._watches: list[_Watch] = []
        for index, layer in enumerate(self._layers if self._layers[1:] else ()):
            is_alike = index and not _is_batching(layer, self._layers[index - 1])
            self._watches.append(_Watch(layer, self._watches[-1] if is_alike else None))
        if meter := Meter.of(made.env):
            meter.needs_numbers = False
        self._own_tap = meter.tap if meter and recipe.rewards == "own" else None
        self._taps = [Tap(stage) for stage in made.stages] if self._own_tap else []

    def findings(self) -> WrapperFindings:
        """Raises BadInput for a normaliser whose statistics the export would lack."""
        pairs = [
            (layer, inner, watch)
            for layer, inner, watch in zip(
                self._layers[1:], self._layers, self._watches[1:], strict=False
            )
            if not (is_switched_off(layer) or _is_batching(layer, inner))
        ]
        observing = [
            layer
            for layer, inner, watch in pairs
            if watch.changes_observations or self._declares_change("observation", layer, inner)
        ]
        acting = [
            layer
            for layer, inner, watch in pairs
            if watch.changes_actions or self._declares_change("action", layer, inner)
        ]
        normalizer = self._replaced_normalizer(observing)
        first_rewards = self._first_rewards()
        tap = self._own_tap
        is_unrewarded = bool(tap and not tap.was_rewarded and self._taps[-1].was_rewarded)
        return WrapperFindings(
            Interface(tuple(map(_name, observing)), tuple(map(_name, acting))),
            normalizer,
            first_rewards,
            is_unrewarded and first_rewards is None,
        )

    def _declares_change(self, kind: str, layer: Any, inner: Any) -> bool:
        """Whether its class or its space says that it changes the "observation" or the "action"."""
        if is_kind_of(layer, f"{kind.title()}Wrapper"):
            return True
        outer_space, inner_space = (self._space(kind, each) for each in (layer, inner))
        return None not in (outer_space, inner_space) and outer_space != inner_space

    def _space(self, kind: str, layer: Any) -> gym.Space[Any] | None:
        space = getattr(layer, f"{kind}_space", None)
        if callable(space):  # PettingZoo
            is_known = self._agent_id and self._agent_id[0] in getattr(layer, "possible_agents", ())
            space = space(*self._agent_id) if is_known else None
        return space if isinstance(space, gym.Space) else None

    def _replaced_normalizer(self, observing: Sequence[Any]) -> str | None:
        if not self._recipe.adapts_normalizers:
            return None
        held = (layer for part in held_environments(self._env) for layer in layers(part))
        for layer in (*self._layers, *layers(self._env), *held):
            if normalizes_observations(layer) and not is_switched_off(layer):
                raise BadInput(
                    f"the statistics of its wrapper {_name(layer)} cannot be put into the exported "
                    "model, which would act wrongly on raw observations. Remove it, and set "
                    "rl.env.normalize_observations=true"
                )
        normalizer = None
        for layer in self._layers:
            if normalizes_observations(layer):
                normalizer = normalizer or _name(layer)
            elif (
                normalizer and _is_among(layer, observing) and not is_kind_of(layer, *_REARRANGING)
            ):
                raise BadInput(
                    f"its wrapper {_name(layer)} works on what {normalizer} gives, whose "
                    f"statistics the exported model would lack. Put {normalizer} outside it. Or "
                    f"remove {normalizer}, and set rl.env.normalize_observations=true"
                )
        return normalizer

    def _first_rewards(self) -> str | int | None:
        """How many of `env.wrappers` it takes to have rewards, if the environment has none."""
        own_tap = self._own_tap
        if own_tap is None:
            return None
        if self._fits(own_tap) and (own_tap.was_rewarded or not _has_no_reward(own_tap.layer)):
            return None
        for count, tap in enumerate(self._taps):
            # A wrapper may change its environment in place, and then the tap hears that wrapper.
            is_changed_later = any(tap.layer is later.layer for later in self._taps[count + 1 :])
            gives_rewards = tap.was_rewarded or not _has_no_reward(tap.layer)
            if self._fits(tap) and gives_rewards and not is_changed_later:
                return count if count < len(self._recipe.wrappers) else "wrapped"
        return None if self._fits(own_tap) else "wrapped"

    def _fits(self, tap: Tap) -> bool:
        return tap.fits(self._env, self._agents)


def _has_no_reward(env: Any) -> bool:
    """Whether it is certain that neither the environment nor its wrappers ever give a reward."""
    *wrappers, innermost = chain_with_sub_env(env)
    return never_rewards(innermost) and all(map(_leaves_rewards_alone, wrappers))


def _leaves_rewards_alone(wrapper: Any) -> bool:
    """Whether its `step` is one of Gymnasium's or PettingZoo's own, and no RewardWrapper's."""
    module = getattr(getattr(type(wrapper), "step", None), "__module__", None) or ""
    is_library = module.startswith(("gymnasium.", "pettingzoo."))
    return is_library and not is_kind_of(wrapper, "RewardWrapper")


def _is_batching(layer: Any, inner: Any) -> bool:
    return isinstance(layer, gym.vector.VectorEnv) and not isinstance(inner, gym.vector.VectorEnv)


def _is_among(layer: Any, others: Sequence[Any]) -> bool:
    return any(layer is other for other in others)


def _name(layer: Any) -> str:
    return type(layer).__name__


def _same(first: Any, second: Any) -> bool:
    """Whether two observations or actions hold the same values, whatever their types."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(
            _same(first[key], second[key]) for key in first
        )
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    try:
        return np.shape(first) == np.shape(second) and np.allclose(first, second, equal_nan=True)
    except (TypeError, ValueError):  # such as text, which a wrapper must have turned into numbers
        return type(first) is type(second)
