"""RLlib's PPO, DQN and SAC, stepping in rollouts of a set size."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from ray.rllib.algorithms import dqn, ppo, sac
from ray.rllib.algorithms.algorithm import Algorithm

from rl_entry.config.cadence import Cadence
from rl_entry.config.schema import OffPolicy, PPOModel, Settings
from rl_entry.data.replay import ReplayBuffer, transitions
from rl_entry.envs.features import Moments, Normalizer, Scaling
from rl_entry.envs.simulation import Episode
from rl_entry.envs.task import Task
from rl_entry.platform import stopping
from rl_entry.policy.weights import CHECK, Arrays, moments_from_arrays, moments_to_arrays, prefixed
from rl_entry.rllib.compat import WithoutResultsFolder
from rl_entry.rllib.learner import Losses
from rl_entry.rllib.runner_pool import RunnerPool
from rl_entry.training.runners import agent_chunks, module_id
from rl_entry.training.schedules import Counters, Scheduled, scheduled, stop_reason
from rl_entry.training.station import Order

_LOG_STD = "pi.log_std"


@dataclass
class Iteration:
    """What one iteration advances, and what it leaves for the report."""

    counters: Counters
    replay: dict[str, ReplayBuffer]  # by policy
    episodes: list[Episode] = field(default_factory=list)
    losses: Losses = field(default_factory=dict)
    scheduled: Scheduled | None = None
    seconds_spent: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        self.seconds_spent[activity] += seconds  # type: ignore[assignment]
        self.counters.seconds += seconds


class Staged(WithoutResultsFolder, Algorithm):  # type: ignore[misc]
    """Each rollout sends the runners an Order, and learns from what they bring back."""

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.settings: Settings = config.env_config["settings"]
        self.task: Task = config.env_config["task"]
        self.cadence = Cadence.of(self.settings)
        self.gatherer = RunnerPool(self.env_runner_group, self.settings)
        group: Any = self.learner_group
        self.learner: Any = next(iter(group.foreach_learner(lambda learner: learner))).get()
        self.modules = {policy: module_id(self.task, policy) for policy in self.task.spaces}
        self.scalings = {
            policy: Scaling.of(spaces.observation, self.settings)
            for policy, spaces in self.task.spaces.items()
        }
        self.moments = {
            policy: Moments.empty(scaling.shape)
            for policy, scaling in self.scalings.items()
            if self.settings.env.normalize_observations
        }
        self._parameters = {p: self.learner.parameters_of(m) for p, m in self.modules.items()}

    def iterate(self, iteration: Iteration) -> None:
        self.current = iteration
        self.train()  # type: ignore[no-untyped-call]
        iteration.counters.iterations += 1

    def training_step(self) -> None:
        current = self.current
        for _ in range(self.cadence.rollouts_per_iteration):
            with current.timing("sampling"):
                current.scheduled = scheduled(self.settings, current.counters)
                self.apply(current.scheduled)
                experience = self._sample(current.scheduled)
            with current.timing("learning"):
                self.learn(experience)
            if stop_reason(self.settings, current.counters, None):
                break

    def apply(self, values: Scheduled) -> None:
        self.learner.set_learning_rate(values.lr)

    def learn(self, experience: list[Any]) -> None:
        raise NotImplementedError

    def restore_env_runners(self, env_runner_group: Any) -> list[int]:
        return []  # the RunnerPool does it, and counts it

    def arrays(self) -> dict[str, Arrays]:
        return {
            policy: self.learner.arrays(module)
            | (moments_to_arrays(self.moments[policy]) if self.moments else {})
            | prefixed(CHECK, {**self.task.samples[policy], "action": self._sample_actions(policy)})
            for policy, module in self.modules.items()
        }

    def load_arrays(self, policies: Mapping[str, Arrays]) -> None:
        for policy, arrays in policies.items():
            self.learner.load_arrays(self.modules[policy], arrays)
            if (moments := moments_from_arrays(arrays)) is not None:
                self.moments[policy] = moments

    def _sample(self, values: Scheduled) -> list[Any]:
        counters, runner = self.current.counters, self.env_runner
        weights = {
            policy: {name: self._parameters[policy][name].numpy(force=True) for name in needed}
            for policy, needed in runner.parameters.items()
        }
        entropy = (self.settings.seed, counters.env_steps)
        order = Order(weights, self.moments, self.cadence.steps_per_env, values.epsilon, entropy)
        harvests = self.gatherer.gather(order)
        for harvest in harvests:
            counters.env_steps += harvest.decisions
            counters.simulator_steps += harvest.simulator_steps
            counters.episodes += len(harvest.episodes)
            self.current.episodes += harvest.episodes
            self.moments = {p: known + harvest.moments[p] for p, known in self.moments.items()}
        return [harvest.experience for harvest in harvests]

    @torch.no_grad()
    def _sample_actions(self, policy: str) -> Any:
        """What RLlib's own module does with a few real observations. The export must match it."""
        features = self.scalings[policy](self.task.samples[policy])
        if self.moments:
            features = Normalizer(self.moments[policy]).standardized(features)
        module = self.learner.module[self.modules[policy]]
        outputs = module.forward_inference(
            {"obs": torch.tensor(features, device=self.learner.device)}
        )
        actions = outputs.get("actions")
        if actions is None:
            distribution = module.get_inference_action_dist_cls()
            actions = (
                distribution.from_logits(outputs["action_dist_inputs"]).to_deterministic().sample()
            )
        if self.settings.algorithm.name == "SAC":
            actions = actions.tanh()  # RLlib leaves its deterministic action unsquashed
        return self.task.spaces[policy].action.for_environment(actions.numpy(force=True))


