"""The slow copies of networks that an algorithm bootstraps from."""

from typing import Any

import torch
from torch import Tensor


class TargetNetworks:
    """Those of one of RLlib's modules."""

    def __init__(self, module: Any) -> None:
        # Pairs of a main network's tensor and its target network's.
        self._weights: list[tuple[Tensor, Tensor]] = []
        self._buffers: list[tuple[Tensor, Tensor]] = []
        for main, target in module.get_target_network_pairs():
            self._weights += zip(main.parameters(), target.parameters(), strict=True)
            self._buffers += zip(main.buffers(), target.buffers(), strict=True)

    @torch.no_grad()
    def sync(self, tau: float) -> None:
        """Move the target weights `tau` of the way. Buffers, such as BatchNorm's, are copied."""
        for main, target in self._weights:
            target.lerp_(main, tau)
        for main, target in self._buffers:
            target.copy_(main)
