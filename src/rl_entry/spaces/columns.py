"""The columns of a log, as they are stored with the spaces of a model that learned from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rl_entry.core.cells import category_in, number_in
from rl_entry.core.errors import did_you_mean, shortened

Label = str | bool | int | float  # what a log calls one option of an action


@dataclass(frozen=True)
class Column:
    """One column, and the place of its values among those of an observation or an action.

    Places count through the leaves in order, with each leaf flattened.
    """

    name: str
    shape: tuple[int, ...]  # of a cell: empty unless it holds a list
    start: int  # the place of its first value
    categories: tuple[str, ...] = ()  # of an observation's text, sorted. Its value is the index

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def places(self) -> slice:
        return slice(self.start, self.start + self.width)


class _Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def path(self) -> tuple[str | int, ...]: ...


def leaf_places(leaves: Sequence[_Shaped]) -> list[range]:
    """Where each leaf's values lie, once all are flattened and joined."""
    places, start = [], 0
    for leaf in leaves:
        places.append(range(start, start := start + math.prod(leaf.shape)))
    return places


def in_row_order(columns: Sequence[Column], leaves: Sequence[_Shaped]) -> list[Column]:
    """The columns as a row without names holds them: as the one array does, or else as listed."""
    return list(columns) if leaves[0].path else sorted(columns, key=lambda column: column.start)


def column_at(columns: Sequence[Column], place: int) -> Column:
    """The column that holds the value at this place."""
    return next(each for each in columns if each.start <= place < each.start + each.width)


def range_column(name: str) -> str:
    """The column of a recording that holds the first and last option of this discrete one."""
    return f"range.{name}"


def never_seen(text: str, known: Sequence[str]) -> str:
    """The cause for refusing a category or a label that was not in a model's log."""
    return (
        f"the model has never seen {shortened(text)}.{did_you_mean(text, known)} It knows "
        f"{shortened(', '.join(known))}"
    )


def mask_of_flags(
    items: Sequence[object], options: int, logged_options: Sequence[int] = ()
) -> list[bool] | None:
    """The mask that a 0 or 1 for each option gives, or None if the items are something else.

    Flags for only the `logged_options` rule out all others.
    """
    flags = [number_in(str(item)) for item in items]
    if not (flags and len(flags) in (options, len(logged_options)) and set(flags) <= {0, 1}):
        return None
    if len(flags) == options:
        return [flag == 1 for flag in flags]
    flag_of = dict(zip(logged_options, flags, strict=True))
    return [flag_of.get(option) == 1 for option in range(options)]


def mask_of_labels(items: Sequence[object], labels: Sequence[Label]) -> list[bool] | None:
    """The mask that a list of legal labels gives, or None if the items are something else.

    It may hold labels that were never logged, which no model can choose.
    """
    texts = [category_in(str(item)) for item in items]
    legal: set[object] = set(texts if isinstance(labels[0], str) else map(number_in, texts))
    is_list = None not in legal and len(legal) == len(items)
    return [label in legal for label in labels] if is_list else None
