"""Check a job against its log, choose its algorithm and size its budget, before it trains."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.algorithms.log_settings import LogSpec
from rl_entry.config.algorithms.spec import ROLLOUT
from rl_entry.config.plan import Plan, SetBy
from rl_entry.config.resolve import resolve_again
from rl_entry.core.errors import BadInput, Problems
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.simulation import SOLE_AGENT
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.logs.log import Log
from rl_entry.logs.opening import OpenLog, log_of, open_log
from rl_entry.logs.split import count_groups
from rl_entry.preflight.environment import find_task, inspect_environment, misfits, recipe_for
from rl_entry.spaces.actions import Array
from rl_entry.spaces.features import FeatureLayout
from rl_entry.spaces.layout import Spaces

FEWEST_GROUPS = 10  # rows, episodes or groups; fewer cannot be split three ways
ITERATIONS, EVALUATIONS = 20, 10  # of a job that leaves its budget to us
_SAMPLES = 16  # observations that check the export


def fitting_algorithm(plan: Plan, root: Path) -> str:
    """The algorithm for a log of this shape, for a job that names none."""
    like = None
    if plan.values["env.id"]:
        like = _only_spaces(plan, find_task(plan, recipe_for(plan, root)))
    log = open_log(plan.settings, root, like).log
    action = log.spaces.action
    if not action.sizes:
        return "IQL"
    if len(action.sizes) > 1 or action.values:
        return "BC"
    return "Bandit" if log.is_one_step else "CQL"


def inspect_log(
    plan: Plan, recipe: Recipe, like: Spaces | None = None, worker_index: int = 0
) -> tuple[Plan, Task]:
    """Read the log, try the simulator if there is one, and check the job against both.

    `like` are the spaces of stored weights that the job goes on from.
    """
    algorithm = plan.algorithm
    assert isinstance(algorithm, LogSpec)
    task = Task(recipe, {SOLE_AGENT: SOLE_POLICY}, {})
    if recipe.id:
        plan, task = inspect_environment(plan, recipe, worker_index)
        like = _only_spaces(plan, task)
    opened = open_log(plan.settings, recipe.root, like, algorithm.reads_actions_as)
    log = opened.log
    Problems([*misfits(plan, log.spaces), *_problems(plan, opened)]).raise_any()
    samples = log.inputs(np.linspace(0, len(log) - 1, _SAMPLES).astype(int))
    task = replace(
        task, spaces={SOLE_POLICY: log.spaces}, samples={SOLE_POLICY: samples}, log=opened.record
    )
    layout = FeatureLayout.of(log.spaces, plan.settings)
    plan = plan.with_notices(*log.notices, *layout.notices(), *_notices(plan, opened))
    return resolve_again(plan, found=_found(plan, algorithm, opened)), task


def _only_spaces(plan: Plan, task: Task) -> Spaces:
    if task.is_multi_agent:
        raise BadInput(f"{plan.described('env.id')} has several agents, and a log is of one")
    return task.spaces[SOLE_POLICY]


def too_few_groups(log: Log) -> str | None:
    """Why the log cannot be split, if it cannot."""
    if (count := count_groups(log, np.arange(log.episodes))) >= FEWEST_GROUPS:
        return None
    remedy = ". Cut a long run into episodes, such as weeks" if log.unit == "episodes" else ""
    return (
        f"it takes {FEWEST_GROUPS} {log.unit} to keep some for an honest score, and the log has "
        f"{count}{remedy}"
    )


def check_unseen(opened: OpenLog, *parts: Array, fewest_groups: int) -> list[str]:
    """Refuse a log if a model has seen so much that a part has too few groups to score it on.

    The parts hold the episodes that are left. Returns a notice of any that were left out.
    """
    log, is_seen = opened.log, opened.is_seen
    if not is_seen.any():
        return []
    seen = f"{log.lengths_of(np.flatnonzero(is_seen)).sum():,} of the log's {len(log):,} rows"
    if log.unit != "rows":
        seen += f", counting whole {log.unit}"
    if any(count_groups(log, part) < fewest_groups for part in parts):
        raise BadInput(
            f"the model has seen {seen}, in training or in being scored. Those would flatter it, "
            "and too few are left to score it on. Give it a log with more new rows"
        )
    return [
        f"The model has seen {seen}, in training or in being scored, so those are left out of its "
        "score."
    ]


def inspect_overlap(plan: Plan, task: Task) -> Plan:
    """Check that a job's log has rows to score it on, which its starting model has not seen."""
    if not (task.is_estimated and task.earlier_logs):
        return plan
    opened = log_of(task, plan.settings)
    held_out = opened.split.selection, opened.split.reporting
    if not (notices := check_unseen(opened, *held_out, fewest_groups=2)):
        return plan
    selection, reporting = (opened.log.lengths_of(part).sum() for part in held_out)
    return plan.with_notices(
        f"{notices[0]} They all train. That leaves {selection:,} rows to compare candidates, and "
        f"{reporting:,} to give the score."
    )


