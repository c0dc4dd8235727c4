"""Make the environment once and take a few random steps, to learn what it is."""

import contextlib
import re
import statistics
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput, JobFailure, Problems, did_you_mean
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.actions import ActionLayout, Array
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, Simulations, TimeStep, seed_global_generators
from rl_entry.envs.episode import Episode
from rl_entry.envs.layout import MaskSource, ObservationLayout, Spaces
from rl_entry.envs.masks import find_mask
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.simulation import SOLE_AGENT, Simulation
from rl_entry.envs.spaces import describe
from rl_entry.envs.task import SOLE_POLICY, Task, draw_seed
from rl_entry.envs.vector import Vectorized
from rl_entry.envs.wrappers import stateful_wrapper_notices
from rl_entry.platform.user_code import import_user_callable

SAMPLE_ROWS = 8  # real ones, and as many drawn from the space
PROBE_STEPS = 100  # the first few are slow, and would make any environment look costly
GAME_STEPS, GAME_EPISODES = 2000, 5  # with several agents, to see whether their returns add up
PROBE_SECONDS = 0.3
MOST_OPTIONS = 1_000_000
_LARGEST_DRAWN_VALUE = 100.0


@dataclass(frozen=True)
class Findings:
    task: Task
    notices: list[str]  # about its wrappers
    episodes: list[Episode]  # played at random
    info_keys: set[str]  # those of `env.info_metrics` that it showed
    unread_keys: set[str]  # of its config
    own_step_limit: int | None  # of a wrapper that it came in
    unused_mask: MaskSource | None


