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
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner, TimeStep, random_actions
from rl_entry.envs.episode import Episode, have_one_sum
from rl_entry.envs.masks import find_mask, lookalike_notices
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.simulation import SOLE_AGENT, Simulation
from rl_entry.envs.task import SOLE_POLICY, Task, draw_seed
from rl_entry.envs.vector import Vectorized
from rl_entry.envs.wrappers import stateful_wrapper_notices
from rl_entry.platform import adapters
from rl_entry.platform.user_code import import_user_callable
from rl_entry.spaces.actions import Array
from rl_entry.spaces.from_gymnasium import describe
from rl_entry.spaces.layout import MaskSource, ObservationLayout, Spaces

SAMPLE_ROWS = 8  # real ones, and as many drawn from the space
PROBE_STEPS = 100  # the first few are slow, and would make any environment look costly
# With several agents it plays on while their returns add up to a constant.
GAME_STEPS, GAME_EPISODES, GAME_SECONDS = 2000, 20, 3.0
PROBE_SECONDS = 0.3
MOST_OPTIONS = 1_000_000
_LARGEST_DRAWN_VALUE = 100.0


@dataclass(frozen=True)
class Findings:
    task: Task
    notices: list[str]
    episodes: list[Episode]  # played at random
    info_keys: set[str]  # those of `env.info_metrics` that it showed
    unread_keys: set[str]  # of its config
    own_step_limit: int | None  # of a wrapper that it came in
    unused_mask: MaskSource | None


class Probe(EnvironmentOwner):
    """Lives in a worker. It pickles by value, as its answers may hold the launcher's classes."""

    def __init__(self, settings: Settings, recipe: Recipe, worker_index: int) -> None:
        super().__init__()
        self._settings, self._recipe, runners = settings, recipe, settings.resources.env_runners
        self._position = Position(worker_index, 0, runners if isinstance(runners, int) else 0)
        self._lookalikes: set[str] = set()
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
        self.seed(self._recipe, self._seed)
        recipe = self._recipe.with_registration()
        for reference in (*evaluation.baselines.values(), evaluation.opponent or ""):
            if ":" in reference:
                import_user_callable(reference)
        simulation, made = self.start(recipe, settings.env.action_repeat, self._position)
        task = _with_declared_masks(_task(settings, recipe, simulation), settings.env.action_mask)
        task, episodes = self._play(task, simulation), simulation.tally.finished
        return Findings(
            task,
            [
                *stateful_wrapper_notices(made.env),
                *adapters.installed().environment_notices(made.env),
                *sorted(self._lookalikes),
            ],
            episodes,
            {key for played in (*episodes, simulation.episode()) for key in played.info},
            vars(made.config)["unread"] if made.config is not None else set(),
            made.own_step_limit,
            self._unused_mask,
        )

    def _with_masks(
        self, task: Task, simulation: Simulation, steps: Mapping[str, TimeStep]
    ) -> Task:
        """Returns the same task, unless a policy that is about to act turns out to have a mask."""
        setting = self._settings.env.action_mask
        for policy, step in steps.items():
            own, agents = task.spaces[policy], task.agents_of(policy)
            if own.mask:
                continue
            infos = [simulation.info_of(agents[slot % len(agents)]) for slot in step.slots]
            info = {key: None for x in infos if isinstance(x, Mapping) for key in x}
            if setting == "none" and own.action.sizes:
                with contextlib.suppress(BadInput):
                    found = find_mask("auto", own, simulation.env, info)
                    self._unused_mask = found or self._unused_mask
            mask = find_mask(setting, own, simulation.env, info)
            if mask and (own.action.sizes or mask.kind == "observation"):
                task = replace(task, spaces={**task.spaces, policy: _masked(own, mask)})
            elif setting == "auto" and own.action.sizes:
                self._lookalikes.update(lookalike_notices(info))
        return task

    def _play(self, task: Task, simulation: Simulation) -> Task:
        """Random steps show most faults, time a step, and give inputs to check the export on."""
        random, durations = np.random.default_rng(self._seed), list[float]()
        seen: dict[str, list[dict[str, Array]]] = {policy: [] for policy in task.spaces}
        envs = EnvBatch([simulation], task.policy_of, task.spaces)
        steps = envs.reset([self._seed])
        while True:
            # In a game, an agent's mask may first show when its turn comes.
            if (masked := self._with_masks(task, simulation, steps)) is not task:
                return self._play(masked, simulation)
            if not _wants_more(task, durations, envs.tally.finished):
                break
            actions = {}
            for policy, step in steps.items():
                if len(seen[policy]) < PROBE_STEPS:
                    seen[policy].append({name: x[-1:] for name, x in step.observation.items()})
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


def _wants_more(task: Task, durations: Sequence[float], episodes: Sequence[Episode]) -> bool:
    steps, seconds = len(durations), sum(durations)
    is_team = len(task.policy_of) > 1 and task.recipe.agent_count is None
    if is_team and len(episodes) < GAME_EPISODES and have_one_sum(episodes):
        return steps < GAME_STEPS and seconds < GAME_SECONDS
    return steps < PROBE_STEPS and seconds < PROBE_SECONDS


def _masked(spaces: Spaces, mask: MaskSource) -> Spaces:
    if not spaces.action.sizes:
        raise BadInput("it has an action mask, and no discrete action that it could mask")
    if not (spaces := replace(spaces, mask=mask)).features.width:
        raise BadInput("its observation holds nothing but the action mask")
    return spaces


def _with_declared_masks(task: Task, setting: str) -> Task:
    """Those in the observation, which an agent that sits out the first steps has too."""
    found = {policy: find_mask(setting, own, None, None) for policy, own in task.spaces.items()}
    masked = {policy: _masked(task.spaces[policy], x) for policy, x in found.items() if x}
    return replace(task, spaces={**task.spaces, **masked})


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
