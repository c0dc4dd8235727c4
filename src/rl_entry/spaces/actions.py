"""An action space as plain data, and the way from a network's action to the environment's.

A *leaf* is one array of a Dict or Tuple action, or the whole of any other. A *choice* is one
discrete value of an action, and its *options* are what that value may be: MultiDiscrete([3, 4]) is
one leaf, with two choices and seven options.

A network's action is one row of floats: the index of each discrete choice, then each continuous
value, where -1 to 1 spans its bounds.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from rl_entry.spaces.columns import Column, Label

Array = NDArray[Any]


@dataclass(frozen=True)
class ActionLeaf:
    """One array of an action, and so one output of the exported graph."""

    kind: Literal["box", "discrete"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # if discrete: how many options each value has
    starts: tuple[int, ...] = ()  # if discrete: each value's first option
    low: tuple[float | None, ...] = ()  # if a box: each value's bound, or None if it has none
    high: tuple[float | None, ...] = ()
    dtype: str = "int64"
    path: tuple[str | int, ...] = ()  # through Dict keys and Tuple positions
    # The values whose bounds only stand for "no limit". They are clipped to them, but not scaled.
    unlimited: tuple[int, ...] = field(default=(), compare=False)
    # If discrete: what a log calls each value's options, unless those are the options' own numbers.
    labels: tuple[tuple[Label, ...], ...] = ()

    @cached_property
    def name(self) -> str:
        return ".".join(["action", *map(str, self.path)])

    @cached_property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def option_labels(self) -> tuple[tuple[Label, ...], ...]:
        """For each discrete value: its options' labels, which are their numbers unless given."""
        pairs = zip(self.starts, self.sizes, strict=True)
        return self.labels or tuple(tuple(range(start, start + size)) for start, size in pairs)

    @cached_property
    def is_whole(self) -> bool:
        """Whether its values are whole numbers."""
        return np.dtype(self.dtype).kind != "f"

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The lower and upper bounds, in float32.

        They are rounded inwards, so that an action at a bound is also inside a float64 space.
        """
        low = np.array([-np.inf if bound is None else bound for bound in self.low])
        high = np.array([np.inf if bound is None else bound for bound in self.high])
        low32, high32 = low.astype(np.float32), high.astype(np.float32)
        return (
            np.where(low32 < low, np.nextafter(low32, high32), low32),
            np.where(high32 > high, np.nextafter(high32, low32), high32),
        )

    @cached_property
    def is_bounded(self) -> Array:
        """For each continuous value: whether it has two real bounds."""
        is_bounded: Array = np.isfinite(self.bounds[0]) & np.isfinite(self.bounds[1])
        is_bounded[list(self.unlimited)] = False
        return is_bounded

    def unbounded_from(self, size: float) -> Self:
        """The same leaf, where a bound of this size or more is taken to mean "no limit".

        That holds for a range around zero. One such as 2e9 to 6e9 is meant as it is.
        """
        low, high = self.bounds
        is_huge = np.maximum(-low, high) >= np.float32(min(size, 1e38))
        is_unlimited = np.isfinite(low) & np.isfinite(high) & is_huge & (low <= 1) & (high >= -1)
        return replace(self, unlimited=tuple(np.flatnonzero(is_unlimited).tolist()))

    @cached_property
    def centre_and_radius(self) -> tuple[Array, Array]:
        """The map from a network's output to the environment's units: output * radius + centre.

        Outputs from -1 to 1 span a value that has both bounds. For any other, nothing changes.
        """
        bounded = self.is_bounded
        low, high = np.where(bounded, self.bounds[0], -1), np.where(bounded, self.bounds[1], 1)
        return (high + low) / 2, (high - low) / 2

    def decoded(self, columns: Array) -> Array:
        """Its [rows, width] of a network's actions, in the environment's units and shape."""
        if self.kind == "discrete":
            values = columns.astype(np.int64) + self.starts
        else:
            (centre, radius), (low, high) = self.centre_and_radius, self.bounds
            values = np.minimum(np.maximum(columns * radius + centre, low), high)
            values = np.rint(values) if self.is_whole else values
        return values.reshape(len(values), *self.shape)

    def one_by_one(self, actions: Array) -> list[Any]:
        """Split a batch into what environments expect: an int for Discrete, or else an array."""
        if self.kind == "discrete" and not self.shape:
            return list(actions.tolist())
        actions = actions.astype(self.dtype, copy=False)
        return list(actions) if self.shape else [np.asarray(action) for action in actions]


@dataclass(frozen=True)
class ActionLayout:
    """A whole action space, as its leaves in order."""

    leaves: tuple[ActionLeaf, ...]
    log_columns: tuple[Column, ...] = field(default=(), compare=False)  # if it came from a log
    # If a log's model went on learning on a simulator: the form in which callers get its actions.
    # Only the shapes, paths, types and columns of that count.
    answer: "ActionLayout | None" = field(default=None, compare=False)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of options of each discrete choice."""
        return tuple(size for leaf in self.leaves for size in leaf.sizes)

    @cached_property
    def blocks(self) -> list[slice]:
        """Where each choice's options lie, in a mask and in a network's outputs."""
        edges = (0, *itertools.accumulate(self.sizes))
        return [slice(start, end) for start, end in itertools.pairwise(edges)]

    @cached_property
    def options(self) -> int:
        """The number of options of all choices together, which is the length of a mask."""
        return sum(self.sizes)

    @cached_property
    def values(self) -> int:
        """The number of continuous values."""
        return sum(leaf.width for leaf in self.leaves if leaf.kind == "box")

    @property
    def is_bounded(self) -> bool:
        """Whether every continuous value has both bounds."""
        return all(leaf.is_bounded.all() for leaf in self.leaves)

    def unbounded_from(self, size: float) -> Self:
        """The same layout, where a bound of this size or more is taken to mean "no limit"."""
        return replace(self, leaves=tuple(leaf.unbounded_from(size) for leaf in self.leaves))

    def notices(self) -> Iterator[str]:
        """Tell the user of bounds that are taken to mean "no limit"."""
        for leaf in self.leaves:
            if leaf.unlimited:
                low, high = (bounds[leaf.unlimited[0]] for bounds in leaf.bounds)
                yield (
                    f"The bounds of {leaf.name}, {low:g} to {high:g}, count as no limit. If its "
                    "values really are that large, raise rl.env.unbounded_from."
                )

    @cached_property
    def columns(self) -> list[slice]:
        """Where each leaf lies in a network's action."""
        ends, columns = {"discrete": 0, "box": len(self.sizes)}, []
        for leaf in self.leaves:
            columns.append(slice(ends[leaf.kind], ends[leaf.kind] + leaf.width))
            ends[leaf.kind] += leaf.width
        return columns

    def decoded(self, actions: Array) -> list[Array]:
        """A batch of a network's actions, as an array for each leaf."""
        pairs = zip(self.leaves, self.columns, strict=True)
        return [leaf.decoded(actions[:, columns]) for leaf, columns in pairs]

    def encoded(self, arrays: Sequence[Array]) -> Array:
        """A batch of a network's actions, from an array for each leaf: the inverse of `decoded`."""
        actions = np.empty((len(arrays[0]), len(self.sizes) + self.values), np.float32)
        for leaf, columns, array in zip(self.leaves, self.columns, arrays, strict=True):
            values = array.reshape(len(array), -1)
            if leaf.kind == "discrete":
                actions[:, columns] = values - leaf.starts
            else:
                centre, radius = leaf.centre_and_radius
                actions[:, columns] = (values - centre) / np.where(radius > 0, radius, 1)
        return actions

    def one_by_one(self, arrays: Sequence[Array]) -> list[Any]:
        """Turn a batch, given as an array for each leaf, into actions that `step` takes."""
        if not self.leaves[0].path:
            return self.leaves[0].one_by_one(arrays[0])
        parts = [leaf.one_by_one(array) for leaf, array in zip(self.leaves, arrays, strict=True)]
        return [self.nested(row) for row in zip(*parts, strict=True)]

    def nested(self, parts: Sequence[Any]) -> Any:
        """The Dict or Tuple that holds a value for each leaf."""
        return _nested([(leaf.path, part) for leaf, part in zip(self.leaves, parts, strict=True)])

    def has_a_choice(self, masks: Array) -> Array:
        """For each row of [rows, options]: whether the mask leaves anything to decide.

        A choice with no legal option is idle, and takes its first, as in Gymnasium's `sample`.
        """
        return np.asarray(masks.any(axis=1) | (self.values > 0))

    def allows(self, action: Any, mask: Array) -> bool:
        """Whether a flat mask allows an action that is in the environment's own form."""
        chosen: list[int] = []
        for leaf in self.leaves:
            if leaf.kind == "discrete":
                part = functools.reduce(operator.getitem, leaf.path, action)
                chosen += (np.ravel(part).astype(int) - leaf.starts).tolist()
        return all(
            option in np.flatnonzero(mask[block]) if mask[block].any() else option == 0
            for option, block in zip(chosen, self.blocks, strict=True)
        )

    def to_json(self) -> dict[str, Any]:
        rare = ["unlimited", "labels"]
        data = {"leaves": [stored_fields(leaf, unless_default=rare) for leaf in self.leaves]}
        answer = {"answer": self.answer.to_json()} if self.answer else {}
        return data | columns_to_json(self.log_columns) | answer

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        # Formats 1 and 2 stored an action that is no Dict or Tuple as its one leaf.
        leaves = data.get("leaves", [data])
        return cls(
            tuple(ActionLeaf(**with_tuples(leaf)) for leaf in leaves),
            columns_from_json(data),
            cls.from_json(data["answer"]) if "answer" in data else None,
        )


