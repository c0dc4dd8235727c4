"""The environment as training and scoring know it: its recipe, agents, policies and spaces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

import numpy as np

from rl_entry.envs.episode import Episode
from rl_entry.envs.pace import Pace
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.simulation import SOLE_AGENT
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces
from rl_entry.spaces.log_record import LogRecord

SOLE_POLICY = "policy"

# Separate ranges, so that no episode that scores a model has trained or selected it.
_SEED_RANGES = {"training": 0, "selection": 1, "final": 2}
_SEED_RANGE_SIZE = 2**29


def draw_seed(purpose: Literal["training", "selection", "final"], *entropy: int) -> int:
    # Selection has a stream of its own, or its seeds would leave the same remainders as the final
    # ones, and pick the same levels in an environment that takes `seed % 1024`.
    stream = (1,) if purpose == "selection" else ()
    drawn = int(np.random.SeedSequence(entropy, spawn_key=stream).generate_state(1)[0])
    return _SEED_RANGES[purpose] * _SEED_RANGE_SIZE + drawn % _SEED_RANGE_SIZE


def generator_for_actions(*entropy: int) -> np.random.Generator:
    """A generator whose numbers are unrelated to those of an environment with the same seed.

    NumPy pads a seed with zeros, so `[seed, 0]` would give the environment's very numbers, and
    actions that are drawn from them would foresee its luck.
    """
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(2,)))


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    policy_of: Mapping[str, str]  # by agent
    spaces: Mapping[str, Spaces]  # by policy
    # What the preflight found, by policy where it is a mapping:
    gym_spaces: Mapping[str, Any] = field(default_factory=dict)  # of the observation
    samples: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)  # varied observations
    pace: Pace = field(default_factory=Pace)
    can_share: bool = False  # it has been shown that copies in one process leave each other alone
    sharing_doubt: str | None = None  # why not, if that was tried
    global_generators: tuple[str, ...] = ()  # those that it was seen to draw from in play
    earlier_logs: Sequence[LogRecord] = ()  # that the models which it descends from learned from
    teacher: tuple[bytes, Spaces] | None = None  # a log's model that stands in for a rule
    rule_seconds: float | None = None  # what `imitation.rule` adds to a step, if it is copied
    vector_size: int | None = None  # the copies that it holds, if it is a VectorEnv
    log: LogRecord | None = None  # that training learns from. The recipe may then name nothing

    @property
    def is_estimated(self) -> bool:
        """Whether policies are scored on the log's held-out rows, as there is no simulator."""
        return self.log is not None and self.log.is_split

    @property
    def seconds_per_step(self) -> float:
        return self.pace.seconds_per_step

    @property
    def is_multi_agent(self) -> bool:
        return list(self.policy_of) != [SOLE_AGENT]

    @property
    def acting_spaces(self) -> dict[str, Spaces]:
        """By policy: its spaces without what only critics see, as it is scored and exported."""
        return {policy: spaces.without_critic for policy, spaces in self.spaces.items()}

    def agents_of(self, policy: str) -> list[str]:
        return [agent for agent, its_policy in self.policy_of.items() if its_policy == policy]

    def returns_by_policy(self, episode: Episode) -> dict[str, float]:
        """A policy's return is the mean over its agents."""
        returns: dict[str, list[float]] = {}
        for agent, value in episode.returns.items():
            returns.setdefault(self.policy_of[agent], []).append(value)
        return {policy: fmean(values) for policy, values in returns.items()}
