"""Gather a log's actions, tell labels from quantities, and put them in a network's units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa

from rl_entry.core.errors import BadInput, shortened
from rl_entry.logs.table.files import Cells, Table
from rl_entry.logs.table.formats import first_true
from rl_entry.logs.table.placing import paired, parts_of, placed
from rl_entry.logs.table.values import (
    FEW_VALUES,
    MOST_CATEGORIES,
    ColumnReader,
    GrowingArray,
    NotANumber,
)
from rl_entry.spaces.actions import ActionLayout, ActionLeaf, Array
from rl_entry.spaces.columns import Column, Label, column_at, leaf_places

ActionKind = Literal["auto", "labels", "quantities"]

_ROWS_AT_ONCE = 2**18
_ROUNDING = 1e-5  # of a bound's size: by this much, a printed action may lie beyond it


class ActionReader:
    """Keeps the logged values until the last row, as only all of them tell what they are.

    `first_words` holds, by column, the fault of a word that an earlier reading met among numbers.
    """

    def __init__(
        self,
        names: Sequence[str],
        like: ActionLayout | None,
        kind: ActionKind,
        first_words: Mapping[str, NotANumber],
    ) -> None:
        self._like, self._kind = like, kind
        known: dict[str, list[str]] = {}
        if like:
            self._parts = parts_of(like.leaves, like.log_columns)
            labels = _labels_by_place(like)
            for name, part in paired(names, self._parts).items():
                known[name] = [each for each in labels[part.places[0]] if isinstance(each, str)]
        self._readers = [
            ColumnReader(
                name,
                known=known.get(name, ()),
                may_be_text=not like and kind != "quantities",
                first_word=first_words.get(name),
            )
            for name in names
        ]
        self._values: list[GrowingArray] = []  # for each value of an action, column by column

    def add(self, batch: Mapping[str, Cells]) -> None:
        values = np.hstack([each.read(_as_printed(batch[each.name])) for each in self._readers])
        if not self._values:
            # A label must be kept exactly. Several fractions are quantities, which need not be.
            is_fractional = values.shape[1] > 1 and not _is_whole(values)
            has_labels = self._like.sizes if self._like else self._kind == "labels"
            is_exact = not is_fractional or has_labels or self._has_text
            self._values = [GrowingArray(float if is_exact else np.float32) for _ in values.T]
        for growing, column in zip(self._values, values.T, strict=True):
            growing.add(column)

    @property
    def _has_text(self) -> bool:
        return any(reader.is_text for reader in self._readers)

    def layout(self, table: Table, *, looks_discrete: bool) -> ActionLayout:
        """After the last row: the action space.

        `looks_discrete` says that the log has masks, or probabilities that are no densities.
        """
        shapes = {reader.name: reader.shape for reader in self._readers}
        if self._like:
            columns = placed(shapes, self._parts, "action")
            return replace(self._like, log_columns=tuple(columns))
        columns = []
        labels: list[tuple[Label, ...] | None] = []
        for reader in self._readers:
            columns.append(column := Column(reader.name, reader.shape, len(labels)))
            labels += [self._labels(reader, each.array) for each in self._values[column.places]]
        if all(each is not None and len(each) == 1 for each in labels):
            raise BadInput(
                f"rl.data.action: every row of {table.path} has the same action, "
                f"{table.cell(0, columns[0].name)[1]}, so it cannot tell what another earns"
            )
        if self._has_text and len(columns) > 1:  # a Dict, since its columns may differ in kind
            leaves = [
                self._leaf((each.name,), each.shape, each.places, labels, looks_discrete)
                for each in columns
            ]
        else:
            shape = columns[0].shape if len(columns) == 1 else (len(labels),)
            leaves = [self._leaf((), shape, slice(None), labels, looks_discrete)]
        return ActionLayout(tuple(leaves), tuple(columns))

    def _labels(self, reader: ColumnReader, values: Array) -> tuple[Label, ...] | None:
        """The different values in order, or None if they are too many to be labels.

        For text, each of the `values` becomes the index of its label.
        """
        if reader.is_text:
            categories, sorted_codes = reader.categories()
            if doubt := reader.two_spellings():
                raise BadInput(f"{doubt}. Spell them alike, or if they are two actions, rename one")
            values[:] = sorted_codes.astype(np.int16)[values.astype(np.int16)]
            return categories
        distinct = values[:0]
        for rows in _slices(len(values)):
            if len(distinct := np.union1d(distinct, values[rows])) > MOST_CATEGORIES:
                return None
        if reader.is_boolean:
            return tuple(map(bool, distinct))
        if np.abs(distinct).max() >= 2**53:
            raise BadInput(
                f"rl.data.action: {shortened(reader.name)} has numbers that are too long to tell "
                "apart. If they are ids, put a letter before each"
            )
        return tuple(int(value) if value.is_integer() else value for value in distinct.tolist())

    def _leaf(
        self,
        path: tuple[str, ...],
        shape: tuple[int, ...],
        places: slice,
        all_labels: Sequence[tuple[Label, ...] | None],
        looks_discrete: bool,
    ) -> ActionLeaf:
        """Describe the values at `places` as one leaf: all labels, or else all quantities."""
        values = [growing.array for growing in self._values[places]]
        labels = [each for each in all_labels[places] if each is not None]
        is_whole, are_countable = all(map(_is_whole, values)), len(labels) == len(values)
        if self._kind == "labels" and not are_countable:
            raise BadInput(
                f"rl.data.action has over {MOST_CATEGORIES:,} different values, which are too many "
                "to choose among. Learn them as quantities, with rl.algorithm.name=IQL"
            )
        are_labels = self._kind == "labels"
        if self._kind == "auto" and are_countable:
            is_few = max(map(len, labels)) <= FEW_VALUES
            if isinstance(labels[0][0], str):
                are_labels = True
            elif is_whole:
                are_labels = is_few or looks_discrete
            else:
                are_labels = is_few and not shape  # such as a few prices, in one column
        if are_labels:
            return labelled_leaf(path, shape, labels)
        low, high = [each.min() for each in values], [each.max() for each in values]
        bounds = [  # a value that never varies must not be rounded to an empty range
            (float(np.float32(least)),) * 2 if least == most else (float(least), float(most))
            for least, most in zip(low, high, strict=True)
        ]
        lows, highs = zip(*bounds, strict=True)
        dtype = "int64" if is_whole else "float32"
        return ActionLeaf("box", shape, low=lows, high=highs, dtype=dtype, path=path)

    def encoded(self, layout: ActionLayout, table: Table) -> Array:
        """The actions as a network's. Raises BadInput for one that the space does not hold."""
        growing = iter(self._values)
        by_place = {
            column.start + offset: next(growing).array
            for column in layout.log_columns
            for offset in range(column.width)
        }
        self._values = []
        actions = np.empty((len(by_place[0]), len(by_place)), np.float32)
        spans = zip(layout.leaves, leaf_places(layout.leaves), layout.columns, strict=True)
        for leaf, places, columns in spans:
            for value, place in enumerate(places):
                logged = by_place.pop(place)
                for rows in _slices(len(logged)):
                    encoded, is_outside = self._encoded(leaf, value, logged[rows])
                    if (index := first_true(is_outside)) is not None:
                        name = column_at(layout.log_columns, place).name
                        raise BadInput(
                            f"{table.cell(rows.start + index, name)[0]}: the policy has no action "
                            f"{logged[rows][index]:.10g}. It takes {_range_of(leaf, value)}"
                        )
                    actions[rows, columns.start + value] = encoded
        return actions

    def _encoded(self, leaf: ActionLeaf, value: int, logged: Array) -> tuple[Array, Array]:
        """One value of a leaf in a network's units, and which rows are outside the space."""
        nowhere = np.zeros(len(logged), bool)
        if leaf.kind == "discrete":
            if isinstance(leaf.option_labels[value][0], str):
                return logged, nowhere
            labels = np.array(leaf.option_labels[value], logged.dtype)
            indices = labels.searchsorted(logged).clip(max=len(labels) - 1)
            return indices, labels[indices] != logged
        centre, radius = (each[value] for each in leaf.centre_and_radius)
        low, high = (each[value] for each in leaf.bounds)
        # The bounds of a log's model are only what that log happened to hold.
        if self._like and self._like.log_columns:
            return (logged.astype(float) - centre) / (radius or 1), nowhere
        inside = logged.astype(float).clip(low, high)
        is_outside = np.abs(logged - inside) > _ROUNDING * np.maximum(np.abs(inside), radius)
        encoded = (inside - centre) / (radius or 1)
        return encoded.clip(-1, 1) if leaf.is_bounded[value] else encoded, is_outside


