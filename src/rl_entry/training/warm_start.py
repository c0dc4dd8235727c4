"""Start a new job from the weights of an earlier job's model, if they fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, shortened
from rl_entry.core.secrets import HIDDEN
from rl_entry.envs.task import Task
from rl_entry.policy.weights import NETWORK, NORMALIZER, PENALTY, RETURNS, Arrays
from rl_entry.spaces.layout import Spaces
from rl_entry.training.checkpoints import Checkpoints, damage, intact_files
from rl_entry.training.resume import check_encoder_fits
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import STATE_FILE, read_state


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
        raise BadInput(
            f"the model in {channel} does not fit this job: {'; '.join(misfits)}. Keep the "
            "model's network and spaces, or leave the model out to train from the beginning"
        )
    selected = model.selected()
    policies = {
        policy: {
            name: array for name, array in selected.policies[source].items() if _is_kept(name, plan)
        }
        for policy, source in sources.items()
    }
    check_encoder_fits(plan, task, policies)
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
