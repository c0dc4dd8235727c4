"""Check a job against its environment, before anything costly starts."""

import contextlib
import json
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, EnvironmentFault, Problems
from rl_entry.envs.episode import Episode, have_one_sum
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.platform.user_code import time_limit, use_code_folders
from rl_entry.platform.worker import Worker
from rl_entry.preflight.probe import Findings, Probe
from rl_entry.spaces.features import FeatureLayout
from rl_entry.spaces.layout import Spaces

MASKED_BY = "Actions are masked by"
SELF_PLAY_ENTROPY = 0.25  # tuned on tic-tac-toe, where 0.05 is no better than 0
_ENTROPY = "algorithm.entropy_coeff"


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
        wrappers=env.wrappers,
        info_metrics=env.info_metrics,
    )


def inspect_name(plan: Plan) -> None:
    """All that can be judged fairly while other settings are faulty."""
    _ask(plan, recipe_for(plan, None), "check_name", plan.described("env.id"))


def inspect_environment(plan: Plan, recipe: Recipe, worker_index: int = 0) -> tuple[Plan, Task]:
    label, problems = plan.described("env.id"), Problems()
    findings = _findings(plan, recipe, label, worker_index)
    task = findings.task
    if changes := plan.settings.evaluation.env_config:
        label = f"{label} with rl.evaluation.env_config"
        held_out = _findings(plan, task.recipe.changed(changes), label, worker_index)
        if (held_out.task.policy_of, held_out.task.spaces) != (task.policy_of, task.spaces):
            problems.append(f"{label}: its agents or spaces differ from those of training")
        plan = plan.with_notices(*_unread("evaluation.env_config", changes, held_out))
    for spaces in task.spaces.values():
        with problems.gathered():
            problems.extend(_misfits(plan, spaces))
            plan = plan.with_notices(*FeatureLayout.of(spaces, plan.settings).notices())
            plan = plan.with_notices(*spaces.action.notices())
    problems.extend(_task_misfits(plan, task))
    problems.raise_any()
    plan = _with_opponent(plan.with_notices(*_notices(plan, findings)), task, findings.episodes)
    return _with_varied_play(plan, task, findings.episodes), task


def probed(plan: Plan, recipe: Recipe) -> tuple[Plan, Recipe]:
    """For a job that only evaluates: the notices, and the recipe with its registration."""
    held_out = recipe.changed(plan.settings.evaluation.env_config)
    findings = _findings(plan, held_out, plan.described("env.id"))
    plan = _with_opponent(
        plan.with_notices(*_notices(plan, findings)), findings.task, findings.episodes
    )
    return plan, replace(recipe, spec=findings.task.recipe.spec)


def _findings(plan: Plan, recipe: Recipe, label: str, worker_index: int = 0) -> Findings:
    answer = _ask(plan, recipe, "run", label, worker_index)
    # A space or an argument of the user's own class makes this process import their module.
    with contextlib.chdir("."), time_limit(plan.settings.algorithm.sample_timeout_s):
        try:
            findings: Findings = pickle.loads(answer)
        except ModuleNotFoundError:
            use_code_folders(recipe.code_folders)
            findings = pickle.loads(answer)
    return findings


def _ask(plan: Plan, recipe: Recipe, method: str, label: str, worker_index: int = 0) -> Any:
    problems, limit = Problems(), plan.settings.algorithm.sample_timeout_s
    with (
        problems.gathered(f"{label}: "),
        _as_bad_input(),
        Worker(lambda: Probe(plan.settings, recipe, worker_index)) as worker,
    ):
        return worker.call(method, limit=limit, doing="making and stepping it")
    raise BadInput(*problems)


@contextlib.contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except EnvironmentFault as fault:
        raise BadInput(str(fault)) from None


def _misfits(plan: Plan, spaces: Spaces) -> Iterator[str]:
    settings, action = plan.settings, spaces.action
    algorithm, environment = plan.described("algorithm.name"), settings.env.id
    fitting = [
        name
        for name, spec in ALGORITHMS.items()
        if spec.accepts(action.sizes, action.values, is_bounded=action.is_bounded)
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
    settings, task = plan.settings, findings.task
    yield from findings.notices
    limit, own_limit = settings.env.max_episode_steps, findings.own_step_limit
    if limit and own_limit and own_limit < limit:
        yield (
            f"{plan.described('env.max_episode_steps')} has no effect: the environment comes "
            f"wrapped in its own limit of {own_limit} steps."
        )
    yield from _unread("env.config", settings.env.config, findings)
    for key in sorted(settings.env.info_metrics.keys() - findings.info_keys):
        when = "first episodes" if findings.episodes else "first steps"
        yield f"rl.env.info_metrics.{key} may have no effect: the info of its {when} lacks it."
    for mask in dict.fromkeys(spaces.mask for spaces in task.spaces.values() if spaces.mask):
        yield f"{MASKED_BY} {mask}."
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


def _unread(section: str, config: dict[str, Any], findings: Findings) -> Iterator[str]:
    for key in sorted(findings.unread_keys & config.keys()):
        yield f"rl.{section}.{key} may have no effect: its first steps never read it."


def _is_contest(task: Task, episodes: Sequence[Episode]) -> bool:
    """Whether one agent's gain is another's loss."""
    if task.recipe.agent_count or len(task.policy_of) < 2:
        return False
    spread = max((abs(x) for episode in episodes for x in episode.returns.values()), default=0)
    varies = any(episode.returns != episodes[0].returns for episode in episodes)
    is_constant = spread > 0 and have_one_sum(episodes)
    return is_constant and (varies or abs(episodes[0].total) <= 1e-6 * spread)


def _with_opponent(plan: Plan, task: Task, episodes: Sequence[Episode]) -> Plan:
    """In a contest, the sum of the returns says nothing of skill."""
    if plan.settings.evaluation.opponent or not _is_contest(task, episodes):
        return plan
    return plan.with_value("evaluation.opponent", "random").with_notices(
        f"The agents' returns always add up to {episodes[0].total:.6g}, so a policy is scored in "
        "each seat against random play. rl.evaluation.opponent names another opponent."
    )


def _with_varied_play(plan: Plan, task: Task, episodes: Sequence[Episode]) -> Plan:
    """Left alone, self-play settles on one line of play, and forgets how to answer any other."""
    entry = plan.entries.get(_ENTROPY)
    is_open = entry and entry.source == "default" and plan.settings.evaluation.opponent != "self"
    if not (is_open and _is_contest(task, episodes)):
        return plan
    return plan.with_value(_ENTROPY, SELF_PLAY_ENTROPY).with_notices(
        f"rl.{_ENTROPY} is raised to {SELF_PLAY_ENTROPY}, so that self-play stays varied."
    )
