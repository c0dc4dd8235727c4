"""Check a job against its environment, before anything costly starts."""

import contextlib
import json
import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from rl_entry.config import options
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.constraints import constraints_of
from rl_entry.config.plan import Plan
from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput, EnvironmentFault, JobFailure, Problems
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.platform import code_snapshot, stopping
from rl_entry.platform.machine import memory_here
from rl_entry.platform.user_code import time_limit, use_code_folders
from rl_entry.platform.worker import Worker
from rl_entry.preflight.adjustments import (
    with_cheaper_convolutions,
    with_first_rewards,
    with_normalizer,
    with_opponent,
    with_short_iterations,
    with_short_smoke_test,
    with_varied_play,
)
from rl_entry.preflight.constraints import missing_figures, with_enough_episodes
from rl_entry.preflight.critic_inputs import critic_notices
from rl_entry.preflight.probe import Findings, Probe
from rl_entry.preflight.sharing import Doubt
from rl_entry.spaces.features import FeatureLayout
from rl_entry.spaces.layout import Spaces

SHARING_TRIAL_SECONDS = 10.0  # beyond what the environment's own pace needs
MOST_COPIES_UNTRIED = 100  # of a slow environment, which each get a process without that trial


def recipe_for(plan: Plan, root: Path | None, like: Recipe | None = None) -> Recipe:
    """How to make the plan's environment. `like` lends the registration found for its id."""
    env = plan.settings.env
    return Recipe(
        id=env.id or "",
        config=env.config,
        max_episode_steps=env.max_episode_steps,
        agent_count=plan.settings.agents.count,
        code_folders=tuple(plan.request.code_folders),
        root=root,
        spec=like.spec if like and like.id == env.id else None,
        wrappers=env.wrappers,
        info_metrics=env.info_metrics,
        constraints=constraints_of(plan.settings),
        rewards=plan.settings.evaluation.rewards,
        adapts_normalizers=env.adapt_normalizers,
        options=options.training_rules(plan.settings),
    )


def inspect_name(plan: Plan) -> None:
    """Check only that `env.id` names something, as faulty settings allow no more."""
    with _probe(plan.settings, recipe_for(plan, None), plan.described("env.id")) as ask:
        ask("check_name")


def inspect_environment(plan: Plan, recipe: Recipe, worker_index: int = 0) -> tuple[Plan, Task]:
    """Try the environment, and check the job against it.

    Returns the Plan with what was found, such as a game's opponent, and the Task.
    """
    label, problems = plan.described("env.id"), Problems()
    findings = _findings(plan.settings, recipe, label, worker_index, for_training=True)
    plan = with_first_rewards(with_normalizer(plan, findings), findings)
    if (rewards := plan.settings.evaluation.rewards) != recipe.rewards:
        recipe = replace(recipe, rewards=rewards)  # whether it is a game depends on them
        findings = _findings(plan.settings, recipe, label, worker_index, for_training=True)
    plan, task = _with_scored_environment_tried(plan, findings, worker_index, problems)
    for spaces in task.spaces.values():
        with problems.gathered():
            problems.extend(misfits(plan, spaces))
            plan = plan.with_notices(*FeatureLayout.of(spaces, plan.settings).notices())
            plan = plan.with_notices(*spaces.action.notices())
            FeatureLayout.of_critic(spaces, plan.settings)  # which may refuse a picture
    problems.extend(_task_misfits(plan, task))
    problems.extend(missing_figures(plan, findings.info_keys, findings.episodes))
    problems.raise_any()
    plan = with_cheaper_convolutions(plan, task)
    plan = plan.with_notices(*critic_notices(plan, task))
    plan, task = with_enough_episodes(plan, task)
    plan = with_opponent(plan.with_notices(*_notices(plan, findings)), task, findings.episodes)
    plan = with_varied_play(plan, task, findings.episodes)
    return with_short_iterations(with_short_smoke_test(plan, task), task), task


