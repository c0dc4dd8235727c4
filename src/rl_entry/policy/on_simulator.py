"""Let the model of a log play a simulator, whose spaces it has never seen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from rl_entry.core.errors import BadInput, shortened
from rl_entry.policy.actor import Actor, Decision
from rl_entry.policy.named_columns import in_labels, joined
from rl_entry.spaces.actions import ActionLayout, ActionLeaf, Array
from rl_entry.spaces.columns import Column, Label, in_row_order, leaf_places
from rl_entry.spaces.layout import Leaf, Spaces


class SimulatorActor(Actor):
    """An actor whose `run` takes a simulator's observations and masks, and gives its actions.

    The observation holds the log's columns in order, or is a Dict with their names as keys. Labels
    are the simulator's actions, and quantities are clipped to its bounds. It obeys the simulator's
    mask, whether or not the log had one. Making one raises BadInput if the two do not fit.
    """

    def __init__(self, actor: Actor, simulator: Spaces) -> None:
        vars(self).update(vars(actor))
        self._actor, self.spaces = actor, simulator
        model = actor.spaces
        for column in model.observation.columns:
            if column.categories:
                raise BadInput(
                    f"the model takes text in its column {shortened(column.name)}, which no "
                    "simulator's observation holds"
                )
        if model.mask and not simulator.mask:
            raise BadInput("the model needs an action mask, and the environment gives none")
        self._sources = observation_places(model, simulator)
        _check_knows_options(model.observation.leaves, simulator.observation.leaves, self._sources)
        self._targets = by_value(action_places(model.action, simulator.action))
        self._options = option_places(model.action, simulator.action)
        _check_can_obey_mask(model.action, simulator, self._targets)
        if model.mask and -1 in self._options:
            raise BadInput(
                "the model has a mask for a choice that is a quantity in the environment"
            )

    def run(
        self,
        observation: Mapping[str, Array],
        state: Array | None,
        mask: Array | None,
        random: np.random.Generator | None = None,
        *,
        with_probabilities: bool = False,
    ) -> Decision:
        model, layout = self._actor.spaces, self.spaces.action
        model_mask = None if mask is None or not self._options else self._model_mask(mask)
        inputs = self._model_inputs(observation, model_mask)
        decision = self._actor.run(
            inputs, state, model_mask, random, with_probabilities=with_probabilities
        )
        answered = joined(in_labels(model.action, decision.actions))
        values = np.empty(answered.shape)
        values[:, self._targets] = answered
        pairs = zip(layout.leaves, leaf_places(layout.leaves), strict=True)
        actions = [_held(leaf, values[:, places]) for leaf, places in pairs]
        return replace(decision, actions=actions if mask is None else _legal(layout, actions, mask))

    def _model_mask(self, mask: Array) -> Array:
        """The simulator's masks for the model's options. Each choice is left at least one."""
        allowed = mask[:, self._options] | (np.array(self._options) < 0)
        for block in self._actor.spaces.action.blocks:
            allowed[:, block.start] |= ~allowed[:, block].any(axis=1)
        return np.asarray(allowed)

    def _model_inputs(
        self, observation: Mapping[str, Array], model_mask: Array | None
    ) -> dict[str, Array]:
        model = self._actor.spaces
        seen = joined([observation[leaf.name] for leaf in self.spaces.observation.leaves])
        leaves = model.observation.leaves
        spans = dict(zip(leaves, leaf_places(leaves), strict=True))
        flat = np.zeros((len(seen), spans[leaves[-1]].stop))
        for column, sources in self._sources.items():
            flat[:, column.places] = seen[:, sources]
        if held := model.leaves_of_only_the_mask:
            flat[:, [place for leaf in held for place in spans[leaf]]] = model_mask
        return {
            leaf.name: leaf.batch(flat[:, span.start : span.stop].reshape(-1, *leaf.shape))
            for leaf, span in spans.items()
        }


def playing_in(simulator: Spaces, actor: Actor) -> Actor:
    """The actor for a simulator with these spaces: itself, if at most the mask is new to it."""
    model = actor.spaces
    is_alike = (model.observation, model.action) == (simulator.observation, simulator.action)
    return actor if is_alike and not model.mask else SimulatorActor(actor, simulator)


def _legal(layout: ActionLayout, actions: Sequence[Array], mask: Array) -> list[Array]:
    """The actions, with the first legal option wherever the model knows none that is legal."""
    chosen, rows = layout.encoded(actions), np.arange(len(mask))
    for choice, block in enumerate(layout.blocks):
        is_legal = mask[rows, block.start + chosen[:, choice].astype(int)]
        chosen[:, choice] = np.where(is_legal, chosen[:, choice], mask[:, block].argmax(axis=1))
    return [
        leaf.decoded(chosen[:, columns]) if leaf.kind == "discrete" else array
        for leaf, columns, array in zip(layout.leaves, layout.columns, actions, strict=True)
    ]


def _held(leaf: ActionLeaf, values: Array) -> Array:
    values = values.clip(*leaf.bounds) if leaf.kind == "box" else values
    values = np.rint(values).astype(np.int64) if leaf.is_whole else values.astype(np.float32)
    return values.reshape(-1, *leaf.shape)


def observation_places(model: Spaces, simulator: Spaces) -> dict[Column, list[int]]:
    """By column of the model: the places of its values in the simulator's observation."""
    own, leaves = model.observation, simulator.observation.leaves
    if own.leaves == leaves:
        return _unmoved(own.columns)
    pairs = zip(leaves, leaf_places(leaves), strict=True)
    spans = {leaf: span for leaf, span in pairs if leaf in simulator.features.leaves}
    return _places(in_row_order(own.columns, own.leaves), spans, "observation")


