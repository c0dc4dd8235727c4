"""One policy's RLlib Learner, which holds its module and computes its loss."""

from collections.abc import Mapping
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID

from rl_entry.rllib import compat


class _LatestMetrics:
    """Keeps what the latest loss logged.

    It stands in for RLlib's metrics logger, which costs more than a small network's update.
    """

    def __init__(self) -> None:
        self.values: Mapping[str, Any] = {}

    def log_dict(self, values: Mapping[str, Any], **_: Any) -> None:
        self.values = values

    def log_value(self, *_: Any, **__: Any) -> None:
        pass


class PolicyLearner:
    """RLlib's Learner for a single module, without its optimisers or its training loop."""

    def __init__(self, config: Any, module_spec: Any, device: torch.device) -> None:
        compat.stay_on_loopback()
        self.rllib = compat.learner_without_optimizers(config, module_spec, device)
        self.rllib.metrics = _LatestMetrics()
        self.config, self.module = self.rllib.config, self.rllib.module[DEFAULT_MODULE_ID]
        # RLlib would set every layer's mode in each forward pass. That is slow, and it would train
        # the BatchNorm of target networks, and of passes that only measure.
        self.module.eval()
        self.module.train = lambda mode=True: self.module

    def loss(self, batch: Mapping[str, Any], outputs: Mapping[str, Any]) -> torch.Tensor:
        """Compute RLlib's loss, from a batch and what the module's `forward_train` made of it."""
        loss: torch.Tensor = self.rllib.compute_loss_for_module(
            module_id=DEFAULT_MODULE_ID, config=self.config, batch=batch, fwd_out=outputs
        )
        return loss

    @property
    def metrics(self) -> Mapping[str, Any]:
        """What the latest loss logged."""
        return self.rllib.metrics.values  # type: ignore[no-any-return]

    def entry_in(self, table: str) -> Any:
        """Return this policy's entry in an attribute that RLlib's learner keeps by module id."""
        return getattr(self.rllib, table)[DEFAULT_MODULE_ID]