def stored_fields(value: Any, unless_default: Sequence[str]) -> dict[str, Any]:
    """A dataclass's fields for JSON, without the rarely used ones where they have their default."""
    return {
        name: content
        for name, content in asdict(value).items()
        if name not in unless_default or content != getattr(type(value), name)
    }


def with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A leaf's fields as they were read from JSON, with each list a tuple again."""
    return {name: _as_tuple(value) for name, value in fields.items()}


def _as_tuple(value: Any) -> Any:
    return tuple(map(_as_tuple, value)) if isinstance(value, list | tuple) else value


def columns_to_json(columns: Sequence[Column]) -> dict[str, Any]:
    """The entry that holds a log's columns, or nothing if there are none."""
    stored = [stored_fields(column, unless_default=["categories"]) for column in columns]
    return {"columns": stored} if stored else {}


def columns_from_json(data: Mapping[str, Any]) -> tuple[Column, ...]:
    return tuple(Column(**with_tuples(column)) for column in data.get("columns", ()))


def _nested(pairs: Sequence[tuple[tuple[str | int, ...], Any]]) -> Any:
    """Build dicts and tuples from (path, value) pairs. A key that is an int is a position."""
    if not pairs[0][0]:
        return pairs[0][1]
    branches = {
        key: _nested([(path[1:], part) for path, part in group])
        for key, group in itertools.groupby(pairs, lambda pair: pair[0][0])
    }
    return tuple(branches.values()) if isinstance(pairs[0][0][0], int) else branches
