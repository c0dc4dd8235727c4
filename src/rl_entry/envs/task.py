"""The environment as training and scoring know it: its recipe, agents, policies and spaces."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

import numpy as np

from rl_entry.core.errors import BadInput, shortened
from rl_entry.envs.faults import EnvironmentFault
from rl_entry.envs.layout import Array, Spaces
from rl_entry.envs.multi_agent import Copies, MultiSimulation, is_multi_agent
from rl_entry.envs.recipe import Made, Recipe
from rl_entry.envs.simulation import SOLE_AGENT, Episode, Simulation

SOLE_POLICY = "policy"
EVALUATION_STEP_LIMIT = 10_000  # for an environment that has none

# Separate ranges, so that no episode that scores a model has trained or selected it.
_SEED_RANGES = {"training": 0, "selection": 1, "final": 2}
_SEED_RANGE_SIZE = 2**29


def draw_seed(purpose: Literal["training", "selection", "final"], *entropy: int) -> int:
    drawn = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    return _SEED_RANGES[purpose] * _SEED_RANGE_SIZE + drawn % _SEED_RANGE_SIZE


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    policy_of: Mapping[str, str]  # by agent
    spaces: Mapping[str, Spaces]  # by policy
    samples: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)  # real graph inputs
    seconds_per_step: float = 0.0

    @property
    def is_multi_agent(self) -> bool:
        return list(self.policy_of) != [SOLE_AGENT]

    def returns_by_policy(self, episode: Episode) -> dict[str, float]:
        """A policy's return is the mean over its agents."""
        returns: dict[str, list[float]] = {}
        for agent, value in episode.returns.items():
            returns.setdefault(self.policy_of[agent], []).append(value)
        return {policy: fmean(values) for policy, values in returns.items()}


def start_simulation(
    recipe: Recipe,
    action_repeat: int,
    position: Sequence[int] = (0, 0),  # runner, and environment on that runner
    *,
    render: bool = False,
) -> tuple[Simulation | MultiSimulation, Made]:
    made = recipe.make(*position, render=render)
    env = made.env
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        raise BadInput(f"it returned a {type(env).__name__}, which has no step() and reset()")
    if not is_multi_agent(env) and recipe.agent_count is not None:
        others = (recipe.make(*position, render=render) for _ in range(recipe.agent_count - 1))
        env = Copies([env, *(other.env for other in others)])
    kind = MultiSimulation if is_multi_agent(env) else Simulation
    return kind(env, made.step_limit, action_repeat), made


@contextmanager
def naming(recipe: Recipe) -> Iterator[None]:
    """Puts the environment's name in front of what goes wrong with it."""
    try:
        yield
    except EnvironmentFault as fault:
        raise type(fault)(f"environment {shortened(recipe.id)}: {fault}") from None
    except BadInput as error:
        prefix = f"environment {shortened(recipe.id)}: "
        raise BadInput(*(prefix + problem for problem in error.problems)) from None
