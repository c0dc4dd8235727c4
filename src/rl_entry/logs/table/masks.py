"""Gather a log's action masks: in each cell a 0 or 1 for each label, or the legal labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tree

from rl_entry.core.cells import list_in
from rl_entry.core.errors import BadInput, shortened
from rl_entry.logs.table.actions import labelled_leaf
from rl_entry.logs.table.files import Cells, Table
from rl_entry.logs.table.formats import first_true
from rl_entry.logs.table.values import (
    EMPTY,
    GrowingArray,
    distinct_texts,
    first_with,
    is_list,
    plain,
)
from rl_entry.spaces.actions import ActionLayout, Array
from rl_entry.spaces.columns import column_at, leaf_places, mask_of_flags, mask_of_labels
from rl_entry.spaces.layout import Spaces


class MaskColumnReader:
    """Keeps each different cell once, since what it means is known only with the labels."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._codes: dict[tuple[str, ...], int] = {}
        self._rows = GrowingArray(np.int32)

    def add(self, cells: Cells) -> None:
        if is_list(array := plain(cells)):
            lists, indices = array.to_pylist(), np.arange(len(array))
        else:
            texts, indices = distinct_texts(cells)
            lists = list(map(list_in, texts))
            if None in lists:
                text = texts[position := lists.index(None)].strip()
                cause = f"{shortened(text)} is no list, such as [1, 0, 1]" if text else EMPTY
                raise cells.fault(first_with(indices, position), cause)
        codes = [self._codes.setdefault(_items(each), len(self._codes)) for each in lists]
        self._rows.add(np.array(codes)[indices])

    def with_unlogged_options(self, layout: ActionLayout) -> ActionLayout:
        """Widen actions that are positions in the mask, where some of those were never taken."""
        (leaf, *others), width = layout.leaves, len(next(iter(self._codes)))
        if others or len(leaf.sizes) != 1 or width <= layout.options:
            return layout
        are_positions = all(
            type(each) is int and 0 <= each < width for each in leaf.option_labels[0]
        )
        if are_positions and all(mask_of_flags(items, width) for items in self._codes):
            return replace(layout, leaves=(labelled_leaf((), leaf.shape, [tuple(range(width))]),))
        return layout

    def finish(self, spaces: Spaces, table: Table) -> tuple[Array, bool]:
        """The masks as [rows, options], and whether the cells list labels."""
        layout, logged = spaces.action, spaces.mask.logged_options if spaces.mask else ()
        masks = [mask_of_flags(items, layout.options, logged) for items in self._codes]
        labels = [each for leaf in layout.leaves for each in leaf.option_labels]
        lists_labels = False
        if None in masks and len(labels) == 1:
            listed = [mask_of_labels(items, labels[0]) for items in self._codes]
            if lists_labels := listed.count(None) < masks.count(None):
                masks = listed
        if None in masks:
            row = first_with(self._rows.array, masks.index(None))
            place, content = table.cell(row, self._name)
            listing = shortened(", ".join(str(label) for each in labels for label in each))
            raise BadInput(
                f"{place}: {content} is no action mask. That holds a 0 or 1 for each of the "
                f"{layout.options} actions ({listing}), or in every row a list of the legal ones"
            )
        return np.array(masks, bool)[self._rows.array], lists_labels


def _items(nested: Sequence[Any]) -> tuple[str, ...]:
    is_flat = not nested or not isinstance(nested[0], list)
    return tuple(map(str, nested if is_flat else tree.flatten(nested)))


def check_legal(masks: Array, actions: Array, layout: ActionLayout, table: Table) -> None:
    """Refuse a logged action that its mask forbids."""
    spans = zip(layout.leaves, leaf_places(layout.leaves), strict=True)
    places = [place for leaf, span in spans if leaf.kind == "discrete" for place in span]
    for choice, block in enumerate(layout.blocks):
        chosen = actions[:, choice].astype(np.int32)
        is_legal = np.take_along_axis(masks[:, block], chosen[:, None], axis=1)[:, 0]
        if len(layout.blocks) > 1 or layout.values:  # a choice with no legal option takes its first
            is_legal |= (chosen == 0) & ~masks[:, block].any(axis=1)
        if (row := first_true(~is_legal)) is not None:
            place, action = table.cell(row, column_at(layout.log_columns, places[choice]).name)
            raise BadInput(f"{place}: the row's action mask forbids its action, {action}")
