"""Clipped PPO (Schulman et al. 2017), on RLlib's module and loss."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.ppo_catalog import PPOCatalog
from ray.rllib.core.models.base import CRITIC, ENCODER_OUT
from torch import Tensor, nn

from rl_entry.algorithms.base import Algorithm, Minibatch, Minibatches
from rl_entry.data.batch import Batch, advantages, sequences
from rl_entry.envs.episode import SLACK_COLUMN
from rl_entry.models.informed_critics import Informed, InformedValueHead, PassingEncoder
from rl_entry.models.networks import in_action_space, initialize_orthogonally
from rl_entry.models.policy_module import masked
from rl_entry.spaces.actions import Array

LOG_STD_LIMIT = 20.0  # where RLlib clamps it
CRITIC_PARAMETERS = ("vf.", "encoder.critic_encoder.")


class FreeNoiseHead(nn.Module):
    """A policy head whose log standard deviations are parameters, whatever is observed.

    RLlib's own has no room for discrete options or sequences, and exports one batch size only.
    """

    def __init__(self, head: Any, outputs: int, values: int) -> None:
        """`outputs` counts the logits and the means; `values` counts the means alone."""
        super().__init__()
        self.net, self.log_std = head.net, nn.Parameter(torch.zeros(values))
        self.net.mlp[-1] = nn.Linear(self.net.mlp[-1].in_features, outputs)

    def forward(self, latent: Tensor) -> Tensor:
        outputs, values = self.net(latent), self.log_std.shape[0]
        log_std = self.log_std.clamp(-LOG_STD_LIMIT, LOG_STD_LIMIT).expand_as(
            outputs[..., -values:]
        )
        return torch.cat([outputs, log_std], -1)


@dataclass(frozen=True)
class _Rows:
    """A rollout, ready to learn from."""

    observed: Mapping[str, Array]  # the batch's own rows, with the raw observations
    columns: dict[str, Array]  # under the names that RLlib's loss reads
    units: Array  # what a minibatch is made of: [steps] of indices, or [sequences, length]
    is_real: Array | None  # for sequences: False where they are padded


class PPO(Algorithm):
    """Learns from each rollout for some epochs, and then discards it."""

    rllib_config, rllib_catalog = PPOConfig, PPOCatalog
    critic_weights = CRITIC_PARAMETERS

    def model_config(self) -> dict[str, Any]:
        return {"vf_share_layers": self.settings.model.vf_share_layers}

    def initialize(self) -> None:
        algorithm, model, network = self.settings.algorithm, self.settings.model, self.network
        layout, config = self.spaces.action, self.learner.config
        if model.free_log_std and layout.values:
            network.pi = FreeNoiseHead(network.pi, layout.options + layout.values, layout.values)
            network.pi.log_std.data.fill_(model.log_std_init)
            network.pi.log_std.requires_grad_(model.log_std_final is None)
            network.pi.to(self.device)
        self._inform_critic()
        if model.orthogonal_init:
            initialize_orthogonally(network, {network.pi: 0.01, network.vf: 1.0})
        config.vf_clip_param = algorithm.vf_clip_param or math.inf
        config.use_critic = self.settings.rllib_settings.use_critic
        # What follows a schedule is a tensor, so that a traced loss sees it change.
        self.scheduled = {
            name: torch.tensor(getattr(algorithm, name), device=self.device)
            for name in ("clip_param", "entropy_coeff")
            if getattr(algorithm, f"{name}_final") is not None
        }
        config.clip_param = self.scheduled.get("clip_param", algorithm.clip_param)
        entropy_coeff = self.scheduled.get("entropy_coeff", algorithm.entropy_coeff)
        scheduler = self.learner.entry_in("entropy_coeff_schedulers_per_module")
        scheduler.get_current_value = lambda: entropy_coeff
        self._kl_coeff: Tensor = self.learner.entry_in("curr_kl_coeffs_per_module")

    def parameter_groups(self) -> list[dict[str, Tensor]]:
        critic = self.parameters(*CRITIC_PARAMETERS)
        actor = {name: tensor for name, tensor in self.parameters().items() if name not in critic}
        return [actor, critic] if self.settings.algorithm.separate_grad_clip else [actor | critic]

    def coefficients(self) -> dict[str, Tensor]:
        return {"kl_coeff": self._kl_coeff}

    def follow(self, schedules: Mapping[str, float]) -> None:
        super().follow(schedules)
        for name, tensor in self.scheduled.items():
            tensor.fill_(schedules[name])
        if "log_std" in schedules and self.spaces.action.values:
            self.network.pi.log_std.data.fill_(schedules["log_std"])

    def loss(self, minibatch: Minibatch) -> Tensor:
        return self.learner.loss(*self._forward(minibatch))

    def learn(self, batch: Batch, env_steps: int) -> dict[str, float]:
        algorithm = self.settings.algorithm
        self.observe(batch)
        rows, explained = self._prepared(batch)
        epochs = self._epochs(len(rows.units), int(batch["is_step"].sum()))
        for epoch in epochs:
            for part in self._parts(rows, epoch):
                self.descend(minibatches := self._minibatches(rows, part))
            if algorithm.target_kl or epoch is epochs[-1]:
                figures = self._measure(minibatches)
                if algorithm.target_kl and figures["kl"] > 1.5 * algorithm.target_kl:
                    break
        if algorithm.use_kl_loss:  # as RLlib adapts it
            factor = 1.5 if figures["kl"] > 2 * algorithm.kl_target else 1.0
            factor = 0.5 if figures["kl"] < 0.5 * algorithm.kl_target else factor
            self._kl_coeff.data *= factor
        return figures | {"explained_variance": explained}

    def _inform_critic(self) -> None:
        """Give the value function a head that also takes what only critics see, if there is any.

        That joins behind an LSTM, whose state the export carries, and behind shared layers. A
        critic with neither takes a flat observation straight into the head.
        """
        model, network = self.settings.model, self.network
        if self.critic_inputs is None:
            return
        (width,) = network.vf.config.input_dims
        is_flat = not (model.encoder or self.preprocessing.layout.pictures)
        if is_flat and not (model.use_lstm or model.vf_share_layers):
            network.encoder.critic_encoder, (width,) = PassingEncoder(), self.preprocessing.shape
        network.vf = InformedValueHead(width, self.critic_inputs, model).to(self.device)

    def value_losses(self, batch: Batch, epochs: int) -> Iterator[Tensor]:
        """Yield the critic's loss alone, for each minibatch of up to that many epochs."""
        rows, _ = self._prepared(batch)
        for chosen in np.concatenate(
            self._epochs(len(rows.units), int(batch["is_step"].sum()))[:epochs]
        ):
            minibatches = self._minibatches(rows, chosen[None])
            columns, outputs = self._forward({name: each[0] for name, each in minibatches.items()})
            values = self.network.compute_values(columns, outputs["embeddings"])
            yield (values - columns["value_targets"]).square().mean()

    @torch.no_grad()
    def _prepared(self, batch: Batch) -> tuple[_Rows, float]:
        """Add advantages, value targets and the actions' log probabilities to a rollout.

        Also returns the share of the returns' variance that the value function explained.
        """
        algorithm, is_step, rows = self.settings.algorithm, batch["is_step"], batch.rows()
        values = np.zeros(is_step.shape, np.float32)
        if self.learner.config.use_critic:
            for part in self.in_parts(np.arange(is_step.size)):
                values.ravel()[part] = self._values(rows, part)
        rewards = self.rewards(batch["reward"])
        if self.penalty:
            rewards = self.penalty.applied(rewards, batch[SLACK_COLUMN])
        raw = advantages(
            rewards, values, batch["terminated"], is_step, algorithm.gamma, algorithm.lambda_
        )
        targets, of_real_steps = raw + values, raw[is_step].astype(float)
        standardized = (raw - of_real_steps.mean()) / max(of_real_steps.std(), 1e-8)
        sampled_from = self.network.get_train_action_dist_cls().from_logits(
            self.tensor(rows["distribution"])
        )
        actions = in_action_space(self.tensor(rows["action"]), self.spaces.action)
        columns = {
            "actions": rows["action"],
            "action_dist_inputs": rows["distribution"],
            "action_logp": sampled_from.logp(actions).numpy(force=True),
            "advantages": standardized.ravel().astype(np.float32),
            "value_targets": targets.ravel(),
            **({"mask": rows["mask"]} if "mask" in rows else {}),
        }
        units, is_real = np.flatnonzero(is_step), None
        if "state" in rows:
            units, is_real = sequences(is_step, self.settings.model.max_seq_len)
        spread = targets[is_step].var(dtype=float)
        explained = max(1 - of_real_steps.var() / spread, -1.0) if spread > 0 else 0.0
        return _Rows(rows, columns, units, is_real), float(explained)

    def _values(self, rows: Mapping[str, Array], index: Array) -> Array:
        """Ask the critic for the value of each row that `index` picks."""
        batch: dict[str, Any] = {"obs": self.features(rows, index)}
        embeddings = None
        if "state" in rows:  # each row is a sequence of one step, from its own state
            state = self.policy.policy.lstm_state(self.tensor(rows["state"][index]))
            batch = {"obs": batch["obs"].unsqueeze(1), "state_in": state}
            embeddings = self.network.forward_train(batch)["embeddings"]
        if self.critic_inputs:
            if embeddings is None:
                embeddings = self.network.encoder(batch)[ENCODER_OUT][CRITIC]
            embeddings = Informed(embeddings.flatten(1), self.privileged(rows, index))
        return self.network.compute_values(batch, embeddings).numpy(force=True).ravel()  # type: ignore[no-any-return]

    def _epochs(self, units: int, steps: int) -> list[Array]:
        """Deal the units into minibatches: for each epoch, [minibatches, size] of their indices.

        All have one size: as in RLlib, a pass's last minibatch is filled from the next pass.
        """
        algorithm = self.settings.algorithm
        shuffles = self.settings.rllib_settings.shuffle_batch_per_epoch
        size = math.ceil(algorithm.minibatch_size * units / steps)
        count = math.ceil(algorithm.num_epochs * units / size)
        passes = range(math.ceil(count * size / units))
        order = np.concatenate(
            [self.random.permutation(units) if shuffles else range(units) for _ in passes]
        )
        return np.array_split(
            order[: count * size].reshape(count, size), min(algorithm.num_epochs, count)
        )

    def _parts(self, rows: _Rows, epoch: Array) -> list[Array]:
        """Split an epoch into runs of minibatches whose features fit in memory together."""
        return np.array_split(epoch, len(self.in_parts(rows.units[epoch])))

    def _minibatches(self, rows: _Rows, chosen: Array) -> Minibatches:
        """Gather the tensors of the units in `chosen`, which is [minibatches, size]."""
        index = rows.units[chosen]
        minibatches = {
            name: self.tensor(column.take(index, 0)) for name, column in rows.columns.items()
        }
        if rows.is_real is not None:
            minibatches["is_real"] = self.tensor(rows.is_real[chosen])
            minibatches["state_in"] = self.tensor(rows.observed["state"][index[..., 0]])
        if self.critic_inputs:
            minibatches["privileged"] = self.privileged(rows.observed, index)
        return minibatches | {"obs": self.features(rows.observed, index)}

    def _forward(self, minibatch: Minibatch) -> tuple[dict[str, Any], dict[str, Any]]:
        """Run the module. Return the minibatch and the outputs as RLlib's loss takes them.

        That is a row for each step, so sequences are laid end to end without their padding.
        """
        batch: dict[str, Any] = dict(minibatch)
        if (is_real := batch.pop("is_real", None)) is None:
            outputs = self.network.forward_train(batch)
        else:
            state = self.policy.policy.lstm_state(batch.pop("state_in"))
            outputs = self.network.forward_train({"obs": batch.pop("obs"), "state_in": state})
            real = is_real.ravel().nonzero()[:, 0]
            outputs = {name: outputs[name] for name in ("action_dist_inputs", "embeddings")}
            batch, outputs = (
                {
                    name: column.flatten(0, 1).index_select(0, real)
                    for name, column in columns.items()
                }
                for columns in (batch, outputs)
            )
        if self.critic_inputs:
            outputs["embeddings"] = Informed(outputs["embeddings"], batch["privileged"])
        outputs["action_dist_inputs"] = masked(outputs["action_dist_inputs"], batch.get("mask"))
        return batch | {"actions": in_action_space(batch["actions"], self.spaces.action)}, outputs

    @torch.no_grad()
    def _measure(self, minibatches: Minibatches) -> dict[str, float]:
        """Compute the figures for the metrics on the last minibatch, with the present weights."""
        batch, outputs = self._forward({name: column[-1] for name, column in minibatches.items()})
        self.learner.loss(batch, outputs)
        distribution = self.network.get_train_action_dist_cls().from_logits
        old, new = (distribution(columns["action_dist_inputs"]) for columns in (batch, outputs))
        ratio = (new.logp(batch["actions"]) - batch["action_logp"]).exp()
        figures = {
            name: self.learner.metrics[name] for name in ("policy_loss", "vf_loss", "entropy")
        }
        figures["kl"] = old.kl(new).clamp(max=1e6).mean()
        figures["clip_fraction"] = (
            ((ratio - 1).abs() > self.learner.config.clip_param).float().mean()
        )
        return {name: value.item() for name, value in figures.items()}
