"""Action masks: where an environment keeps them."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.vector import VectorEnv

from rl_entry.core.errors import BadInput, EnvironmentCrash, did_you_mean
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.wrappers import layers
from rl_entry.platform.user_code import USER_ERRORS
from rl_entry.spaces.layout import MaskSource, Spaces, flat_mask

KEY, METHOD = "action_mask", "action_masks"
_OTHER_KEYS = ("action_masks", "actions_mask", "avail_actions", "valid_actions", "legal_actions")


def find_mask(setting: str, spaces: Spaces, env: Any, info: Any) -> MaskSource | None:
    """Follows `env.action_mask`. `info` is that of an agent that is about to act."""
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
    if _holder(env) is not None:
        return MaskSource("method")
    if other := next((key for key in keys if key.lower() in _OTHER_KEYS), None):
        raise BadInput(
            f"its observation's {other} looks like an action mask. Set rl.env.action_mask={other} "
            "if it is one, and rl.env.action_mask=none if not"
        )
    return None


def lookalike_notices(info: Mapping[Any, Any]) -> list[str]:
    return [
        f'Actions are NOT masked by info["{key}"]. If it is a mask, call it "{KEY}".'
        for key in info
        if str(key).lower() in _OTHER_KEYS
    ]


def read_mask(source: str | None, env: Any, info: Any, *agent: Any) -> Any:
    """The mask as the environment gives it, where that is not in the observation."""
    if source == "info":
        return flat_mask(info.get(KEY)) if isinstance(info, Mapping) else None
    if source != "method":
        return None
    try:
        mask = _from_method(_holder(env), agent)
    except USER_ERRORS as error:
        raise EnvironmentCrash(f"{METHOD}() raised {what_raised(error)}") from None
    return flat_mask(mask.get(*agent) if agent and isinstance(mask, Mapping) else mask)


def _holder(env: Any) -> Any:
    """The layer that has the method. Gymnasium's wrappers do not pass attributes on."""
    for layer in layers(env):
        if getattr(layer, METHOD, None) is not None:
            return layer
    is_pool = isinstance(layer, VectorEnv) and hasattr(layer, "call")
    return layer if is_pool and all(layer.call("has_wrapper_attr", METHOD)) else None


def _from_method(holder: Any, agent: Sequence[Any]) -> Any:
    if (method := getattr(holder, METHOD, None)) is None:
        return [flat_mask(mask) for mask in holder.call(METHOD)]
    if not callable(method):  # a property
        return method
    return method(*agent) if agent and inspect.signature(method).parameters else method()
