"""A policy as one torch module: (observation, state, mask) -> (action, state)."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
import tree
from torch import Tensor, nn

from rl_entry.models.feedback import Feedback
from rl_entry.models.preprocessing import Preprocessing
from rl_entry.policy.feedback import REWARD
from rl_entry.policy.graph import MASKED
from rl_entry.policy.memory import StateLayout
from rl_entry.spaces.actions import ActionLeaf
from rl_entry.spaces.layout import Spaces

# Takes RLlib's batch. Returns the `action_dist_inputs`, and the `state_out` of an LSTM.
Inference = Callable[[dict[str, Any]], Mapping[str, Any]]


class PolicyOutputs(NamedTuple):
    actions: list[Tensor]  # for each leaf: the most likely, in the environment's own units
    state: Tensor | None  # to pass in at the next step, if the policy has memory
    distribution: Tensor  # the network's outputs, masked, from which a sampler draws


class PolicyModule(nn.Module):
    """Preprocessing, RLlib's module and the decoding of actions. Its export is what runners run."""

    def __init__(
        self,
        spaces: Spaces,
        preprocessing: Preprocessing,
        network: Any,
        infer: Inference,
        *,
        squashes: bool,
    ) -> None:
        """`squashes` says that continuous actions go through tanh, as SAC's do."""
        super().__init__()
        self.spaces, self.preprocessing, self.network = spaces, preprocessing, network
        self._infer, self._squashes = infer, squashes
        self._memory = StateLayout(spaces.features.leaves, preprocessing.layout.frames)
        self._lstm_state = network.get_initial_state()
        self._cells = [part.numel() for part in tree.flatten(self._lstm_state)]
        self._lstm_end = self._memory.stack_size + sum(self._cells)
        self.last_action_size = self.feedback.action_size if self.feedback else 0
        self.state_size = self._lstm_end + self.last_action_size

    @property
    def feedback(self) -> Feedback | None:
        """What gives the LSTM the last action or reward, if it sees either."""
        return getattr(self.network, "feedback", None)

    def forward(
        self, observation: Mapping[str, Tensor], state: Tensor | None, mask: Tensor | None
    ) -> PolicyOutputs:
        """Take one step for each row.

        A row of `state` holds the frame stack, if there is one, and then the LSTM's state. The
        stack begins with a flag that is 0 at an episode's start. If the LSTM sees the last action,
        that comes last. If it sees the last reward, that is given beside the observation's leaves.
        """
        if self.spaces.mask_leaves:
            parts = [observation[leaf.name] for leaf in self.spaces.mask_leaves]
            mask = torch.cat([part.reshape(part.size(0), -1) != 0 for part in parts], 1)
            mask = mask[:, self.spaces.mask_columns]
        remembered: list[Tensor] = []
        reward = observation.get(REWARD)
        if state is not None and self._memory.stack_size:
            observation = self._stacked(observation, state)
            remembered += [torch.ones_like(state[:, :1])]
            remembered += [stack.flatten(1) for stack in observation.values()]
        batch: dict[str, Any] = {"obs": self.preprocessing(observation)}
        if state is not None and self._lstm_state:
            if self.feedback:
                feedback = self.feedback(state[:, self._lstm_end :], reward)
                batch["obs"] = torch.cat([batch["obs"], feedback], 1)
            batch = {
                "obs": batch["obs"].unsqueeze(1),  # a sequence of one step
                "state_in": self.lstm_state(state[:, self._memory.stack_size : self._lstm_end]),
            }
        outputs = self._infer(batch)
        distribution = outputs["action_dist_inputs"]
        if self._lstm_state:
            distribution = distribution[:, 0]
            remembered += [part.flatten(1) for part in tree.flatten(outputs["state_out"])]
        distribution = masked(distribution, mask)
        actions = self._most_likely(distribution)
        if self.feedback and self.last_action_size:
            remembered.append(self.feedback.remembered(actions))
        next_state = torch.cat(remembered, 1) if remembered else None
        return PolicyOutputs(actions, next_state, distribution)

    def lstm_state(self, flat: Tensor) -> Any:
        """Nest flat LSTM states as RLlib's module takes them, with each part [rows, 1, cells]."""
        return _filled(self._lstm_state, iter(flat.unsqueeze(1).split(self._cells, 2)))

    def _stacked(self, observation: Mapping[str, Tensor], state: Tensor) -> dict[str, Tensor]:
        """Push the observation onto the stack. An episode's first one fills the whole stack."""
        stacks = {}
        for name, earlier in self._memory.stacks(state).items():
            frame = observation[name].float().unsqueeze(1)
            has_begun = state[:, 0].reshape(-1, *[1] * (frame.dim() - 1)) != 0
            stacks[name] = torch.cat([torch.where(has_begun, earlier[:, 1:], frame), frame], 1)
        return stacks

    def _most_likely(self, distribution: Tensor) -> list[Tensor]:
        """Decode the most likely action, as a tensor for each leaf of the action space."""
        layout, actions = self.spaces.action, []
        for leaf, columns in zip(layout.leaves, layout.columns, strict=True):
            if leaf.kind == "discrete":
                best = [distribution[:, block].argmax(1) for block in layout.blocks[columns]]
                values = torch.stack(best, 1) + distribution.new_tensor(
                    leaf.starts, dtype=torch.int64
                )
            else:
                start = layout.options + columns.start - len(layout.sizes)
                values = self._in_bounds(distribution[:, start : start + leaf.width], leaf)
            actions.append(values.reshape(-1, *leaf.shape))
        return actions

    def _in_bounds(self, means: Tensor, leaf: ActionLeaf) -> Tensor:
        """Scale the network's values from [-1, 1] to the leaf's bounds, and clip them there."""
        centre, radius, low, high = map(means.new_tensor, (*leaf.centre_and_radius, *leaf.bounds))
        means = means.tanh() if self._squashes else means
        values = torch.minimum(torch.maximum(means * radius + centre, low), high)
        return values.round().long() if leaf.is_whole else values


def _filled(form: Any, parts: Iterator[Tensor]) -> Any:
    """Undo `tree.flatten` for nested dicts, far faster than `tree` does."""
    if isinstance(form, dict):
        return {key: _filled(form[key], parts) for key in sorted(form)}
    return next(parts)


def masked(distribution: Tensor, mask: Tensor | None) -> Tensor:
    """Give illegal options a logit so low that they are never chosen.

    The mask covers the first columns, which are those of the discrete options.
    """
    if mask is None:
        return distribution
    options = int(mask.shape[-1])
    if options == distribution.shape[-1]:
        return torch.where(mask, distribution, MASKED)
    logits = torch.where(mask, distribution[..., :options], MASKED)
    return torch.cat([logits, distribution[..., options:]], -1)