def find_task(plan: Plan, recipe: Recipe, worker_index: int = 0) -> Task:
    """The environment's agents and spaces, with no check of the job against them."""
    return _findings(plan.settings, recipe, plan.described("env.id"), worker_index).task


def with_interface(plan: Plan, task: Task) -> Task:
    """The task with what its scored environment's wrappers do, if that can be found out now."""
    interface = None
    with contextlib.suppress(JobFailure):  # that must not cost the export
        if not stopping.requested():
            scored = task.recipe.for_evaluation(plan.settings.evaluation)
            interface = find_task(plan, scored).recipe.interface
    return replace(task, recipe=replace(task.recipe, interface=interface))


def inspect_for_scoring(plan: Plan, recipe: Recipe) -> tuple[Plan, Task]:
    """Try the environment of a job that only evaluates. The task's recipe is the one given."""
    settings, evaluation = plan.settings, plan.settings.evaluation
    # A baseline that only the model names may be missing here, which costs only its own score.
    is_named_by_job = plan.set_by_job("evaluation.baselines")
    required = {
        name: rule
        for name, rule in evaluation.baselines.items()
        if is_named_by_job or plan.set_by_job(f"evaluation.baselines.{name}")
    }
    evaluation = evaluation.model_copy(update={"baselines": required})
    settings = settings.model_copy(update={"evaluation": evaluation})
    findings = _findings(settings, recipe.for_evaluation(evaluation), plan.described("env.id"))
    Problems(missing_figures(plan, findings.info_keys, findings.episodes)).raise_any()
    plan = plan.with_notices(*_notices(plan, findings), *mask_notices(findings.task))
    plan = plan.with_notices(*_unread_options(plan, findings.unread_options))
    plan = with_opponent(plan, findings.task, findings.episodes)
    recipe = replace(recipe, spec=findings.task.recipe.spec, interface=findings.wrappers.interface)
    return plan, replace(findings.task, recipe=recipe)


def mask_notices(task: Task) -> list[str]:
    masks = dict.fromkeys(spaces.mask for spaces in task.spaces.values() if spaces.mask)
    if task.is_estimated:
        columns = (mask.name_in_log for mask in masks)
        return [f"Actions are masked by the log's column {column}." for column in columns]
    return [f"Actions are masked by {mask}." for mask in masks]


def _with_scored_environment_tried(
    plan: Plan, training: Findings, worker_index: int, problems: Problems
) -> tuple[Plan, Task]:
    """Try the environment that policies are scored on, if it is another than training's.

    The Plan gets a notice of each option that neither of the two reads.
    """
    task, evaluation = training.task, plan.settings.evaluation
    trained, scored = task.recipe, task.recipe.for_evaluation(evaluation)
    has_other_recipe = (scored.config, scored.wrappers) != (trained.config, trained.wrappers)
    is_made_otherwise = evaluation.env_config or has_other_recipe
    if not (is_made_otherwise or scored.options != trained.options):
        return plan.with_notices(*_unread_options(plan, training.unread_options)), task

    difference = "the options of evaluation"
    if is_made_otherwise:
        difference = f"rl.evaluation.{'env_config' if evaluation.env_config else 'wrappers'}"
    label = f"{plan.described('env.id')} with {difference}"
    held_out = _findings(plan.settings, scored, label, worker_index)
    if is_made_otherwise:
        task = replace(task, recipe=replace(trained, interface=held_out.wrappers.interface))
        if (held_out.task.policy_of, held_out.task.spaces) != (task.policy_of, task.acting_spaces):
            problems.append(f"{label}: its agents or spaces differ from those of training")
        plan = plan.with_notices(
            *_unread_keys("evaluation.env_config", evaluation.env_config, held_out)
        )
    read = trained.options.keys() - training.unread_options
    read |= scored.options.keys() - held_out.unread_options
    unread = (training.unread_options | held_out.unread_options) - read
    return plan.with_notices(*_unread_options(plan, unread)), task