def action_places(model: ActionLayout, simulator: ActionLayout) -> dict[Column, list[int]]:
    """By column of the model: the places of its values in the simulator's action."""
    if model == simulator:
        return _unmoved(model.log_columns)
    spans = dict(zip(simulator.leaves, leaf_places(simulator.leaves), strict=True))
    return _places(in_row_order(model.log_columns, model.leaves), spans, "action")


def _unmoved(columns: Sequence[Column]) -> dict[Column, list[int]]:
    return {each: list(range(each.start, each.start + each.width)) for each in columns}


def by_value(places: Mapping[Column, Sequence[int]]) -> list[int]:
    """The same places as one list, in the order of the model's own values."""
    columns = sorted(places, key=lambda column: column.start)
    return [place for column in columns for place in places[column]]


def _places(
    columns: Sequence[Column], spans: Mapping[Leaf, range] | Mapping[ActionLeaf, range], what: str
) -> dict[Column, list[int]]:
    """By column: its places among those of the simulator's leaves, found by name or in order."""
    leaves: list[Leaf | ActionLeaf] = list(spans)
    by_name = {
        name: places
        for leaf, places in zip(leaves, spans.values(), strict=True)
        for name in (leaf.name, leaf.name.partition(".")[2])
    }
    free = [place for span in spans.values() for place in span]
    width = sum(column.width for column in columns)
    is_named = all(len(by_name.get(column.name, ())) == column.width for column in columns)
    if is_named and (what == "observation" or width == len(free)):
        return {column: list(by_name[column.name]) for column in columns}
    # A Dict's order is Gymnasium's, and seldom the user's.
    has_keys = any(isinstance(key, str) for leaf in leaves for key in leaf.path)
    needs_names = has_keys and len(leaves) > 1 and len(columns) > 1
    if width == len(free) and not needs_names:
        remaining = iter(free)
        return {column: list(islice(remaining, column.width)) for column in columns}
    raise BadInput(
        f"the model's {what} has {width} values, in the columns "
        f"{shortened(', '.join(column.name for column in columns))}, but the environment's has "
        f"{len(free)}, in {shortened(', '.join(leaf.name for leaf in leaves))}. It must hold "
        "them in that order, or be a Dict with the columns as its keys"
    )


