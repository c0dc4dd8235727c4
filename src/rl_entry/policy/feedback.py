"""The last action and reward, as a policy with an LSTM takes them.

The action is kept in the last columns of the policy's state. The graph writes its own most likely
action there, and whoever draws another must put that in its place. The reward is an input.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rl_entry.core.errors import shortened
from rl_entry.envs.episode import finite_number
from rl_entry.spaces.actions import ActionLayout, ActionLeaf, Array
from rl_entry.spaces.layout import BadObservation

REWARD = "reward"  # the graph's input, [rows]
LAST_ACTION_SIZE = "last_action_size"  # in the graph's metadata: the columns that it takes up
LAST_ACTION = "last_action"  # the column of a Batch
_LARGEST = float(np.finfo(np.float32).max)


def takes_reward(session: Any) -> bool:
    return any(port.name == REWARD for port in session.get_inputs())


def last_action_size(session: Any) -> int:
    """How many of the state's last columns hold the last action, which is 0 if none do."""
    return int(session.get_modelmeta().custom_metadata_map.get(LAST_ACTION_SIZE, 0))


def centre_and_divisor(leaf: ActionLeaf) -> tuple[Array, Array]:
    """What takes a continuous action from its bounds to -1 and 1."""
    centre, radius = leaf.centre_and_radius
    return centre, np.where(radius > 0, radius, 1)


def remembered(layout: ActionLayout, actions: Sequence[Array]) -> Array:
    """Encode actions as the environment got them, leaf after leaf: one-hot, or from -1 to 1."""
    parts = []
    for leaf, array in zip(layout.leaves, actions, strict=True):
        values = array.reshape(len(array), -1)
        if leaf.kind == "discrete":
            options = np.concatenate([np.arange(size) for size in leaf.sizes])
            parts.append(np.repeat(values - leaf.starts, leaf.sizes, axis=1) == options)
        else:
            centre, divisor = centre_and_divisor(leaf)
            parts.append((values - centre) / divisor)
    return np.concatenate(parts, axis=1, dtype=np.float32)


def reward_inputs(
    is_taken: bool, rewards: Sequence[Any], are_first: Sequence[bool], how_to_pass: str
) -> dict[str, Array]:
    """Check a caller's rewards, and return the graph's input for them, if it has one.

    None stands for a reward that was not given. An episode's first step needs none, and ignores
    any, since that would belong to the episode before. Raises BadObservation.
    """
    if not is_taken:
        if any(reward is not None for reward in rewards):
            raise BadObservation("the model takes no reward")
        return {}
    column = np.zeros(len(rewards), np.float32)
    for row, (reward, is_first) in enumerate(zip(rewards, are_first, strict=True)):
        if is_first:
            continue
        if reward is None:
            raise BadObservation(
                f"the model needs the reward that followed its last action: {how_to_pass}"
            )
        if (number := finite_number(reward)) is None or abs(number) > _LARGEST:
            raise BadObservation(f"the reward {shortened(repr(reward))} is not one finite number")
        column[row] = number
    return {REWARD: column}
