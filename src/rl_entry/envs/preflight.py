"""Make the environment once and take a few steps, before anything costly starts."""

import contextlib
import re
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rl_entry.config.plan import Plan
from rl_entry.config.schema import PPOModel
from rl_entry.core.errors import BadInput, JobFailure, Problems, did_you_mean
from rl_entry.envs.faults import EnvironmentFault, time_limit, what_raised
from rl_entry.envs.layout import Array, Spaces
from rl_entry.envs.multi_agent import MultiSimulation
from rl_entry.envs.recipe import Made, Recipe
from rl_entry.envs.simulation import SOLE_AGENT, Simulation
from rl_entry.envs.spaces import describe
from rl_entry.envs.task import EVALUATION_STEP_LIMIT, SOLE_POLICY, Task, draw_seed, start_simulation

SAMPLE_ROWS = 16
PROBE_STEPS = 100  # the first few are slow, and would make any environment look costly
PROBE_SECONDS = 0.3


def recipe_for(plan: Plan, root: Path | None, like: Recipe | None = None) -> Recipe:
    """`like` lends the registration of its id, which this process may not have."""
    env = plan.settings.env
    return Recipe(
        id=env.id or "",
        config=env.config,
        max_episode_steps=env.max_episode_steps,
        agent_count=plan.settings.agents.count,
        code_folders=tuple(plan.request.code_folders),
        root=root,
        spec=like.spec if like and like.id == env.id else None,
    )


def inspect_name(plan: Plan) -> None:
    """All that can be judged fairly while other settings are faulty."""
    problems = Problems()
    with problems.gathered(f"{plan.described('env.id')}: "):
        recipe_for(plan, None).find_spec()
    problems.raise_any()


def inspect_environment(plan: Plan, recipe: Recipe) -> tuple[Plan, Task]:
    settings = plan.settings
    env = settings.env
    problems = Problems()
    with problems.gathered(f"{plan.described('env.id')}: "), _as_bad_input():
        with time_limit(settings.algorithm.sample_timeout_s, "making and stepping it"):
            recipe = replace(recipe, spec=recipe.find_spec())
            simulation, made = start_simulation(recipe, env.action_repeat)
            with contextlib.closing(simulation):
                task = _probe(simulation, _task(plan, recipe, simulation), settings.seed)
        for spaces in task.spaces.values():
            problems.extend(_misfits(plan, spaces))
        plan = plan.with_notices(*_notices(plan, task, made, simulation))
    problems.raise_any()
    return plan, task


@contextlib.contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except EnvironmentFault as fault:
        raise BadInput(str(fault)) from None
    except JobFailure:
        raise
    except Exception as error:  # a property of the user's class, say
        raise BadInput(f"reading its spaces raised {what_raised(error)}") from None


def _task(plan: Plan, recipe: Recipe, simulation: Simulation | MultiSimulation) -> Task:
    policy_of = _policies(plan, simulation)
    spaces: dict[str, Spaces] = {}
    for agent, policy in policy_of.items():
        own = describe(*_gym_spaces(simulation, agent))
        if spaces.setdefault(policy, own) != own:
            raise BadInput(f"agent {agent} cannot share policy {policy}: their spaces differ")
    return Task(recipe, policy_of, spaces)


def _gym_spaces(simulation: Simulation | MultiSimulation, agent: str) -> tuple[Any, Any]:
    if isinstance(simulation, MultiSimulation):
        return simulation.spaces_of(agent)
    return simulation.env.observation_space, simulation.env.action_space


def _policies(plan: Plan, simulation: Simulation | MultiSimulation) -> dict[str, str]:
    wanted, count = plan.settings.agents.policies, plan.settings.agents.count
    if isinstance(simulation, Simulation):
        if isinstance(wanted, dict):
            raise BadInput("rl.agents.policies maps agents, but it has one; set rl.agents.count")
        return {SOLE_AGENT: SOLE_POLICY}
    agents = list(simulation.agents)
    if count not in (None, len(agents)):
        raise BadInput(
            f"it has {len(agents)} agents of its own, but {plan.described('agents.count')}. "
            "Set their number through rl.env.config, and rl.agents.count to None"
        )
    if isinstance(wanted, dict):
        return _mapped(wanted, agents)
    if wanted == "shared":
        return dict.fromkeys(agents, "shared")
    # A policy's id names its file, so only an agent id that is safe there can serve as one.
    if all(re.fullmatch(r"[A-Za-z][\w-]{0,63}", agent, re.ASCII) for agent in agents):
        return {agent: agent for agent in agents}
    return {agent: f"policy{number}" for number, agent in enumerate(agents, start=1)}


def _mapped(wanted: Mapping[str, str], agents: Sequence[str]) -> dict[str, str]:
    listing = f"Its agents are {', '.join(agents)}"
    Problems(
        [
            f"rl.agents.policies names no agent of it: {a}.{did_you_mean(a, agents)} {listing}"
            for a in wanted
            if a not in agents
        ]
        + [f"rl.agents.policies gives agent {a} no policy" for a in agents if a not in wanted]
    ).raise_any()
    return {agent: wanted[agent] for agent in agents}


