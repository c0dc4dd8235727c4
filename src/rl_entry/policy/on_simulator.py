"""Let the model of a log play a simulator, whose spaces it has never seen."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rl_entry.core.errors import BadInput, JobFailure, shortened
from rl_entry.policy.actor import Actor, Decision
from rl_entry.policy.named_columns import in_labels
from rl_entry.spaces.actions import ActionLayout, ActionLeaf, Array
from rl_entry.spaces.columns import Column, Label, leaf_places
from rl_entry.spaces.layout import Leaf, Spaces


class SimulatorActor(Actor):
    """An actor whose `run` takes a simulator's observations and masks, and gives its actions.

    The observation holds the log's columns in order, or is a Dict with their names as keys. Labels
    are the simulator's actions, and quantities are clipped to its bounds. Making one raises
    BadInput if the two do not fit.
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
        self._seen = simulator.features.leaves
        self._sources = _places(model.observation.columns, self._seen, "observation")
        _check_knows_options(model.observation.leaves, self._seen, self._sources)
        self._targets = _places(model.action.log_columns, simulator.action.leaves, "action")
        self._options = _options(model.action, simulator.action, self._targets)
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
        model = self._actor.spaces
        flat = _joined([observation[leaf.name] for leaf in self._seen])[:, self._sources]
        inputs = {
            leaf.name: leaf.batch(flat[:, places].reshape(-1, *leaf.shape))
            for leaf, places in zip(
                model.observation.leaves, leaf_places(model.observation.leaves), strict=True
            )
        }
        model_mask = None if mask is None or not model.mask else mask[:, self._options]
        if model_mask is not None and not model.action.has_a_choice(model_mask).all():
            raise JobFailure("the action mask allows none of the actions that the model's log had")
        decision = self._actor.run(
            inputs, state, model_mask, random, with_probabilities=with_probabilities
        )
        values = np.empty((len(flat), len(self._targets)))
        values[:, self._targets] = _joined(in_labels(model.action, decision.actions))
        leaves = self.spaces.action.leaves
        pairs = zip(leaves, leaf_places(leaves), strict=True)
        return replace(decision, actions=[_held(leaf, values[:, places]) for leaf, places in pairs])


def _joined(arrays: Sequence[Array]) -> Array:
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def _held(leaf: ActionLeaf, values: Array) -> Array:
    values = values.clip(*leaf.bounds) if leaf.kind == "box" else values
    values = np.rint(values).astype(np.int64) if leaf.is_whole else values.astype(np.float32)
    return values.reshape(-1, *leaf.shape)


def _places(columns: Sequence[Column], leaves: Sequence[Leaf | ActionLeaf], what: str) -> list[int]:
    """For each of the model's values: its place among those of the simulator's leaves."""
    columns = sorted(columns, key=lambda column: column.start)
    spans = leaf_places(leaves)
    by_name = {
        name: places
        for leaf, places in zip(leaves, spans, strict=True)
        for name in (leaf.name, leaf.name.partition(".")[2])
    }
    width = sum(column.width for column in columns)
    is_named = all(len(by_name.get(column.name, ())) == column.width for column in columns)
    if is_named and (what == "observation" or width == spans[-1].stop):
        return [place for column in columns for place in by_name[column.name]]
    # A Dict's order is Gymnasium's, and seldom the user's.
    has_keys = any(isinstance(key, str) for leaf in leaves for key in leaf.path)
    needs_names = has_keys and len(leaves) > 1 and len(columns) > 1
    if width == spans[-1].stop and not needs_names:
        return list(range(width))
    raise BadInput(
        f"the model's {what} has {width} values, in the columns "
        f"{shortened(', '.join(column.name for column in columns))}, but the environment's has "
        f"{spans[-1].stop}, in {shortened(', '.join(leaf.name for leaf in leaves))}. It must hold "
        "them in that order, or be a Dict with the columns as its keys"
    )


def _check_knows_options(
    model: Sequence[Leaf], simulator: Sequence[Leaf], sources: Sequence[int]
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

    shown = options_by_value(simulator)
    for known, source in zip(options_by_value(model), sources, strict=True):
        given = shown[source]
        if known and not (given and given[0] in known and given[-1] in known):
            found = f"from {given[0]} to {given[-1]}" if given else "no discrete value"
            raise BadInput(
                f"the model observes a discrete value from {known[0]} to {known[-1]}, where the "
                f"environment's is {found}"
            )


def _options(model: ActionLayout, simulator: ActionLayout, targets: Sequence[int]) -> list[int]:
    """For each of the model's options: its place in the simulator's mask, or -1 if it has none.

    Raises BadInput if the model could choose what the simulator does not take.
    """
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
