"""Many copies of an environment, stepped together. One agent is the case of one slot in each."""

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
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.context import Position
from rl_entry.envs.episode import Tally
from rl_entry.envs.multi_agent import MultiAgent, is_multi_agent
from rl_entry.envs.recipe import Made, Recipe
from rl_entry.envs.simulation import Copies, Simulation, SingleAgent, Stepping
from rl_entry.envs.slots import TERMINATED, Slot, SlotGroup
from rl_entry.envs.vector import Vectorized
from rl_entry.platform.user_code import USER_ERRORS
from rl_entry.spaces.actions import ActionLayout, Array
from rl_entry.spaces.layout import BadObservation, Spaces, mask_rows


@dataclass
class TimeStep:
    """What is new for one policy's agents: a row for each that must act, or that has ended.

    An agent whose episode ended and began again has two rows. Actions for last rows are ignored.
    """

    slots: tuple[int, ...]
    raw: tuple[Any, ...]  # the observations as the environment gave them
    rewards: tuple[float, ...]  # since each agent's last decision
    phases: tuple[int, ...]
    observation: dict[str, Array]  # [rows, ...] for each leaf, checked
    mask: Array | None  # [rows, options]


class EnvBatch:
    """The one stepping loop, for sampling, probing and evaluation."""

    def __init__(
        self,
        simulations: Sequence[Simulation],
        policy_of: Mapping[str, str],
        spaces: Mapping[str, Spaces],
    ) -> None:
        self.simulations, self._spaces = list(simulations), spaces
        self.groups = {policy: SlotGroup() for policy in spaces}
        sources = {policy: own.mask.kind if own.mask else None for policy, own in spaces.items()}
        for simulation in self.simulations:
            policies = [(agent, policy_of[agent]) for agent in simulation.agents()]
            simulation.seat([Slot(self.groups[p], agent, sources[p]) for agent, p in policies])
        self.new_tally()

    @property
    def is_running(self) -> bool:
        return any(simulation.is_running for simulation in self.simulations)

    def new_tally(self) -> None:
        self.tally = Tally()
        for simulation in self.simulations:
            simulation.tally = self.tally

    def reset(self, seeds: Sequence[int] | None = None) -> dict[str, TimeStep]:
        for index, simulation in enumerate(self.simulations):
            simulation.reset(seeds[index] if seeds else None)
        return self._time_steps()

    def step(
        self, actions: Mapping[str, list[Any]], *, restart: bool = True
    ) -> dict[str, TimeStep]:
        """Takes an action for each row of the last time steps. With `restart`, episodes go on."""
        for policy, own in actions.items():
            self.groups[policy].actions = own
        for simulation in self.simulations:
            if simulation.is_running:
                simulation.step()
                if restart and not simulation.is_running:
                    simulation.reset()
        return self._time_steps()

    def _time_steps(self) -> dict[str, TimeStep]:
        steps = {}
        for policy, group in self.groups.items():
            if group.rows:
                slots, raw, rewards, phases, masks = zip(*group.rows, strict=True)
                group.rows, spaces = [], self._spaces[policy]
                try:
                    observation = spaces.observation.inputs(raw)
                    mask = _masks(spaces, observation, masks, phases) if spaces.mask else None
                except BadObservation as error:
                    simulation = self.simulations[0]
                    place = simulation.where("step" if any(phases) else "reset")
                    fits = "" if "action mask" in str(error) else ", which does not fit its space"
                    raise EnvironmentFault(f"{error}{fits}. See {place}") from None
                steps[policy] = TimeStep(slots, raw, rewards, phases, observation, mask)
        return steps


def random_actions(layout: ActionLayout, step: TimeStep, random: np.random.Generator) -> list[Any]:
    """Uniform over what is legal, and normal where there is no bound."""
    rows = len(step.slots)
    scores = random.random((rows, layout.options)) + (0 if step.mask is None else step.mask)
    actions = random.uniform(-1, 1, (rows, len(layout.sizes) + layout.values))
    for column, block in enumerate(layout.blocks):
        actions[:, column] = scores[:, block].argmax(axis=1)
    for leaf, columns in zip(layout.leaves, layout.columns, strict=True):
        if None in leaf.low + leaf.high:
            is_bounded = np.isfinite(leaf.bounds[0]) & np.isfinite(leaf.bounds[1])
            normal = random.standard_normal((rows, leaf.width))
            actions[:, columns] = np.where(is_bounded, actions[:, columns], normal)
    return layout.one_by_one(layout.decoded(actions.astype(np.float32)))


def _masks(
    spaces: Spaces, observation: Mapping[str, Array], given: Sequence[Any], phases: Sequence[int]
) -> Array:
    """A last row may lack a mask, or have an empty one. Nothing is chosen there: all is legal."""
    is_last = np.array(phases) >= TERMINATED
    if spaces.mask_leaves:
        masks = mask_rows(spaces.mask_in(observation), spaces.action)
    else:
        if any(mask is None and not last for mask, last in zip(given, is_last, strict=True)):
            raise BadObservation(
                f"the action mask in {spaces.mask} is missing. Both reset() and step() must give "
                "it wherever an agent acts next; rl.env.action_mask=none trains without it"
            )
        anything = np.ones(spaces.action.options, bool)
        masks = mask_rows([anything if mask is None else mask for mask in given], spaces.action)
    has_a_choice = spaces.action.has_a_choice(masks)
    if not has_a_choice.all():
        if not (has_a_choice | is_last).all():
            raise BadObservation("the action mask allows no action, and the episode is not over")
        masks = masks | ~has_a_choice[:, None]
    return masks


class EnvironmentOwner:
    """Makes copies of an environment, and closes all that it made."""

    def __init__(self) -> None:
        self._envs_made: list[Any] = []
        self._folder = Path.cwd()

    def start(
        self, recipe: Recipe, action_repeat: int, position: Position, *, render: bool = False
    ) -> tuple[Simulation, Made]:
        copies = recipe.agent_count or 1

        def make(copy: int) -> Made:
            index = position.vector_index * copies + copy
            with contextlib.suppress(OSError):
                os.chdir(self._folder)  # the copy before may have left it
            made = recipe.make(replace(position, vector_index=index), render=render)
            self._envs_made.append(made.env)
            return made

        made = make(0)
        env = made.env
        stepping = Stepping(action_repeat, made.step_limit or math.inf, recipe.info_metrics)
        if not (hasattr(env, "step") and hasattr(env, "reset")):
            raise BadInput(f"it returned a {type(env).__name__}, which has no step() and reset()")
        simulation: Simulation
        if isinstance(env, VectorEnv):
            simulation = Vectorized(env, stepping)
        elif is_multi_agent(env):
            simulation = MultiAgent(env, stepping)
        elif recipe.agent_count is not None:
            simulation = Copies([env, *(make(copy).env for copy in range(1, copies))], stepping)
        else:
            simulation = SingleAgent(env, stepping)
        return simulation, made

    def close(self) -> None:
        failures = []
        for env in self._envs_made:
            try:
                getattr(env, "close", lambda: None)()
            except USER_ERRORS as error:
                failures.append(what_raised(error))
        if failures:
            print(f"notice: the environment's close() raised {failures[0]}")

    def seed(self, recipe: Recipe, seed: int) -> None:
        """Again after its module is imported, which may draw, reseed or bring in torch."""
        seed_global_generators(seed)
        recipe.import_code()
        seed_global_generators(seed)
        self._folder = Path.cwd()


def seed_global_generators(seed: int) -> None:
    """Many environments draw from these. Nothing of ours does, in the process that they run in."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
