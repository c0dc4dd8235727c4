"""Make copies of an environment, step them together, and close them."""

import contextlib
import math
import os
import random
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rl_entry.core.errors import BadInput, EnvironmentFault
from rl_entry.envs.closing import close_envs
from rl_entry.envs.context import Position
from rl_entry.envs.episode import Tally
from rl_entry.envs.masks import MASK_COLUMN, checked_masks
from rl_entry.envs.multi_agent import MultiAgent, is_multi_agent
from rl_entry.envs.recipe import Made, Recipe
from rl_entry.envs.simulation import TERMINATED, Rows, Simulation, Slot, SlotGroup, Stepping
from rl_entry.envs.single_agent import IndependentAgents, SingleAgent
from rl_entry.envs.team_view import TeamView, critic_columns
from rl_entry.envs.vector import Vectorized
from rl_entry.spaces.actions import ActionLayout, Array
from rl_entry.spaces.critic_inputs import is_central
from rl_entry.spaces.layout import BadObservation, Spaces


@dataclass
class TimeStep:
    """What is new for one policy's agents: a row for each that must act, or that has ended.

    An agent whose episode ended and began again has two rows. Actions for last rows are ignored.
    """

    slots: Sequence[int]
    raw: Sequence[Any]  # the observations as the environment gave them
    rewards: Sequence[float]  # earned since each agent's last decision
    phases: Sequence[int]
    observation: dict[str, Array]  # [rows, ...] for each leaf, checked against its space
    extras: dict[str, Array]  # [rows, ...] for each further column, by name

    @property
    def mask(self) -> Array | None:
        """The legal options, as [rows, options] of bool, if the policy has an action mask."""
        return self.extras.get(MASK_COLUMN)


class EnvBatch:
    """Steps several simulations together. Sampling, the preflight and evaluation all use it.

    `reset` and `step` return a TimeStep for each policy that has something new.
    """

    def __init__(
        self,
        simulations: Sequence[Simulation],
        policy_of: Mapping[str, str],
        spaces: Mapping[str, Spaces],
    ) -> None:
        self.simulations = list(simulations)
        self.groups = {policy: SlotGroup(spaces[policy]) for policy in spaces}
        self._views: dict[Simulation, TeamView] = {}  # for a central critic
        for simulation in self.simulations:
            slots = [Slot(self.groups[policy_of[agent]], agent) for agent in simulation.agents()]
            simulation.use_slots(slots)
            if any(is_central(leaf.path) for leaf in slots[0].group.spaces.critic.leaves):
                self._views[simulation] = TeamView(simulation, slots)
        self.new_tally()

    @property
    def is_running(self) -> bool:
        return any(simulation.is_running for simulation in self.simulations)

    def new_tally(self) -> None:
        """Start counting steps and finished episodes from zero."""
        self.tally = Tally()
        for simulation in self.simulations:
            simulation.tally = self.tally

    def reset(self, seeds: Sequence[int] | None = None) -> dict[str, TimeStep]:
        for index, simulation in enumerate(self.simulations):
            simulation.reset(seeds[index] if seeds else None)
            if self._views:
                self._views[simulation].look()
        return self._time_steps()

    def step(
        self, actions: Mapping[str, list[Any]], *, restart: bool = True
    ) -> dict[str, TimeStep]:
        """Carry out an action for each row of the previous time steps.

        With `restart`, a simulation whose episode ends starts the next one at once.
        """
        for policy, chosen in actions.items():
            self.groups[policy].actions = chosen
        for simulation in self.simulations:
            if simulation.is_running:
                simulation.step()
                if self._views:
                    self._views[simulation].look()
                if restart and not simulation.is_running:
                    simulation.reset()
                    if self._views:
                        self._views[simulation].look()
        return self._time_steps()

    def _time_steps(self) -> dict[str, TimeStep]:
        steps = {}
        for policy, group in self.groups.items():
            if group.rows.slots:
                rows, group.rows = group.rows, Rows()
                steps[policy] = self._time_step(rows, group.spaces)
        return steps

    def _time_step(self, rows: Rows, spaces: Spaces) -> TimeStep:
        """Check the rows against the policy's spaces, and turn their columns into arrays."""
        try:
            observation = spaces.observation.inputs(rows.observations)
            privileged = critic_columns(spaces, rows)
        except BadObservation as error:
            raise self._fault(f"{error}, which does not fit its space", rows) from None
        fetched_masks = rows.extras.pop(MASK_COLUMN, [])
        extras = {name: np.asarray(column) for name, column in rows.extras.items()} | privileged
        if spaces.mask:
            is_last = np.array(rows.phases) >= TERMINATED
            try:
                extras[MASK_COLUMN] = checked_masks(spaces, observation, fetched_masks, is_last)
            except BadObservation as error:
                raise self._fault(str(error), rows) from None
        return TimeStep(
            rows.slots, rows.observations, rows.rewards, rows.phases, observation, extras
        )

    def _fault(self, problem: str, rows: Rows) -> EnvironmentFault:
        method = "step" if any(rows.phases) else "reset"
        return EnvironmentFault(f"{problem}. See {self.simulations[0].where(method)}")


