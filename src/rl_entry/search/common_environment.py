"""Rank all trials on the job's own environment, whatever environment each of them trains on.

Otherwise the trial wins whose sampled arguments make the problem easiest or its rewards largest.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from rl_entry.config import options, paths, wrapper_list
from rl_entry.config.plan import Plan
from rl_entry.config.resolve import resolve_again
from rl_entry.core.errors import BadInput
from rl_entry.envs.recipe import Recipe
from rl_entry.preflight.environment import find_task, recipe_for

_WRAPPERS = "env.wrappers"


def on_the_jobs_environment(trial: Plan, job: Plan, like: Recipe, worker_index: int) -> Plan:
    """The trial's Plan, with the job's arguments, wrappers and options for its evaluations.

    A sampled value stays where the trial's policy could not play without it, because it decides
    the spaces or the agents, as the length of a window of observations does.
    """
    trial = _with_the_jobs_options(trial, job)
    sampled = list(_differing_paths(trial, job))
    if not sampled:
        return trial
    recipe = recipe_for(trial, like.root, like=like)
    trained = find_task(trial, recipe, worker_index)

    def environment_without(undone: list[str]) -> Mapping[str, Any]:
        values = {path: value for path, value in trial.values.items() if path not in undone}
        values |= {path: job.values[path] for path in undone if path in job.values}
        env: Mapping[str, Any] = {"config": {}, **paths.nest(values)["env"]}
        return env

    def can_play(undone: list[str]) -> bool:
        env = environment_without(undone)
        try:
            other = replace(recipe, config=env["config"], wrappers=env["wrappers"])
            task = find_task(trial, other, worker_index)
        except BadInput:  # some sampled values only work together
            return False
        return (task.policy_of, task.spaces) == (trained.policy_of, trained.spaces)

    undone = sampled
    if not can_play(sampled):
        undone = []
        for path in sampled if len(sampled) > 1 else ():
            undone += [path] if can_play([*undone, path]) else []
    env = environment_without(undone)
    found = {}
    if env["config"] != recipe.config:
        found["evaluation.env_arguments"] = env["config"]
    if env["wrappers"] != recipe.wrappers:
        found["evaluation.wrappers"] = env["wrappers"]
    return resolve_again(trial, found=found)


def _with_the_jobs_options(trial: Plan, job: Plan) -> Plan:
    """Evaluate each option that the trial has changed as the job has it, or else leave it out."""
    if trial.values["env.id"] != job.values["env.id"]:
        return trial
    jobs_rules = job.settings.env.options
    found = {
        f"{options.EVALUATION}.{name}": jobs_rules.get(name)
        for name, rule in trial.settings.env.options.items()
        if rule != jobs_rules.get(name) and name not in job.settings.evaluation.options
    }
    return resolve_again(trial, found=found) if found else trial


def _differing_paths(trial: Plan, job: Plan) -> Iterator[str]:
    """The paths of the environment's and wrappers' arguments in which trial and job differ.

    Where a search chooses between kinds of wrapper, and none of them is scored, each is part of its
    trial's solution. That is no such difference.
    """
    if trial.values["env.id"] != job.values["env.id"]:
        return  # the job's arguments are those of another environment
    trial_values, job_values = trial.values, job.values
    for path, value in trial_values.items():
        if path in job_values and job_values[path] == value:
            continue
        if path == _WRAPPERS:
            is_scored = job_values["evaluation.rewards"] != "own"
            if is_scored or _names(value) == _names(job_values[path]):
                yield path
        elif paths.is_under(path, "env.config", _WRAPPERS):
            yield path


def _names(wrappers: list[Any]) -> list[str]:
    return [wrapper_list.name_and_arguments(wrapper)[0] for wrapper in wrappers]
