"""From Gymnasium's spaces to layouts, refusing those that cannot be trained or exported."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_entry.core.errors import BadInput, shortened
from rl_entry.spaces.actions import ActionLayout, ActionLeaf
from rl_entry.spaces.layout import Leaf, ObservationLayout, Spaces

# Environments write "no bound" as the largest float32, too.
_UNBOUNDED = 1e30
# An integer Box with more values than this is a quantity, which is learned faster as a number.
MOST_CHOICES_IN_A_BOX = 16

Path = tuple[str | int, ...]


def describe(observation: Any, action: Any) -> Spaces:
    """The layouts of a Gymnasium observation space and action space, with no mask as yet."""
    for space in (observation, action):
        if type(space).__module__.startswith("gym."):
            raise BadInput("its spaces come from the old `gym`; use `import gymnasium as gym`")
    observation_leaves = tuple(_observation_leaf(*part) for part in _parts(observation, ()))
    action_leaves = tuple(_action_leaf(*part) for part in _parts(action, (), text_keys=True))
    for what, leaves in (("observation", observation_leaves), ("action", action_leaves)):
        if not sum(leaf.width for leaf in leaves):
            raise BadInput(f"its {what} space is empty")
        for name, count in Counter(leaf.name for leaf in leaves).items():
            if count > 1 or not name.isprintable():
                fault = "two parts would share the name" if count > 1 else "it has a part called"
                raise BadInput(f"its {what} cannot be exported: {fault} {name}. Rename a key")
    return Spaces(ObservationLayout(observation_leaves), ActionLayout(action_leaves))


def _parts(space: Any, path: Path, *, text_keys: bool = False) -> Iterator[tuple[Any, Path]]:
    """Each space inside any Dicts and Tuples, with the path to it, in the space's own order.

    An action needs `text_keys`, since an int in its path stands for a position in a Tuple.
    """
    if isinstance(space, spaces.Dict):
        for key, inner in space.items():
            if not isinstance(key, str if text_keys else str | int):
                raise BadInput(f"its Dict space has the key {shortened(repr(key))}; use text")
            yield from _parts(inner, (*path, key), text_keys=text_keys)
    elif isinstance(space, spaces.Tuple):
        for position, inner in enumerate(space):
            yield from _parts(inner, (*path, position), text_keys=text_keys)
    else:
        yield space, path


def _observation_leaf(space: Any, path: Path) -> Leaf:
    match space:
        case spaces.Box():
            is_narrow = space.low.dtype.kind in "iub" and space.low.itemsize < 4
            dtype = str(space.dtype) if is_narrow else None
            low, high = float(space.low.min(initial=0)), float(space.high.max(initial=0))
            return Leaf(path, "box", space.shape, dtype=dtype, low=low, high=high)
        case spaces.MultiBinary():
            return Leaf(path, "binary", space.shape, dtype="int8")
        case spaces.Discrete() | spaces.MultiDiscrete():
            return Leaf(path, "discrete", space.shape or (), *_choices(space))
    raise _unsupported("observation", space)


def _choices(space: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The number of options, and the first option, of each value of a discrete space."""
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return tuple(np.ravel(sizes).tolist()), tuple(np.ravel(space.start).tolist())


def _action_leaf(space: Any, path: Path) -> ActionLeaf:
    match space:
        case spaces.Discrete() | spaces.MultiDiscrete():
            sizes, starts = _choices(space)
        case spaces.MultiBinary():
            count = int(np.prod(space.shape))
            sizes, starts = (2,) * count, (0,) * count
        case spaces.Box():
            low, high = (bound.ravel().tolist() for bound in (space.low, space.high))
            sizes = tuple(last - first + 1 for first, last in zip(low, high, strict=True))
            starts = tuple(map(int, low)) if space.low.dtype.kind != "f" else ()
            if not starts or max(sizes) > MOST_CHOICES_IN_A_BOX:
                return _continuous_leaf(space, path)
        case _:
            raise _unsupported("action", space)
    return ActionLeaf(
        "discrete", space.shape or (), sizes, starts, dtype=str(space.dtype), path=path
    )


def _continuous_leaf(space: Any, path: Path) -> ActionLeaf:
    def limits(bounds: Any, are_bounded: Any) -> tuple[float | None, ...]:
        pairs = zip(bounds.ravel().tolist(), np.ravel(are_bounded), strict=True)
        return tuple(
            bound if is_bounded and abs(bound) < _UNBOUNDED else None for bound, is_bounded in pairs
        )

    low, high = limits(space.low, space.bounded_below), limits(space.high, space.bounded_above)
    return ActionLeaf("box", space.shape, low=low, high=high, dtype=str(space.dtype), path=path)


def _unsupported(what: str, space: Any) -> BadInput:
    return BadInput(
        f"its {what} space {shortened(space)} is not supported; use Box, Discrete, "
        "MultiDiscrete or MultiBinary, alone or in a Dict or Tuple"
    )
