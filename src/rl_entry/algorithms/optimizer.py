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
    """A step is then one call, where torch's optimiser makes ten for each tensor.

    A test compares it with torch's, and its clipping with RLlib's.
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
        """Each group's gradient is clipped by itself."""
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
        self._parts = self.gradient.split(sizes if clip else [sum(sizes)])

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of a tensor that is laid out like the parameters."""
        parts = flat.split([tensor.numel() for tensor in self.parameters.values()])
        pairs = zip(self.parameters.items(), parts, strict=True)
        return {name: part.view(tensor.shape) for (name, tensor), part in pairs}

    def step(self, lr: float) -> None:
        """Takes a step along `gradient`, which the caller has filled in."""
        for part in self._parts:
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
        first, second = self._moments
        torch._fused_adam_(
            [self._flat],
            [self.gradient],
            [first],
            [second],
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
        return bool(self._flat.isfinite().all())

    def arrays(self) -> Arrays:
        """Under the names of the state of torch's Adam."""
        arrays = {
            f"{name}/step": np.array([self._steps.item()], np.float32) for name in self.parameters
        }
        return arrays | {name: copied(view) for name, view in self._views().items()}

    def load(self, arrays: Mapping[str, Array]) -> None:
        if steps := [x.item() for name, x in arrays.items() if name.endswith("/step")]:
            self._steps.fill_(steps[0])
        load_into(self._views(), arrays)

    def _views(self) -> dict[str, Tensor]:
        return {
            f"{name}/{moment}": view
            for moment, flat in zip(_MOMENTS, self._moments, strict=True)
            for name, view in self.named(flat).items()
        }


def copied(tensor: Tensor) -> Array:
    return np.array(tensor.numpy(force=True), ndmin=1)


@torch.no_grad()
def load_into(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> None:
    """A tensor with no array stays as it is."""
    for name, tensor in tensors.items():
        if name in arrays:
            tensor.copy_(torch.tensor(arrays[name]).reshape(tensor.shape))
