"""How likely the logging policy was to take an action: as the log says, or else as fitted."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from rl_entry.estimation.regression import NetworkInputs, fitted
from rl_entry.models.policy_module import masked
from rl_entry.spaces.actions import Array

RARE = 0.005  # an action that is less likely than this counts as never taken
_CELLS = 12  # that the range of a continuous action is cut into, over all of its values
_SURE = 0.999
# A deterministic rule is never fitted exactly. It is taken for one if its actions are this
# predictable.
_PREDICTABLE_CHOICES, _PREDICTABLE_VALUES = 0.98, 0.93
_UPDATES = 1500


class LoggingPolicy:
    """Two continuous values count as the same action if they lie in one cell of their range."""

    def __init__(self, inputs: NetworkInputs) -> None:
        self._inputs, self._log = inputs, inputs.log
        layout = self._log.spaces.action
        self._choices = len(layout.sizes)
        self._cells = max(round(_CELLS ** (1 / max(layout.values, 1))), 3)
        self._sizes = [*layout.sizes, *[self._cells] * layout.values]
        values = self._log.action[inputs.rows, self._choices :]
        self._low, self._high = values.min(axis=0), values.max(axis=0)
        radii = [leaf.centre_and_radius[1] for leaf in layout.leaves if leaf.kind == "box"]
        widths = (self._high - self._low) / self._cells * np.concatenate([[], *radii])
        self._cell_volume = float(widths[widths > 0].prod())  # in the log's own units

    @property
    def is_fitted(self) -> bool:
        return self._log.probability is None

    def weights(self, rows: Array, actions: Array) -> Array:
        """For a policy that takes these actions: 1 / probability where the log agrees, else 0."""
        agrees = (self._indices(actions) == self._indices(self._log.action[rows])).all(axis=1)
        return np.asarray(agrees / self.of_logged(rows))

    def of_logged(self, rows: Array) -> Array:
        """The probability of each row's own action."""
        if self._log.probability is None:
            return self._fitted(rows, self._log.action[rows]).prod(axis=1).clip(RARE / 5)  # type: ignore[no-any-return]
        return np.asarray(self._log.probability[rows].astype(float) * self._cell_volume)

    def never_takes(self, rows: Array, actions: Array) -> Array:
        """For each row: whether the logging policy is known to all but never take this action."""
        if self._log.probability is None or len(self._sizes) > self._choices:
            return np.asarray((self._fitted(rows, actions) < RARE).any(axis=1))
        differs = (actions != self._log.action[rows]).any(axis=1)
        return np.asarray(differs & (self._log.probability[rows] >= _SURE))

    def is_deterministic(self, rows: Array) -> bool:
        """Whether it all but always took the one action that the observation foretold."""
        has_values = len(self._sizes) > self._choices
        if self._log.probability is not None and not has_values:
            is_sure = np.abs(self._log.probability[rows] - 1) <= 1 - _SURE
            return bool(is_sure.mean() >= _PREDICTABLE_CHOICES)
        is_predicted = (self._fitted(rows, self._log.action[rows]) > 0.5).all(axis=1)
        enough = _PREDICTABLE_VALUES if has_values else _PREDICTABLE_CHOICES
        return bool(is_predicted.mean() >= enough)

    def _indices(self, actions: Array) -> Array:
        """The option of each choice, and then the cell of each continuous value."""
        shares = (actions[:, self._choices :] - self._low) / (self._high - self._low + 1e-12)
        cells = (shares * self._cells).clip(0, self._cells - 1)
        return np.hstack([actions[:, : self._choices], cells]).astype(np.int64)

    def _fitted(self, rows: Array, actions: Array) -> Array:
        """The fitted probability of each part of these actions, as [rows, choices + values]."""
        indices, network = torch.from_numpy(self._indices(actions)), self._network

        def probabilities(part: slice) -> Tensor:
            logits = network(self._inputs.observed(rows[part]))
            return self._log_probabilities(logits, indices[part], self._mask(rows[part])).exp()

        return self._inputs.in_parts(rows, probabilities)

    @cached_property
    def _network(self) -> nn.Sequential:
        rows, parts = self._inputs.rows, len(self._sizes)
        targets = torch.from_numpy(self._indices(self._log.action[rows])).short()
        if (mask := self._mask(rows)) is not None:
            targets = torch.cat([targets, mask], 1)

        def loss(logits: Tensor, drawn: Tensor) -> Tensor:
            legal = None if mask is None else drawn[:, parts:].bool()
            return -self._log_probabilities(logits, drawn[:, :parts].long(), legal).mean()

        return fitted(self._inputs.observed(rows), targets, sum(self._sizes), loss, _UPDATES)

    def _mask(self, rows: Array) -> Tensor | None:
        return None if self._log.mask is None else torch.from_numpy(self._log.mask[rows])

    def _log_probabilities(self, logits: Tensor, indices: Tensor, mask: Tensor | None) -> Tensor:
        # The factor lets a sharp rule be fitted in few updates.
        blocks = masked(math.sqrt(len(logits[0]) + 8) * logits, mask).split(self._sizes, 1)
        by_part = [
            block.log_softmax(1).gather(1, indices[:, part, None])
            for part, block in enumerate(blocks)
        ]
        return torch.cat(by_part, 1)
