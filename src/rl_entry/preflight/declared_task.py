"""The task as an environment declares it, before any step: its agents, policies and spaces."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput, Problems, did_you_mean
from rl_entry.envs.masks import declared_mask
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.simulation import SOLE_AGENT, Simulation
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.envs.vector import Vectorized
from rl_entry.platform import adapters
from rl_entry.spaces.from_gymnasium import describe
from rl_entry.spaces.layout import MaskSource, Spaces

MOST_OPTIONS = 1_000_000


def declared_task(settings: Settings, recipe: Recipe, simulation: Simulation) -> Task:
    """The task as the environment declares it: its agents, their policies and their spaces."""
    declared = simulation.spaces()
    policy_of = _policies(settings, list(declared), simulation.env)
    spaces: dict[str, Spaces] = {}
    gym_spaces = {}
    for agent, policy in policy_of.items():
        described, gym_spaces[policy] = describe(*declared[agent]), declared[agent][0]
        action = described.action.unbounded_from(settings.env.unbounded_from)
        described = replace(described, action=action)
        if spaces.setdefault(policy, described) != described:
            raise BadInput(f"agent {agent} cannot share policy {policy}: their spaces differ")
        width, options = described.observation.width, described.action.options
        if options > MOST_OPTIONS or width > sys.maxsize >> 32:
            raise BadInput(
                f"its spaces are too large to learn: {width:,} values are observed, and there are "
                f"{options:,} actions (at most {MOST_OPTIONS:,})"
            )
    size = simulation.env.num_envs if isinstance(simulation, Vectorized) else None
    task = Task(recipe, policy_of, spaces, gym_spaces, vector_size=size)
    return _with_declared_masks(task, settings.env.action_mask)


def _with_declared_masks(task: Task, setting: str) -> Task:
    """The task with the masks that its observation spaces declare.

    These are found before any step, since an agent may sit out all the steps of the probe.
    """
    spaces = dict(task.spaces)
    for policy, declared in task.spaces.items():
        if mask := declared_mask(setting, declared):
            spaces[policy] = with_mask(declared, mask)
    return replace(task, spaces=spaces)


def with_mask(spaces: Spaces, mask: MaskSource) -> Spaces:
    """The spaces with this mask. Raises BadInput if they cannot have one."""
    if not spaces.action.sizes:
        raise BadInput("it has an action mask, and no discrete action that it could mask")
    if not (spaces := replace(spaces, mask=mask)).features.width:
        raise BadInput("its observation holds nothing but the action mask")
    return spaces


def _policies(settings: Settings, agents: list[str], env: Any) -> dict[str, str]:
    """The policy of each agent, following `agents.policies`."""
    # An empty map leaves the choice to the environment.
    wanted = settings.agents.policies or adapters.installed().policy_mapping(env) or "separate"
    count = settings.agents.count
    if agents == [SOLE_AGENT] and count is None:
        if isinstance(wanted, dict):
            raise BadInput("rl.agents.policies maps agents, but it has one; set rl.agents.count")
        return {SOLE_AGENT: SOLE_POLICY}
    if count not in (None, len(agents)):
        raise BadInput(
            f"it has {len(agents)} agents of its own, but rl.agents.count={count}. "
            "Set their number through rl.env.config, and rl.agents.count to None"
        )
    if unprintable := [agent for agent in agents if not agent.isprintable()]:
        raise BadInput(f"its agent {unprintable[0]!r} has a name that cannot be stored")
    if isinstance(wanted, dict):
        return _mapped(wanted, agents)
    if wanted == "shared":
        return dict.fromkeys(agents, "shared")
    # A policy's id names its file, so only an agent id that is safe there can serve as one.
    if all(re.fullmatch(r"[A-Za-z][\w-]{0,63}", agent, re.ASCII) for agent in agents):
        return {agent: agent for agent in agents}
    return {agent: f"policy{number}" for number, agent in enumerate(agents, start=1)}


def _mapped(wanted: Mapping[str, str], agents: Sequence[str]) -> dict[str, str]:
    """Check that the user's mapping of agents to policies covers exactly these agents."""
    problems = Problems()
    for name in wanted:
        if name not in agents:
            problems.append(
                f"rl.agents.policies names no agent of it: {name}.{did_you_mean(name, agents)} "
                f"Its agents are {', '.join(agents)}"
            )
    for agent in agents:
        if agent not in wanted:
            problems.append(f"rl.agents.policies gives agent {agent} no policy")
    problems.raise_any()
    return {agent: wanted[agent] for agent in agents}