class PPO(Staged, ppo.PPO):  # type: ignore[misc]
    def setup(self, config: Any) -> None:
        super().setup(config)
        model = self.settings.model
        assert isinstance(model, PPOModel)
        self.set_log_std(model.log_std_init)
        for policy, module in self.modules.items():
            if model.log_std_final is not None and _LOG_STD in self._parameters[policy]:
                self.learner.hold_log_std(module)

    def set_log_std(self, value: float) -> None:
        for parameters in self._parameters.values():
            if _LOG_STD in parameters:
                parameters[_LOG_STD].data.fill_(value)

    def apply(self, values: Scheduled) -> None:
        super().apply(values)
        if values.log_std is not None:
            self.set_log_std(values.log_std)

    def learn(self, experience: list[Any]) -> None:
        self.current.losses = self.learner.learn(experience)


class Replaying(Staged):
    def training_step(self) -> None:
        super().training_step()
        self.learner.metrics.reduce()  # it keeps every update's errors until it is asked

    def learn(self, experience: list[Any]) -> None:
        algorithm, current = self.settings.algorithm, self.current
        assert isinstance(algorithm, OffPolicy)
        for policy, chunk in agent_chunks([e for episodes in experience for e in episodes]):
            rows = transitions(chunk, algorithm.n_step, algorithm.gamma)
            with stopping.deferred():  # a stop saves the buffer, so it must find whole rows
                capacity = algorithm.replay_buffer_config.capacity
                current.replay.setdefault(policy, ReplayBuffer(capacity)).add(rows)
        if current.counters.env_steps < algorithm.num_steps_sampled_before_learning_starts:
            return
        trained = self.settings.rllib.get("policies_to_train", self.modules)
        buffers = {self.modules[p]: rows for p, rows in current.replay.items() if p in trained}
        for _ in range(algorithm.updates_per_stage if buffers else 0):
            batches = {m: rows.sample(algorithm.minibatch_size) for m, rows in buffers.items()}
            current.losses = self.learner.learn(batches)
        # Counted in rollouts, since RLlib's sampler may end one a few steps late.
        rollouts = current.counters.env_steps // self.cadence.rollout_steps
        if rollouts % (self.cadence.target_sync_steps // self.cadence.rollout_steps) == 0:
            for module in buffers:
                self.learner.sync_targets(module)


class DQN(Replaying, dqn.DQN):  # type: ignore[misc]
    pass


class SAC(Replaying, sac.SAC):  # type: ignore[misc]
    pass
