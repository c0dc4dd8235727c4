"""What every algorithm does for one policy: build RLlib's module, optimise it, and store it."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rl_entry.algorithms.optimizer import FlatAdam, copied, load_into
from rl_entry.algorithms.penalty import Penalty
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.cadence import Cadence
from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput
from rl_entry.data.batch import Batch
from rl_entry.data.moments import Moments, RewardScaler
from rl_entry.data.replay import ReplayBuffer
from rl_entry.envs.simulation import LAST_REWARD
from rl_entry.envs.task import Task
from rl_entry.models.encoders import without_key
from rl_entry.models.export import NamedPolicy, array_name
from rl_entry.models.feedback import REWARD_LEAF, Feedback
from rl_entry.models.informed_critics import CriticInputs
from rl_entry.models.networks import Architecture, action_space, architecture
from rl_entry.models.policy_module import PolicyModule
from rl_entry.models.preprocessing import RunningPreprocessing
from rl_entry.policy.feedback import LAST_ACTION
from rl_entry.policy.weights import (
    CHECK_IS_EXACT,
    NETWORK,
    NORMALIZER,
    OPTIMIZER,
    PENALTY,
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
# Stored arrays may lack these: a constant of RLlib's heads, and the noise, which a job that starts
# from an earlier model may set anew.
_OPTIONAL_ARRAYS = (".log_std_clip_param_const", f"{NETWORK}pi.log_std")
_CRITIC_INPUTS = "critic_inputs."
_MISFITS_NAMED = 4  # of each kind, in a refusal

Minibatch = dict[str, Tensor]  # under the names that RLlib's losses read
Minibatches = dict[str, Tensor]  # several, along a first axis


class Algorithm:
    """Trains one policy. A subclass says what RLlib builds, and how it learns from a batch."""

    rllib_config: ClassVar[Any]  # RLlib's AlgorithmConfig class
    rllib_catalog: ClassVar[Any]
    adam_epsilon: ClassVar[float] = 1e-8
    damps_multipliers: ClassVar[bool] = False  # see `Penalty`
    # How the names of those weights begin that change with what the critics see.
    critic_weights: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, settings: Any, task: Task, policy: str, device: torch.device, cadence: Cadence
    ) -> None:
        self.cadence = cadence
        self.settings, self.spaces, self.device = settings, task.spaces[policy], device
        algorithm, env, rllib = settings.algorithm, settings.env, settings.rllib_settings
        gym_space = without_key(task.gym_spaces.get(policy), self.spaces.mask_key)
        design = architecture(FeatureLayout.of(self.spaces, settings), settings.model, gym_space)
        model, privileged = settings.model, FeatureLayout.of_critic(self.spaces, settings)
        self.critic_inputs = CriticInputs(privileged, model) if privileged else None
        has_feedback = model.use_lstm and (model.lstm_use_prev_action or model.lstm_use_prev_reward)
        self.feedback = Feedback(self.spaces.action, model) if has_feedback else None
        self.learner = PolicyLearner(*self._rllib_parts(design), device)
        self.network, self.preprocessing = self.learner.module, design.preprocessing.to(device)
        self.encoder_config = design.encoder
        for name, part in (("critic_inputs", self.critic_inputs), ("feedback", self.feedback)):
            if part is not None:  # as parts of the network, their statistics are stored with it
                self.network.add_module(name, part.to(device))
        self.initialize()
        squashes = ALGORITHMS[algorithm.name].exploration == "squashed"
        self.policy = NamedPolicy(
            PolicyModule(
                self.spaces, self.preprocessing, self.network, self.infer, squashes=squashes
            )
        ).eval()
        self.optimizer = FlatAdam(
            [group for group in self.parameter_groups() if group],
            self.adam_epsilon,
            algorithm.grad_clip,
            rllib.grad_clip_by,
            skips_nan=rllib.torch_skip_nan_gradients,
        )
        # Every weight and buffer, by its name in a checkpoint. These share the module's memory.
        self.tensors = {
            array_name(key): tensor for key, tensor in self.policy.policy.state_dict().items()
        }
        self.moments = Moments.empty(self.preprocessing.layout.width)  # of the observations
        gamma = algorithm.gamma if env.normalize_rewards else None
        self.rewards = RewardScaler(env.reward_scale, rllib.clip_rewards, gamma)
        self.penalty: Penalty | None = None
        if constraints := task.recipe.constraints:
            self.penalty = Penalty(
                constraints, self.rewards, algorithm.gamma, is_damped=self.damps_multipliers
            )
        self.random = np.random.default_rng(int(torch.randint(2**62, ())))
        self.replay: ReplayBuffer | None = None

    # What a subclass overrides.

    def model_config(self) -> dict[str, Any]:
        """Return what this algorithm adds to RLlib's model config."""
        return {}

    def catalog(self, design: Architecture) -> type:
        """Return the class of RLlib's catalog, which builds the module's encoders and heads."""
        return self.rllib_catalog  # type: ignore[no-any-return]

    def initialize(self) -> None:
        """Adjust the module that RLlib has built, before the optimiser takes its weights."""

    def infer(self, batch: dict[str, Any]) -> Mapping[str, Any]:
        """Compute the outputs that actions are chosen from. This is what gets exported."""
        return self.network.forward_inference(batch)  # type: ignore[no-any-return]

    def parameter_groups(self) -> list[dict[str, Tensor]]:
        """Return all that is learned, in groups. Each group's gradient is clipped by itself."""
        return [self.parameters()]

    def coefficients(self) -> dict[str, Tensor]:
        """Return the tensors outside the network that adapt in training, and so are stored."""
        return {}

    def follow(self, schedules: Mapping[str, float]) -> None:
        """Take the scheduled values, such as the learning rate, for the next rollout."""
        self.lr = schedules["lr"]

    def loss(self, minibatch: Minibatch) -> Tensor:
        """Compute the loss. The fast path needs whatever varies to be a tensor, set in place."""
        return self.learner.loss(minibatch, self.network.forward_train(minibatch))

    def is_learning(self, env_steps: int) -> bool:
        """Whether the weights are updated once the job has taken that many steps."""
        return True

    def learn(self, batch: Batch, env_steps: int) -> dict[str, float]:
        """Learn from one rollout, and return figures for the metrics.

        `env_steps` counts the whole job's steps, this rollout's included.
        """
        raise NotImplementedError

    def measure(self) -> dict[str, float]:
        """Return further figures for the metrics, at the end of an iteration that has learned.

        It is for those that cost too much to compute after every rollout.
        """
        return {}

    # What a subclass can use.

    def parameters(self, *prefixes: str) -> dict[str, Tensor]:
        """Return the network's learned parameters, or those whose names have such a prefix."""
        return {
            name: parameter
            for name, parameter in self.network.named_parameters()
            if parameter.requires_grad and name.startswith(prefixes or "")
        }

    def gradient_parts(self, loss: Tensor) -> tuple[Tensor, ...]:
        """Differentiate a loss by each of the optimiser's parameters."""
        parameters = list(self.optimizer.parameters.values())
        if self.settings.model.encoder:
            return _gradients_by_backward(loss, parameters)
        return torch.autograd.grad(loss, parameters, materialize_grads=True)

    def gradient_of(self, loss: Tensor) -> Tensor:
        """Differentiate a loss, and lay the gradient out as the optimiser takes it."""
        return torch.cat([part.reshape(-1) for part in self.gradient_parts(loss)])

    def gradients(self, minibatches: Minibatches) -> Iterator[Tensor]:
        """Fill in the optimiser's gradient for each minibatch in turn, and yield its loss.

        This is the general path. The fast path replaces this method.
        """
        for columns in zip(*minibatches.values(), strict=True):
            loss = self.loss(dict(zip(minibatches, columns, strict=True)))
            self.optimizer.gradient.copy_(self.gradient_of(loss))
            yield loss.detach()

    def descend(self, minibatches: Minibatches) -> Tensor:
        """Take a step of the optimiser for each minibatch, and return the last loss."""
        return self.descend_along(self.gradients(minibatches))

    def descend_along(self, gradients: Iterator[Tensor]) -> Tensor:
        """Take a step whenever `gradients` has filled in the optimiser's, and yields its loss."""
        with self._training():
            for loss in gradients:  # noqa: B007
                self._reclaim_tensors()
                self.optimizer.step(self.lr)
        return loss

    def observe(self, batch: Batch) -> None:
        """Update the statistics of observations and rewards. They hold until the next rollout."""
        self.rewards.observe(batch)
        self._observe_further_inputs(batch)
        if self.penalty:
            self.penalty.observe(batch)
        layout = self.preprocessing.layout
        if not layout.normalizes:
            return
        rows = batch.rows()
        for part in self.in_parts(np.flatnonzero(rows["is_step"])):
            scaled = self.preprocessing.scaled(self._observation(rows, part)).numpy(force=True)
            newest_frames = scaled[layout.frames - 1 :: layout.frames]
            self.moments += Moments.of(newest_frames)
        self.preprocessing.standardize_by(*self.moments.mean_and_gain())

    def features(self, rows: Mapping[str, Array], index: Array | None = None) -> Tensor:
        """Preprocess raw observations for the network: every row, or those that `index` picks."""
        flat = None if index is None else index.ravel()
        features: Tensor = self.preprocessing(self._observation(rows, flat))
        if self.feedback:
            columns = self._picked(rows, rows.keys() & {LAST_ACTION, LAST_REWARD}, flat)
            feedback = self.feedback(columns.get(LAST_ACTION), columns.get(LAST_REWARD))
            features = torch.cat([features, feedback], 1)
        return features if index is None else features.unflatten(0, index.shape)

    def privileged(self, rows: Mapping[str, Array], index: Array | None = None) -> Tensor:
        """Preprocess what only critics see, as `features` does the rest."""
        assert self.critic_inputs is not None
        names = [leaf.name for leaf in self.spaces.critic.leaves]
        flat = None if index is None else index.ravel()
        features: Tensor = self.critic_inputs(self._picked(rows, names, flat))
        return features if index is None else features.unflatten(0, index.shape)

    def in_parts(self, index: Array) -> list[Array]:
        """Split an index along its first axis, so that each part's features fit in memory."""
        values = index.size * (math.prod(self.preprocessing.shape) + self.spaces.critic.width)
        parts = min(math.ceil(values / FEATURE_VALUES_AT_ONCE), len(index))
        return np.array_split(index, parts) if parts > 1 else [index]

    def tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    # Storing and restoring.

    def arrays(self) -> Arrays:
        """Copy out all that a checkpoint needs, except for the replay buffer."""
        tensors = self.tensors | self.coefficients()
        arrays = {name: copied(tensor) for name, tensor in tensors.items()}
        arrays[CHECK_IS_EXACT] = np.ones(1, bool)  # `self.policy.run` computes in full precision
        if self.preprocessing.layout.normalizes:
            arrays |= prefixed(NORMALIZER, self.moments.arrays())
        if self.settings.env.normalize_rewards:
            arrays |= prefixed(RETURNS, self.rewards.moments.arrays())
        if self.penalty:
            arrays |= prefixed(PENALTY, self.penalty.arrays())
        return arrays | prefixed(OPTIMIZER, self.optimizer.arrays())

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Take the arrays of a checkpoint, or of a starting model.

        Raises `BadInput` unless they hold exactly this network's weights. Anything else that is
        absent, such as the optimiser's state, stays as it is.
        """
        arrays = self._with_fitting_critics(arrays)
        if misfits := _misfits(self.tensors, arrays):
            encoder = self.settings.model.encoder
            advice = f"Undo the change to {encoder}, or start" if encoder else "Start"
            raise BadInput(
                f"the stored weights do not fit the network: {'; '.join(misfits)}. {advice} over, "
                "with --fresh and no starting model. The stored weights are untouched"
            )
        self._reclaim_tensors()
        load_into(self.tensors | self.coefficients(), arrays)
        self.optimizer.load(under(OPTIMIZER, arrays))
        if stored := under(NORMALIZER, arrays):
            self.moments = Moments.from_arrays(stored)
            self.preprocessing.standardize_by(*self.moments.mean_and_gain())
        if (stored := under(RETURNS, arrays)) and self.settings.env.normalize_rewards:
            self.rewards.moments = Moments.from_arrays(stored)
        if self.penalty:
            self.penalty.load(under(PENALTY, arrays))

    def _with_fitting_critics(self, arrays: Mapping[str, Array]) -> Mapping[str, Array]:
        """Put this network's new critics in place of a starting model's that saw other things."""
        name = f"{NETWORK}{_CRITIC_INPUTS}signature"
        stored, wanted = (
            each[name].item() if name in each else None for each in (arrays, self.tensors)
        )
        if stored == wanted:
            return arrays
        critics = tuple(NETWORK + start for start in (*self.critic_weights, _CRITIC_INPUTS))
        kept = {name: array for name, array in arrays.items() if not name.startswith(critics)}
        return kept | {
            name: copied(new) for name, new in self.tensors.items() if name.startswith(critics)
        }

    def _observe_further_inputs(self, batch: Batch) -> None:
        """Update the statistics of what only critics see, and of the reward that an LSTM sees."""
        if self.critic_inputs and self.critic_inputs.layout.normalizes:
            rows, names = batch.rows(), [leaf.name for leaf in self.spaces.critic.leaves]
            for part in self.in_parts(np.flatnonzero(rows["is_step"])):
                _add_to_statistics(self.critic_inputs, self._picked(rows, names, part))
        if self.feedback and self.feedback.reward:  # at an episode's start, it is only a stand-in
            rewards = batch[LAST_REWARD][batch["is_step"] & ~batch["is_first"]]
            _add_to_statistics(self.feedback.reward, {REWARD_LEAF.name: self.tensor(rewards)})

    def _reclaim_tensors(self) -> None:
        """Move any weight or buffer that the user's encoder has moved back to its own memory.

        On CUDA, an LSTM's `flatten_parameters()` moves its weights, as does assigning to `.data`
        anywhere. The optimiser, the runners and checkpoints would go on using the old memory.
        """
        if not self.settings.model.encoder:
            return
        for key, tensor in self.policy.policy.state_dict(keep_vars=True).items():
            home = self.tensors[array_name(key)]
            if tensor.data_ptr() != home.data_ptr():
                tensor.data = home.copy_(tensor.detach())

    def _rllib_parts(self, design: Architecture) -> tuple[Any, Any]:
        """Make RLlib's config, with each of our settings that it knows, and its module spec."""
        config = self.rllib_config()
        for name, value in self.settings.algorithm:
            if hasattr(config, name) and name != "replay_buffer_config":
                setattr(config, name, value)
        spec, catalog = config.get_default_rl_module_spec(), self.catalog(design)
        spec.observation_space = design.observation_space
        spec.action_space = action_space(self.spaces.action)
        spec.model_config = design.model_config | self.model_config()
        encoder = self.feedback.encoder_config(design) if self.feedback else design.encoder
        spec.catalog_class = compat.with_encoder(catalog, encoder) if encoder else catalog
        return config, spec

    def _observation(self, rows: Mapping[str, Array], index: Array | None) -> dict[str, Tensor]:
        return self._picked(rows, [leaf.name for leaf in self.spaces.features.leaves], index)

    def _picked(
        self, rows: Mapping[str, Array], names: Iterable[str], index: Array | None
    ) -> dict[str, Tensor]:
        """The columns of these names as tensors: every row, or those that `index` picks."""
        return {
            name: self.tensor(rows[name] if index is None else rows[name].take(index, 0))
            for name in names
        }

    @contextlib.contextmanager
    def _training(self) -> Iterator[None]:
        """Put the network in training mode for a while, except for its target networks.

        Switching walks every layer, so it is done only where the mode can matter: for the user's
        encoder, and for cuDNN's LSTM.
        """
        has_modes = self.settings.model.encoder or self.settings.model.use_lstm
        children = self.network.named_children() if has_modes else ()
        parts = [part.train() for name, part in children if "target" not in name]
        try:
            yield
        finally:
            for part in parts:
                part.eval()


