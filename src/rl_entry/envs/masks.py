"""Action masks: finding where an environment keeps them, reading them, and checking them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rl_entry.core.errors import BadInput, EnvironmentCrash, did_you_mean
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.wrappers import layers
from rl_entry.platform.user_code import USER_ERRORS
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import BadObservation, MaskSource, Spaces, flat_mask, mask_rows

MASK_COLUMN = "mask"  # its name among the extra columns of a time step and of a Batch
KEY, METHOD = "action_mask", "action_masks"
_OTHER_KEYS = ("action_masks", "actions_mask", "avail_actions", "valid_actions", "legal_actions")


def find_mask(setting: str, spaces: Spaces, env: Any, info: Any) -> MaskSource | None:
    """Where the environment keeps a policy's mask, if it has one.

    `setting` is `env.action_mask`, and `info` is that of an agent that is about to act.
    """
    keys = [str(leaf.path[0]) for leaf in spaces.observation.leaves if leaf.path]
    if setting == "none":
        return None
    if setting != "auto":
        if setting not in keys:
            hint = did_you_mean(setting, keys)
            raise BadInput(f"rl.env.action_mask={setting} is no key of its observation.{hint}")
        return MaskSource("observation", setting)
    if KEY in keys:
        return MaskSource("observation", KEY)
    if isinstance(info, Mapping) and KEY in info:
        return MaskSource("info")
    if _method_owner(env) is not None:
        return MaskSource("method")
    if other := next((key for key in keys if key.lower() in _OTHER_KEYS), None):
        raise BadInput(
            f"its observation's {other} looks like an action mask. Set rl.env.action_mask={other} "
            "if it is one, and rl.env.action_mask=none if not"
        )
    return None


def lookalike_notices(info: Mapping[Any, Any]) -> list[str]:
    """A notice for each key of an info whose name suggests a mask."""
    return [
        f'Actions are NOT masked by info["{key}"]. If it is a mask, call it "{KEY}".'
        for key in info
        if str(key).lower() in _OTHER_KEYS
    ]


def read_mask(source: MaskSource, env: Any, info: Any, *agent_id: Any) -> Any:
    """Fetch a mask that is not in the observation, as a flat array. None if it is missing.

    `agent_id` is given where the environment has several agents.
    """
    if source.kind == "info":
        return flat_mask(info.get(KEY)) if isinstance(info, Mapping) else None
    try:
        mask = _call_method(_method_owner(env), agent_id)
    except USER_ERRORS as error:
        raise EnvironmentCrash(f"{METHOD}() raised {what_raised(error)}") from None
    return flat_mask(mask.get(*agent_id) if agent_id and isinstance(mask, Mapping) else mask)


def checked_masks(
    spaces: Spaces, observation: Mapping[str, Array], fetched: Sequence[Any], is_last: Array
) -> Array:
    """The masks of a time step's rows, as [rows, options] of bool.

    They come from the observation, or else are those that `read_mask` fetched. Nothing is chosen
    in an episode's last row, so there a mask that is missing or empty counts as allowing anything.
    """
    if spaces.has_mask_input:
        if any(mask is None and not last for mask, last in zip(fetched, is_last, strict=True)):
            raise BadObservation(
                f"the action mask in {spaces.mask} is missing. Both reset() and step() must give "
                "it wherever an agent acts next; rl.env.action_mask=none trains without it"
            )
        anything = np.ones(spaces.action.options, bool)
        masks = mask_rows([anything if mask is None else mask for mask in fetched], spaces.action)
    else:
        masks = mask_rows(spaces.mask_in(observation), spaces.action)
    has_a_choice = spaces.action.has_a_choice(masks)
    if not has_a_choice.all():
        if not (has_a_choice | is_last).all():
            raise BadObservation("the action mask allows no action, and the episode is not over")
        masks = masks | ~has_a_choice[:, None]
    return masks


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
