"""Whether a job may go on from stored work: its own checkpoint, or an earlier job's model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, shortened
from rl_entry.envs.task import Task
from rl_entry.policy.weights import NETWORK, NORMALIZER, RETURNS, Arrays
from rl_entry.preflight.environment import MASKED_BY
from rl_entry.spaces.layout import Spaces
from rl_entry.training.checkpoints import Checkpoints, damage
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import STATE_FILE, read_state

_MASK = "env.action_mask"
_WAYS_OUT = (
    "Undo that to continue, or use --fresh or another checkpoint location to start over. "
    "The checkpoint is untouched"
)


def continued(plan: Plan, stored: Plan, where: Path) -> Plan:
    """The Plan that continues a checkpoint. Refuses one that would be another job."""
    if plan.entries["seed"].source == "machine":
        plan = plan.with_value("seed", stored.values["seed"])
    if stored.values[_MASK] == "none" and plan.entries[_MASK].source == "default":
        plan = plan.with_value(_MASK, "none", "default")
    changes = dict(_changes(plan, stored))
    if refused := [
        text for path, text in changes.items() if not plan.facts(path).may_change_on_restart
    ]:
        raise BadInput(f"the job differs from {where}: {'; '.join(refused)}. {_WAYS_OUT}")
    if changes:
        return plan.with_notices(f"Changed since the checkpoint: {'; '.join(changes.values())}.")
    return plan


def as_trained(plan: Plan, task: Task, state: TrainingState) -> tuple[Plan, Task]:
    """Refuses another task than the checkpoint's. A mask that is new is only left unused."""
    unmasked = {policy: replace(own, mask=None) for policy, own in task.spaces.items()}
    if task.spaces != unmasked == state.spaces:
        notices = tuple(text for text in plan.notices if not text.startswith(MASKED_BY))
        plan = replace(plan, notices=notices).with_notices(
            "The environment's action mask is not used, so any action may be chosen: the "
            "checkpoint was trained without it. --fresh starts over with it."
        )
        task = replace(task, spaces=unmasked)
    if (task.policy_of, task.spaces) != (state.policy_of, state.spaces):
        raise BadInput(
            f"the spaces or agents of {task.recipe.id} are not the checkpoint's. {_WAYS_OUT}"
        )
    return plan, task


def _changes(plan: Plan, stored: Plan) -> Iterator[tuple[str, str]]:
    for path in {**stored.entries, **plan.entries}:
        new, old = plan.entries.get(path), stored.entries.get(path)
        if new is None:
            if old and plan.settings.algorithm.name == stored.values["algorithm.name"]:
                yield path, f"rl.{path} is not set, and was {shortened(old.value)}"
        elif old is None:
            if new.source != "default":
                yield path, f"{plan.described(path)} was not set"
        elif new.published != old.published and (
            path == "seed" or "machine" not in (new.source, old.source)
        ):
            yield path, f"{plan.described(path)} was {shortened(old.value)}"


@dataclass(frozen=True)
class WarmStart:
    policies: Mapping[str, Arrays]
    notice: str


def warm_start(model: TrainingState, channel: Path, plan: Plan, task: Task) -> WarmStart:
    """The policy that an earlier job exported. Its optimiser, counters and buffer stay behind."""
    earlier = model.stored_plan()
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
        policy: {n: x for n, x in selected.policies[source].items() if _is_kept(n, plan)}
        for policy, source in sources.items()
    }
    notice = (
        f"Training starts from the model in {channel}, which had {selected.env_steps} env steps. "
        "Its environment and settings hold wherever this job sets nothing else."
    )
    return WarmStart(policies, notice)


def network_differences(plan: Plan, other: Plan) -> list[str]:
    """The settings that keep one's weights from fitting the other."""
    if plan.values["algorithm.name"] != other.values["algorithm.name"]:
        return ["algorithm.name"]
    shaping = plan.paths_where("shapes_network")
    return [path for path in shaping if plan.values[path] != other.values.get(path)]


def _is_kept(name: str, plan: Plan) -> bool:
    if name == f"{NETWORK}pi.log_std" and plan.set_by_job("model.log_std_init"):
        return False
    return name.startswith((NETWORK, NORMALIZER, RETURNS))


def _shapes(spaces: Spaces) -> Any:
    return spaces.features, spaces.action.sizes, spaces.action.values


def stored_state(folder: Path, channel: Path) -> TrainingState:
    """From the opened content of an input channel."""
    found = next((f for f in (folder / "checkpoint", folder) if (f / STATE_FILE).exists()), None)
    found = found or Checkpoints(folder).newest
    if found is None or not (found / STATE_FILE).exists():
        raise BadInput(
            f"{channel} holds no intact checkpoint. Give it an earlier job's model.tar.gz, model "
            "folder or checkpoints folder. Those of Coach and of RLlib itself cannot be read"
        )
    if why := damage(found, own_files_only=True):
        raise BadInput(f"the checkpoint in {channel} is damaged: {why}")
    state = read_state(found, with_replay=False)
    if not state.latest:
        raise BadInput(f"the job that left {channel} had not trained yet")
    return state
