"""RLlib's module in NumPy, on the very memory of its torch parameters.

Arrays are [features, rows] throughout: a narrow output is then a few long, contiguous lines.
"""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from rl_entry.algorithms.ppo import LOG_STD
from rl_entry.envs.actions import Array
from rl_entry.policy.weights import Arrays

_ACTOR = ("encoder.actor_encoder.", "encoder.encoder.")
_CRITIC = ("encoder.critic_encoder.",)


class Layers:
    """Linear layers in a row. `forward` keeps what `backward` needs."""

    def __init__(
        self, names: list[str], weights: Arrays, gradients: Arrays, activation: str
    ) -> None:
        self._layers = [
            (
                weights[f"{n}.weight"],
                weights[f"{n}.bias"][:, None],
                gradients[f"{n}.weight"],
                gradients[f"{n}.bias"],
            )
            for n in names
        ]
        self._activation = activation

    def forward(self, x: Array) -> Array:
        self._values = [x]
        for weight, bias, _, _ in self._layers:
            x = weight @ x
            x += bias
            if self._activation == "tanh":
                np.tanh(x, out=x)
            elif self._activation == "relu":
                np.maximum(x, 0, out=x)
            elif self._activation == "elu":
                x = np.maximum(x, 0) + np.expm1(np.minimum(x, 0))
            self._values.append(x)
        return x

    def backward(self, gradient: Array, *, to_input: bool = False) -> Array:
        """Takes the gradient at the output, which it overwrites, and fills in the weights'."""
        ones = np.ones(gradient.shape[1], np.float32)
        for index in reversed(range(len(self._layers))):
            weight, _, weight_gradient, bias_gradient = self._layers[index]
            y = self._values[index + 1]
            if self._activation == "tanh":
                gradient *= 1 - y * y
            elif self._activation == "relu":
                gradient *= y > 0
            elif self._activation == "elu":
                gradient *= np.minimum(y, 0) + 1
            np.matmul(gradient, self._values[index].T, out=weight_gradient)
            np.matmul(gradient, ones, out=bias_gradient)
            if index or to_input:
                # For a single output this is an outer product, at which matmul is very slow.
                gradient = np.dot(weight.T, gradient)
        return gradient


class Network:
    """Its gradients are written straight into the optimiser's."""

    def __init__(self, weights: Arrays, gradients: Arrays, activation: str) -> None:
        self.gradients = gradients

        def part(prefixes: tuple[str, ...], activation: str = "linear") -> Layers:
            return Layers(_layers_under(prefixes, weights), weights, gradients, activation)

        self._actor, self._pi, self._vf = part(_ACTOR, activation), part(("pi.",)), part(("vf.",))
        self._critic = part(_CRITIC, activation) if _layers_under(_CRITIC, weights) else None
        self._log_std = weights[LOG_STD][:, None] if LOG_STD in weights else None

    def policy(self, observations: Array) -> tuple[Array, Array | None]:
        """The policy head's outputs, and the log deviations where they are free parameters."""
        self._latent = self._actor.forward(observations)
        return self._pi.forward(self._latent), self._log_std

    def values(self, observations: Array) -> Array:
        """Follows `policy` on the same observations."""
        latent = self._critic.forward(observations) if self._critic else self._latent
        values: Array = self._vf.forward(latent)[0]
        return values

    def backward(self, outputs: Array, log_std: Any, values: Array) -> None:
        """Takes the loss's gradient at each thing that `policy` and `values` returned."""
        actor = self._pi.backward(outputs, to_input=True)
        critic = self._vf.backward(values[None], to_input=True)
        if self._critic:
            self._critic.backward(critic)
        else:
            actor += critic
        self._actor.backward(actor)
        if LOG_STD in self.gradients:  # not where it follows a schedule
            self.gradients[LOG_STD][:] = log_std


def _layers_under(prefixes: tuple[str, ...], names: Iterable[str]) -> list[str]:
    """The layers of one part of a module, from input to output."""
    layers = [
        n.removesuffix(".weight") for n in names if n.startswith(prefixes) and n.endswith(".weight")
    ]
    return sorted(layers, key=lambda layer: [int(n) for n in re.findall(r"\d+", layer)])
