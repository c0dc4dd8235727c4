"""Whether a job may go on from stored work: its own checkpoint, or an earlier job's model."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rl_entry.config.constraints import limits_by_key
from rl_entry.config.decoding import with_integer_keys
from rl_entry.config.plan import Entry, Plan, SetBy
from rl_entry.core.errors import BadInput, shortened
from rl_entry.core.secrets import HIDDEN
from rl_entry.envs.task import Task
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.placement import Placement
from rl_entry.policy.weights import NETWORK, NORMALIZER, PENALTY, RETURNS, Arrays
from rl_entry.policy.writing import drawing_of
from rl_entry.spaces.layout import Spaces
from rl_entry.training.checkpoints import Checkpoints, damage, intact_files
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import STATE_FILE, read_state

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
    _check_encoder_fits(plan, task, state.latest)
    return plan, replace(task, earlier_logs=state.earlier_logs)


def _check_encoder_fits(plan: Plan, task: Task, weights: Mapping[str, Arrays]) -> None:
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


@dataclass(frozen=True)
class WarmStart:
    policies: Mapping[str, Arrays]
    notice: str


def warm_start(model: TrainingState, channel: Path, plan: Plan, task: Task) -> WarmStart:
    """Take the weights that an earlier job exported, and refuse a model that does not fit.

    Its optimiser, counters and buffer stay behind.
    """
    earlier = model.stored_plan().without_secrets()
    misfits = [
        f"{plan.described(path)} was {shortened(earlier.values.get(path))}"
        for path in network_differences(plan, earlier)
    ]
    # One policy can start them all: that is how a job goes from one agent to many.
    sole = next(iter(model.spaces)) if len(model.spaces) == 1 else None
    sources = {policy: sole or policy for policy in task.spaces}
    for policy, source in sources.items():
        if source not in model.spaces:
            misfits.append(f"it has no policy {policy}, only {', '.join(model.spaces)}")
        elif _shapes(model.spaces[source]) != _shapes(task.spaces[policy]):
            misfits.append(f"the spaces of {policy} differ")
    if misfits:
        raise BadInput(f"the model in {channel} does not fit this job: {'; '.join(misfits)}")
    selected = model.selected()
    policies = {
        policy: {
            name: array for name, array in selected.policies[source].items() if _is_kept(name, plan)
        }
        for policy, source in sources.items()
    }
    _check_encoder_fits(plan, task, policies)
    notice = (
        f"Training starts from the model in {channel}, which had {selected.env_steps} env steps. "
        "Its environment and settings hold wherever this job sets nothing else."
    )
    if any(
        model.spaces[sources[policy]].critic != task.spaces[policy].critic for policy in sources
    ):
        notice += " Critics start anew, since they see other things than that model's did."
    return WarmStart(policies, notice)


def network_differences(plan: Plan, other: Plan) -> list[str]:
    """The settings in which two plans differ, such that one's weights do not fit the other."""
    if plan.values["algorithm.name"] != other.values["algorithm.name"]:
        return ["algorithm.name"]
    plan, other = plan.without_secrets(), other.without_secrets()
    shaping = [path for path in plan.paths_where("shapes_network") if plan.values[path] != HIDDEN]
    return [path for path in shaping if plan.values[path] != other.values.get(path)]


def _is_kept(name: str, plan: Plan) -> bool:
    """Whether a job that starts from a model takes the array of that name."""
    if name == f"{NETWORK}pi.log_std" and plan.set_by_job("model.log_std_init"):
        return False
    return name.startswith((NETWORK, NORMALIZER, RETURNS, PENALTY))


def _shapes(spaces: Spaces) -> Any:
    return spaces.features, spaces.action.sizes, spaces.action.values


def stored_state(folder: Path, channel: Path) -> TrainingState:
    """The training state in an input channel, whose content has been opened as `folder`."""
    places = (folder / "checkpoint", folder)  # that of a model, or a checkpoint by itself
    found = next((place for place in places if (place / STATE_FILE).exists()), None)
    found = found or Checkpoints(folder).newest
    if found and (why := damage(found, own_files_only=True)):
        raise BadInput(f"the checkpoint in {channel} is damaged: {why}")
    if found is None or STATE_FILE not in intact_files(found):
        raise BadInput(
            f"{channel} holds no intact checkpoint. Give it an earlier job's model.tar.gz, model "
            "folder or checkpoints folder. Those of Coach and of RLlib itself cannot be read"
        )
    state = read_state(found, with_replay=False)
    if not state.latest:
        raise BadInput(f"the job that left {channel} had not trained yet")
    return state
