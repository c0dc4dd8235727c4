"""Observation and action spaces as plain data, and their translation for a network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class BadObservation(ValueError):
    pass


@dataclass(frozen=True)
class Leaf:
    """One array of an observation, and so one input of the exported graph."""

    path: tuple[str | int, ...]  # through Dict keys and Tuple positions
    kind: Literal["box", "discrete", "binary"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()  # discrete: the number of choices of each value
    starts: tuple[int, ...] = ()

    @cached_property
    def name(self) -> str:
        return ".".join(["observation", *map(str, self.path)])

    @property
    def width(self) -> int:
        return sum(self.sizes) if self.kind == "discrete" else math.prod(self.shape)

    def pick(self, observation: Any) -> Any:
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise BadObservation(f"{self.name} is missing") from None
        return observation

    def batch(self, rows: Any) -> Array:
        """The rows as the graph takes them, once they are known to fit the space."""
        try:
            array = np.asarray(rows)
        except ValueError:
            raise BadObservation(f"{self.name} has rows of differing shapes") from None
        if array.dtype.kind not in "biuf":
            raise BadObservation(f"{self.name} holds something other than numbers")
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

    def flattened(self, batch: Array) -> Array:
        flat = batch.reshape(len(batch), -1)
        if self.kind != "discrete":
            return flat.astype(np.float32, copy=False)
        one_hot = np.zeros((len(batch), self.width), np.float32)
        columns = flat - self.starts + np.cumsum((0, *self.sizes[:-1]))
        np.put_along_axis(one_hot, columns, 1, axis=1)
        return one_hot


@dataclass(frozen=True)
class ObservationLayout:
    leaves: tuple[Leaf, ...]

    @property
    def width(self) -> int:
        return sum(leaf.width for leaf in self.leaves)

    def inputs(self, observations: Sequence[Any]) -> dict[str, Array]:
        return {
            leaf.name: leaf.batch(
                [leaf.pick(o) for o in observations] if leaf.path else observations
            )
            for leaf in self.leaves
        }

    def flattened(self, inputs: Mapping[str, Array]) -> Array:
        parts = [leaf.flattened(inputs[leaf.name]) for leaf in self.leaves]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


@dataclass(frozen=True)
class ActionLayout:
    kind: Literal["box", "discrete"]
    shape: tuple[int, ...]
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    low: tuple[float | None, ...] = ()  # None: unbounded
    high: tuple[float | None, ...] = ()
    dtype: str = "int64"

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """In float32, rounded inwards, so that an action at a bound is inside a float64 space."""
        low = np.array([-np.inf if x is None else x for x in self.low])
        high = np.array([np.inf if x is None else x for x in self.high])
        low32, high32 = low.astype(np.float32), high.astype(np.float32)
        return (
            np.where(low32 < low, np.nextafter(low32, high32), low32),
            np.where(high32 > high, np.nextafter(high32, low32), high32),
        )

    @cached_property
    def centre_and_radius(self) -> tuple[Array, Array]:
        """A network's -1 to 1 spans a bounded dimension, and is taken as it is in another."""
        bounded = np.isfinite(self.bounds[0]) & np.isfinite(self.bounds[1])
        low, high = np.where(bounded, self.bounds[0], -1), np.where(bounded, self.bounds[1], 1)
        return (high + low) / 2, (high - low) / 2

    def for_environment(self, actions: Array) -> Array:
        """A batch of a network's actions, in the environment's own units, bounds and shape."""
        flat = actions.reshape(len(actions), -1)
        if self.kind == "discrete":
            flat = flat + self.starts
        else:
            (centre, radius), (low, high) = self.centre_and_radius, self.bounds
            flat = np.minimum(np.maximum(flat * radius + centre, low), high)
        return flat.astype(self.dtype, copy=False).reshape(len(actions), *self.shape)

    def one_by_one(self, actions: Array) -> list[Any]:
        """Environments expect a plain int for Discrete, and an array for anything else."""
        if self.kind == "discrete" and not self.shape:
            return list(actions.tolist())
        return list(actions.astype(self.dtype, copy=False))


@dataclass(frozen=True)
class Spaces:
    observation: ObservationLayout
    action: ActionLayout

    def to_json(self) -> dict[str, Any]:
        leaves = [{"name": leaf.name, **asdict(leaf)} for leaf in self.observation.leaves]
        return {"observation": leaves, "action": asdict(self.action)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        def fields(part: Mapping[str, Any]) -> dict[str, Any]:
            return {
                k: tuple(v) if isinstance(v, list) else v for k, v in part.items() if k != "name"
            }

        leaves = tuple(Leaf(**fields(leaf)) for leaf in data["observation"])
        return cls(ObservationLayout(leaves), ActionLayout(**fields(data["action"])))
