"""Check that a job may go on from its checkpoint: the same settings, spaces and log."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_entry.config.constraints import limits_by_key
from rl_entry.config.decoding import with_integer_keys
from rl_entry.config.plan import Entry, Plan, SetBy
from rl_entry.core.errors import BadInput, shortened
from rl_entry.envs.task import Task
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.placement import Placement
from rl_entry.policy.weights import Arrays
from rl_entry.policy.writing import drawing_of
from rl_entry.training.state import TrainingState

_NOT_ASKED_FOR = {SetBy.ENVIRONMENT, SetBy.UNKNOWN}
_MASK, _REWARDS = "env.action_mask", "evaluation.rewards"
_WAYS_OUT = (
    "Undo that to continue, or use --fresh or another checkpoint location to start over. "
    "The checkpoint is untouched"
)


def continued(plan: Plan, stored: Plan, where: Path) -> Plan:
    """Refuse a Plan that would be another job than the checkpoint's, and note what else changed."""
    changes = dict(_changes(plan.without_secrets(), stored.without_secrets()))
    if (stored.values[_MASK], plan.values[_MASK]) == ("auto", "none"):
        changes.pop(_MASK, None)  # `as_trained` refuses that if the checkpoint did use a mask
    refused = [text for path, text in changes.items() if not plan.facts(path).may_change_on_restart]
    if plan.settings.sees_rewards and _REWARDS in changes:
        refused.append(f"{changes[_REWARDS]}, and the LSTM sees those rewards")
    refused += _redefined_figures(plan, stored)
    if refused:
        raise BadInput(f"the job differs from {where}: {'; '.join(refused)}. {_WAYS_OUT}")
    if changes:
        return plan.with_notices(f"Changed since the checkpoint: {'; '.join(changes.values())}.")
    return plan


def _redefined_figures(plan: Plan, stored: Plan) -> Iterator[str]:
    """The figures that a constraint bounds, and that an episode now sums up in another way."""
    now, before = plan.settings.env.info_metrics, stored.settings.env.info_metrics
    for key in limits_by_key(stored.settings.constraints):
        if now.get(key, before[key]) != before[key]:
            yield f"rl.env.info_metrics.{key}={now[key]}, which has a constraint, was {before[key]}"


def as_trained(plan: Plan, task: Task, state: TrainingState) -> tuple[Plan, Task]:
    """The task as a checkpoint knows it. Refuses other agents or spaces.

    A mask that the environment has gained since is no reason to refuse, and is left unused.
    """
    if task.log and state.log and task.log.fingerprint != state.log.fingerprint:
        raise BadInput(
            f"the log is not the checkpoint's: it has {task.log.rows:,} rows, and that one had "
            f"{state.log.rows:,}, or their values differ. {_WAYS_OUT}"
        )
    had_mask = {policy for policy, spaces in state.spaces.items() if spaces.mask}
    unmasked = {
        policy: spaces if policy in had_mask else replace(spaces, mask=None)
        for policy, spaces in task.spaces.items()
    }
    if task.spaces != unmasked == state.spaces:
        plan = plan.with_notices(
            "The environment's action mask is not used, so any action may be chosen: the "
            "checkpoint was trained without it. --fresh starts over with it."
        )
        task = replace(task, spaces=unmasked)
    if (task.policy_of, task.spaces) != (state.policy_of, state.spaces):
        raise BadInput(
            f"the spaces or agents of {task.recipe.id} are not the checkpoint's. {_WAYS_OUT}"
        )
    check_encoder_fits(plan, task, state.latest)
    return plan, replace(task, earlier_logs=state.earlier_logs)


def check_encoder_fits(plan: Plan, task: Task, weights: Mapping[str, Arrays]) -> None:
    """Refuse stored weights that the user's encoder, whose code may have changed, cannot take."""
    if plan.settings.model.encoder:
        with heavy_imports():
            from rl_entry.algorithms.policies import Policies

        Policies(plan, task, Placement(), entropy=[0]).load(weights)


def forget_stale_scores(state: TrainingState, plan: Plan) -> None:
    """Have a restored state's best policy scored again, before it is compared with another.

    The environment's code or data may have changed since, which no setting would show.
    """
    state.best_returns, actions = [], plan.settings.export.actions
    if state.best and actions != "auto":
        state.best = replace(state.best, drawing=drawing_of(plan) if actions == "drawn" else None)
    if plan.settings.evaluation.episodes == 0:
        state.best = state.candidate = None  # nothing could ever replace it
        state.awaits_evaluation = False


def _changes(plan: Plan, stored: Plan) -> Iterator[tuple[str, str]]:
    """Each setting that was asked for differently than in the checkpoint, with that in words."""
    for path in {**stored.entries, **plan.entries}:
        new, old = plan.entries.get(path), stored.entries.get(path)
        if new is None:
            if old and plan.settings.algorithm.name == stored.values["algorithm.name"]:
                yield path, f"rl.{path} is not set, and was {shortened(old.value)}"
        elif old is None:
            if new.set_by is not SetBy.DEFAULT:
                yield path, f"{plan.described(path)} was not set"
        elif _as_compared(new) != _as_compared(old):
            is_asked_for = _NOT_ASKED_FOR.isdisjoint((new.set_by, old.set_by))
            if is_asked_for:
                yield path, f"{plan.described(path)} was {shortened(old.value)}"


def _as_compared(entry: Entry) -> Any:
    """A value with all its keys as plain text, which is how earlier releases stored integers."""
    return json.loads(json.dumps(with_integer_keys(entry.published)))
