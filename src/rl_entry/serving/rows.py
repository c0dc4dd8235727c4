"""The one place where rows of observations become actions, for every format and command."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from rl_entry.policy.actor import Actor
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import BadObservation, Leaf

# Together they bound the memory of one step, however many rows there are and however wide.
ROWS_AT_ONCE = 4096
VALUES_AT_ONCE = 1_000_000


class Row(NamedTuple):
    number: int  # as the user counts: in a file, its line
    observation: Any
    id: Any = None
    mask: Any = None
    state: Any = None  # of a model with memory: NEW_EPISODE, or what the last answer gave


class Answer(NamedTuple):
    """As plain data."""

    action: Any
    state: list[float] | None
    log_probability: float | None


NEW_EPISODE = object()
_LARGEST = float(np.finfo(np.float32).max)
_MASK_COLUMNS = ("action_mask",)


# Turns the observations of some rows into the graph's inputs. Raises BadObservation.
ToInputs = Callable[[Actor, Sequence[Any]], dict[str, Array]]


def decide(
    actor: Actor, rows: Iterable[Row], to_inputs: ToInputs, *, explore: bool = False
) -> Iterator[tuple[Row, Answer]]:
    """Raises ValueError, naming the first bad row."""
    remaining, random = iter(rows), np.random.default_rng() if explore else None
    width = actor.spaces.observation.width + actor.spaces.action.options + actor.state_size
    while chunk := list(islice(remaining, min(ROWS_AT_ONCE, VALUES_AT_ONCE // width + 1))):
        try:
            answers = _answers(actor, chunk, to_inputs, random)
        except BadObservation:
            for row in chunk:
                try:
                    _answers(actor, [row], to_inputs, random)
                except BadObservation as error:
                    raise ValueError(f"row {row.number}: {error}") from None
            raise
        yield from zip(chunk, answers, strict=True)


def _answers(
    actor: Actor, rows: Sequence[Row], to_inputs: ToInputs, random: np.random.Generator | None
) -> list[Answer]:
    inputs, masks = to_inputs(actor, [row.observation for row in rows]), None
    if any(row.mask is not None for row in rows):
        masks = [row.mask for row in rows]
        if _holds_text(masks):
            raise BadObservation("the action mask holds something other than numbers")
    elif actor.spaces.has_mask_input:
        masks = inputs.pop(flat_leaves(actor)[-1].name, None)  # type: ignore[assignment]
    decision = actor.act(inputs, _states(actor, rows), masks, random)
    actions = [array.tolist() for array in decision.actions]
    states, drawn = (
        [None] * len(rows) if array is None else array.tolist()
        for array in (decision.state, decision.log_probabilities)
    )
    if actor.spaces.action.leaves[0].path:
        actions = [list(map(actor.spaces.action.nested, zip(*actions, strict=True)))]
    return list(map(Answer, actions[0], states, drawn))


def _states(actor: Actor, rows: Sequence[Row]) -> Array | None:
    if not actor.state_size:
        if any(row.state not in (None, NEW_EPISODE) for row in rows):
            raise BadObservation("the model has no memory, so it takes no state")
        return None
    if any(row.state is None for row in rows):
        raise ValueError(
            'the model has memory, so it needs JSON: {"observations": [...], "states": [null, ...]}'
            ', with null at an episode\'s start and after that the "states" of the last answer'
        )
    states = np.zeros((len(rows), actor.state_size), np.float32)
    for state, row in zip(states, rows, strict=True):
        if row.state is not NEW_EPISODE:
            is_numbers = isinstance(row.state, list) and set(map(type, row.state)) <= {int, float}
            if not is_numbers or len(row.state) != actor.state_size:
                raise BadObservation(f"its state must be null, or {actor.state_size} numbers")
            if not all(abs(number) <= _LARGEST for number in row.state):
                raise BadObservation("its state holds NaN or infinity")
            state[:] = row.state
    return states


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


def flat_leaves(actor: Actor) -> list[Leaf]:
    """What a flat row holds: the observation's arrays, and then a mask that is not among them."""
    mask = Leaf(_MASK_COLUMNS, "binary", (actor.spaces.action.options,))
    return [*actor.spaces.observation.leaves, *[mask] * actor.spaces.has_mask_input]


def flat_widths(actor: Actor) -> list[int]:
    """The columns that each of the observation's arrays takes in a flat row."""
    return [math.prod(leaf.shape) for leaf in flat_leaves(actor)]


def flat_inputs(actor: Actor, observations: Sequence[Any]) -> dict[str, Array]:
    """For rows of numbers that hold the observation's arrays one after the other."""
    table, start, inputs = np.asarray(observations), 0, {}
    for leaf, width in zip(flat_leaves(actor), flat_widths(actor), strict=True):
        inputs[leaf.name] = leaf.batch(table[:, start : start + width].reshape(-1, *leaf.shape))
        start += width
    return inputs


def flat_action(action: Any) -> list[Any]:
    """An action as the cells of a CSV row."""
    if not isinstance(action, list | tuple | dict):
        return [action]
    parts = action.values() if isinstance(action, dict) else action
    return [cell for part in parts for cell in flat_action(part)]
