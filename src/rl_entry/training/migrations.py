"""Bring what earlier releases stored up to date. No other file knows an old checkpoint format.

Format 1 differs from format 2 in three ways: its `state.json` has fewer fields, it holds no graphs,
and its replay buffer holds what the network saw instead of raw observations. The first
release of format 2 stored a plan just as `plan --json` printed it, and called a pruned trial `cut`.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import numpy as safetensors

from rl_entry.core.errors import BadInput
from rl_entry.data.replay import ReplayBuffer
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.placement import Placement
from rl_entry.policy.weights import CHECK, GRAPH, Arrays, prefixed, under
from rl_entry.training.checkpoints import StoredFile
from rl_entry.training.state import TrainingState, new_job_id

if TYPE_CHECKING:
    from torch import Tensor

_FORMAT_1_REPLAY = "replay.safetensors"  # every policy's rows, in one file
_CARRIED_REPLAY = "inherited-{policy}.safetensors"  # the same rows, in later checkpoints

_DEFAULT = {"source": "default", "from": None, "set_by": "default"}
_RENAMED = {"algorithm.updates_per_stage": "algorithm.updates_per_rollout"}
# Settings that earlier releases lacked, and the values that act as those did. The defaults do not.
_AS_WITHOUT_IT = {
    "env.action_mask": "none",
    "env.pictures": "raw",
    "env.float_pictures": False,
    "env.normalize_pictures": False,
    "env.unbounded_from": 1e30,
    "env.adapt_normalizers": False,
    "evaluation.rewards": "wrapped",
    "export.actions": "fixed",
}
# The settings in whose place the machine's decision was stored.
_AUTO_PATHS = {"resources.env_runners", "resources.gpus", "search.max_concurrent", "fast_path"}
_COPIES = "algorithm.num_envs_per_env_runner"
_SHIPPED_PRESETS = {
    *("ppo", "ppo-lstm", "dqn", "sac", "tqc", "pendulum-sac", "multiagent-cartpole"),
    *("cartpole-clippedppo", "cartpole-dqn", "mountaincar-dqn", "mountaincarcontinuous-clippedppo"),
}


def upgraded_description(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a `state.json`, `repeats.json` or `search.json` with all of today's fields."""
    upgraded = {"job_id": new_job_id(), **stored, "plan": _upgraded_plan(stored["plan"])}
    if "counters" not in stored:
        return upgraded
    best = stored["best"] and {"returns": [], "infos": [], "drawing": None, **stored["best"]}
    evaluation = {"awaits_evaluation": False, "evaluation_steps": 0, "evaluation_crashes": 0}
    return {"candidate": None, **evaluation, **upgraded, "best": best}