def _problems(plan: Plan, opened: OpenLog) -> Iterator[str]:
    log, name = opened.log, plan.settings.algorithm.name
    if opened.is_split and (problem := too_few_groups(log)):
        yield problem
    if plan.algorithm.looks_ahead and log.never_ends and log.is_one_step:
        yield (
            f"{name} needs to see what followed a decision, but each episode is one row that is "
            "not terminated. For one-step decisions, leave out rl.data.episode and .terminated"
        )
    if plan.settings.model.encoder and opened.is_split:
        yield f"{plan.described('model.encoder')} needs the spaces of a simulator (rl.env.id)"


def _notices(plan: Plan, opened: OpenLog) -> Iterator[str]:
    log, split, name = opened.log, opened.split, plan.settings.algorithm.name
    size = f"{len(log):,} rows" + ("" if log.edges is None else f" in {log.episodes:,} episodes")
    if opened.is_split:
        training, selection, reporting = (
            f"{log.lengths_of(part).sum():,}" for part in vars(split).values()
        )
        yield (
            f"The log has {size}, split by {log.unit}: {training} rows train, {selection} "
            f"compare candidates, and {reporting} give the score."
        )
    else:
        yield f"The log has {size}. All of them train, as the simulator gives the score."
    if plan.request.fitting_algorithm == name:
        yield f"{name} fits a log of this shape. rl.algorithm.name chooses another."
    if name == "Bandit" and not log.is_one_step:
        yield "Bandit takes the action that earns most at once, whatever follows. CQL looks ahead."
    if plan.algorithm.looks_ahead and log.edges is not None and log.terminated is None:
        yield (
            "Each episode's last row counts as a true end. If some were cut off by a time limit, "
            "tell them apart with rl.data.terminated."
        )


def _found(plan: Plan, algorithm: LogSpec, opened: OpenLog) -> dict[str, object]:
    """The settings that follow from the log, wherever the job leaves them open."""
    if plan.settings.smoke_test:
        return {}
    log, rollout = opened.log, plan.values[ROLLOUT]
    sizing = ALGORITHMS["Bandit"] if log.is_one_step else algorithm
    assert isinstance(sizing, LogSpec)
    fewest, most = sizing.budget_range
    rows = int(log.lengths_of(opened.split.training).sum())
    budget = min(max(sizing.passes * rows, fewest), most)
    if plan.set_by("stop.env_steps") not in (SetBy.DEFAULT, SetBy.ENVIRONMENT):
        budget = min(plan.values["stop.env_steps"] or most, most)
    iteration = math.ceil(budget / ITERATIONS / rollout) * rollout
    found: dict[str, object] = {
        "stop.env_steps": ITERATIONS * iteration,
        "schedule.iteration_env_steps": iteration,
        "schedule.evaluate_every_env_steps": ITERATIONS // EVALUATIONS * iteration,
    }
    if opened.is_split and not log.is_one_step:
        # An estimate over episodes is slow, and too rough to tell close policies apart.
        found |= {"export.select": "last", "schedule.evaluate_every_env_steps": 5 * iteration}
    return found