def _findings(
    settings: Settings,
    recipe: Recipe,
    label: str,
    worker_index: int = 0,
    *,
    for_training: bool = False,
) -> Findings:
    """Probe the environment in a worker. `label` names it in any problem.

    `for_training` also finds what critics see, and whether copies can share a process.
    """
    _check_room(settings, recipe.agent_count, "rl.agents.count plays")  # before they are made
    with _probe(settings, recipe, label, worker_index) as ask:
        pickled = ask("run", for_training)
        code_snapshot.current().with_sources(ask("imported_sources")).share()
        findings = _unpickled(pickled, settings, recipe)
        _check_room(settings, findings.task.vector_size, "the VectorEnv holds")
        if for_training and _is_sharing_in_question(settings, findings.task):
            return replace(findings, task=_with_sharing(findings.task, ask))
    return findings


def _check_room(settings: Settings, copies: int | None, holder: str) -> None:
    """Refuse copies that can only be alive together, if `resources.simulators` allows fewer."""
    limit = settings.resources.simulators
    if isinstance(limit, int) and limit < (copies or 1):
        raise BadInput(
            f"rl.resources.simulators={limit} is too few: {holder} {copies} copies at once"
        )


def _is_sharing_in_question(settings: Settings, task: Task) -> bool:
    """Whether to try two copies in one process, since the job would run them so if it could.

    Copies of a slow environment get a process each, unless they are very many or memory is short.
    """
    copies = settings.algorithm.num_envs_per_env_runner
    if task.recipe.has_copies_as_agents:
        return True
    if task.vector_size or copies == 1 or settings.resources.simulators in (1, 2):
        return False
    needed = 4 * copies * task.pace.process_bytes
    return not task.pace.is_slow or copies > MOST_COPIES_UNTRIED or needed > memory_here()


def _with_sharing(task: Task, ask: Callable[..., Any]) -> Task:
    """The task with the result of the trial. A crash or a hang in that speaks against sharing."""
    pace, doubt = task.pace, None
    limit = (
        SHARING_TRIAL_SECONDS
        + 10 * (pace.start_seconds + pace.reset_seconds)
        + 100 * pace.step_seconds
    )
    if task.recipe.has_copies_as_agents:
        limit *= 3  # a doubt is then followed up in a longer trial
    try:
        doubt = ask("try_sharing", limit=limit, doing="trying two copies in one process")
    except JobFailure as failure:
        doubt = Doubt(f"its trial with a second copy failed ({failure})", is_proven=False)
    if doubt and doubt.is_proven and task.recipe.has_copies_as_agents:
        raise BadInput(
            f"rl.agents.count plays its copies in one process, but {doubt.reason}. Leave "
            "rl.agents.count out, and each copy gets its own process"
        )
    return replace(task, can_share=doubt is None, sharing_doubt=doubt.reason if doubt else None)


def _unpickled(pickled: bytes, settings: Settings, recipe: Recipe) -> Findings:
    # A space or an argument of the user's own class makes this process import their module.
    with contextlib.chdir("."), time_limit(settings.algorithm.sample_timeout_s):
        try:
            findings: Findings = pickle.loads(pickled)
        except ModuleNotFoundError:
            use_code_folders(recipe.code_folders)
            findings = pickle.loads(pickled)
    return findings


@contextlib.contextmanager
def _probe(
    settings: Settings, recipe: Recipe, label: str, worker_index: int = 0
) -> Iterator[Callable[..., Any]]:
    """Yields a function that calls a Probe's methods. What goes wrong in those is bad input."""
    problems, limit = Problems(), settings.algorithm.sample_timeout_s
    with problems.gathered(f"{label}: "):
        try:
            with Worker(partial(Probe, settings, recipe, worker_index)) as worker:
                yield partial(worker.call, limit=limit, doing="making and stepping it")
        except EnvironmentFault as fault:
            raise BadInput(str(fault)) from None
    problems.raise_any()