class Probe(Simulations):
    """Lives in a worker. It pickles by value, as its answers may hold the launcher's classes."""

    def __init__(self, settings: Settings, recipe: Recipe, worker_index: int) -> None:
        super().__init__()
        self._settings, self._recipe, self._position = settings, recipe, Position(worker_index)
        self._unused_mask: MaskSource | None = None
        self._seed = draw_seed("training", settings.seed)

    def check_name(self) -> None:
        self._recipe.find_spec()

    def run(self) -> bytes:
        try:
            return bytes(cloudpickle.dumps(self._findings()))
        except JobFailure:
            raise
        except Exception as error:  # a property of the user's class, say
            raise BadInput(f"reading its spaces raised {what_raised(error)}") from None

    def _findings(self) -> Findings:
        settings, evaluation = self._settings, self._settings.evaluation
        seed_global_generators(self._seed)
        recipe = self._recipe.with_registration()
        for reference in (*evaluation.baselines.values(), evaluation.opponent or ""):
            if ":" in reference:
                import_user_callable(reference)
        simulation, made = self.start(recipe, settings.env.action_repeat, self._position)
        task = self._with_masks(_task(settings, recipe, simulation), simulation)
        envs = EnvBatch([simulation], task.policy_of, task.spaces)
        return Findings(
            self._play(envs, task),
            list(stateful_wrapper_notices(made.env)),
            envs.ledger.finished,
            {
                key
                for played in (*envs.ledger.finished, simulation.episode())
                for key in played.info
            },
            vars(made.config)["unread"] if made.config is not None else set(),
            made.own_step_limit,
            self._unused_mask,
        )

    def _with_masks(self, task: Task, simulation: Simulation) -> Task:
        """A mask in `info` shows only once an episode has begun."""
        EnvBatch([simulation], task.policy_of, task.spaces).reset([self._seed])
        info, spaces = simulation.last_info, {}
        for policy, own in task.spaces.items():
            agents = task.agents_of(policy)
            infos = [x for agent, x in info.items() if str(agent) in agents]
            # In a game, an agent that moves later may have no info yet.
            first = next(iter(infos or info.values()), None)
            own_info = first if task.is_multi_agent and isinstance(first, Mapping) else info
            mask = find_mask(self._settings.env.action_mask, own, simulation.env, own_info)
            if self._settings.env.action_mask == "none":
                with contextlib.suppress(BadInput):
                    self._unused_mask = find_mask("auto", own, simulation.env, own_info)
            is_meant = own.action.sizes or (mask and mask.kind == "observation")
            spaces[policy] = replace(own, mask=mask if is_meant else None)
            if spaces[policy].mask and not own.action.sizes:
                raise BadInput("it has an action mask, and no discrete action that it could mask")
            if not spaces[policy].features.width:
                raise BadInput("its observation holds nothing but the action mask")
        return replace(task, spaces=spaces)

    def _play(self, envs: EnvBatch, task: Task) -> Task:
        """Random steps show most faults, time a step, and give inputs to check the export on."""
        random, durations = np.random.default_rng(self._seed), list[float]()
        seen: dict[str, list[dict[str, Array]]] = {policy: [] for policy in task.spaces}
        steps = envs.reset([self._seed])
        while sum(durations) < PROBE_SECONDS and _wants_more(task, len(durations), envs):
            actions = {}
            for policy, step in steps.items():
                seen[policy].append({name: rows[-1:] for name, rows in step.observation.items()})
                actions[policy] = random_actions(task.spaces[policy].action, step, random)
            started = time.perf_counter()
            steps = envs.step(actions)
            durations.append(time.perf_counter() - started)
        spaces, samples = dict(task.spaces), {}
        for policy, own in task.spaces.items():
            task.gym_spaces[policy].seed(self._seed)
            real = seen[policy][:: max(len(seen[policy]) // SAMPLE_ROWS, 1)][:SAMPLE_ROWS]
            spaces[policy] = replace(own, observation=_as_it_behaves(own.observation, seen[policy]))
            samples[policy] = _varied(real, own, task.gym_spaces[policy])
        seconds = statistics.median(durations) / (task.vector_size or 1)
        return replace(task, spaces=spaces, samples=samples, seconds_per_step=seconds)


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


def _wants_more(task: Task, steps: int, envs: EnvBatch) -> bool:
    is_game = task.is_multi_agent and task.recipe.agent_count is None
    is_unsure = is_game and len(envs.ledger.finished) < GAME_EPISODES
    return steps < (GAME_STEPS if is_unsure else PROBE_STEPS)


def _as_it_behaves(
    layout: ObservationLayout, seen: Sequence[Mapping[str, Array]]
) -> ObservationLayout:
    """A Box that says uint8 and holds fractions is stored as floats."""
    return ObservationLayout(
        tuple(
            leaf
            if all(leaf.fits_dtype(rows[leaf.name]) for rows in seen)
            else replace(leaf, dtype=None)
            for leaf in layout.leaves
        )
    )


def _varied(real: Sequence[Mapping[str, Array]], spaces: Spaces, space: Any) -> dict[str, Array]:
    """Real observations may all be alike, so rows from all over the space join them."""
    with np.errstate(over="ignore"):
        drawn = [space.sample() for _ in range(SAMPLE_ROWS)]
    samples = {}
    for leaf in spaces.observation.leaves:
        values = np.array([leaf.pick(row) for row in drawn])
        if values.dtype.kind == "f":
            values = np.nan_to_num(values).clip(-_LARGEST_DRAWN_VALUE, _LARGEST_DRAWN_VALUE)
        samples[leaf.name] = np.concatenate([*(row[leaf.name] for row in real), leaf.batch(values)])
    return samples


def _task(settings: Settings, recipe: Recipe, simulation: Simulation) -> Task:
    pairs = simulation.spaces()
    policy_of, spaces, gym_spaces = _policies(settings, list(pairs)), dict[str, Spaces](), {}
    for agent, policy in policy_of.items():
        own, gym_spaces[policy] = describe(*pairs[agent]), pairs[agent][0]
        if spaces.setdefault(policy, own) != own:
            raise BadInput(f"agent {agent} cannot share policy {policy}: their spaces differ")
        if own.action.options > MOST_OPTIONS or own.observation.width > sys.maxsize >> 32:
            raise BadInput(
                f"its spaces are too large to learn: {own.observation.width:,} values are "
                f"observed, and there are {own.action.options:,} actions (at most {MOST_OPTIONS:,})"
            )
    size = simulation.env.num_envs if isinstance(simulation, Vectorized) else None
    return Task(recipe, policy_of, spaces, gym_spaces, vector_size=size)


def _policies(settings: Settings, agents: list[str]) -> dict[str, str]:
    wanted, count = settings.agents.policies, settings.agents.count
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
