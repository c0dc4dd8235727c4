"""Gather a log's observations, and describe their space."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from rl_entry.core.errors import BadInput, shortened
from rl_entry.logs.table.files import Cells
from rl_entry.logs.table.formats import first_true
from rl_entry.logs.table.placing import paired, parts_of, placed
from rl_entry.logs.table.roles import Roles
from rl_entry.logs.table.values import ColumnReader, GrowingArray, NotANumber, numbers
from rl_entry.spaces.actions import Array
from rl_entry.spaces.columns import Column, column_at, leaf_places
from rl_entry.spaces.layout import Leaf, ObservationLayout, Spaces


class ObservationReader:
    """Fills an array for each leaf, a batch at a time. The first batch settles the layout.

    `first_words` holds, by column, the fault of a word that an earlier reading met among numbers.
    """

    def __init__(
        self, roles: Roles, like: Spaces | None, first_words: Mapping[str, NotANumber]
    ) -> None:
        self._like, self._range_columns, names = like, roles.ranges, roles.observation
        self._known: dict[str, tuple[str, ...]] = {}
        if like:
            columns = like.observation.columns
            self._parts = parts_of(like.observation.leaves, columns, like.leaves_of_only_the_mask)
            categories = {column.name: column.categories for column in columns}
            for name, part in paired(names, self._parts).items():
                self._known[name] = categories.get(part.names[0], ())
        self._readers = [
            ColumnReader(
                name,
                known=self._known.get(name, ()),
                may_be_text=not like and name not in roles.ranges,
                first_word=first_words.get(name),
            )
            for name in names
        ]
        self._arrays: dict[Leaf, GrowingArray] = {}

    def add(self, batch: Mapping[str, Cells]) -> None:
        values = [reader.read(batch[reader.name]) for reader in self._readers]
        if not self._arrays:
            self._layout = self._fitted(self._like) if self._like else self._described(batch)
            unfilled = self._like.leaves_of_only_the_mask if self._like else []
            for leaf in (leaf for leaf in self._layout.leaves if leaf not in unfilled):
                self._arrays[leaf] = GrowingArray(_stored_type(leaf), leaf.shape)
        places = leaf_places(self._layout.leaves)
        flat = np.zeros((len(values[0]), places[-1].stop), order="F")
        for column, array in zip(self._layout.columns, values, strict=True):
            flat[:, column.places] = array
        for leaf, span in zip(self._layout.leaves, places, strict=True):
            if leaf in self._arrays:
                rows = flat[:, span.start : span.stop]
                if leaf.kind == "binary" or leaf.sizes:
                    self._check_options(leaf, rows, span.start, batch)
                self._arrays[leaf].add(rows)

    def _described(self, batch: Mapping[str, Cells]) -> ObservationLayout:
        """A leaf for each kind of column that there is: numbers, discrete values and text."""
        textual = [reader for reader in self._readers if reader.is_text]
        discrete = [reader for reader in self._readers if reader.name in self._range_columns]
        numeric = [reader for reader in self._readers if reader not in (*textual, *discrete)]
        starts, width = {}, 0
        for reader in (*numeric, *discrete, *textual):
            starts[reader.name], width = width, width + reader.width
        leaves = []
        if numeric:
            is_one_list = len(numeric) == 1 and numeric[0].shape
            shape = numeric[0].shape if is_one_list else (sum(each.width for each in numeric),)
            leaves.append(Leaf(("numbers",) if textual or discrete else (), "box", shape))
        if discrete:
            ranges = [_range_in(batch[self._range_columns[each.name]], each) for each in discrete]
            first, last = np.concatenate(ranges).T
            path = ("discrete",) if numeric or textual else ()
            shape = discrete[0].shape if len(discrete) == 1 else (len(first),)
            sizes = tuple((last - first + 1).tolist())
            leaves.append(Leaf(path, "discrete", shape, sizes, tuple(first.tolist())))
        if textual:  # its sizes are known after the last row
            leaves.append(Leaf(("categories",), "discrete", (len(textual),)))
        columns = (Column(each.name, each.shape, starts[each.name]) for each in self._readers)
        return ObservationLayout(tuple(leaves), tuple(columns))

    def _fitted(self, like: Spaces) -> ObservationLayout:
        shapes = {reader.name: reader.shape for reader in self._readers}
        columns = [
            replace(column, categories=self._known.get(column.name, ()))
            for column in placed(shapes, self._parts, "observation")
        ]
        found = {column.start: column.categories for column in columns}
        for column in like.observation.columns:
            if column.categories and found.get(column.start) != column.categories:
                raise BadInput(
                    f"rl.data.observation: no column stands for {shortened(column.name)}"
                )
        return replace(like.observation, columns=tuple(columns))

    def _check_options(
        self, leaf: Leaf, rows: Array, start: int, batch: Mapping[str, Cells]
    ) -> None:
        first = np.broadcast_to(leaf.starts or 0, rows.shape[1])
        last = first + (leaf.sizes or 2) - 1
        is_outside = (rows < first) | (rows > last) | (rows != np.rint(rows))
        if (index := first_true(is_outside.ravel())) is not None:
            row, value = divmod(index, rows.shape[1])
            name = column_at(self._layout.columns, start + value).name
            whose = "the policy's" if self._like else "the recording's"
            raise batch[name].fault(
                row,
                f"{rows[row, value]:g} is outside {whose} {leaf.name}, which holds whole "
                f"numbers from {first[value]} to {last[value]}",
            )

    def finish(self) -> tuple[ObservationLayout, dict[str, Array]]:
        """After the last row: the space, and by leaf the array of observations."""
        layout = self._layout
        arrays = {leaf.name: growing.array for leaf, growing in self._arrays.items()}
        if self._like and self._like.observation.columns:  # callers keep the order that they know
            ranks = {place: rank for rank, part in enumerate(self._parts) for place in part.places}
            in_order = sorted(layout.columns, key=lambda each: (ranks[each.start], each.start))
            layout = replace(layout, columns=tuple(in_order))
        if self._like or not any(reader.is_text for reader in self._readers):
            return layout, arrays
        *others, leaf = layout.leaves
        codes, columns = arrays[leaf.name], list(layout.columns)
        sizes: list[int] = []
        for index, reader in enumerate(self._readers):
            if reader.is_text:
                categories, sorted_codes = reader.categories()
                codes[:, len(sizes)] = sorted_codes.astype(codes.dtype)[codes[:, len(sizes)]]
                columns[index] = replace(columns[index], categories=categories)
                sizes.append(len(categories))
        leaf = replace(leaf, sizes=tuple(sizes), starts=(0,) * len(sizes))
        return ObservationLayout((*others, leaf), tuple(columns)), arrays

    def notices(self) -> Iterator[str]:
        """Say which columns were found to hold categories."""
        textual = [reader for reader in self._readers if reader.is_text]
        counts = [f"{shortened(each.name)} ({len(each.categories()[0])})" for each in textual]
        if counts:
            yield f"These columns are read as that many categories: {', '.join(counts)}."
        if self._range_columns:
            names = shortened(", ".join(self._range_columns))
            yield f"These columns are read as discrete, as they were recorded: {names}."
        for doubt in filter(None, (reader.two_spellings() for reader in textual)):
            yield f"{doubt}. They are two categories."


def _range_in(cells: Cells, column: ColumnReader) -> Array:
    """The first and last option of each of a discrete column's values, as [width, 2]."""
    ends = numbers(cells)[0]
    if ends.shape == (*column.shape, 2) and (ends == np.rint(ends)).all():
        ends = ends.reshape(-1, 2)
        if (np.abs(ends) < 2**24).all() and (ends[:, 0] <= ends[:, 1]).all():
            return np.asarray(ends, np.int64)
    raise cells.fault(0, f"it must hold the first and last option of {shortened(column.name)}")


def _stored_type(leaf: Leaf) -> type:
    if leaf.kind == "box":
        return np.float32
    return np.int16 if max(map(abs, (0, *leaf.starts, *leaf.sizes))) < 2**14 else np.int64
