"""How one policy's arrays are named, in memory and in checkpoints."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from rl_entry.spaces.actions import Array

Arrays = dict[str, Array]
_Value = TypeVar("_Value")

NETWORK = "network/"  # then the name of a parameter or buffer in RLlib's module
PREPROCESSING = "preprocessing/"  # what the graph standardises observations by
OPTIMIZER = "optimizer/"
NORMALIZER = "normalizer/"  # the moments of the observations
RETURNS = "returns/"  # the moments of the discounted returns
PENALTY = "penalty/"  # the multipliers of the constraints, and the moments behind them
CHECK = "check/"  # inputs, and the outputs that torch gave for them
CHECK_IS_EXACT = "check_is_exact"  # present if those outputs were not rounded by a GPU's TF32
GRAPH = "graph"  # the bytes of an ONNX graph that takes the weights as inputs


@dataclass(frozen=True)
class Drawing:
    """How a policy draws its actions, where it does not take the most likely ones."""

    kind: str  # an algorithm's `exploration`
    epsilon: float


@dataclass(frozen=True)
class Snapshot:
    """Every policy's arrays at one moment of training."""

    policies: Mapping[str, Arrays]
    iteration: int
    env_steps: int
    drawing: Drawing | None = None  # if it is scored and exported with drawn actions


def under(prefix: str, arrays: Mapping[str, _Value]) -> dict[str, _Value]:
    """The arrays whose names start with the prefix, by the rest of their names."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def prefixed(prefix: str, arrays: Mapping[str, _Value]) -> dict[str, _Value]:
    """The same arrays, with the prefix before each name."""
    return {prefix + name: array for name, array in arrays.items()}
