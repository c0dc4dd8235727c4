"""Action masks: finding where an environment keeps them, reading them, and checking them."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from rl_entry.core.errors import BadInput, EnvironmentCrash, did_you_mean
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.wrappers import layers, observation_space_of, watch_observations
from rl_entry.platform.user_code import USER_ERRORS
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import BadObservation, MaskSource, Spaces, flat_mask, mask_rows

MASK_COLUMN = "mask"  # its name among the extra columns of a time step and of a Batch
KEY, METHOD = "action_mask", "action_masks"
_SYNONYMS = ("action_masks", "actions_mask", "avail_actions", "valid_actions", "legal_actions")
# These also name other things, so they count only where the value has the form of an action mask.
_LIKELY_KEYS = ("mask", *_SYNONYMS)
_NO_MASK = "rl.env.action_mask=none trains without it"
_FLATTENING = (gym.wrappers.FlattenObservation, gym.wrappers.vector.FlattenObservation)
_CHANGING_OBSERVATIONS = (gym.ObservationWrapper, gym.vector.VectorObservationWrapper)


def declared_mask(setting: str, spaces: Spaces) -> MaskSource | None:
    """The mask that `env.action_mask` names in the observation space, if it is there."""
    key = KEY if setting == "auto" else setting
    is_there = setting != "none" and key in _observation_keys(spaces)
    return MaskSource("observation", key) if is_there else None


def find_mask(
    setting: str,
    spaces: Spaces,
    env: Any,
    agent_id: Sequence[Any],
    observation: Mapping[str, Array],
    info: Mapping[Any, Any],
) -> MaskSource | None:
    """Where the environment keeps a policy's mask, if it has one.

    `setting` is `env.action_mask`. The batch of observations and the info are those of agents that
    are about to act. `agent_id` holds the id of one of them where the environment has several.
    """
    if (declared := declared_mask(setting, spaces)) or setting == "none":
        return declared
    key, keys = KEY if setting == "auto" else setting, _observation_keys(spaces)
    if key in info:
        return MaskSource("info", None if key == KEY else key)
    if setting == "auto" and _method_owner(env) is not None:
        return MaskSource("method")
    if hidden := _hidden_mask(key, spaces, env, agent_id):
        return hidden
    if setting != "auto":
        hint = did_you_mean(setting, [*keys, *map(str, info)])
        raise BadInput(f"rl.env.action_mask={setting} is no key of its observation or info.{hint}")
    if other := next((key for key in keys if key.lower() in _SYNONYMS), None):
        raise BadInput(
            f"its observation's {other} looks like an action mask. Set rl.env.action_mask={other} "
            "if it is one, and rl.env.action_mask=none if not"
        )
    return _likely_mask(spaces, env, agent_id, observation, info) if spaces.action.sizes else None


def unused_mask_notices(spaces: Spaces, env: Any, info: Mapping[Any, Any]) -> Iterator[str]:
    """A notice for each thing that is named like a mask, where `find_mask` found none."""
    for key in info:
        if str(key).lower() in _SYNONYMS:
            yield (
                f'Actions are NOT masked by info["{key}"]. If it is meant as a mask, give a 0 or 1 '
                f'for each of the {spaces.action.options} options, and call it "{KEY}".'
            )
    if any(_part(observation_space_of(layer), KEY) is not None for layer in _all_layers(env)):
        yield (
            f'Actions are NOT masked by the observation["{KEY}"] beneath its wrappers. Give a 0 or '
            f'1 for each of the {spaces.action.options} options in info["{KEY}"].'
        )


class MaskReader:
    """Fetches one agent's mask, where it is no part of the observation that the policy gets."""

    def __init__(self, source: MaskSource, env: Any, agent_id: Sequence[Any] = ()) -> None:
        self.source, self._env, self._agent_id = source, env, agent_id
        self._key = source.key or KEY
        self._inner_observation: Callable[..., Any] | None = None
        if source.kind == "wrapped":
            for layer in layers(env):
                if _part(observation_space_of(layer, *agent_id), self._key) is not None:
                    self._inner_observation = watch_observations(layer)
                    break

    def read(self, info: Any) -> Any:
        """The mask for the latest observation, which came with `info`. None if it is missing."""
        if self.source.kind == "method":
            return self._from_method()
        holder = info
        if self.source.kind == "wrapped":
            holder = self._inner_observation and self._inner_observation(*self._agent_id)
        return flat_mask(holder.get(self._key)) if isinstance(holder, Mapping) else None

    def _from_method(self) -> Any:
        try:
            mask = _call_method(_method_owner(self._env), self._agent_id)
        except USER_ERRORS as error:
            raise EnvironmentCrash(f"{METHOD}() raised {what_raised(error)}") from None
        is_by_agent = self._agent_id and isinstance(mask, Mapping)
        return flat_mask(mask.get(*self._agent_id) if is_by_agent else mask)


