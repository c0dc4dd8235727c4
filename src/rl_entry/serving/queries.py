"""Turn observations into actions, a batch at a time, for every format and command."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import tree

from rl_entry.policy.actor import Actor, Decision
from rl_entry.policy.feedback import reward_inputs
from rl_entry.policy.graph import MASK
from rl_entry.spaces.actions import ActionLayout, Array
from rl_entry.spaces.layout import BadObservation, Leaf

# Together they bound the memory of one batch, however many rows there are and however wide.
ROWS_AT_ONCE = 4096
VALUES_AT_ONCE = 250_000

NEW_EPISODE = object()  # in place of a state: the memory starts empty
_LARGEST = float(np.finfo(np.float32).max)

# Turns some observations into the graph's inputs. Raises BadObservation.
ToInputs = Callable[[Actor, Sequence[Any]], dict[str, Array]]


class Query(NamedTuple):
    """One observation that needs an action, with whatever came beside it."""

    number: int  # as the user counts: in a file, its line
    observation: Any
    id: Any = None
    mask: Any = None
    state: Any = None  # for a model with memory: NEW_EPISODE, or what the last answer gave
    reward: Any = None  # what followed the last action, for a model that sees it


@dataclass(frozen=True)
class Answers:
    """What a policy decided for a batch of queries, in the forms that the formats need."""

    queries: Sequence[Query]
    decision: Decision
    layout: ActionLayout

    def actions(self) -> list[Any]:
        """Each action as plain data, nested as the action space is."""
        by_leaf = [array.tolist() for array in self.decision.actions]
        if not self.layout.leaves[0].path:
            return list(by_leaf[0])
        return list(map(self.layout.nested, zip(*by_leaf, strict=True)))

    def flat_actions(self) -> list[list[Any]]:
        """Each action as a row of numbers, in which whole numbers stay whole."""
        by_leaf = [array.reshape(len(array), -1).tolist() for array in self.decision.actions]
        return [list(chain(*parts)) for parts in zip(*by_leaf, strict=True)]

    @property
    def extras(self) -> dict[str, Array]:
        """The arrays that an answer holds besides the actions, by their key in JSON."""
        arrays = {
            "states": self.decision.state,
            "log_probabilities": self.decision.log_probabilities,
        }
        return {key: array for key, array in arrays.items() if array is not None}

    @property
    def size(self) -> int:
        """How many numbers they hold."""
        return sum(array.size for array in (*self.decision.actions, *self.extras.values()))


def decide(
    actor: Actor, queries: Iterable[Query], to_inputs: ToInputs, *, explore: bool = False
) -> Iterator[Answers]:
    """Answer the queries in order, reading only one batch ahead.

    With `explore`, the actions are drawn. Raises ValueError, naming the first bad row.
    """
    remaining, random = iter(queries), np.random.default_rng() if explore else None
    action = actor.spaces.action
    width = actor.spaces.observation.width + action.options + action.values + actor.state_size
    while batch := list(islice(remaining, min(ROWS_AT_ONCE, VALUES_AT_ONCE // width + 1))):
        try:
            decision = _decision(actor, batch, to_inputs, random)
        except BadObservation:
            for query in batch:  # one by one, to find the row at fault
                try:
                    _decision(actor, [query], to_inputs, random)
                except BadObservation as error:
                    raise ValueError(f"row {query.number}: {error}") from None
            raise
        yield Answers(batch, decision, actor.answer)


def _decision(
    actor: Actor, queries: Sequence[Query], to_inputs: ToInputs, random: np.random.Generator | None
) -> Decision:
    inputs = to_inputs(actor, [query.observation for query in queries])
    masks = None
    if any(query.mask is not None for query in queries):
        masks = [query.mask for query in queries]
        if not actor.named:
            _refuse_text(masks, "the action mask")
    states, rewards = _states(actor, queries), [query.reward for query in queries]
    are_first = [query.state is NEW_EPISODE for query in queries]
    how = 'send "rewards", with a number for each observation'
    inputs |= reward_inputs(actor.takes_reward, rewards, are_first, how)
    return actor.act(inputs, states, masks, random)


def _states(actor: Actor, queries: Sequence[Query]) -> Array | None:
    """The queries' states as [rows, n], once checked. None for a model without memory."""
    if not actor.state_size:
        if any(query.state not in (None, NEW_EPISODE) for query in queries):
            raise BadObservation("the model has no memory, so it takes no state")
        return None
    if any(query.state is None for query in queries):
        raise ValueError(
            'the model has memory, so it needs JSON: {"observations": [...], "states": [null, ...]}'
            ', with null at an episode\'s start and after that the "states" of the last answer'
        )
    states = np.zeros((len(queries), actor.state_size), np.float32)
    for row, query in zip(states, queries, strict=True):
        if (state := query.state) is not NEW_EPISODE:
            is_numbers = isinstance(state, list) and set(map(type, state)) <= {int, float}
            if not is_numbers or len(state) != actor.state_size:
                raise BadObservation(f"its state must be null, or {actor.state_size} numbers")
            if not all(abs(number) <= _LARGEST for number in state):
                raise BadObservation("its state holds NaN or infinity")
            row[:] = state
    return states


def nested_inputs(actor: Actor, observations: Sequence[Any]) -> dict[str, Array]:
    """The graph's inputs, from observations as JSON holds them."""
    if actor.named and any(map(actor.named.applies_to, observations)):
        return actor.inputs(observations)
    for leaf in actor.spaces.observation.leaves:
        _refuse_text(list(map(leaf.pick, observations)), leaf.name)
    return actor.inputs(observations)


def _refuse_text(nested: Sequence[Any], name: str) -> None:
    """Keep text from NumPy, which would turn every number into text as long as the longest."""
    if str in map(type, tree.flatten(nested)):
        raise BadObservation(f"{name} holds something other than numbers")


def flat_inputs(actor: Actor, observations: Sequence[Any]) -> dict[str, Array]:
    """The graph's inputs, from flat rows of numbers."""
    if actor.named and actor.named.has_text:
        raise BadObservation("the model takes text, so it needs JSON, JSON Lines or CSV")
    table, start, inputs = np.asarray(observations), 0, {}
    for name, leaf in flat_leaves(actor).items():
        end = start + math.prod(leaf.shape)
        inputs[name] = leaf.batch(table[:, start:end].reshape(-1, *leaf.shape))
        start = end
    if actor.named and actor.named.is_rearranged:
        cells = zip(*inputs.values(), strict=True)
        return actor.named.inputs([dict(zip(inputs, row, strict=True)) for row in cells])
    return inputs


def flat_leaves(actor: Actor) -> dict[str, Leaf]:
    """The arrays that a flat row holds one after the other, by name.

    They are the observation's arrays, and then the action mask, if that is not one of them. The
    model of a log takes its columns in their order, however its graph holds them.
    """
    if (named := actor.named) and named.is_rearranged:
        columns = {each.name: Leaf((each.name,), "box", each.shape) for each in named.in_order}
        if named.mask_name:
            columns[named.mask_name] = Leaf((MASK,), "binary", (actor.spaces.action.options,))
        return columns
    leaves = {leaf.name: leaf for leaf in actor.spaces.observation.leaves}
    if actor.spaces.has_mask_input:
        leaves[MASK] = Leaf((MASK,), "binary", (actor.spaces.action.options,))
    return leaves


def flat_width(actor: Actor) -> int:
    """The number of values in a flat row."""
    return sum(math.prod(leaf.shape) for leaf in flat_leaves(actor).values())