def random_actions(layout: ActionLayout, step: TimeStep, random: np.random.Generator) -> list[Any]:
    """An action for each row: uniform over what is legal, and normal where there is no bound."""
    rows = len(step.slots)
    scores = random.random((rows, layout.options))
    if step.mask is not None:
        scores = np.where(step.mask, scores, -1)
    actions = random.uniform(-1, 1, (rows, len(layout.sizes) + layout.values))
    for column, block in enumerate(layout.blocks):
        actions[:, column] = scores[:, block].argmax(axis=1)
    for leaf, columns in zip(layout.leaves, layout.columns, strict=True):
        if not leaf.is_bounded.all():
            normal = random.standard_normal((rows, leaf.width))
            actions[:, columns] = np.where(leaf.is_bounded, actions[:, columns], normal)
    return layout.one_by_one(layout.decoded(actions.astype(np.float32)))


class EnvironmentOwner:
    """The base of whatever makes copies of an environment in a worker. It closes all of them."""

    def __init__(self) -> None:
        self.made: list[Made] = []
        self._folder = Path.cwd()

    def start(
        self, recipe: Recipe, action_repeat: int, position: Position, *, render: bool = False
    ) -> tuple[Simulation, Made]:
        """Make the environment, and the kind of simulation that fits its API."""
        copies = recipe.agent_count or 1

        def make(copy: int) -> Made:
            index = position.vector_index * copies + copy
            with contextlib.suppress(OSError):
                os.chdir(self._folder)  # the copy before may have left it
            made = recipe.make(replace(position, vector_index=index), render=render)
            self.made.append(made)
            return made

        made = make(0)
        env = made.env
        step_limit = None if made.applies_step_limit else made.step_limit
        stepping = Stepping(
            action_repeat, step_limit or math.inf, recipe.info_metrics, recipe.constraints
        )
        if not (hasattr(env, "step") and hasattr(env, "reset")):
            raise BadInput(f"it returned a {type(env).__name__}, which has no step() and reset()")
        simulation: Simulation
        if isinstance(env, VectorEnv):
            simulation = Vectorized(env, stepping)
        elif is_multi_agent(env):
            simulation = MultiAgent(env, stepping)
        elif recipe.agent_count is not None:
            others = [make(copy).env for copy in range(1, copies)]
            simulation = IndependentAgents([env, *others], stepping)
        else:
            simulation = SingleAgent(env, stepping)
        return simulation, made

    def set_level(self, level: float) -> None:
        """Move the schedules of `env.options`, for the episodes that start from now on."""
        for made in self.made:
            if made.options:
                made.options.set_level(level)

    def close(self) -> None:
        """Close every copy that was made, each of them once."""
        envs, self.made = [made.env for made in self.made], []
        close_envs(envs)

    def seed(self, recipe: Recipe, seed: int) -> None:
        """Import the environment's module, and seed the global generators before and after.

        The import may draw from them, reseed them, or bring in torch with its own generator.
        """
        seed_global_generators(seed)
        recipe.import_code()
        seed_global_generators(seed)
        self._folder = Path.cwd()


def seed_global_generators(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch.

    Many environments draw from these. Our own code never does in a process that runs one.
    """
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
