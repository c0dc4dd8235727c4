"""Adam over one flat array that holds all of a policy's parameters."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from rl_entry.policy.weights import Arrays
from rl_entry.spaces.actions import Array

_MOMENTS = ("exp_avg", "exp_avg_sq")


class FlatAdam:
    """Adam with gradient clipping, which moves the parameters into one array and steps that.

    A step is then one call, where torch's optimiser makes ten for each tensor. A test compares it
    with torch's, and its clipping with RLlib's.
    """

    def __init__(
        self,
        groups: Sequence[Mapping[str, Tensor]],
        epsilon: float,
        clip: float | None,
        clip_by: str,
        *,
        skips_nan: bool,
    ) -> None:
        """Take over the parameters of the groups, each of which becomes a view of the one array.

        `clip_by` is RLlib's: `global_norm` limits each group's gradient, `norm` each tensor's, and
        `value` each number. A gradient's NaN or infinite numbers count as 0, unless `skips_nan`
        asks to leave out the whole step.
        """
        self.parameters = {name: tensor for group in groups for name, tensor in group.items()}
        self._epsilon = epsilon
        self._clip = clip
        self._clip_by = clip_by
        self._skips_nan = skips_nan
        self._flat = torch.cat([tensor.detach().reshape(-1) for tensor in self.parameters.values()])
        for tensor, view in zip(
            self.parameters.values(), self.named(self._flat).values(), strict=True
        ):
            tensor.data = view
        self.gradient = torch.zeros_like(self._flat)
        self._moments = [torch.zeros_like(self._flat) for _ in _MOMENTS]
        self._steps = self._flat.new_zeros(())
        sizes = [sum(tensor.numel() for tensor in group.values()) for group in groups]
        if clip_by == "norm":
            sizes = [tensor.numel() for tensor in self.parameters.values()]
        self._clipped_parts = self.gradient.split(sizes if clip else [sum(sizes)])

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Split a flat tensor, such as the gradient, into a view for each parameter."""
        parts = flat.split([tensor.numel() for tensor in self.parameters.values()])
        pairs = zip(self.parameters.items(), parts, strict=True)
        return {name: part.view(tensor.shape) for (name, tensor), part in pairs}

    def step(self, lr: float) -> None:
        """Take a step along `gradient`, which the caller has filled in."""
        for part in self._clipped_parts:
            norm = math.sqrt(part.dot(part).item())
            if not math.isfinite(norm):
                if self._skips_nan:
                    return
                norm = part.nan_to_num_(0, 0, 0).double().norm().item()
            if self._clip and self._clip_by == "value":
                part.clamp_(-self._clip, self._clip)
            elif self._clip and norm > self._clip:
                part.mul_(self._clip / (norm + 1e-6))
        self._steps += 1
        first_moment, second_moment = self._moments
        torch._fused_adam_(
            [self._flat],
            [self.gradient],
            [first_moment],
            [second_moment],
            [],
            [self._steps],
            lr=lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._epsilon,
            amsgrad=False,
            maximize=False,
        )

    @property
    def is_finite(self) -> bool:
        """Whether no parameter is NaN or infinite."""
        return bool(self._flat.isfinite().all())

    def arrays(self) -> Arrays:
        """Copy out the optimiser's state, under the names that torch's Adam uses."""
        arrays = {
            f"{name}/step": np.array([self._steps.item()], np.float32) for name in self.parameters
        }
        return arrays | {name: copied(view) for name, view in self._moment_views().items()}

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Take a stored state. Whatever is absent from it stays as it is."""
        if steps := [array.item() for name, array in arrays.items() if name.endswith("/step")]:
            self._steps.fill_(steps[0])
        load_into(self._moment_views(), arrays)

    def _moment_views(self) -> dict[str, Tensor]:
        return {
            f"{name}/{moment}": view
            for moment, flat in zip(_MOMENTS, self._moments, strict=True)
            for name, view in self.named(flat).items()
        }


def copied(tensor: Tensor) -> Array:
    """Copy a tensor, from any device, into an array of at least one dimension."""
    return np.array(tensor.numpy(force=True), ndmin=1)


@torch.no_grad()
def load_into(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> None:
    """Copy each array into the tensor of its name. A tensor with no array stays as it is."""
    for name, tensor in tensors.items():
        if name in arrays:
            tensor.copy_(torch.tensor(arrays[name]).reshape(tensor.shape))