def _check_knows_options(
    model: Sequence[Leaf], simulator: Sequence[Leaf], sources: Mapping[Column, Sequence[int]]
) -> None:
    """Refuse a simulator that can show more than the options of a discrete value of the model."""

    def options_by_value(leaves: Sequence[Leaf]) -> list[range | None]:
        return [
            range(leaf.starts[value], leaf.starts[value] + leaf.sizes[value])
            if leaf.sizes
            else None
            for leaf in leaves
            for value in range(math.prod(leaf.shape))
        ]

    own, shown = options_by_value(model), options_by_value(simulator)
    pairs = (
        (known, shown[source])
        for column, places in sources.items()
        for known, source in zip(own[column.places], places, strict=True)
    )
    for known, given in pairs:
        if known and not (given and given[0] in known and given[-1] in known):
            found = f"from {given[0]} to {given[-1]}" if given else "no discrete value"
            raise BadInput(
                f"the model observes a discrete value from {known[0]} to {known[-1]}, where the "
                f"environment's is {found}"
            )


def _check_can_obey_mask(model: ActionLayout, simulator: Spaces, targets: Sequence[int]) -> None:
    """Refuse a model that answers a masked choice with a quantity: it ranks no other options."""
    taken = [leaf for leaf in simulator.action.leaves for _ in range(leaf.width)]
    answered = [leaf for leaf in model.leaves for _ in range(leaf.width)]
    for leaf, place in zip(answered, targets, strict=True):
        if simulator.mask and leaf.kind == "box" and taken[place].kind == "discrete":
            raise BadInput(
                f"the environment masks {taken[place].name}, but the model answers a quantity, and "
                "so cannot tell which legal action is best. Bandit and CQL learn a log's actions "
                "as labels (rl.algorithm.name)"
            )


def option_places(model: ActionLayout, simulator: ActionLayout) -> list[int]:
    """For each of the model's options: its place in the simulator's mask, or -1 if it has none.

    Raises BadInput if the model could choose what the simulator does not take.
    """
    targets = by_value(action_places(model, simulator))
    simulator_values = [(leaf, value) for leaf in simulator.leaves for value in range(leaf.width)]
    discrete = [
        place for place, (leaf, _) in enumerate(simulator_values) if leaf.kind == "discrete"
    ]
    block_of = dict(zip(discrete, simulator.blocks, strict=True))
    model_values = [(leaf, value) for leaf in model.leaves for value in range(leaf.width)]
    options = []
    for (leaf, value), place in zip(model_values, targets, strict=True):
        target, position = simulator_values[place]
        if leaf.kind == "discrete":
            for label in leaf.option_labels[value]:
                _check_takes(target, position, label)
                is_option = place in block_of
                index = target.option_labels[position].index(label) if is_option else 0
                options.append(block_of[place].start + index if is_option else -1)
        elif target.kind == "discrete":
            if not leaf.is_whole:
                raise BadInput(f"the model answers quantities, but {target.name} is a choice")
            for bound in (leaf.low[value], leaf.high[value]):
                _check_takes(target, position, int(bound or 0))
    return options


def _check_takes(leaf: ActionLeaf, value: int, label: Label) -> None:
    if leaf.kind == "discrete":
        low, high = leaf.starts[value], leaf.starts[value] + leaf.sizes[value] - 1
    else:
        low, high = (bounds[value] for bounds in leaf.bounds)
    if (
        isinstance(label, str)
        or not low - 1e-6 <= label <= high + 1e-6
        or (leaf.is_whole and label % 1)
    ):
        raise BadInput(
            f"the model may answer {shortened(label)}, but the environment's {leaf.name} takes "
            f"{'whole ' * leaf.is_whole}numbers from {low:g} to {high:g}"
        )