def misfits(plan: Plan, spaces: Spaces) -> Iterator[str]:
    """The settings that cannot work with one policy's spaces."""
    settings, action = plan.settings, spaces.action
    algorithm, environment = plan.described("algorithm.name"), settings.env.id or "the log"
    fitting = [
        name
        for name, spec in ALGORITHMS.items()
        if spec.learns_from_log == plan.algorithm.learns_from_log
        and spec.accepts(action.sizes, action.values, is_bounded=action.is_bounded)
    ]
    if settings.algorithm.name not in fitting:
        yield (
            f"{algorithm} needs {plan.algorithm.actions}, which {environment} lacks; "
            f"use {' or '.join(fitting)}"
        )
        yield from action.notices()
    for path in ("env.observation_offset", "env.observation_scale"):
        if len(plan.entries[path].value) not in (1, spaces.features.width):
            yield (
                f"{plan.described(path)} needs one number or {spaces.features.width}: "
                f"one for each value that {environment} observes"
            )


def _task_misfits(plan: Plan, task: Task) -> Iterator[str]:
    """The settings that cannot work with this kind of environment, or cannot be recorded."""
    settings = plan.settings
    for path, entry in plan.entries.items():
        try:
            json.dumps([path, entry.value], ensure_ascii=False).encode()
        except UnicodeEncodeError:
            yield f"{plan.described(path)} is not UTF-8 text, so the model could not record it"
    if settings.evaluation.opponent not in (None, "self") and not task.is_multi_agent:
        yield f"{plan.described('evaluation.opponent')} needs an environment with several agents"
    if task.vector_size:
        for path, usual in (
            ("env.max_episode_steps", None),
            ("rllib.batch_mode", "truncate_episodes"),
            ("schedule.train_every_episodes", None),
        ):
            if plan.values.get(path, usual) != usual:
                yield f"{plan.described(path)}: a VectorEnv ends and restarts its episodes itself"


def _notices(plan: Plan, findings: Findings) -> Iterator[str]:
    """What the probe has shown that the user may not expect, such as settings with no effect."""
    settings, task = plan.settings, findings.task
    yield from findings.notices
    yield from task.recipe.sentences()
    if findings.wrappers.is_unrewarded or findings.wrappers.first_rewards is not None:
        yield (
            "In its first steps only the wrappers gave a reward. If theirs is the objective, set "
            "rl.evaluation.rewards=wrapped."
        )
    limit, own_limit = settings.env.max_episode_steps, findings.own_step_limit
    if limit and own_limit and own_limit < limit:
        yield (
            f"{plan.described('env.max_episode_steps')} has no effect: the environment comes "
            f"wrapped in its own limit of {own_limit} steps."
        )
    yield from _unread_keys("env.config", settings.env.config, findings)
    for key in sorted(settings.env.info_metrics.keys() - findings.info_keys):
        when = "first episodes" if findings.episodes else "first steps"
        yield f"rl.env.info_metrics.{key} may have no effect: the info of its {when} lacks it."
    if findings.unused_mask and not plan.set_by_job("env.action_mask"):
        yield (
            f"The mask in {findings.unused_mask} is not used, so any action may be chosen: the "
            "stored work was trained without it, or a preset says so (rl.env.action_mask=none)."
        )
    if not task.is_multi_agent and plan.set_by_job("agents.policies"):
        yield f"{plan.described('agents.policies')} has no effect: there is one agent."
    if not any(spaces.action.values for spaces in task.spaces.values()):
        for path in plan.paths_where("continuous_only"):
            if plan.set_by_job(path):
                yield f"{plan.described(path)} has no effect: the actions are discrete."


def _unread_keys(section: str, config: dict[str, Any], findings: Findings) -> Iterator[str]:
    for key in sorted(findings.unread_keys & config.keys()):
        yield f"rl.{section}.{key} may have no effect: its first steps never read it."


def _unread_options(plan: Plan, names: set[str]) -> Iterator[str]:
    for name in sorted(names):
        section = options.TRAINING if name in plan.settings.env.options else options.EVALUATION
        yield (
            f"rl.{section}.{name} may have no effect: the environment ignores it, as its reset() "
            "and its first steps never read it from `options`."
        )