def with_current_names(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored plan's settings under the paths that they have today."""
    return {_RENAMED.get(path, path): entry for path, entry in settings.items()}


def upgraded_trial(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a search's journal holds of one trial, in today's words."""
    return {**attributes, "status": attributes["status"].replace("cut", "pruned")}


def _upgraded_plan(plan: Mapping[str, Any]) -> dict[str, Any]:
    """Say what set each value, and part what was asked for from what the machine decided."""
    if not plan["settings"]:  # the job was stopped before it knew them
        return dict(plan)
    settings = with_current_names(plan["settings"])
    for path, value in _AS_WITHOUT_IT.items():
        settings.setdefault(path, {**_DEFAULT, "value": value})
    if "placement" in plan:
        return {**plan, "settings": settings}
    algorithm = settings["algorithm.name"]["value"]
    settings = {path: _typed(path, entry, algorithm) for path, entry in settings.items()}
    decided = {
        path: entry["value"] for path, entry in settings.items() if entry["set_by"] == "unknown"
    }
    for path in decided.keys() & _AUTO_PATHS:
        settings[path] = {**_DEFAULT, "value": "auto"}
    if _COPIES in decided:  # `auto` had shared them out among its runners
        settings[_COPIES]["value"] *= max(decided.get("resources.env_runners", 1), 1)
    if "fast_path" in settings:
        settings["fast_path"]["value"] = str(settings["fast_path"]["value"]).lower()
    return {**plan, "settings": settings, "placement": decided}


def _typed(path: str, entry: Mapping[str, Any], algorithm: str) -> dict[str, Any]:
    """Work out an entry's `set_by` from its `source` and the text of its `from`."""
    set_by, origin, link = entry["source"], entry["from"], {}
    if set_by == "machine":
        is_placement = path in (*_AUTO_PATHS, _COPIES)
        set_by = "unknown" if is_placement else "chance" if path == "seed" else "environment"
    elif set_by == "link" and origin == "smoke_test":
        set_by = "smoke_test"
    elif set_by == "link":
        link = {"follows": origin}
    elif set_by == "preset" and origin == "the starting model":
        set_by = "model"
    elif set_by == "preset" and origin == algorithm.lower():
        set_by = "base_preset"
    elif set_by == "preset":
        set_by = "shipped_preset" if origin in _SHIPPED_PRESETS else "user_preset"
    return {**entry, "set_by": set_by, **link}


def add_graphs(state: TrainingState) -> None:
    """Export the graphs of a checkpoint that holds none. Only then is torch imported."""
    if all(GRAPH in arrays for arrays in state.latest.values()):
        return
    if state.stored("model.encoder"):  # no release wrote that, and it would run the code it names
        raise BadInput("the checkpoint is damaged: it names an encoder, but holds no graph")
    with heavy_imports():
        from rl_entry.algorithms.policies import Policies

    samples = {
        policy: {name: rows for name, rows in under(CHECK, arrays).items() if name != "action"}
        for policy, arrays in state.latest.items()
    }
    task = Task(Recipe(""), state.policy_of, state.spaces, samples=samples)
    policies = Policies(state.stored_plan(), task, Placement(), entropy=[0])
    policies.load(state.latest)
    state.latest = policies.arrays()
    if state.best:
        policies.load(state.best.policies)
        state.best = replace(state.best, policies=policies.arrays())


class BufferWithOldRows(ReplayBuffer):
    """A replay buffer that also holds rows of format 1, until newer rows have taken their room.

    Those rows hold features and summed rewards, from which the raw steps cannot be recovered. So
    they stay beside the ring, and join a minibatch after its own rows have been preprocessed.
    """

    def __init__(self, capacity: int, old_rows: Arrays) -> None:
        super().__init__(capacity)
        self._old_rows = old_rows

    def old_rows(self) -> Arrays:
        """Return those for which there is still room, oldest first."""
        room = self.capacity - self.end
        return {name: rows[-room:] for name, rows in self._old_rows.items()} if room > 0 else {}

    def amend(self, columns: Mapping[str, "Tensor"], random: np.random.Generator) -> None:
        """Put old rows in the share of the places that they have of the whole buffer."""
        if not (old_rows := self.old_rows()):
            return
        count = len(old_rows["rewards"])
        drawn = random.integers(count + self.end, size=len(columns["rewards"]))
        places = np.flatnonzero(drawn < count)
        for name, column in columns.items():
            rows = column.new_tensor(old_rows[name][drawn[places]])
            column[places] = rows.reshape(len(places), *column.shape[1:])


def replay_buffer_for(policy: str, capacity: int, files: Mapping[str, Path]) -> ReplayBuffer:
    """Make the buffer that a checkpoint's chunks are read into, with any rows of format 1."""
    file = files.get(_CARRIED_REPLAY.format(policy=policy)) or files.get(_FORMAT_1_REPLAY)
    old_rows = under(f"{policy}/", safetensors.load_file(file)) if file else {}
    return BufferWithOldRows(capacity, old_rows) if old_rows else ReplayBuffer(capacity)


def carried_files(policy: str, buffer: ReplayBuffer) -> Iterator[StoredFile]:
    """Yield the file that takes a buffer's rows of format 1 into a new checkpoint, if any."""
    if isinstance(buffer, BufferWithOldRows) and (old_rows := buffer.old_rows()):
        yield StoredFile(
            _CARRIED_REPLAY.format(policy=policy),
            lambda: safetensors.save(prefixed(f"{policy}/", old_rows)),
            is_final=True,
        )
