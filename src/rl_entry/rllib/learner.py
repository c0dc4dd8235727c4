"""RLlib's learners, with all their state as named arrays and their schedules set from outside."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.learner.utils import update_target_network

from rl_entry.envs.layout import Array
from rl_entry.policy.weights import NETWORK, OPTIMIZER, Arrays, prefixed, under

PPO_LOSSES = {
    "policy_loss": "policy_loss",
    "vf_loss": "vf_loss",
    "entropy": "entropy",
    "kl": "mean_kl_loss",
}

Losses = dict[str, dict[str, float]]  # by module


def _copied(tensor: torch.Tensor) -> Array:
    return np.array(tensor.numpy(force=True), ndmin=1)


def stop_switching_modes(module: Any) -> None:
    """RLlib walks every layer twice a call to do so, and ours act alike in training and not."""
    module.train = lambda mode=True: module


class PortableLearner(TorchLearner):
    def set_learning_rate(self, lr: float) -> None:
        for module_id in self.module.keys():  # noqa: SIM118 (it cannot be iterated)
            for _, optimizer in self.get_optimizers_for_module(module_id):
                for group in optimizer.param_groups:
                    group["lr"] = lr

    def parameters_of(self, module_id: str) -> dict[str, torch.Tensor]:
        module: Any = self.module[module_id]
        return dict(module.named_parameters())

    def coefficients(self, module_id: str) -> dict[str, torch.Tensor]:
        """What adapts in training outside the network. RLlib's own checkpoints lose these."""
        return {}

    def arrays(self, module_id: str) -> Arrays:
        tensors = prefixed(NETWORK, self.parameters_of(module_id)) | self.coefficients(module_id)
        arrays = {name: _copied(tensor) for name, tensor in tensors.items()}
        return arrays | prefixed(OPTIMIZER, self.adam_arrays(module_id))

    @torch.no_grad()
    def load_arrays(self, module_id: str, arrays: Mapping[str, Array]) -> None:
        """Whatever is absent stays as it is."""
        tensors = prefixed(NETWORK, self.parameters_of(module_id)) | self.coefficients(module_id)
        for name, tensor in tensors.items():
            if name in arrays:
                tensor.copy_(torch.tensor(arrays[name]).reshape(tensor.shape))
        self.load_adam_arrays(module_id, under(OPTIMIZER, arrays))

    def adam_arrays(self, module_id: str) -> Arrays:
        return {
            f"{name}/{part}": _copied(value)
            for name, parameter, optimizer in self._optimized(module_id)
            for part, value in optimizer.state.get(parameter, {}).items()
        }

    def load_adam_arrays(self, module_id: str, arrays: Mapping[str, Array]) -> None:
        for name, parameter, optimizer in self._optimized(module_id):
            if stored := under(f"{name}/", arrays):
                is_fused = optimizer.param_groups[0]["fused"]
                step = torch.tensor(
                    stored.pop("step").item(), device=parameter.device if is_fused else "cpu"
                )
                moments = {k: torch.tensor(v, device=parameter.device) for k, v in stored.items()}
                optimizer.state[parameter] = {"step": step, **moments}

    def _optimized(self, module_id: str) -> Iterator[tuple[str, torch.Tensor, Any]]:
        named = self.parameters_of(module_id) | self.coefficients(module_id)
        names = {id(tensor): name for name, tensor in named.items()}
        for _, optimizer in self.get_optimizers_for_module(module_id):
            for parameter in optimizer.param_groups[0]["params"]:
                yield names[id(parameter)], parameter, optimizer


class PPOLearner(PortableLearner, PPOTorchLearner):
    def coefficients(self, module_id: str) -> dict[str, torch.Tensor]:
        return {"kl_coeff": self.curr_kl_coeffs_per_module[module_id]}  # type: ignore[dict-item]

    def hold_log_std(self, module_id: str) -> None:
        """It follows a schedule, so it gets no gradient, and no share of the gradient's norm."""
        self.parameters_of(module_id)["pi.log_std"].register_hook(torch.zeros_like)

    def learn(self, experience: Sequence[Any]) -> Losses:
        config: Any = self.config
        results: Any = self.update(
            episodes=[episode for episodes in experience for episode in episodes],
            num_epochs=config.num_epochs,
            minibatch_size=config.minibatch_size,
            shuffle_batch_per_epoch=config.shuffle_batch_per_epoch,
        )
        return {
            module_id: {ours: float(logged[name].peek()) for ours, name in PPO_LOSSES.items()}
            for module_id, logged in results.items()
            if "policy_loss" in logged
        }


class OffPolicyLearner(PortableLearner):
    def build(self) -> None:
        super().build()
        for module_id, module in self.module.items():
            stop_switching_modes(module)
            for _, optimizer in self.get_optimizers_for_module(module_id):
                optimizer.param_groups[0]["fused"] = True  # one kernel, not ten for each tensor

    def learn(self, batches: Mapping[str, Arrays]) -> Losses:
        """One gradient step. `update` would spend more on its bookkeeping than on the step."""
        batch: Any = {
            module_id: {
                name: torch.from_numpy(column).to(self.device)
                for name, column in {**rows, "weights": np.ones_like(rows["rewards"])}.items()
            }
            for module_id, rows in batches.items()
        }
        losses: Any = self.compute_losses(fwd_out=self.module.forward_train(batch), batch=batch)
        self.apply_gradients(self.postprocess_gradients(self.compute_gradients(losses)))
        return {module_id: {"loss": loss.item()} for module_id, loss in losses.items()}

    def sync_targets(self, module_id: str) -> None:
        module: Any = self.module[module_id]
        for main, target in module.get_target_network_pairs():
            update_target_network(main_net=main, target_net=target, tau=self.config.tau)  # type: ignore[attr-defined]


class DQNLearner(OffPolicyLearner, DQNTorchLearner):
    pass


class SACLearner(OffPolicyLearner, SACTorchLearner):  # type: ignore[misc]
    def coefficients(self, module_id: str) -> dict[str, torch.Tensor]:
        return {"log_alpha": self.curr_log_alpha[module_id]}  # type: ignore[dict-item]
