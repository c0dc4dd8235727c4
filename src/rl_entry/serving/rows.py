"""The one place where rows of observations become actions, for every format and command."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from rl_entry.envs.layout import Array, BadObservation
from rl_entry.policy.loading import Actor

# Together they bound the memory of one step, however many rows there are and however wide.
ROWS_AT_ONCE = 4096
VALUES_AT_ONCE = 1_000_000


class Row(NamedTuple):
    number: int  # as the user counts: in a file, its line
    observation: Any
    id: Any = None


# Turns the observations of some rows into the graph's inputs. Raises BadObservation.
ToInputs = Callable[[Actor, Sequence[Any]], dict[str, Array]]


def decide(actor: Actor, rows: Iterable[Row], to_inputs: ToInputs) -> Iterator[tuple[Row, Any]]:
    """Each row with its action, as plain data. Raises ValueError, naming the first bad row."""
    remaining = iter(rows)
    at_once = min(ROWS_AT_ONCE, VALUES_AT_ONCE // actor.spaces.observation.width + 1)
    while chunk := list(islice(remaining, at_once)):
        try:
            actions = _actions(actor, chunk, to_inputs)
        except BadObservation:
            for row in chunk:
                try:
                    _actions(actor, [row], to_inputs)
                except BadObservation as error:
                    raise ValueError(f"row {row.number}: {error}") from None
            raise
        yield from zip(chunk, actions, strict=True)


def _actions(actor: Actor, rows: Sequence[Row], to_inputs: ToInputs) -> list[Any]:
    return list(actor.act(to_inputs(actor, [row.observation for row in rows])).tolist())


def nested_inputs(actor: Actor, observations: Sequence[Any]) -> dict[str, Array]:
    """For observations as JSON holds them."""
    for leaf in actor.spaces.observation.leaves:
        # Given one text, NumPy would make every number a text as long as that one.
        if _holds_text([leaf.pick(o) for o in observations] if leaf.path else observations):
            raise BadObservation(f"{leaf.name} holds something other than numbers")
    return actor.inputs(observations)


def _holds_text(level: Sequence[Any]) -> bool:
    while list in (kinds := set(map(type, level))) and str not in kinds:
        level = list(chain.from_iterable(item for item in level if type(item) is list))
    return str in kinds


def flat_widths(actor: Actor) -> list[int]:
    """The columns that each of the observation's arrays takes in a flat row."""
    return [math.prod(leaf.shape) for leaf in actor.spaces.observation.leaves]


def flat_inputs(actor: Actor, observations: Sequence[Any]) -> dict[str, Array]:
    """For rows of numbers that hold the observation's arrays one after the other."""
    table, start, inputs = np.asarray(observations), 0, {}
    for leaf, width in zip(actor.spaces.observation.leaves, flat_widths(actor), strict=True):
        inputs[leaf.name] = leaf.batch(table[:, start : start + width].reshape(-1, *leaf.shape))
        start += width
    return inputs


def flat_action(action: Any) -> list[Any]:
    """An action as the cells of a CSV row."""
    if not isinstance(action, list):
        return [action]
    return [cell for part in action for cell in flat_action(part)]
