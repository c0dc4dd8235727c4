"""Make the environment once and take a few random steps, to learn what it is."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
import numpy as np

from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner, TimeStep, random_actions
from rl_entry.envs.episode import Episode, have_one_sum
from rl_entry.envs.global_generators import generator_states
from rl_entry.envs.masks import find_mask, unused_mask_notices
from rl_entry.envs.pace import (
    GUESSED_EPISODE_STEPS,
    SLOW_START_SECONDS,
    Pace,
    Stopwatch,
    process_bytes,
)
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.simulation import Simulation
from rl_entry.envs.task import Task, draw_seed
from rl_entry.platform import adapters, code_snapshot
from rl_entry.platform.user_code import import_user_callable
from rl_entry.preflight.constraints import awaits_a_figure
from rl_entry.preflight.copied_options import OptionTrial
from rl_entry.preflight.critic_inputs import as_policies_see_it, with_critic_inputs
from rl_entry.preflight.declared_task import declared_task, with_mask
from rl_entry.preflight.sharing import Doubt, SharingTrial
from rl_entry.preflight.wrappers import WrapperFindings, WrapperProbe
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import MaskSource, ObservationLayout, Spaces

SAMPLE_ROWS = 8  # real observations to check an export on. As many are drawn from the space
PROBE_STEPS = 100  # the first few are slow, and would make any environment look costly
# The longer limits for several agents, which apply while their returns add up to a constant.
GAME_STEPS, GAME_EPISODES, GAME_SECONDS = 2000, 20, 3.0
PROBE_SECONDS = 0.3
EPISODE_SECONDS = 2.0  # while it is unknown how long an episode is, which the forecast needs
# The first reset may include a warm-up, so each further one is timed if those before took less.
_RESET_SECONDS = 1.0, 0.02, 0.02
_LARGEST_DRAWN_VALUE = 100.0
_FAR_ABOVE_ONE = 16.0


@dataclass(frozen=True)
class Findings:
    """What the probe learned about the environment."""

    task: Task
    notices: list[str]
    episodes: list[Episode]  # played at random
    info_keys: set[str]  # those of `env.info_metrics` that it showed
    unread_keys: set[str]  # the keys of `env.config` that it never looked at
    own_step_limit: int | None  # the time limit that it brought along
    unused_mask: MaskSource | None  # a mask that it has, though `env.action_mask` is none
    wrappers: WrapperFindings
    unread_options: set[str]  # the names in `env.options` that it never looked at


class Probe(EnvironmentOwner):
    """Tries the environment, inside a worker."""

    def __init__(self, settings: Settings, recipe: Recipe, worker_index: int) -> None:
        super().__init__()
        self._settings, self._recipe = settings, recipe
        runners = settings.resources.env_runners
        self._position = Position(worker_index, 0, runners if isinstance(runners, int) else 0)
        self._starts = Stopwatch()
        self._unused_mask_notices: set[str] = set()
        self._unused_mask: MaskSource | None = None
        self._seed = draw_seed("training", settings.seed)

    def check_name(self) -> None:
        """Raise BadInput if `env.id` names nothing."""
        self._recipe.find_spec()

    def imported_sources(self) -> dict[str, bytes]:
        """The text of the user's modules that it has imported, and the job's snapshot lacks."""
        return code_snapshot.sources_of(code_snapshot.users_modules().values())

    def try_sharing(self) -> Doubt | None:
        """After `run`: what speaks against several copies in one process, if anything does."""
        self.close()
        repeat = self._settings.env.action_repeat
        return SharingTrial(self._task, repeat, self._position, self._seed).doubt()

    def run(self, for_training: bool) -> bytes:
        """Make and step the environment, and return the Findings.

        They are pickled, so that the job can put a time limit on reading them, which may import a
        class of the user's.
        """
        try:
            return bytes(cloudpickle.dumps(self._findings(for_training)))
        except JobFailure:
            raise
        except Exception as error:  # a property of the user's class, say
            raise BadInput(f"reading its spaces raised {what_raised(error)}") from None

    def _findings(self, for_training: bool) -> Findings:
        settings, evaluation = self._settings, self._settings.evaluation
        self.seed(self._recipe, self._seed)
        recipe = self._recipe.with_registration()
        for reference in (*evaluation.baselines.values(), evaluation.opponent or ""):
            if ":" in reference:
                import_user_callable(reference)
        with self._starts.timing():
            simulation, made = self.start(recipe, settings.env.action_repeat, self._position)
        self._cpu_seconds_at_start = time.process_time()
        self._step_limit = min(filter(None, (made.step_limit, made.own_step_limit)), default=None)
        task = declared_task(settings, recipe, simulation)
        wrapper_probe = WrapperProbe(recipe, made, simulation)
        before = generator_states()
        task = self._play(task, simulation)
        episodes = simulation.tally.finished
        drawn_from = (name for name, state in generator_states().items() if state != before[name])
        task = replace(task, global_generators=tuple(drawn_from))
        wrappers = wrapper_probe.findings()
        task = replace(task, recipe=replace(task.recipe, interface=wrappers.interface))
        self._task = task
        if for_training:
            task = with_critic_inputs(task, settings, simulation)
        else:
            task = as_policies_see_it(task, settings.model.critic_only)
        findings = Findings(
            task,
            notices=[
                *adapters.installed().environment_notices(made.env),
                *sorted(self._unused_mask_notices),
            ],
            episodes=episodes,
            info_keys={key for played in (*episodes, simulation.episode()) for key in played.info},
            unread_keys=made.config.unread if made.config is not None else set(),
            own_step_limit=made.own_step_limit,
            unused_mask=self._unused_mask,
            wrappers=wrappers,
            unread_options=made.options.unread() if made.options else set(),
        )
        # A slow start is not worth paying again for a notice.
        is_quick = task.pace.start_seconds < SLOW_START_SECONDS
        if made.options and (copied := made.options.copied()) and is_quick:
            self.close()
            trial = OptionTrial(self._task, settings.env.action_repeat, self._position, self._seed)
            findings.unread_options.update(trial.ignored(copied))
        return findings

    def _with_new_masks(
        self, task: Task, simulation: Simulation, steps: Mapping[str, TimeStep]
    ) -> Task:
        """The task with any masks that show now, for the policies that are about to act.

        If none is new, the very same task is returned.
        """
        for policy, step in steps.items():
            if task.spaces[policy].mask:
                continue
            agents, info = task.agents_of(policy), dict[Any, Any]()
            due = [agents[slot % len(agents)] for slot in step.slots]
            for agent in due:
                if isinstance(given := simulation.info_of(agent), Mapping):
                    info.update(given)
            task = self._with_mask_of_agent(task, simulation, due[0], step.observation, info)
        return task

    def _with_mask_of_agent(
        self,
        task: Task,
        simulation: Simulation,
        agent: str,
        observation: Mapping[str, Array],
        info: Mapping[Any, Any],
    ) -> Task:
        """The task with the mask of this agent's policy, or the very same task if it has none."""
        setting, policy = self._settings.env.action_mask, task.policy_of[agent]
        spaces = task.spaces[policy]
        evidence = (spaces, simulation.env, simulation.id_of(agent), observation, info)
        if setting == "none" and spaces.action.sizes:
            with contextlib.suppress(BadInput):
                self._unused_mask = find_mask("auto", *evidence) or self._unused_mask
        mask = find_mask(setting, *evidence)
        if mask and (spaces.action.sizes or setting != "auto"):
            return replace(task, spaces={**task.spaces, policy: with_mask(spaces, mask)})
        if setting == "auto" and spaces.action.sizes:
            self._unused_mask_notices.update(unused_mask_notices(spaces, simulation.env, info))
        return task

    def _play(self, task: Task, simulation: Simulation) -> Task:
        """Take random steps, and return the task with what they showed.

        They bring out most faults, tell how long a step takes, and give real observations to check
        an export on.
        """
        random, resets, stepping = np.random.default_rng(self._seed), Stopwatch(), Stopwatch()
        seen: dict[str, list[dict[str, Array]]] = {policy: [] for policy in task.spaces}
        envs = EnvBatch([simulation], task.policy_of, task.spaces)
        with resets.timing():
            steps = envs.reset([self._seed])
        for budget in _RESET_SECONDS:
            if sum(resets.seconds) > budget:
                break
            with resets.timing():
                steps = envs.reset([self._seed])
        while True:
            # In a game, an agent's mask may first show when its turn comes.
            early = {policy: steps[policy] for policy in steps if len(seen[policy]) < PROBE_STEPS}
            if (masked := self._with_new_masks(task, simulation, early)) is not task:
                return self._play(masked, simulation)
            wants_more = _wants_more(task, stepping.seconds, envs.tally.finished, self._step_limit)
            if not (wants_more or awaits_a_figure(task, simulation, stepping.seconds)):
                break
            actions = {}
            for policy, step in steps.items():
                if len(seen[policy]) < PROBE_STEPS:
                    seen[policy].append(
                        {name: rows[-1:] for name, rows in step.observation.items()}
                    )
                actions[policy] = random_actions(task.spaces[policy].action, step, random)
            episodes = len(envs.tally.finished)
            with stepping.timing():
                steps = envs.step(actions)
            if len(envs.tally.finished) > episodes and not task.vector_size:
                stepping.deduct(resets.typical())  # it has begun the next episode too
        for agent, policy in task.policy_of.items():
            if not seen[policy] and not task.spaces[policy].mask:  # only its spaces can tell
                leaves = task.spaces[policy].observation.leaves
                no_rows = {leaf.name: np.zeros((0, *leaf.shape)) for leaf in leaves}
                with contextlib.suppress(BadInput):
                    task = self._with_mask_of_agent(task, simulation, agent, no_rows, {})
        spaces, samples = {}, {}
        for policy, declared in task.spaces.items():
            task.gym_spaces[policy].seed(self._seed)
            real = seen[policy][:: max(len(seen[policy]) // SAMPLE_ROWS, 1)][:SAMPLE_ROWS]
            observation = _as_it_behaves(declared.observation, seen[policy])
            spaces[policy] = replace(declared, observation=observation)
            samples[policy] = _sample_observations(real, declared, task.gym_spaces[policy])
        pace = self._pace(simulation, resets, stepping, copies=task.vector_size or 1)
        return replace(task, spaces=spaces, samples=samples, pace=pace)

    def _pace(
        self, simulation: Simulation, resets: Stopwatch, steps: Stopwatch, *, copies: int
    ) -> Pace:
        repeat, finished = simulation.stepping.action_repeat, simulation.tally.finished
        step_limit = self._step_limit / repeat if self._step_limit else None
        seen = simulation.tally.decisions / len(finished) if finished else None
        return Pace(
            start_seconds=self._starts.typical(),
            start_waiting_seconds=self._starts.typical_wait(),
            process_cpu_seconds=self._cpu_seconds_at_start,
            reset_seconds=resets.typical() / copies,
            step_seconds=steps.typical() / copies,
            waiting_seconds=steps.typical_wait() / copies,
            episode_steps=seen or step_limit or GUESSED_EPISODE_STEPS,
            step_limit=step_limit,
            is_length_guessed=not (seen or step_limit),
            process_bytes=process_bytes(),
        )


def _wants_more(
    task: Task, durations: Sequence[float], episodes: Sequence[Episode], step_limit: int | None
) -> bool:
    """Whether to take another step. What may be a zero-sum game is played for longer."""
    steps, seconds = len(durations), sum(durations)
    is_team = len(task.policy_of) > 1 and task.recipe.agent_count is None
    if is_team and len(episodes) < GAME_EPISODES and have_one_sum(episodes):
        return steps < GAME_STEPS and seconds < GAME_SECONDS
    is_length_known = episodes or (step_limit and step_limit <= steps + PROBE_STEPS * 2)
    return steps < PROBE_STEPS and seconds < (PROBE_SECONDS if is_length_known else EPISODE_SECONDS)


def _as_it_behaves(
    layout: ObservationLayout, seen: Sequence[Mapping[str, Array]]
) -> ObservationLayout:
    """The layout, corrected by the observations that were seen.

    A Box that is declared as uint8 and holds fractions has to be kept as floats. A picture of
    floats often has the bounds from before or after a division by 255.
    """
    leaves = []
    for leaf in layout.leaves:
        if not all(leaf.fits_dtype(rows[leaf.name]) for rows in seen):
            leaf = replace(leaf, dtype=None)
        if seen and leaf.kind == "box" and leaf.dtype is None and leaf.width:
            largest = max(rows[leaf.name].max() for rows in seen)
            if leaf.high == 255 and 0 < largest <= 1:
                leaf = replace(leaf, high=1.0)
            elif leaf.high == 1 and _FAR_ABOVE_ONE < largest <= 255:
                leaf = replace(leaf, high=255.0)
        leaves.append(leaf)
    return ObservationLayout(tuple(leaves))


def _sample_observations(
    real: Sequence[Mapping[str, Array]], spaces: Spaces, space: Any
) -> dict[str, Array]:
    """A batch to check an export on: the real observations, and some drawn from the space.

    The real ones alone may all be alike.
    """
    with np.errstate(over="ignore"):
        drawn = [space.sample() for _ in range(SAMPLE_ROWS)]
    samples = {}
    for leaf in spaces.observation.leaves:
        values = np.array([leaf.pick(row) for row in drawn])
        if values.dtype.kind == "f":
            values = np.nan_to_num(values).clip(-_LARGEST_DRAWN_VALUE, _LARGEST_DRAWN_VALUE)
        samples[leaf.name] = np.concatenate([*(row[leaf.name] for row in real), leaf.batch(values)])
    return samples
