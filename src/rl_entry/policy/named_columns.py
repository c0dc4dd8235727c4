"""How the model of a log is spoken to: in the log's own columns, and in its labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import tree

from rl_entry.core.cells import category_in, list_in, number_in
from rl_entry.core.errors import nearest, shortened
from rl_entry.policy.graph import MASK
from rl_entry.spaces.actions import ActionLayout, Array
from rl_entry.spaces.columns import (
    Column,
    in_row_order,
    leaf_places,
    mask_of_flags,
    mask_of_labels,
    never_seen,
)
from rl_entry.spaces.layout import BadObservation, Leaf, Spaces


class NamedColumns:
    """Turns rows that hold a log's columns by name into a graph's inputs."""

    def __init__(self, spaces: Spaces) -> None:
        self._spaces, self.columns = spaces, spaces.observation.columns
        self.names = [column.name for column in self.columns]
        self._codes = {
            column.name: {category: code for code, category in enumerate(column.categories)}
            for column in self.columns
            if column.categories
        }
        self.has_text = bool(self._codes)
        mask = spaces.mask
        # The column of the mask, unless there is none or it lies among the observation's values.
        self.mask_name = mask.name_in_log if mask and mask.start is None else None
        # The simulator's own key for the mask in its observation, where the log had another.
        is_renamed = mask and spaces.mask_leaves and mask.key != self.mask_name
        self.simulators_mask_key = mask.key if mask and is_renamed else None
        leaves, (first, *others) = spaces.observation.leaves, self.columns
        self.in_order = in_row_order(self.columns, leaves)
        width = sum(column.width for column in self.columns)
        # The columns' values as one array, which is what a caller gives who names none.
        self.row = Leaf((), "box", first.shape if first.shape and not others else (width,))
        is_reshaped = leaves[0].shape != self.row.shape and (width > 1 or len(leaves[0].shape) > 1)
        # Whether the graph takes such an array in other parts or another shape.
        self.is_rearranged = not self.has_text and (bool(leaves[0].path) or is_reshaped)

    @classmethod
    def of_recording(cls, spaces: Spaces) -> Self:
        """For the columns that `evaluate --record` writes: one for each leaf, and the mask."""
        leaves = spaces.observation.leaves
        columns = tuple(
            Column(leaf.name, leaf.shape, places.start)
            for leaf, places in zip(leaves, leaf_places(leaves), strict=True)
            if leaf not in spaces.leaves_of_only_the_mask
        )
        named = cls(replace(spaces, observation=replace(spaces.observation, columns=columns)))
        named.mask_name = MASK if spaces.mask else None
        return named

    def applies_to(self, observation: Any) -> bool:
        """Whether an observation is to be read by its columns, and not as its space holds it."""
        if not isinstance(observation, Mapping):
            return self.has_text or self.is_row(observation)
        if self.simulators_mask_key in observation:
            # It is the simulator's own, unless it has the log's mask too. `Actor` refuses that.
            return self.mask_name in observation
        is_nested = bool(self._spaces.observation.leaves[0].path)
        return self.has_text or not is_nested or all(name in observation for name in self.names)

    def is_row(self, given: Any) -> bool:
        """Whether it is one array of the columns' values, which the graph takes in another form."""
        if not self.is_rearranged or isinstance(given, Mapping):
            return False
        if isinstance(given, tuple) and isinstance(self._first_key, int):
            return False  # the simulator's own Tuple
        try:
            shape = np.shape(given)
        except ValueError:
            return False
        return shape == self.row.shape or (not shape and self.row.shape == (1,))

    @property
    def _first_key(self) -> str | int | None:
        return next(iter(self._spaces.observation.leaves[0].path), None)

    def by_name(self, row: Any) -> Any:
        """A row of the columns' values as a dict of them. Anything else is returned as it is."""
        if not self.is_row(row):
            return row
        values, start, named = np.ravel(row), 0, {}
        for column in self.in_order:
            named[column.name] = values[start : start + column.width].reshape(column.shape).tolist()
            start += column.width
        return named

    def _is_from_simulator(self, given: Mapping[str, Any]) -> bool:
        """Whether it is one Dict observation, with an array of just the right shape at each key."""
        try:
            parts = {leaf: leaf.pick(given) for leaf in self._spaces.observation.leaves}
        except BadObservation:
            return False
        return all(
            getattr(part, "shape", () if np.isscalar(part) else None) == leaf.shape
            for leaf, part in parts.items()
        )

    def rows_in(self, given: Any) -> list[Any] | None:
        """The rows of a dict of lists, or None if it is a single row."""
        column = self.columns[0]
        if not isinstance(given, Mapping) or column.name not in given:
            return None
        if self._is_from_simulator(given):
            return None
        if _depth(given[column.name]) <= len(column.shape):
            return None
        lists = {name: given[name] for name in (*self.names, self.mask_name) if name in given}
        if not all(map(_depth, lists.values())) or len(set(map(len, lists.values()))) > 1:
            raise BadObservation("the columns of the batch differ in length")
        surplus = dict.fromkeys(given)
        rows = zip(*lists.values(), strict=True)
        return [surplus | dict(zip(lists, row, strict=True)) for row in rows]

    def inputs(self, rows: Sequence[Any]) -> dict[str, Array]:
        """The graph's inputs, with any masks that the rows hold. Raises BadObservation."""
        if not all(isinstance(row, Mapping) for row in rows):
            raise BadObservation(
                f"the model takes its columns by name: {shortened(', '.join(self.names))}"
            )
        spaces = self._spaces
        leaves = spaces.observation.leaves
        places = dict(zip(leaves, leaf_places(leaves), strict=True))
        flat = np.zeros((len(rows), places[leaves[-1]].stop))
        for column in self.columns:
            flat[:, column.places] = self._values(column, _cells(rows, column.name))
        inputs = {}
        if self.mask_name and any(self.mask_name in row for row in rows):
            masks = np.array([self.flags(cell) for cell in _cells(rows, self.mask_name)])
            inputs = {MASK: masks} if spaces.has_mask_input else self.mask_inputs(masks)
        for leaf, span in places.items():
            if leaf not in spaces.leaves_of_only_the_mask:
                values = flat[:, span.start : span.stop]
                inputs[leaf.name] = leaf.batch(values.reshape(-1, *leaf.shape))
        return inputs

    def mask_inputs(self, masks: Array) -> dict[str, Array]:
        """The leaves of the observation that hold these masks, which are [rows, options]."""
        held = self._spaces.leaves_of_only_the_mask
        return {
            leaf.name: leaf.batch(masks[:, span.start : span.stop].reshape(-1, *leaf.shape))
            for leaf, span in zip(held, leaf_places(held), strict=True)
        }

    def _values(self, column: Column, cells: Sequence[Any]) -> Array:
        """One column's cells as [rows, width]."""
        name = f"the column {shortened(column.name)}"
        if codes := self._codes.get(column.name):
            texts = [category_in(_as_text(cell)) for cell in cells]
            if (unknown := next((text for text in texts if text not in codes), None)) is not None:
                cause = never_seen(unknown, column.categories) if unknown else "it is empty"
                raise BadObservation(f"{name}: {cause}")
            return np.array([[codes[text]] for text in texts])
        try:
            try:
                values = np.array(cells, float)
            except ValueError:
                values = np.array([_numbers(cell) for cell in cells], float)
        except (ValueError, TypeError, OverflowError):
            values = np.empty(0)
        if values.size != len(cells) * column.width:
            needed = f"a list of {column.width} numbers" if column.shape else "a number"
            found = f", not {shortened(cells[0])}" if len(cells) == 1 else ""
            raise BadObservation(f"{name} must hold {needed}{found}")
        if not (np.abs(values) <= np.finfo(np.float32).max).all():
            raise BadObservation(f"{name} is empty, or holds NaN or infinity")
        return values.reshape(len(cells), -1)

    def flags(self, mask: Any) -> list[bool]:
        """A mask as a flag for each option, from flags or from a list of the legal labels.

        Numbers could be either, so they are labels only if they were in the log.
        """
        layout, source = self._spaces.action, self._spaces.mask
        items = list_in(mask) if isinstance(mask, str) else mask
        items = items.tolist() if isinstance(items, np.ndarray) else items
        labels, *further = [each for leaf in layout.leaves for each in leaf.option_labels]
        if isinstance(items, list | tuple):
            items = [part for item in tree.flatten(items) for part in np.ravel(item).tolist()]
            flags = mask_of_flags(items, layout.options, source.logged_options if source else ())
            is_of_truths = all(isinstance(item, bool) for item in items)
            may_list = isinstance(labels[0], str) or bool(source and source.lists_labels)
            if may_list and not further and not (flags and is_of_truths):
                listed = mask_of_labels(items, labels)
                if listed and (any(listed) or not flags):
                    return listed
            if flags:
                return flags
        raise BadObservation(
            f"the action mask {shortened(mask)} needs a 0 or 1 for each of the {layout.options} "
            f"actions: {shortened(', '.join(map(str, labels)))}"
        )

    def example(self) -> dict[str, Any]:
        """A row that the model takes, in which every action is legal."""
        leaves = self._spaces.observation.leaves
        spans = leaf_places(leaves)
        flat = np.empty(spans[-1].stop)
        for leaf, places in zip(leaves, spans, strict=True):
            flat[places] = leaf.starts or 1
        row: dict[str, Any] = {
            column.name: column.categories[0]
            if column.categories
            else flat[column.places].reshape(column.shape).tolist()
            for column in self.columns
        }
        return row | (
            {self.mask_name: [True] * self._spaces.action.options} if self.mask_name else {}
        )


