"""The gradient of one minibatch. Arrays are [features, rows]."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from rl_entry.algorithms.accelerators.numpy_ppo.derivatives import Categorical, Gaussian
from rl_entry.algorithms.accelerators.numpy_ppo.network import Network
from rl_entry.algorithms.base import Minibatches
from rl_entry.algorithms.ppo import PPO
from rl_entry.envs.actions import Array
from rl_entry.policy.graph import MASKED


def accelerate(algorithm: PPO) -> Callable[[Minibatches], Iterator[None]]:
    return Gradient(algorithm).fill_each


class Gradient:
    def __init__(self, algorithm: PPO) -> None:
        self._algorithm, self._settings = algorithm, algorithm.settings.algorithm
        optimizer, self._layout = algorithm.optimizer, algorithm.spaces.action
        self._network = Network(
            {name: x.detach().numpy() for name, x in algorithm.network.named_parameters()},
            {name: x.numpy() for name, x in optimizer.named(optimizer.gradient).items()},
            algorithm.settings.model.fcnet_activation,
        )
        self._distribution = Gaussian if self._layout.values else Categorical

    def fill_each(self, minibatches: Minibatches) -> Iterator[None]:
        algorithm, settings = self._algorithm, self._settings
        self._clip = float(algorithm.scheduled.get("clip_param", settings.clip_param))
        self._entropy_coeff = float(
            algorithm.scheduled.get("entropy_coeff", settings.entropy_coeff)
        )
        self._kl_coeff = algorithm.coefficients()["kl_coeff"].item()
        columns = {
            name: np.ascontiguousarray(x.numpy().swapaxes(1, -1))
            for name, x in minibatches.items()
            if settings.use_kl_loss or name != "action_dist_inputs"
        }
        # A run that diverges is caught, and named, after the iteration.
        with np.errstate(all="ignore"):
            for minibatch in zip(*columns.values(), strict=True):
                self._fill(dict(zip(columns, minibatch, strict=True)))
                yield None

    def _fill(self, batch: Mapping[str, Array]) -> None:
        settings, network, advantages = self._settings, self._network, batch["advantages"]
        share = 1 / len(advantages)  # of each row in the mean
        outputs, log_std = network.policy(batch["obs"])
        if "mask" in batch:
            outputs = np.where(batch["mask"], outputs, np.float32(MASKED))
        policy = self._distribution(outputs, log_std, self._layout)
        ratio = np.exp(policy.log_probability(batch["actions"]) - batch["action_logp"])
        clipped = np.minimum(np.maximum(ratio, 1 - self._clip), 1 + self._clip)
        gain = advantages * ratio
        if settings.use_kl_loss:
            policy.compare_with(batch["action_dist_inputs"])

        error = network.values(batch["obs"]) - batch["value_targets"]
        at_values = error * (share * 2 * settings.vf_loss_coeff)
        if settings.vf_clip_param is not None:
            at_values *= error * error <= settings.vf_clip_param
        at_outputs, at_log_std = policy.backward(
            log_probability=-share * gain * (gain <= advantages * clipped),
            entropy=-self._entropy_coeff * share if self._entropy_coeff else None,
            kl=self._kl_coeff * share if settings.use_kl_loss else None,
        )
        network.backward(at_outputs, at_log_std, at_values)
