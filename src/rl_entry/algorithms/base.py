"""What all algorithms do for a policy: build RLlib's module and loss, step, and keep the state."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rl_entry.algorithms.optimizer import FlatAdam, copied, load_into
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.cadence import Cadence
from rl_entry.config.schema import Settings
from rl_entry.data.batch import Batch
from rl_entry.data.moments import Moments, RewardScaler
from rl_entry.data.replay import ReplayBuffer
from rl_entry.envs.task import Task
from rl_entry.models.encoders import without_key
from rl_entry.models.export import NamedPolicy, array_name
from rl_entry.models.networks import Architecture, action_space, architecture
from rl_entry.models.policy_module import PolicyModule
from rl_entry.policy.weights import (
    NORMALIZER,
    OPTIMIZER,
    RETURNS,
    Arrays,
    prefixed,
    under,
)
from rl_entry.rllib import compat
from rl_entry.rllib.learner import PolicyLearner
from rl_entry.spaces.actions import Array
from rl_entry.spaces.features import FeatureLayout

FEATURE_VALUES_AT_ONCE = 2**22  # bounds the floats that are made from raw observations at a time

Minibatch = dict[str, Tensor]  # under the names that RLlib's losses read
Minibatches = dict[str, Tensor]  # several, along a first axis


class Algorithm:
    """Trains one policy. A subclass says what RLlib builds, and how it learns from a batch."""

    rllib_config: ClassVar[Any]  # RLlib's AlgorithmConfig class
    rllib_catalog: ClassVar[Any]
    adam_epsilon: ClassVar[float] = 1e-8

    def __init__(
        self, settings: Any, task: Task, policy: str, device: torch.device, cadence: Cadence
    ) -> None:
        self.cadence = cadence
        self.settings, self.spaces, self.device = settings, task.spaces[policy], device
        own, env, passthrough = settings.algorithm, settings.env, settings.rllib_settings
        seen = without_key(task.gym_spaces.get(policy), self.spaces.mask_key)
        shape = architecture(FeatureLayout.of(self.spaces, settings), settings.model, seen)
        self.learner = PolicyLearner(*self._rllib_parts(shape), device)
        self.network, self.preprocessing = self.learner.module, shape.preprocessing.to(device)
        self.encoder_config = shape.encoder
        self.initialize()
        squashes = ALGORITHMS[own.name].exploration == "squashed"
        self.policy = NamedPolicy(
            PolicyModule(
                self.spaces, self.preprocessing, self.network, self.infer, squashes=squashes
            )
        ).eval()
        self.optimizer = FlatAdam(
            [group for group in self.parameter_groups() if group],
            self.adam_epsilon,
            own.grad_clip,
            passthrough.grad_clip_by,
            skips_nan=passthrough.torch_skip_nan_gradients,
        )
        self.tensors = {array_name(k): x for k, x in self.policy.policy.state_dict().items()}
        self.moments = Moments.empty(self.preprocessing.layout.width)
        gamma = own.gamma if env.normalize_rewards else None
        self.rewards = RewardScaler(env.reward_scale, passthrough.clip_rewards, gamma)
        self.random = np.random.default_rng(int(torch.randint(2**62, ())))
        self.replay: ReplayBuffer | None = None

    # What a subclass says.

    def model_config(self) -> dict[str, Any]:
        """Added to RLlib's model config."""
        return {}

    def catalog(self, shape: Architecture) -> type:
        return self.rllib_catalog  # type: ignore[no-any-return]

    def initialize(self) -> None:
        """Changes the new module."""

    def infer(self, batch: dict[str, Any]) -> Mapping[str, Any]:
        return self.network.forward_inference(batch)  # type: ignore[no-any-return]

    def parameter_groups(self) -> list[dict[str, Tensor]]:
        """All that is learned, in the groups whose gradients are clipped apart."""
        return [self.parameters()]

    def coefficients(self) -> dict[str, Tensor]:
        """What adapts in training outside the network."""
        return {}

    def follow(self, schedules: Mapping[str, float]) -> None:
        """Takes the values for the next rollout."""
        self.lr = schedules["lr"]

    def loss(self, minibatch: Minibatch) -> Tensor:
        return self.learner.loss(minibatch, self.network.forward_train(minibatch))

    def learn(self, batch: Batch, env_steps: int) -> dict[str, float]:
        """Returns the figures for the metrics. `env_steps` is the job's, with this rollout."""
        raise NotImplementedError

    # What it can use.

    def parameters(self, *prefixes: str) -> dict[str, Tensor]:
        """Those of the network that are learned, and whose names start with one of the prefixes."""
        named = self.network.named_parameters()
        return {name: x for name, x in named if x.requires_grad and name.startswith(prefixes or "")}

    def gradient(self, minibatch: Minibatch) -> tuple[Tensor, Tensor]:
        """The loss's gradient, laid out as the optimiser takes it, and the loss."""
        loss, parameters = self.loss(minibatch), list(self.optimizer.parameters.values())
        parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts]), loss.detach()

    def gradients(self, minibatches: Minibatches) -> Iterator[Tensor]:
        """Fills in the optimiser's gradient for each in turn. An accelerator replaces this."""
        for columns in zip(*minibatches.values(), strict=True):
            gradient, loss = self.gradient(dict(zip(minibatches, columns, strict=True)))
            self.optimizer.gradient.copy_(gradient)
            yield loss

    def descend(self, minibatches: Minibatches) -> Tensor:
        """Takes a step for each minibatch, and returns the last loss."""
        with self._training():
            for loss in self.gradients(minibatches):  # noqa: B007
                self.optimizer.step(self.lr)
        return loss

    def observe(self, batch: Batch) -> None:
        """Updates the statistics of observations and rewards. They hold until the next rollout."""
        self.rewards.observe(batch)
        layout = self.preprocessing.layout
        if not layout.normalizes:
            return
        rows = batch.rows()
        for part in self.in_parts(np.flatnonzero(rows["is_step"])):
            scaled = self.preprocessing.scaled(self._observation(rows, part)).numpy(force=True)
            self.moments += Moments.of(scaled[layout.frames - 1 :: layout.frames])
        self.preprocessing.standardize_by(*self.moments.mean_and_gain())

    def features(self, rows: Mapping[str, Array], index: Array | None = None) -> Tensor:
        """What the network takes, for each row or for each index into the rows."""
        flat = None if index is None else index.ravel()
        features: Tensor = self.preprocessing(self._observation(rows, flat))
        return features if index is None else features.unflatten(0, index.shape)

    def in_parts(self, index: Array) -> list[Array]:
        """Splits it along its first axis, so that each part's features are of a bounded size."""
        values = index.size * math.prod(self.preprocessing.shape)
        parts = min(math.ceil(values / FEATURE_VALUES_AT_ONCE), len(index))
        return np.array_split(index, parts) if parts > 1 else [index]

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    # Its state.

    def arrays(self) -> Arrays:
        arrays = {name: copied(x) for name, x in (self.tensors | self.coefficients()).items()}
        if self.preprocessing.layout.normalizes:
            arrays |= prefixed(NORMALIZER, self.moments.arrays())
        if self.settings.env.normalize_rewards:
            arrays |= prefixed(RETURNS, self.rewards.moments.arrays())
        return arrays | prefixed(OPTIMIZER, self.optimizer.arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Whatever is absent stays as it is."""
        load_into(self.tensors | self.coefficients(), arrays)
        self.optimizer.load(under(OPTIMIZER, arrays))
        if stored := under(NORMALIZER, arrays):
            self.moments = Moments.from_arrays(stored)
            self.preprocessing.standardize_by(*self.moments.mean_and_gain())
        if (stored := under(RETURNS, arrays)) and self.settings.env.normalize_rewards:
            self.rewards.moments = Moments.from_arrays(stored)

    def _rllib_parts(self, shape: Architecture) -> tuple[Any, Any]:
        """RLlib's config, with each of our settings that it has, and its module spec."""
        config = self.rllib_config()
        for name, value in self.settings.algorithm:
            if hasattr(config, name) and name != "replay_buffer_config":
                setattr(config, name, value)
        spec, catalog = config.get_default_rl_module_spec(), self.catalog(shape)
        spec.observation_space = shape.observation_space
        spec.action_space = action_space(self.spaces.action)
        spec.model_config = shape.model_config | self.model_config()
        spec.catalog_class = (
            compat.with_encoder(catalog, shape.encoder) if shape.encoder else catalog
        )
        return config, spec

    def _observation(self, rows: Mapping[str, Array], index: Array | None) -> dict[str, Tensor]:
        columns = {leaf.name: rows[leaf.name] for leaf in self.spaces.features.leaves}
        return {
            n: self.tensor(x if index is None else x.take(index, 0)) for n, x in columns.items()
        }

    @contextlib.contextmanager
    def _training(self) -> Iterator[None]:
        """Switching walks every layer. Only the user's encoder and cuDNN's LSTM need it."""
        has_modes = self.settings.model.encoder or self.settings.model.use_lstm
        children = self.network.named_children() if has_modes else ()
        parts = [part.train() for name, part in children if "target" not in name]
        try:
            yield
        finally:
            for part in parts:
                part.eval()


def algorithm_class(settings: Settings) -> type[Algorithm]:
    name = settings.algorithm.name
    return getattr(import_module(f"rl_entry.algorithms.{name.lower()}"), name)  # type: ignore[no-any-return]
