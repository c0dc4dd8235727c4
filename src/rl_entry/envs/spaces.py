"""From Gymnasium's spaces to layouts, refusing those that cannot be trained or exported."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_entry.core.errors import BadInput, shortened
from rl_entry.envs.layout import ActionLayout, Leaf, ObservationLayout, Spaces

# Environments write "no bound" as the largest float32, too.
_UNBOUNDED = 1e30
_MASK_KEYS = ("action_mask", "action_masks", "actions_mask", "avail_actions", "valid_actions")


def describe(observation: Any, action: Any) -> Spaces:
    for space in (observation, action):
        if type(space).__module__.startswith("gym."):
            raise BadInput("its spaces come from the old `gym`; use `import gymnasium as gym`")
    layout = ObservationLayout(tuple(_leaves(observation, ())))
    if layout.width == 0:
        raise BadInput("its observation space is empty")
    return Spaces(layout, _action(action))


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[Leaf]:
    match space:
        case spaces.Dict():
            for key, inner in space.items():
                if str(key).lower() in _MASK_KEYS:
                    raise BadInput(
                        f"its observation holds an action mask ({key}), and masks are not "
                        "supported. Remove the key, and have the environment replace or penalise "
                        "an invalid action"
                    )
                yield from _leaves(inner, (*path, key))
        case spaces.Tuple():
            for position, inner in enumerate(space):
                yield from _leaves(inner, (*path, position))
        case spaces.Box():
            yield Leaf(path, "box", space.shape)
        case spaces.MultiBinary():
            yield Leaf(path, "binary", space.shape)
        case spaces.Discrete() | spaces.MultiDiscrete():
            yield Leaf(path, "discrete", space.shape or (), *_choices(space))
        case _:
            raise BadInput(
                f"its observation space {shortened(space)} is not supported; use Box, Discrete, "
                "MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
            )


def _choices(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def _action(space: Any) -> ActionLayout:
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return ActionLayout("discrete", space.shape or (), *_choices(space), dtype=str(space.dtype))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = (
            tuple(x if abs(x) < _UNBOUNDED else None for x in bound.ravel().tolist())
            for bound in (space.low, space.high)
        )
        return ActionLayout("box", space.shape, low=low, high=high, dtype=str(space.dtype))
    raise BadInput(
        f"its action space {shortened(space)} is not supported; use a Box of floats, "
        "Discrete or MultiDiscrete"
    )
