"""The names of what only critics see: hidden keys of an observation, and a team's common view."""

from collections.abc import Collection, Sequence
from typing import Any

# The first key in the path of each leaf of the central critic's view. No Dict has keys like these.
STATE = "<state>"  # what the environment's `state()` returns
OBSERVATIONS = "<observations>"  # or else, by agent: its latest observation
IN_PLAY = "<in play>"  # beside those, for each agent: whether it is taking part
SEAT = "<seat>"  # which agent the value is asked for
_CENTRAL = (STATE, OBSERVATIONS, IN_PLAY, SEAT)


def is_central(path: Sequence[Any]) -> bool:
    """Whether a leaf belongs to the central critic's view, and not to the agent's observation."""
    return bool(path) and path[0] in _CENTRAL


def dotted_keys(path: Sequence[Any]) -> list[str]:
    """The names by which `model.critic_only` can hide a leaf: `a` and `a.b` for the path (a, b).

    A position in a Tuple has none, as leaving one out would shift the others.
    """
    keys: list[str] = []
    for depth, key in enumerate(path, start=1):
        if not isinstance(key, str):
            break
        keys.append(".".join(path[:depth]))
    return keys


def is_hidden(path: Sequence[Any], critic_only: Collection[str]) -> bool:
    """Whether the part of an observation at this path lies under one of the hidden keys."""
    return any(key in critic_only for key in dotted_keys(path))
