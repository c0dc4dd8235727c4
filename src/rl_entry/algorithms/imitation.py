"""Teach one policy's network to act as a rule does, and then let its algorithm take over gently.

The actor is fitted to the rule's actions on the states that it meets itself (DAgger, Ross et al.
2011), while the algorithm trains only the critic. After that the same loss is added to the
algorithm's own, with a weight that fades (as in kickstarting, Schmitt et al. 2018).
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
import tree
from torch import Tensor, nn

from rl_entry.algorithms.base import Algorithm, Minibatches
from rl_entry.algorithms.ppo import CRITIC_PARAMETERS, PPO
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.data.batch import Batch
from rl_entry.data.examples import count_of, sequences_in
from rl_entry.data.rule_labels import RULE_ACTION
from rl_entry.models.policy_module import masked
from rl_entry.policy.weights import Arrays
from rl_entry.spaces.actions import Array

ROWS, PICTURE_ROWS = 256, 64  # in a minibatch of examples
SMALL_NETWORK_LR, LARGE_NETWORK_LR, LARGE_NETWORK_WEIGHTS = 5e-3, 1e-3, 200_000
CRITIC_SWEEPS, CRITIC_EPOCHS = 8, 3  # PPO: value targets are made this often for each rollout
# Noise, where -1 to 1 spans an action's bounds. Presets' learning rates suit the usual and more.
LEAST_NOISE, USUAL_NOISE, MOST_NOISE = 0.002, 0.15, 0.3
NOISE_OVER_SPREAD = 0.75  # of the rule's own actions
OTHER_OPTIONS = 0.3  # how often PPO's copy draws a choice at random
Q_VALUE_MARGIN = 0.03  # DQN: the temperature at which its advantages are read as logits
_BEYOND_BOUND = 0.1, 5.0  # times the noise: how far a mean should lie beyond a rule's action on it
_ON_BOUND = 1 - 1e-5


class Imitator:
    """Fits one policy to examples of the rule, and restrains its algorithm's updates."""

    def __init__(self, algorithm: Algorithm, noise: Array | None) -> None:
        """`noise` is the standard deviation of each continuous value, once that is known."""
        self._algorithm, self._layout = algorithm, algorithm.spaces.action
        self._kind = ALGORITHMS[algorithm.settings.algorithm.name].exploration
        self._sets_noise = algorithm.settings.imitation.noise is not None
        self._noise_factor: float = algorithm.settings.imitation.noise or 1.0
        self.take({})
        self.noise = noise
        self.loss_weight = 1.0  # of the rule's loss, in the algorithm's updates
        self.actor_pace = 0.0  # the share of each of those updates that the actor takes
        boxes = [leaf.is_bounded for leaf in self._layout.leaves if leaf.kind == "box"]
        self._is_bounded = np.concatenate([np.zeros(0, bool), *boxes])
        self._actor = [x for name, x in algorithm.optimizer.parameters.items() if self._acts(name)]
        self._own_gradients = algorithm.gradients
        algorithm.gradients = self._restrained_gradients  # type: ignore[method-assign]

    def take(self, examples: Arrays) -> None:
        """Learn from these examples from now on. With none, the rule's loss is left out."""
        self.examples = examples
        if examples:
            values = self._rule_values()
            self._rules_mean: Array = values.mean(axis=0)
            self._spans: Array = np.ptp(values, axis=0)

    def warm_up(self, batch: Batch, env_steps: int) -> dict[str, float]:
        """Train only the critic on a rollout, and return figures for the metrics."""
        algorithm = self._algorithm
        if not isinstance(algorithm, PPO):
            return algorithm.learn(batch, env_steps)
        algorithm.observe(batch)
        if not algorithm.learner.config.use_critic:
            return {}
        for _ in range(1 if algorithm.settings.smoke_test else CRITIC_SWEEPS):
            losses = self._gradients_of(algorithm.value_losses(batch, CRITIC_EPOCHS))
            loss = algorithm.descend_along(self._paced(losses, 0.0))
        return {"vf_loss": float(loss)}

    def fit(self, updates: int, *, is_final: bool) -> None:
        """Fit the actor to the examples, with a learning rate that falls to zero.

        The algorithm's optimiser starts afresh for that, and then gets its own state back. After
        the final fit it starts afresh again: its moments are of an actor that has not yet learned.
        """
        algorithm, optimizer = self._algorithm, self._algorithm.optimizer
        is_large = len(optimizer.gradient) > LARGE_NETWORK_WEIGHTS or self._has_pictures
        peak = LARGE_NETWORK_LR if is_large else SMALL_NETWORK_LR
        is_first, self.noise = self.noise is None, self._noise_for(self._rule_values())
        if is_first and self._layout.values:
            self._start_at_rules_mean()
        self._set_noise()

        def losses() -> Iterator[Tensor]:
            for done in range(updates):
                algorithm.lr = peak * min((done + 1) / 20, 1) * (1 - done / updates)
                yield self._loss(refreshes_states=True)

        state, lr = optimizer.arrays(), algorithm.lr
        blank = {name: np.zeros_like(array) for name, array in state.items()}
        optimizer.load(blank)
        algorithm.descend_along(self._paced(self._gradients_of(losses()), 1.0))
        optimizer.load(blank if is_final else state)
        algorithm.lr = lr
        self._set_noise()

    def disagreement(self, batch: Batch) -> float:
        """How far the policy that collected a rollout was from the rule, from 0 to about 1.

        That is the mean over its choices and values: for a choice whether it was another, and for
        a value the distance, over the range of the rule's own.
        """
        layout, is_step = self._layout, batch["is_step"]
        outputs, labels = batch["distribution"][is_step], batch[RULE_ACTION][is_step]
        misses = [
            outputs[:, block].argmax(1) != labels[:, n] for n, block in enumerate(layout.blocks)
        ]
        means, values = (
            outputs[:, layout.options :][:, : layout.values],
            labels[:, len(layout.sizes) :],
        )
        means = np.tanh(means) if self._kind == "squashed" else means
        means = np.where(self._is_bounded, means.clip(-1, 1), means)
        spans = self._spans
        distances = np.abs(means - values) / np.where(spans > 0, spans, 2)
        return float(np.mean([*misses, *distances.T]))

    # The algorithm's own updates.

    def _restrained_gradients(self, minibatches: Minibatches) -> Iterator[Tensor]:
        gradients = self._own_gradients(minibatches)
        if self.loss_weight and self.examples and (self.actor_pace or not self._actor):
            gradients = self._with_rules_loss(gradients)
        return self._paced(gradients, self.actor_pace)

    def _with_rules_loss(self, gradients: Iterator[Tensor]) -> Iterator[Tensor]:
        for loss in gradients:
            gradient = self._algorithm.gradient_of(self._loss())
            self._algorithm.optimizer.gradient.add_(gradient, alpha=self.loss_weight)
            yield loss

    def _gradients_of(self, losses: Iterable[Tensor]) -> Iterator[Tensor]:
        for loss in losses:
            self._algorithm.optimizer.gradient.copy_(self._algorithm.gradient_of(loss))
            yield loss.detach()

    def _paced(self, gradients: Iterator[Tensor], pace: float) -> Iterator[Tensor]:
        """Multiply by `pace` the step that the actor takes after each gradient.

        Its last layer's is also put on the scale of the rule's actions. Scaling the gradient would
        do neither, since Adam divides by its size.
        """
        paces: dict[Tensor, Any] = dict.fromkeys(self._actor if pace != 1 else (), pace)
        if (scales := self._output_scales()) is not None:
            layer = self._last_layer()
            paces |= {layer.weight: pace * scales[:, None], layer.bias: pace * scales}
        for loss in gradients:
            before = [tensor.detach().clone() for tensor in paces]
            yield loss
            for (tensor, share), earlier in zip(paces.items(), before, strict=True):
                tensor.detach().copy_(earlier.lerp_(tensor.detach(), share))

    def _output_scales(self) -> Tensor | None:
        """For each output of the last layer: its size, over the one that learning rates suit.

        None if they are all about that size. Otherwise the steps would be lost on orders of a
        hundred units, or throw off a rule that uses a hundredth of its space.
        """
        if self.noise is None or self._kind == "squashed":  # near a bound, tanh does the scaling
            return None
        ratios = self.noise / USUAL_NOISE
        if ((ratios > 0.5) & (ratios < 3)).all():
            return None
        scales = np.ones(self._last_layer().out_features, np.float32)
        scales[self._layout.options :][: len(ratios)] = ratios
        return self._algorithm.tensor(scales)

    def _acts(self, name: str) -> bool:
        """Whether a parameter is the actor's. DQN has no actor: only the rule's loss holds it."""
        if self._kind == "squashed":
            return name.startswith(("pi", "log_alpha"))
        return self._kind == "stochastic" and not name.startswith(CRITIC_PARAMETERS)

    # The rule's loss.

    def _loss(self, *, refreshes_states: bool = False) -> Tensor:
        """The loss on a new minibatch of the examples."""
        algorithm, layout = self._algorithm, self._layout
        if "state" in self.examples:
            index, outputs = self._sequence_outputs(refreshes_states)
        else:
            index = algorithm.random.integers(count_of(self.examples), size=self._rows)
            features = algorithm.features(self.examples, index)
            outputs = self._outputs({"obs": features})["action_dist_inputs"]
        labels = algorithm.tensor(self.examples[RULE_ACTION][index])
        mask = algorithm.tensor(self.examples["mask"][index]) if "mask" in self.examples else None
        losses = [
            self._choice_loss(
                outputs[:, block], labels[:, n], None if mask is None else mask[:, block]
            )
            for n, block in enumerate(layout.blocks)
        ]
        if layout.values:
            losses.append(
                self._value_loss(outputs[:, layout.options :], labels[:, len(layout.sizes) :])
            )
        return torch.stack(losses).sum(0).mean()

    def _outputs(self, batch: dict[str, Any]) -> Any:
        """What the exported network gives. PPO's own inference keeps no gradient."""
        algorithm = self._algorithm
        return (algorithm.network.forward_train if isinstance(algorithm, PPO) else algorithm.infer)(
            batch
        )

    def _choice_loss(self, scores: Tensor, labels: Tensor, mask: Tensor | None) -> Tensor:
        """Cross-entropy. PPO's leaves a little probability on the other legal options."""
        temperature = Q_VALUE_MARGIN if self._kind == "epsilon_greedy" else 1.0
        log_probabilities = masked(scores / temperature, mask).log_softmax(1)
        loss = -log_probabilities.gather(1, labels.long()[:, None])[:, 0]
        if self._kind == "stochastic":
            share = min(OTHER_OPTIONS * self._noise_factor, 0.9) / len(self._layout.sizes)
            legal = torch.ones_like(scores, dtype=torch.bool) if mask is None else mask
            uniform = -log_probabilities.where(legal, 0).sum(1) / legal.sum(1).clamp(min=1)
            loss = (1 - share) * loss + share * uniform
        return loss * temperature

    def _value_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """A loss with the gradient of Huber's, in units of the noise, so that a jump stays sharp.

        The error is that of the action, and its gradient passes by any tanh, which would stall it.
        """
        assert self.noise is not None
        (means, log_std), noise = outputs.chunk(2, 1), self._algorithm.tensor(self.noise)
        with torch.no_grad():
            if self._kind == "squashed":
                errors = means.tanh() - labels
            else:
                is_on_bound = (labels.abs() > _ON_BOUND) & self._algorithm.tensor(self._is_bounded)
                nearest, farthest = (1 + noises * noise for noises in _BEYOND_BOUND)
                beyond = labels * (means * labels).clamp(nearest, farthest)
                errors = means - beyond.where(is_on_bound, labels)
            slopes = (errors / noise).clamp(-1, 1) / noise
        loss = (slopes * means).sum(1)
        if self._sets_noise and self._free_log_std is None:
            loss = loss + (log_std - self._log_std).square().sum(1)
        return loss

    def _sequence_outputs(self, refreshes_states: bool) -> tuple[Array, Tensor]:
        """Run the LSTM over some sequences. Return their rows, and its outputs for those.

        Each starts from a stored state, which earlier weights made. With `refreshes_states`, it
        leaves its last state for the sequence that continues it.
        """
        algorithm, states = self._algorithm, self.examples["state"]
        longest = algorithm.settings.model.max_seq_len
        starts, lengths, is_continued = sequences_in(self.examples, longest)
        chosen = algorithm.random.integers(len(starts), size=math.ceil(self._rows / lengths.mean()))
        starts, lengths = starts[chosen], lengths[chosen, None]
        offsets = np.arange(lengths.max())
        index, is_real = starts[:, None] + np.minimum(offsets, lengths - 1), offsets < lengths
        state = algorithm.policy.policy.lstm_state(algorithm.tensor(states[starts]))
        features = algorithm.features(self.examples, index)
        outputs = self._outputs({"obs": features, "state_in": state})
        if refreshes_states and (goes_on := is_continued[chosen]).any():
            last = torch.cat([part.flatten(1) for part in tree.flatten(outputs["state_out"])], 1)
            states[starts[goes_on] + longest] = last.numpy(force=True)[goes_on]
        return index[is_real], outputs["action_dist_inputs"][algorithm.tensor(is_real)]

    # The noise.

    def _rule_values(self) -> Array:
        return self.examples[RULE_ACTION][:, len(self._layout.sizes) :]

    def _noise_for(self, values: Array) -> Array:
        """A standard deviation for each continuous value that suits the rule's own scale.

        A space's bounds say little: they may be a hundred times what the rule ever does.
        """
        size = np.abs(values.mean(axis=0))
        room = np.where(self._is_bounded, 1 - size, size)  # to the nearest bound, or to zero
        scale = np.maximum(values.std(axis=0), room / 2)
        noise = self._noise_factor * NOISE_OVER_SPREAD * np.where(scale > 1e-4, scale, 0.5)
        most = np.where(self._is_bounded, self._noise_factor * MOST_NOISE, np.inf)
        return np.asarray(np.minimum(np.maximum(noise, LEAST_NOISE), most), np.float32)

    @property
    def _log_std(self) -> Tensor:
        """What the network must give for the noise. Through tanh, it shrinks near a bound."""
        assert self.noise is not None
        std = self.noise
        if self._kind == "squashed":
            std = np.maximum(np.minimum(std / (1.001 - self._rules_mean**2), MOST_NOISE), std)
        return self._algorithm.tensor(np.log(std))

    @torch.no_grad()
    def _start_at_rules_mean(self) -> None:
        layer, mean, start = self._last_layer(), self._rules_mean, self._layout.options
        mean = np.arctanh(mean.clip(-0.995, 0.995)) if self._kind == "squashed" else mean
        rows = slice(start, start + len(mean))
        layer.weight[rows], layer.bias[rows] = 0, self._algorithm.tensor(mean)

    @torch.no_grad()
    def _set_noise(self) -> None:
        if not self._sets_noise or self.noise is None or not len(self.noise):
            return
        log_std = self._log_std
        if self._free_log_std is not None:
            self._free_log_std.copy_(log_std)
        else:
            layer = self._last_layer()
            layer.weight[-len(log_std) :], layer.bias[-len(log_std) :] = 0, log_std

    @property
    def _free_log_std(self) -> Any:
        """The parameter that holds the noise, where that does not depend on the observation."""
        return getattr(self._algorithm.network.pi, "log_std", None)

    def _last_layer(self) -> nn.Linear:
        return [x for x in self._algorithm.network.pi.modules() if isinstance(x, nn.Linear)][-1]

    @property
    def _has_pictures(self) -> bool:
        return bool(self._algorithm.preprocessing.layout.pictures)

    @property
    def _rows(self) -> int:
        return PICTURE_ROWS if self._has_pictures else ROWS