def labelled_leaf(
    path: tuple[str | int, ...], shape: tuple[int, ...], labels: Sequence[tuple[Label, ...]]
) -> ActionLeaf:
    """A discrete leaf. Labels that count up by one are its options' own numbers, as in Discrete."""
    sizes = tuple(map(len, labels))
    if all(type(label) is int and abs(label) < 2**24 for each in labels for label in each):
        starts = tuple(int(each[0]) for each in labels)
        leaf = ActionLeaf("discrete", shape, sizes, starts, path=path)
        if leaf.option_labels == tuple(labels):
            return leaf
    return ActionLeaf("discrete", shape, sizes, (0,) * len(sizes), path=path, labels=tuple(labels))


def action_notices(layout: ActionLayout) -> Iterator[str]:
    """Say how each column of the action was read."""
    values = [(leaf, value) for leaf in layout.leaves for value in range(leaf.width)]
    for column in layout.log_columns:
        leaf, value = values[column.start]
        kind = "a choice among labels" if leaf.kind == "discrete" else "a quantity"
        first = f"{column.width} values, the first " if column.width > 1 else ""
        yield (
            f"The action {shortened(column.name)} is read as {first}{kind}: "
            f"{_range_of(leaf, value)}."
        )


def _range_of(leaf: ActionLeaf, value: int) -> str:
    if leaf.kind == "discrete":
        return shortened(", ".join(map(str, leaf.option_labels[value])))
    low, high = (each[value] for each in leaf.bounds)
    return f"{'whole numbers' if leaf.is_whole else 'numbers'} from {low:g} to {high:g}"


def _labels_by_place(layout: ActionLayout) -> list[tuple[Label, ...]]:
    return [each for leaf in layout.leaves for each in leaf.option_labels or [()] * leaf.width]


def _as_printed(cells: Cells) -> Cells:
    """Widen float32 by way of its digits, so that the label 9.99 does not become 9.98999977."""
    if cells.array.type != pa.float32():
        return cells
    return replace(cells, array=cells.array.cast(pa.string()).cast(pa.float64()))


def _slices(rows: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, rows, _ROWS_AT_ONCE))


def _is_whole(values: Array) -> bool:
    return all((values[rows] == np.rint(values[rows])).all() for rows in _slices(len(values)))
