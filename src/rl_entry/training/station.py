"""A runner's environments, and what passes between it and the learner at each rollout."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rl_entry.config.schema import Settings
from rl_entry.envs.features import Moments, Normalizer, Scaling
from rl_entry.envs.layout import Array
from rl_entry.envs.multi_agent import MultiSimulation
from rl_entry.envs.simulation import Episode, Ledger, Simulation
from rl_entry.envs.task import Task, draw_seed, start_simulation
from rl_entry.policy.weights import Arrays


@dataclass(frozen=True)
class Order:
    """All that a runner needs, so one that was restarted or restored cannot be out of date."""

    weights: Mapping[str, Arrays]  # by policy
    moments: Mapping[str, Moments]
    steps_per_env: int
    epsilon: float | None
    entropy: tuple[int, ...]  # seeds environments that have to be made for this order


@dataclass
class Harvest:
    runner: int
    experience: Any  # what this kind of runner gives its kind of learner
    episodes: list[Episode] = field(default_factory=list)
    decisions: int = 0
    simulator_steps: int = 0
    moments: dict[str, Moments] = field(default_factory=dict)  # of the new observations only


class Station:
    def __init__(self, settings: Settings, task: Task, runner: int) -> None:
        self.settings, self.task, self.runner = settings, task, runner
        self.simulations: list[Simulation | MultiSimulation] = []
        self._scalings = {p: Scaling.of(s.observation, settings) for p, s in task.spaces.items()}
        self._normalizers: dict[str, Normalizer] = {}
        self._clip = settings.rllib.get("clip_rewards")

    def open(self, entropy: Sequence[int]) -> None:
        repeat = self.settings.env.action_repeat
        for index in range(self.settings.algorithm.num_envs_per_env_runner):
            simulation, _ = start_simulation(self.task.recipe, repeat, (self.runner, index))
            simulation.next_seed = draw_seed("training", *entropy, self.runner, index)
            self.simulations.append(simulation)

    def close(self) -> None:
        while self.simulations:
            with contextlib.suppress(Exception):  # it may be closed because it crashed
                self.simulations.pop().close()

    def begin(self, order: Order) -> None:
        self._normalizers = {policy: Normalizer(known) for policy, known in order.moments.items()}
        for simulation in self.simulations:
            simulation.ledger = Ledger()

    @property
    def decisions(self) -> int:
        return sum(simulation.ledger.decisions for simulation in self.simulations)

    def harvest(self, experience: Any) -> Harvest:
        ledgers = [simulation.ledger for simulation in self.simulations]
        return Harvest(
            self.runner,
            experience,
            episodes=[episode for ledger in ledgers for episode in ledger.finished],
            decisions=self.decisions,
            simulator_steps=sum(ledger.simulator_steps for ledger in ledgers),
            moments={policy: seen.refresh() for policy, seen in self._normalizers.items()},
        )

    def features(self, policy: str, observations: Sequence[Any]) -> Array:
        """What the network sees of these raw observations, once they are checked."""
        scaling = self._scalings[policy]
        rows = scaling(self.simulations[0].inputs(scaling.layout, observations))
        return self._normalizers[policy].observe(rows) if self._normalizers else rows

    def learning_rewards(self, rewards: Any) -> Any:
        """Takes one reward or an array of them."""
        if self._clip is True:
            rewards = np.sign(rewards)
        elif self._clip:
            rewards = np.clip(rewards, -self._clip, self._clip)
        return rewards * self.settings.env.reward_scale
