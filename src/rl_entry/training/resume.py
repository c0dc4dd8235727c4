"""Whether a job may go on from stored work: its own checkpoint, or an earlier job's model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_entry.config.paths import is_open, is_under
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, shortened
from rl_entry.envs.layout import Spaces
from rl_entry.envs.task import Task
from rl_entry.policy.archive import opened
from rl_entry.policy.weights import NETWORK, NORMALIZER, Arrays
from rl_entry.training.checkpoints import Checkpoints, damage
from rl_entry.training.state import STATE_FILE, TrainingState

# Budget, resources and reporting. Nothing here changes what the stored arrays mean.
_FREE_SECTIONS = ("stop", "resources", "checkpoint", "evaluation", "export")
_FREE_PATHS = (
    *("fast_path", "schedule.evaluate_every_env_steps"),
    *("algorithm.sample_timeout_s", "algorithm.max_num_env_runner_restarts"),
    *("rllib.log_level", "rllib.metrics_num_episodes_for_smoothing"),
    *("search.trials", "search.seconds", "search.max_concurrent"),
)
# What gives a network its shape, and its weights their meaning.
_NETWORK_PATHS = (
    *("algorithm.name", "algorithm.dueling", "algorithm.twin_q"),
    *("model.fcnet_hiddens", "model.fcnet_activation", "model.conv_filters"),
    *("model.vf_share_layers", "model.free_log_std"),
    *("env.observation_offset", "env.observation_scale", "env.normalize_observations"),
)
_WAYS_OUT = (
    "Undo that to continue, or use --fresh or another checkpoint location to start over. "
    "The checkpoint is untouched"
)


def continued(plan: Plan, stored: Mapping[str, Any], where: Path) -> Plan:
    """The Plan that continues a checkpoint. Refuses one that would be another job."""
    if plan.entries["seed"].source == "machine":
        plan = plan.with_value("seed", stored["settings"]["seed"]["value"])
    changes = dict(_changes(plan, stored))
    if refused := [text for path, text in changes.items() if not _is_free(path)]:
        raise BadInput(f"the job differs from {where}: {'; '.join(refused)}. {_WAYS_OUT}")
    if changes:
        return plan.with_notices(f"Changed since the checkpoint: {'; '.join(changes.values())}.")
    return plan


def check_same_task(task: Task, state: TrainingState) -> None:
    if (task.policy_of, task.spaces) != (state.policy_of, state.spaces):
        raise BadInput(
            f"the spaces or agents of {task.recipe.id} are not the checkpoint's. {_WAYS_OUT}"
        )


def _is_free(path: str) -> bool:
    return path in _FREE_PATHS or is_under(path, *_FREE_SECTIONS)


def _changes(plan: Plan, stored: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    now, before = plan.to_json()["settings"], stored["settings"]
    for path in {**before, **now}:
        new, old = now.get(path), before.get(path)
        if new is None:
            if is_open(path):
                yield path, f"rl.{path} is not set, and was {shortened(old['value'])}"
        elif old is None:
            # A setting that a later release added has the old behaviour as its default.
            if new["source"] != "default":
                yield path, f"{plan.described(path)} was not set"
        elif new["value"] != old["value"] and (path == "seed" or not _is_fitted(new, old)):
            yield path, f"{plan.described(path)} was {shortened(old['value'])}"


def _is_fitted(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    return "machine" in (new["source"], old["source"])


@dataclass(frozen=True)
class WarmStart:
    policies: Mapping[str, Arrays]
    notice: str


def warm_start(channel: Path, plan: Plan, task: Task) -> WarmStart:
    """The policy that an earlier job exported. Its optimiser, counters and buffer stay behind."""
    with opened(channel) as folder:
        state = stored_state(folder, channel)
    now = plan.to_json()["settings"]
    misfits = [
        f"{plan.described(path)} was {shortened(state.stored(path))}"
        for path in _NETWORK_PATHS
        if path in now
        and path in state.plan["settings"]
        and now[path]["value"] != state.stored(path)
    ]
    # One policy can start them all: that is how a job goes from one agent to many.
    sole = next(iter(state.spaces)) if len(state.spaces) == 1 else None
    sources = {policy: sole or policy for policy in task.spaces}
    for policy, source in sources.items():
        if source not in state.spaces:
            misfits.append(f"it has no policy {policy}, only {', '.join(state.spaces)}")
        elif _shapes(state.spaces[source]) != _shapes(task.spaces[policy]):
            misfits.append(f"the spaces of {policy} differ")
    if misfits:
        raise BadInput(f"the model in {channel} does not fit this job: {'; '.join(misfits)}")
    trained = state.selected()
    policies = {
        policy: {n: x for n, x in trained.policies[source].items() if _is_kept(n, plan)}
        for policy, source in sources.items()
    }
    notice = (
        f"Training starts from the model in {channel}, which had {trained.env_steps} env steps."
    )
    return WarmStart(policies, notice)


def check_same_network(trial: Plan, search: Plan) -> None:
    for path in _NETWORK_PATHS:
        if trial.values.get(path) != search.values.get(path):
            raise BadInput(f"the sampled {path} does not fit the model that the search starts from")


def _is_kept(name: str, plan: Plan) -> bool:
    if name == f"{NETWORK}pi.log_std" and plan.set_by_job("model.log_std_init"):
        return False
    return name.startswith((NETWORK, NORMALIZER))


def _shapes(spaces: Spaces) -> Any:
    return spaces.observation, spaces.action.kind, spaces.action.shape, spaces.action.sizes


def stored_state(folder: Path, channel: Path) -> TrainingState:
    found = next((f for f in (folder / "checkpoint", folder) if (f / STATE_FILE).exists()), None)
    found = found or Checkpoints(folder).newest
    if found is None or not (found / STATE_FILE).exists():
        raise BadInput(
            f"{channel} holds no whole checkpoint. Give it an earlier job's model.tar.gz, model "
            "folder or checkpoints folder. Those of Coach and of RLlib itself cannot be read"
        )
    if why := damage(found):
        raise BadInput(f"the checkpoint in {channel} is damaged: {why}")
    state = TrainingState.read(found)
    if not state.latest:
        raise BadInput(f"the job that left {channel} had not trained yet")
    return state
