"""The Source: where a trainer gets its experience."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from rl_entry.data.sampler import Rollout, SampleRequest
from rl_entry.spaces.layout import Spaces

# Runs a policy's network on the learner's device. Takes the policy and its graph's inputs.
Inference = Callable[..., Any]


class Source(ABC):
    """Gives a `Batch` of named columns for each policy. The trainer does not know how."""

    spaces: Mapping[str, Spaces]  # by policy

    @abstractmethod
    def order(self, request: SampleRequest) -> None:
        """Ask for a rollout. Those that are ordered ahead are made while the trainer learns."""

    @abstractmethod
    def collect(self, infer: Inference | None = None) -> Rollout:
        """The oldest rollout on order. If its request has no weights, `infer` runs the networks."""

    @abstractmethod
    def close(self) -> None:
        """Give up what it holds. A later `collect` takes it up again."""
