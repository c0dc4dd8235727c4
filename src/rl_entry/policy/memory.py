"""What lies where in the `state` of a policy with memory."""

import math
from dataclasses import dataclass
from typing import Any

from rl_entry.spaces.layout import Leaf


@dataclass(frozen=True)
class StateLayout:
    """A state is [rows, n]: the frame stack if there is one, then the LSTM's state.

    The stack is a flag, 0 until the episode's first observation, and each leaf's latest raw values.
    """

    leaves: tuple[Leaf, ...]
    frames: int

    @property
    def stack_size(self) -> int:
        values = sum(math.prod(leaf.shape) for leaf in self.leaves)
        return 1 + self.frames * values if self.frames > 1 else 0

    def stacks(self, state: Any) -> dict[str, Any]:
        """By leaf: [rows, frames, ...], oldest first. It takes arrays and tensors alike."""
        stacks, start = {}, 1
        for leaf in self.leaves:
            end = start + self.frames * math.prod(leaf.shape)
            stacks[leaf.name] = state[:, start:end].reshape(-1, self.frames, *leaf.shape)
            start = end
        return stacks