def _probe(simulation: Simulation | MultiSimulation, task: Task, seed: int) -> Task:
    """Random steps show most faults, time a step, and give real inputs to check the export on."""
    simulation.next_seed = seed = draw_seed("training", seed)
    spaces = {agent: _gym_spaces(simulation, agent) for agent in task.policy_of}
    for space in (space for pair in spaces.values() for space in pair):
        space.seed(seed)
    rows: dict[str, list[dict[str, Array]]] = {policy: [] for policy in task.spaces}

    def record(observations: Mapping[str, Any]) -> None:
        for agent, observation in observations.items():
            policy = task.policy_of[agent]
            rows[policy].append(simulation.inputs(task.spaces[policy].observation, [observation]))

    def random_action(agent: str) -> Any:
        layout = task.spaces[task.policy_of[agent]].action
        return layout.one_by_one(np.array([spaces[agent][1].sample()]))[0]

    durations: list[float] = []
    is_over = True
    while len(durations) < PROBE_STEPS and sum(durations) < PROBE_SECONDS:
        if is_over:
            first = simulation.reset()
            record(first if task.is_multi_agent else {SOLE_AGENT: first})
        if isinstance(simulation, Simulation):
            action, started = random_action(SOLE_AGENT), time.perf_counter()
            observation, _, terminated, truncated = simulation.step(action)
            seen, is_over = {SOLE_AGENT: observation}, terminated or truncated
        else:
            actions = {agent: random_action(agent) for agent in simulation.waiting}
            started = time.perf_counter()
            outcome = simulation.step(actions)
            seen, is_over = outcome.observations, outcome.is_over
        durations.append(time.perf_counter() - started)
        record(seen)
    while short := [agent for agent, p in task.policy_of.items() if len(rows[p]) < SAMPLE_ROWS]:
        record({agent: spaces[agent][0].sample() for agent in short})
    samples = {
        policy: {name: np.concatenate([r[name] for r in seen[:SAMPLE_ROWS]]) for name in seen[0]}
        for policy, seen in rows.items()
    }
    return replace(task, samples=samples, seconds_per_step=statistics.median(durations))


def _misfits(plan: Plan, spaces: Spaces) -> Iterator[str]:
    settings, action, leaves = plan.settings, spaces.action, spaces.observation.leaves
    algorithm, environment = plan.described("algorithm.name"), settings.env.id
    if settings.algorithm.name == "DQN" and (action.kind != "discrete" or action.shape):
        yield f"{algorithm} needs a Discrete action space, which {environment} lacks; use PPO"
    if settings.algorithm.name == "SAC" and (
        action.kind != "box" or None in action.low + action.high
    ):
        yield f"{algorithm} needs a bounded Box action space, which {environment} lacks; use PPO"
    is_image = len(leaves) == 1 and leaves[0].kind == "box" and len(leaves[0].shape) in (2, 3)
    if settings.model.conv_filters and not is_image:
        yield (
            f"{plan.described('model.conv_filters')} needs a Box observation of shape "
            f"[height, width] or [height, width, channels], which {environment} lacks"
        )
    for path in ("env.observation_offset", "env.observation_scale"):
        if len(plan.entries[path].value) not in (1, spaces.observation.width):
            yield (
                f"{plan.described(path)} needs one number or {spaces.observation.width}: "
                f"one for each value that {environment} observes"
            )


def _notices(
    plan: Plan, task: Task, made: Made, simulation: Simulation | MultiSimulation
) -> Iterator[str]:
    settings = plan.settings
    inner_limit = getattr(getattr(made.env, "spec", None), "max_episode_steps", None)
    if made.step_limit is None and inner_limit is None:
        yield (
            f"{settings.env.id} declares no episode limit, so evaluation cuts an episode at "
            f"{EVALUATION_STEP_LIMIT} steps. rl.env.max_episode_steps sets another."
        )
    if made.step_limit and inner_limit and inner_limit < made.step_limit:
        yield (
            f"{plan.described('env.max_episode_steps')} has no effect: the environment comes "
            f"wrapped in its own limit of {inner_limit} steps."
        )
    for key in sorted(made.config.unread & settings.env.config.keys() if made.config else ()):
        yield f"rl.env.config.{key} may have no effect: its first steps never read it."
    if "action_mask" in simulation.last_info:
        yield "The action_mask in the environment's info is not used: any action may be chosen."
    if not task.is_multi_agent and plan.set_by_job("agents.policies"):
        yield f"{plan.described('agents.policies')} has no effect: there is one agent."
    has_box_actions = any(spaces.action.kind == "box" for spaces in task.spaces.values())
    if isinstance(settings.model, PPOModel) and not has_box_actions:
        for path in ("model.free_log_std", "model.log_std_init", "model.log_std_final"):
            if plan.set_by_job(path):
                yield f"{plan.described(path)} has no effect: the actions are discrete."