def in_labels(layout: ActionLayout, actions: Sequence[Array]) -> list[Array]:
    """A graph's actions, by leaf, with the label in place of each option that has one."""
    labelled = []
    for leaf, array in zip(layout.leaves, actions, strict=True):
        if leaf.labels:
            labels = np.array([label for each in leaf.labels for label in each], object)
            first_options = np.cumsum((0, *leaf.sizes[:-1])).reshape(leaf.shape)
            labelled.append(labels[array + first_options])
        else:
            labelled.append(array)
    return labelled


def as_answered(layout: ActionLayout, actions: Sequence[Array]) -> list[Array]:
    """A graph's actions as callers get them: in labels, and by leaf of any `layout.answer`."""
    if (answer := layout.answer) is None:
        return in_labels(layout, actions)
    own, places = joined(actions), {column.name: column.places for column in layout.log_columns}
    values = np.empty_like(own)
    for column in answer.log_columns:
        values[:, column.places] = own[:, places[column.name]]
    return [
        values[:, span.start : span.stop].reshape(-1, *leaf.shape).astype(leaf.dtype)
        for leaf, span in zip(answer.leaves, leaf_places(answer.leaves), strict=True)
    ]


def joined(arrays: Sequence[Array]) -> Array:
    """A batch that is given as an array for each leaf, as flat rows."""
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def plain_array(actions: Array) -> Array:
    """An array of labels in NumPy's own type for them. Any other array is returned as it is."""
    return np.array(actions.tolist()) if actions.dtype == object else actions


def _cells(rows: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    if (row := next((row for row in rows if name not in row), None)) is not None:
        near = nearest(name, map(str, row))
        hint = f". Is {shortened(near)} meant for it?" if near else ""
        raise BadObservation(f"the column {shortened(name)} is missing{hint}")
    return [row[name] for row in rows]


def _as_text(cell: Any) -> str:
    """A category as the log's reader spells it, also where it is given as a number."""
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def _numbers(cell: Any) -> Any:
    """A cell with its text as numbers. Raises ValueError, also for an ambiguous comma."""
    if isinstance(cell, str) and (items := list_in(cell)) is not None:
        cell = items
    if isinstance(cell, list):
        return [_numbers(item) for item in cell]
    if isinstance(cell, str) and ("," in cell or (cell := number_in(cell.strip())) is None):
        raise ValueError
    return cell


def _depth(value: Any) -> int:
    """How many lists lie around its first value."""
    if isinstance(value, str):
        return 0
    if isinstance(value, list | tuple):
        first = value[0] if value else 0
        return 1 + _depth((list_in(first) or first) if isinstance(first, str) else first)
    return _depth(value.tolist()[:1]) if getattr(value, "ndim", 0) else 0