def _add_to_statistics(preprocessing: RunningPreprocessing, leaves: Mapping[str, Tensor]) -> None:
    """Add raw rows to its moments, and have it standardise by those from now on."""
    if not len(next(iter(leaves.values()))):
        return
    counts, mean, squares = preprocessing.moments.numpy(force=True)
    added = Moments.of(preprocessing.scaled(leaves).numpy(force=True))
    moments = Moments(counts[0], mean, squares) + added
    rows = np.stack([np.full_like(mean, moments.count), moments.mean, moments.squares])
    preprocessing.moments.copy_(torch.from_numpy(rows))
    preprocessing.standardize_by(*moments.mean_and_gain())


def _gradients_by_backward(loss: Tensor, parameters: list[Tensor]) -> tuple[Tensor, ...]:
    """Differentiate a loss during which the user's encoder may have moved its weights.

    SAC runs an encoder several times for one loss. `torch.autograd.grad` would count only the
    passes since the last `flatten_parameters()`, whereas `backward` sums them all.
    """
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    return tuple(
        torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        for parameter in parameters
    )


def _misfits(tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> list[str]:
    """Describe how the stored weights differ from the network's, in their names and shapes."""
    # A scalar is stored with one dimension.
    wanted = {name: list(tensor.shape) or [1] for name, tensor in under(NETWORK, tensors).items()}
    stored = {name: list(array.shape) for name, array in under(NETWORK, arrays).items()}
    kinds = {
        "not stored": [
            name
            for name in wanted
            if name not in stored and not (NETWORK + name).endswith(_OPTIONAL_ARRAYS)
        ],
        "stored, but not in the network": sorted(stored.keys() - wanted.keys()),
        "of another shape": [
            f"{name} is {shape} and was {stored[name]}"
            for name, shape in wanted.items()
            if stored.get(name, shape) != shape
        ],
    }
    return [
        f"{len(names)} {kind} ({', '.join(names[:_MISFITS_NAMED])}"
        f"{', ...' if names[_MISFITS_NAMED:] else ''})"
        for kind, names in kinds.items()
        if names
    ]


def algorithm_class(settings: Settings) -> type[Algorithm]:
    """Import the class that trains the job's algorithm: `PPO` is in ppo.py, and so on."""
    name = settings.algorithm.name
    return getattr(import_module(f"rl_entry.algorithms.{name.lower()}"), name)  # type: ignore[no-any-return]
