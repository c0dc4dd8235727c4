"""What lies where in the `state` of a policy with memory."""

import math
from dataclasses import dataclass
from typing import Any

from rl_entry.spaces.layout import Leaf


@dataclass(frozen=True)
class StateLayout:
    """Finds the frame stack within a policy's state.

    A state is [rows, n]: the frame stack if there is one, then the LSTM's state. The stack starts
    with a flag, which is 0 until the episode's first observation. The latest raw values of each
    leaf follow.
    """

    leaves: tuple[Leaf, ...]
    frames: int

    @property
    def stack_size(self) -> int:
        """The number of values that the stack and its flag take up."""
        values = sum(math.prod(leaf.shape) for leaf in self.leaves)
        return 1 + self.frames * values if self.frames > 1 else 0

    def stacks(self, state: Any) -> dict[str, Any]:
        """Each leaf's frames as [rows, frames, ...], oldest first, from an array or a tensor."""
        stacks, start = {}, 1
        for leaf in self.leaves:
            end = start + self.frames * math.prod(leaf.shape)
            stacks[leaf.name] = state[:, start:end].reshape(-1, self.frames, *leaf.shape)
            start = end
        return stacks