def checked_masks(
    spaces: Spaces, observation: Mapping[str, Array], fetched: Sequence[Any], is_last: Array
) -> Array:
    """The masks of a time step's rows, as [rows, options] of bool.

    They come from the observation, or else are those that a MaskReader fetched. Nothing is chosen
    in an episode's last row, so there a mask that is missing or empty counts as allowing anything.
    """
    if spaces.has_mask_input:
        if any(mask is None and not last for mask, last in zip(fetched, is_last, strict=True)):
            raise BadObservation(
                f"the action mask in {spaces.mask} is missing. Both reset() and step() must give "
                f"it wherever an agent acts next; {_NO_MASK}"
            )
        anything = np.ones(spaces.action.options, bool)
        masks = mask_rows([anything if mask is None else mask for mask in fetched], spaces.action)
    else:
        masks = mask_rows(spaces.mask_in(observation), spaces.action)
    has_a_choice = spaces.action.has_a_choice(masks)
    if not has_a_choice.all():
        if not (has_a_choice | is_last).all():
            raise BadObservation(
                "the action mask allows no action, and the episode is not over. If "
                f"{spaces.mask} is no action mask, {_NO_MASK}"
            )
        masks = masks | ~has_a_choice[:, None]
    return masks


def _observation_keys(spaces: Spaces) -> list[str]:
    return [str(leaf.path[0]) for leaf in spaces.observation.leaves if leaf.path]


def _likely_mask(
    spaces: Spaces,
    env: Any,
    agent_id: Sequence[Any],
    observation: Mapping[str, Array],
    info: Mapping[Any, Any],
) -> MaskSource | None:
    """A mask under one of the other usual names, if its value has a 0 or 1 for each option."""
    for key in _observation_keys(spaces):
        if key.lower() in _LIKELY_KEYS:
            # It may tell the network something too, such as which of several jobs are present.
            source = MaskSource("observation", key, is_feature=True)
            masks = Spaces(spaces.observation, spaces.action, source).mask_in(observation)
            if masks.shape[1] == spaces.action.options and np.isin(masks, (0, 1)).all():
                return source
    for key, value in info.items():
        if str(key).lower() in _LIKELY_KEYS and _has_form_of_mask(key, value, spaces):
            return MaskSource("info", key)
    for key in _LIKELY_KEYS:
        if hidden := _hidden_mask(key, spaces, env, agent_id, must_be_binary=True):
            return hidden
    return None


def _has_form_of_mask(key: str, value: Any, spaces: Spaces) -> bool:
    try:
        mask = flat_mask(value)
        mask_rows([mask], spaces.action)
    except (ValueError, TypeError):
        return False
    # With two options, `legal_actions` of [0, 1] may just as well be a list of both.
    could_be_a_list = key.lower().endswith("_actions") and mask.dtype.kind != "b"
    return not (could_be_a_list and spaces.action.options <= 2)


