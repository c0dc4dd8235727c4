"""Find where the values of a table's columns go, in spaces that exist already."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rl_entry.core.errors import BadInput, shortened
from rl_entry.spaces.actions import ActionLeaf
from rl_entry.spaces.columns import Column, leaf_places
from rl_entry.spaces.layout import Leaf


class Part(NamedTuple):
    """A part of an observation or an action that the columns must fill."""

    names: tuple[str, ...]  # that a column may have to claim it
    places: range
    is_of_a_log: bool = False  # a column of the model's log, and not a leaf of a simulator


def parts_of(
    leaves: Sequence[Leaf | ActionLeaf], columns: Sequence[Column], without: Sequence[Leaf] = ()
) -> list[Part]:
    """A model's own columns if it has any, or else its leaves.

    A column also goes by the names that a recording may have for it: as a key, or as a whole leaf.
    """
    if columns:
        recorded = dict(zip(leaf_places(leaves), ([leaf.name] for leaf in leaves), strict=True))
        spans = {each.name: range(each.start, each.start + each.width) for each in columns}
        stem = leaves[0].name.partition(".")[0]
        return [
            Part((name, f"{stem}.{name}", *recorded.get(span, ())), span, is_of_a_log=True)
            for name, span in spans.items()
        ]
    return [
        Part((leaf.name, leaf.name.partition(".")[2]), places)
        for leaf, places in zip(leaves, leaf_places(leaves), strict=True)
        if leaf not in without
    ]


def paired(names: Sequence[str], parts: Sequence[Part]) -> dict[str, Part]:
    """By column: the part of its name. The rest pair up in order, if they are equally many."""
    pairs = {name: part for part in parts for name in part.names if name in names}
    names = [name for name in names if name not in pairs]
    parts = [part for part in parts if part not in pairs.values()]
    return pairs | (dict(zip(names, parts, strict=True)) if len(names) == len(parts) else {})


def placed(shapes: dict[str, tuple[int, ...]], parts: Sequence[Part], what: str) -> list[Column]:
    """Give each column the part of its name and width, and the others what is left, in order.

    `shapes` holds the shape of each column's cells. Raises BadInput if they do not fill the parts,
    or if several of a log's columns have new names, so that nothing tells which is which.
    """
    widths = {name: math.prod(shape) for name, shape in shapes.items()}
    found = ", ".join(_with_width(name, width) for name, width in widths.items())
    needed = ", ".join(_with_width(part.names[0], len(part.places)) for part in parts)
    misfit = BadInput(
        f"rl.data.{what}: the log has {sum(widths.values())} values, in {shortened(found)}, but "
        f"the policy's {what} has {sum(len(part.places) for part in parts)}, in {shortened(needed)}"
    )
    starts: dict[str, int] = {}
    unclaimed: list[Part] = []
    for part in parts:
        name = next((name for name in part.names if widths.get(name) == len(part.places)), None)
        if name is None or name in starts:
            unclaimed.append(part)
        else:
            starts[name] = part.places.start
    free = [place for part in unclaimed for place in part.places]
    new_names = [name for name in widths if name not in starts]
    for name, width in widths.items():
        if name not in starts:
            taken, free = free[:width], free[width:]
            if not taken or taken != list(range(taken[0], taken[0] + width)):
                raise misfit
            starts[name] = taken[0]
    if free:
        raise misfit
    lost_names = [part.names[0] for part in unclaimed if part.is_of_a_log]
    if len(new_names) > 1 and len(lost_names) > 1:
        raise BadInput(
            f"rl.data.{what}: the model knows the columns {shortened(', '.join(lost_names))}, and "
            f"cannot tell which of {shortened(', '.join(new_names))} stands for which. Give them "
            "the model's names in the table"
        )
    return [Column(name, shape, starts[name]) for name, shape in shapes.items()]


def _with_width(name: str, width: int) -> str:
    return f"{name} ({width})" if width > 1 else name
