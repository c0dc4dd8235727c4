"""How one policy's arrays are named, in memory and in checkpoints of format 1."""

import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

import numpy as np

from rl_entry.envs.features import Moments
from rl_entry.envs.layout import Array

Arrays = dict[str, Array]
_Value = TypeVar("_Value")

NETWORK = "network/"  # then the parameter's name in RLlib's module
OPTIMIZER = "optimizer/"
NORMALIZER = "normalizer/"
CHECK = "check/"  # raw inputs, and the `action` that RLlib's module chose for them

# Each algorithm's module has just one of the encoders and one of the heads.
_ACTOR_PARTS = (
    ("encoder.actor_encoder.", "encoder.encoder.", "encoder.net.", "pi_encoder."),
    ("pi.", "af."),
)


def under(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def prefixed(prefix: str, arrays: Mapping[str, _Value]) -> dict[str, _Value]:
    return {prefix + name: array for name, array in arrays.items()}


def layers_under(prefixes: tuple[str, ...], names: Iterable[str]) -> list[str]:
    """The layers of one part of a module, from input to output."""
    layers = [
        name.removesuffix(".weight")
        for name in names
        if name.startswith(prefixes) and name.endswith(".weight")
    ]
    return sorted(layers, key=lambda layer: [int(n) for n in re.findall(r"\d+", layer)])


def actor_layers(names: Iterable[str]) -> list[str]:
    names = list(names)
    return [layer for part in _ACTOR_PARTS for layer in layers_under(part, names)]


def moments_to_arrays(moments: Moments) -> Arrays:
    count = np.array([moments.count], np.float64)
    return prefixed(NORMALIZER, {"count": count, "mean": moments.mean, "squares": moments.squares})


def moments_from_arrays(arrays: Mapping[str, Array]) -> Moments | None:
    stored = under(NORMALIZER, arrays)
    return Moments(stored["count"].item(), stored["mean"], stored["squares"]) if stored else None
