"""A policy's spaces as plain data, and the checks on the observations and masks that it is given.

A *leaf* is one array of a Dict or Tuple observation, or the whole of any other. These classes are
stored with a model, so that it can be run without the environment or Gymnasium.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from rl_entry.spaces.actions import (
    ActionLayout,
    Array,
    columns_from_json,
    columns_to_json,
    stored_fields,
    with_tuples,
)
from rl_entry.spaces.columns import Column
from rl_entry.spaces.critic_inputs import is_hidden

_STORED_FIELDS = ("path", "kind", "shape", "sizes", "starts")  # of a Leaf


class BadObservation(ValueError):
    """An observation or an action mask does not fit the policy's spaces."""


@dataclass(frozen=True)
class Leaf:
    """One array of an observation, and so one input of the exported graph."""

    path: tuple[str | int, ...]  # through Dict keys and Tuple positions
    kind: Literal["box", "discrete", "binary"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # if discrete: how many options each value has
    starts: tuple[int, ...] = ()  # if discrete: each value's first option
    # Only training needs the rest, and it is not stored. `dtype` is a type such as uint8 that holds
    # the leaf in less room than the graph's input does, and the others are its widest bounds.
    dtype: str | None = field(default=None, compare=False)
    low: float = field(default=-math.inf, compare=False)
    high: float = field(default=math.inf, compare=False)

    @cached_property
    def name(self) -> str:
        return ".".join(["observation", *map(str, self.path)])

    @property
    def width(self) -> int:
        """The number of features that it makes, with each discrete value one-hot."""
        return sum(self.sizes) if self.kind == "discrete" else math.prod(self.shape)

    def pick(self, observation: Any) -> Any:
        """This leaf's part of a whole observation."""
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise BadObservation(f"{self.name} is missing") from None
        return observation

    def batch(self, rows: Any) -> Array:
        """Stack this leaf's part of several observations into the array that the graph takes.

        Raises BadObservation if a row does not fit the space. A Box's bounds are not checked.
        """
        try:
            array = np.asarray(rows)
        except ValueError:
            if math.prod(self.shape) != 1 or not all(map(_is_one_number, rows)):
                raise BadObservation(f"{self.name} has rows of differing shapes") from None
            array = np.concatenate([np.ravel(row) for row in rows])
        if array.dtype.kind not in "biuf":
            raise BadObservation(f"{self.name} holds something other than numbers")
        if array.ndim in (1, 2) and array.size == len(array) and self.shape in ((), (1,)):
            array = array.reshape(len(array), *self.shape)  # a number, or an array of one
        if array.ndim == 0 or array.shape[1:] != self.shape:
            raise BadObservation(
                f"{self.name} has shape {list(array.shape[1:])}, not {list(self.shape)}"
            )
        if self.kind == "box":
            array = array.astype(np.float32, copy=False)
            if not np.isfinite(array).all():
                raise BadObservation(f"{self.name} holds NaN or infinity")
            return array
        flat = array.reshape(len(array), -1)
        starts, sizes = np.array(self.starts or 0), np.array(self.sizes or 2)
        if not ((flat >= starts) & (flat < starts + sizes) & (flat % 1 == 0)).all():
            raise BadObservation(
                f"{self.name} must hold whole numbers from {starts.tolist()} "
                f"to {(starts + sizes - 1).tolist()}"
            )
        return array.astype(np.int64, copy=False)

    def fits_dtype(self, batch: Array) -> bool:
        """Whether the batch can be kept in `dtype` without loss."""
        with np.errstate(invalid="ignore"):
            return self.dtype is None or bool((batch.astype(self.dtype) == batch).all())


def _is_one_number(row: Any) -> bool:
    return np.isscalar(row) or (len(row) == 1 and np.isscalar(row[0]))


@dataclass(frozen=True)
class ObservationLayout:
    """A whole observation space, as its leaves in order."""

    leaves: tuple[Leaf, ...]
    columns: tuple[Column, ...] = field(default=(), compare=False)  # if it came from a log

    @property
    def width(self) -> int:
        return sum(leaf.width for leaf in self.leaves)

    def inputs(self, observations: Sequence[Any]) -> dict[str, Array]:
        """Check raw observations, and stack them into the graph's inputs, by name."""
        return {
            leaf.name: leaf.batch(
                [leaf.pick(row) for row in observations] if leaf.path else observations
            )
            for leaf in self.leaves
        }

    def to_json(self) -> list[dict[str, Any]]:
        return [
            {"name": leaf.name} | {key: getattr(leaf, key) for key in _STORED_FIELDS}
            for leaf in self.leaves
        ]

    @classmethod
    def from_json(cls, leaves: Sequence[Mapping[str, Any]]) -> Self:
        fields = ({key: leaf[key] for key in _STORED_FIELDS} for leaf in leaves)
        return cls(tuple(Leaf(**with_tuples(each)) for each in fields))


@dataclass(frozen=True)
class MaskSource:
    """Where an environment gives its action mask."""

    # "wrapped" is a key of an observation that wrappers have since turned into something else.
    kind: Literal["observation", "info", "method", "wrapped"]
    key: str | None = None  # of the observation, or of the info if it is not "action_mask"
    is_feature: bool = False  # whether networks see it too, as part of the observation
    start: int | None = None  # its first column, if the observation has been flattened
    lists_labels: bool = field(default=False, compare=False)  # a log named the legal actions
    column: str | None = field(default=None, compare=False)  # a log's name for it, if not `key`
    # If that column had flags for fewer options than a simulator has: their places among those.
    logged_options: tuple[int, ...] = field(default=(), compare=False)

    @property
    def name_in_log(self) -> str:
        """The column that holds it in a log, and in a row that is given to a log's model."""
        return self.column or self.key or "action_mask"

    def __str__(self) -> str:
        match self.kind:
            case "method":
                return "action_masks()"
            case "info":
                return f'info["{self.key or "action_mask"}"]'
            case "wrapped":
                return f'observation["{self.key}"] beneath the wrappers'
        return f'observation["{self.key}"]' + ("" if self.start is None else ", flattened")


@dataclass(frozen=True)
class Spaces:
    """What one policy observes, what it chooses, and where its action mask comes from."""

    observation: ObservationLayout
    action: ActionLayout
    mask: MaskSource | None = None
    critic_only: tuple[str, ...] = ()  # keys that the environment gives, and `observation` lacks
    # The leaves that only critics see: those under such keys, and any view of the whole team.
    critic: ObservationLayout = ObservationLayout(())

    def hiding(self, critic_only: Collection[str]) -> Self:
        """These spaces with the keys left out of the observation, whether it has them or not."""
        leaves = (leaf for leaf in self.observation.leaves if not is_hidden(leaf.path, critic_only))
        observation = replace(self.observation, leaves=tuple(leaves))
        return replace(self, observation=observation, critic_only=tuple(critic_only))

    @property
    def without_critic(self) -> Self:
        """The spaces of an exported policy. Playing by them asks for nothing that critics see."""
        return replace(self, critic=ObservationLayout(()))

    @property
    def mask_key(self) -> str | None:
        """The key of a Dict observation that holds the mask, and that networks do not see."""
        mask = self.mask
        return mask.key if mask and mask.kind == "observation" and not mask.is_feature else None

    @cached_property
    def mask_leaves(self) -> list[Leaf]:
        """The leaves of the observation that hold its action mask."""
        mask, leaves = self.mask, self.observation.leaves
        if mask is None or mask.kind != "observation":
            return []
        return [leaf for leaf in leaves if mask.start is not None or leaf.path[:1] == (mask.key,)]

    @property
    def leaves_of_only_the_mask(self) -> list[Leaf]:
        """The leaves that hold nothing but the action mask, which a log has a column for."""
        return self.mask_leaves if self.mask and self.mask.start is None else []

    @property
    def mask_columns(self) -> slice:
        """Where the mask lies in `mask_leaves`, once those are flattened and joined."""
        start = self.mask.start if self.mask else None
        return slice(None) if start is None else slice(start, start + self.action.options)

    @cached_property
    def features(self) -> ObservationLayout:
        """The leaves that a network sees: all but those under `mask_key`."""
        leaves, unseen = self.observation.leaves, self.mask_leaves if self.mask_key else []
        return ObservationLayout(tuple(leaf for leaf in leaves if leaf not in unseen))

    @property
    def has_mask_input(self) -> bool:
        """Whether the mask must be given beside the observation, as it is no part of it."""
        return self.mask is not None and not self.mask_leaves

    def mask_in(self, observation: Mapping[str, Array]) -> Any:
        """The masks that a batch of observations holds, as [rows, options]."""
        parts = [observation[leaf.name] for leaf in self.mask_leaves]
        rows = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
        return np.concatenate(rows, axis=1)[:, self.mask_columns]

    def to_json(self) -> dict[str, Any]:
        data: dict[str, Any] = {
            "observation": self.observation.to_json(),
            "action": self.action.to_json(),
        }
        if self.critic_only:
            data["critic_only"] = list(self.critic_only)
        if self.critic.leaves:
            data["critic"] = self.critic.to_json()
        if self.mask:
            rare = ["is_feature", "start", "lists_labels", "column", "logged_options"]
            data["mask"] = stored_fields(self.mask, unless_default=rare)
        return data | columns_to_json(self.observation.columns)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        observation = ObservationLayout.from_json(data["observation"])
        return cls(
            replace(observation, columns=columns_from_json(data)),
            ActionLayout.from_json(data["action"]),
            MaskSource(**with_tuples(data["mask"])) if "mask" in data else None,
            critic_only=tuple(data.get("critic_only", ())),
            critic=ObservationLayout.from_json(data.get("critic", ())),
        )


def mask_rows(masks: Sequence[Any], action: ActionLayout) -> Array:
    """Stack action masks into [rows, options] of bool.

    Raises BadObservation if one has the wrong length, or a value other than 0 and 1.
    """
    try:
        rows = np.asarray(masks)
    except ValueError:
        try:
            rows = np.asarray([flat_mask(mask) for mask in masks], object)
            rows = rows.astype(float) if rows.ndim == 2 else rows
        except (ValueError, TypeError):
            raise BadObservation("the action mask is no list of numbers") from None
    if rows.dtype.kind not in "biuf" or rows.size != len(masks) * action.options:
        sizes = {np.size(flat_mask(mask)) for mask in masks} - {action.options}
        found = f"{min(sizes)} values" if sizes else "something other than numbers"
        raise BadObservation(
            f"the action mask holds {found}; it needs {action.options}, a 0 or 1 for each option"
        )
    rows = rows.reshape(len(masks), action.options)
    if rows.dtype.kind == "b":
        return rows
    is_legal: Array = rows == 1
    if (rows != is_legal).any():
        raise BadObservation("the action mask holds a value other than 0 and 1")
    return is_legal


def flat_mask(mask: Any) -> Any:
    """One mask as a flat array, or None for None.

    A MultiDiscrete's mask may come as a tuple of arrays. The result is always a copy, since the
    environment may go on to change its own.
    """
    if isinstance(mask, tuple | list) and mask and isinstance(mask[0], tuple | list | np.ndarray):
        return np.concatenate([np.ravel(part) for part in mask])
    return None if mask is None else np.array(mask).ravel()