def _hidden_mask(
    key: str, spaces: Spaces, env: Any, agent_id: Sequence[Any], *, must_be_binary: bool = False
) -> MaskSource | None:
    """A mask in a Dict observation that a wrapper has flattened, filtered or otherwise changed.

    If Gymnasium's FlattenObservation is all that happens to it, the mask is still some columns of
    the policy's observation. Otherwise it has to be fetched from beneath the wrappers.
    """
    changes = []
    for layer in _all_layers(env):
        space = observation_space_of(layer, *agent_id)
        if (part := _part(space, key)) is not None:
            break
        if isinstance(layer, _CHANGING_OBSERVATIONS):
            changes.append(layer)
    else:
        return None
    options, leaves = spaces.action.options, spaces.observation.leaves
    if _size(part) != options or (must_be_binary and not _is_binary(part)):
        return None
    is_only_flattened = (
        len(changes) == 1
        and isinstance(changes[0], _FLATTENING)
        and [(leaf.path, leaf.shape) for leaf in leaves] == [((), (gym.spaces.flatdim(space),))]
    )
    if is_only_flattened and gym.spaces.flatdim(part) == options:
        earlier_keys = list(space)[: list(space).index(key)]
        start = sum(gym.spaces.flatdim(space[earlier]) for earlier in earlier_keys)
        return MaskSource("observation", key, is_feature=True, start=start)
    if isinstance(env, VectorEnv):
        raise BadInput(
            f'its wrappers hide the mask in observation["{key}"], which cannot be fetched from a '
            f'vector environment. Give it in info["{KEY}"] too; {_NO_MASK}'
        )
    return MaskSource("wrapped", key)


def _all_layers(env: Any) -> Iterator[Any]:
    """Its layers, and then those of a VectorEnv's first sub-environment."""
    for layer in layers(env):
        yield layer
    if isinstance(layer, gym.vector.SyncVectorEnv):
        yield from layers(layer.envs[0])
    elif isinstance(layer, gym.vector.AsyncVectorEnv):
        yield from _layers_of_a_stand_in(layer)


def _layers_of_a_stand_in(env: Any) -> list[Any]:
    """The layers of an AsyncVectorEnv's sub-environments, if any of them changes observations.

    Those live in other processes, so one more is made here to look at, as Gymnasium itself does.
    """
    if "_stand_in_layers" not in vars(env):
        env._stand_in_layers = []
        if any(env.call("has_wrapper_attr", "observation")):
            with contextlib.suppress(*USER_ERRORS):  # it may allow no further copy
                stand_in = env.env_fns[0]()
                env._stand_in_layers = list(layers(stand_in))
                stand_in.close()
    return list(env._stand_in_layers)


def _part(space: Any, key: str) -> Any:
    """The space under a key of a Dict space, or None."""
    return space.spaces.get(key) if isinstance(space, gym.spaces.Dict) else None


def _size(space: Any) -> int:
    """The number of values in a space that could hold a mask."""
    if isinstance(space, gym.spaces.Tuple):
        return sum(map(_size, space))
    return math.prod(space.shape or ())


def _is_binary(space: Any) -> bool:
    """Whether a space's values lie from 0 to 1."""
    match space:
        case gym.spaces.Tuple():
            return all(map(_is_binary, space))
        case gym.spaces.Box():
            return bool((space.low == 0).all() and (space.high == 1).all())
        case gym.spaces.MultiDiscrete():
            return bool((space.nvec == 2).all())
    return isinstance(space, gym.spaces.MultiBinary)


def _method_owner(env: Any) -> Any:
    """The layer that has action_masks(), or the VectorEnv whose sub-environments have it.

    Each layer is asked, since Gymnasium's wrappers do not pass attributes on.
    """
    for layer in layers(env):
        if getattr(layer, METHOD, None) is not None:
            return layer
    has_sub_envs = isinstance(layer, VectorEnv) and hasattr(layer, "call")
    return layer if has_sub_envs and all(layer.call("has_wrapper_attr", METHOD)) else None


def _call_method(owner: Any, agent_id: Sequence[Any]) -> Any:
    if (method := getattr(owner, METHOD, None)) is None:
        return [flat_mask(mask) for mask in owner.call(METHOD)]
    if not callable(method):  # a property
        return method
    return method(*agent_id) if agent_id and inspect.signature(method).parameters else method()
