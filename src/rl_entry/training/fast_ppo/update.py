"""One policy's PPO update: RLlib's loss, its gradient by hand, and torch's Adam."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rl_entry.config.schema import PPO
from rl_entry.envs.layout import ActionLayout, Array
from rl_entry.policy.weights import Arrays
from rl_entry.training.fast_ppo.distributions import distribution_for
from rl_entry.training.fast_ppo.network import LOG_STD, Network
from rl_entry.training.fast_ppo.rollouts import Rollout

ROWS_AT_ONCE = 2048  # of a whole batch, so that the hidden layers stay in the CPU's cache


class Batch(NamedTuple):
    """Every array has the rows as its last axis."""

    observations: Array
    actions: Array
    old_distribution: Array
    old_log_probability: Array
    advantages: Array
    value_targets: Array
    is_step: Array


class Adam:
    BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8

    def __init__(self, network: Network) -> None:
        self._network, self._steps = network, 0
        self._moments = {name: np.zeros_like(network.flat) for name in ("exp_avg", "exp_avg_sq")}

    def step(self, lr: float) -> None:
        gradient, (mean, square) = self._network.flat_gradient, self._moments.values()
        self._steps += 1
        mean += (1 - self.BETA_1) * (gradient - mean)
        square += (1 - self.BETA_2) * (gradient * gradient - square)
        correction = math.sqrt(1 - self.BETA_2**self._steps)
        size = lr * correction / (1 - self.BETA_1**self._steps)
        self._network.flat -= size * mean / (np.sqrt(square) + self.EPSILON * correction)

    def arrays(self) -> Arrays:
        """Under the names of torch's state, so that either path continues the other's."""
        return {
            f"{name}/step": np.array([self._steps], np.float32) for name in self._network.weights
        } | {name: view.copy() for name, view in self._views().items()}

    def load(self, arrays: Mapping[str, Array]) -> None:
        if arrays:
            self._steps = int(
                next(x for name, x in arrays.items() if name.endswith("/step")).item()
            )
            for name, view in self._views().items():
                view[...] = arrays[name]

    def _views(self) -> Arrays:
        return {
            f"{name}/{part}": view
            for part, flat in self._moments.items()
            for name, view in self._network.named(flat).items()
        }


class Update:
    def __init__(self, network: Network, layout: ActionLayout, settings: PPO) -> None:
        self.network, self.adam = network, Adam(network)
        self._layout, self._settings = layout, settings
        self._distribution = distribution_for(layout)
        self.holds_log_std = False

    def batch(self, rollout: Rollout) -> Batch:
        observations, actions = rollout.observations.T, rollout.actions.T
        recorded = rollout.distribution_inputs.T
        parts = []
        for start in range(0, len(rollout.rewards), ROWS_AT_ONCE):
            rows = slice(start, start + ROWS_AT_ONCE)
            present = self.network.policy(observations[:, rows])
            outputs, log_std = (recorded[:, rows], None) if len(recorded) else present
            old = self._distribution(outputs, log_std, self._layout)
            log_probability = old.log_probability(actions[:, rows])
            parts.append(
                (old.stored(), log_probability, self.network.values(observations[:, rows]))
            )
        stored, log_probability, values = (
            np.concatenate(x, axis=-1) for x in zip(*parts, strict=True)
        )
        log_probability[~rollout.is_step] = np.inf  # a ratio of 0 there, which cannot overflow
        advantages, targets = rollout.advantages(
            values, self._settings.gamma, self._settings.lambda_
        )
        is_step = rollout.is_step.astype(np.float32)
        return Batch(observations, actions, stored, log_probability, advantages, targets, is_step)

    def minibatches(self, batch: Batch) -> Iterator[Batch]:
        """RLlib's endless order: once as sampled, then shuffled anew each time it wraps round."""
        size, lines = self._settings.minibatch_size, [np.atleast_2d(column) for column in batch]
        edges = np.cumsum([0, *map(len, lines)]).tolist()
        places = [
            slice(start, end) if column.ndim == 2 else start
            for column, start, end in zip(batch, edges, edges[1:], strict=False)
        ]
        table, start = np.ascontiguousarray(np.concatenate(lines)), 0
        while True:
            pieces, end = [], start + size
            while end >= table.shape[1]:
                pieces.append(table[:, start:])
                start, end = 0, end - table.shape[1]
                if self._settings.num_epochs > 1:
                    table = table.take(np.random.permutation(table.shape[1]), axis=1)
            rows = table[:, start:end]
            rows, start = np.concatenate([*pieces, rows], axis=1) if pieces else rows, end
            yield Batch(*[rows[place] for place in places])

    def gradient(self, batch: Batch, kl_coeff: float, *, measure: bool = True) -> dict[str, float]:
        """Fills in the network's gradient. Returns the loss's terms, if asked to `measure` them."""
        settings, network = self._settings, self.network
        share = batch.is_step / max(float(batch.is_step.sum()), 1.0)  # of each row in the mean
        policy = self._distribution(*network.policy(batch.observations), self._layout)
        ratio = np.exp(policy.log_probability(batch.actions) - batch.old_log_probability)
        clipped = np.minimum(np.maximum(ratio, 1 - settings.clip_param), 1 + settings.clip_param)
        gain, clipped_gain = batch.advantages * ratio, batch.advantages * clipped
        kl: Any = policy.kl_from(batch.old_distribution) if settings.use_kl_loss else 0.0

        error = network.values(batch.observations) - batch.value_targets
        at_values = error * (share * (2 * settings.vf_loss_coeff))
        if settings.vf_clip_param is not None:
            at_values *= error * error <= settings.vf_clip_param
        at_outputs, at_log_std = policy.backward(
            log_probability=-share * gain * (gain <= clipped_gain),
            entropy=-settings.entropy_coeff * share if settings.entropy_coeff else None,
            kl=kl_coeff * share if settings.use_kl_loss else None,
        )
        network.backward(at_outputs, at_log_std, at_values)
        if self.holds_log_std:
            network.gradients[LOG_STD][:] = 0
        if not measure:
            return {}
        terms = {
            "policy_loss": -np.minimum(gain, clipped_gain),
            "vf_loss": np.minimum(error * error, settings.vf_clip_param or np.inf),
            "entropy": policy.entropy(),
            "kl": kl,
        }
        return {name: float((share * values).sum()) for name, values in terms.items()}

    def apply(self, lr: float) -> None:
        gradient, limit = self.network.flat_gradient, self._settings.grad_clip
        if limit is not None and (norm := math.sqrt(gradient @ gradient) + 1e-6) > limit:
            gradient *= limit / norm
        self.adam.step(lr)
