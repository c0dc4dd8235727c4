"""The files of a checkpoint that hold a TrainingState. See docs/reference/checkpoints.md."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import numpy as safetensors

from rl_entry.config.algorithms.replay_settings import CAPACITY
from rl_entry.config.plan import without_stored_secrets
from rl_entry.core.events import Row, metrics_line
from rl_entry.data.replay import Chunk, ReplayBuffer
from rl_entry.envs.episode import Episode
from rl_entry.policy.weights import Arrays, Drawing, Snapshot, prefixed, under
from rl_entry.policy.writing import package_versions
from rl_entry.spaces.layout import Spaces
from rl_entry.spaces.log_record import LogRecord
from rl_entry.training import migrations
from rl_entry.training.budget import Counters
from rl_entry.training.checkpoints import StoredFile, intact_files
from rl_entry.training.imitation import CopyProgress
from rl_entry.training.state import TrainingState, Utilization

STATE_FILE, SEARCH_FILE = "state.json", "search.json"
ROWS_IN_A_FILE = 128
_LATEST_ROWS, _EXAMPLES = "metrics.jsonl", "examples.safetensors"


def state_files(state: TrainingState, *, with_replay: bool = True) -> Iterator[StoredFile]:
    """The files that hold a state. The content of each is made only when it is written."""
    snapshots = {"best": state.best, "candidate": state.candidate}
    described: dict[str, Any] = {
        "plan": without_stored_secrets(state.plan),
        "job_id": state.job_id,
        "policy_of": dict(state.policy_of),
        "spaces": {policy: spaces.to_json() for policy, spaces in state.spaces.items()},
        "log": state.log and state.log.to_json(),
        "earlier_logs": [record.to_stored() for record in state.earlier_logs],
        "counters": asdict(state.counters),
        **{
            name: snapshot and {"iteration": snapshot.iteration, "env_steps": snapshot.env_steps}
            for name, snapshot in snapshots.items()
        },
        "awaits_evaluation": state.awaits_evaluation,
        "evaluation_steps": state.evaluation_steps,
        "evaluation_crashes": state.evaluation_crashes,
        "recent_episodes": [vars(episode) for episode in state.recent_episodes],
        "ended_by_callback": state.ended_by_callback,
        "restarts": state.restarts,
        "seconds_spent": state.seconds_spent,
        "simulators": asdict(state.simulators),
        "copying": state.copying and asdict(state.copying),
        "versions": package_versions(),
    }
    if state.best:
        described["best"] |= {"return_mean": state.best_return, "returns": state.best_returns}
        described["best"]["infos"] = state.best_infos
        described["best"]["drawing"] = state.best.drawing and asdict(state.best.drawing)
    yield StoredFile(STATE_FILE, json.dumps(described).encode)
    yield from _history_files(state)
    for name, row_filter in {each.filter_name: each.row_filter for each in state.logs}.items():
        yield StoredFile(name, partial(bytes, row_filter), is_final=True)
    for name, snapshot in {"latest": state.last(), **snapshots}.items():
        if snapshot:
            yield StoredFile(f"{name}.safetensors", partial(_packed, snapshot.policies))
    for policy, buffer in state.replay.items() if with_replay else ():
        yield from _replay_files(policy, buffer)
    if with_replay and state.examples:
        yield StoredFile(_EXAMPLES, partial(_packed, state.examples))


def borrowed_state_files(state: TrainingState) -> list[StoredFile]:
    """The files of the best seed or trial, for the checkpoint of the job that it belongs to.

    None is shared between checkpoints, as the next best one's files would have the same names.
    """
    return [replace(file, is_final=False) for file in state_files(state, with_replay=False)]


def read_state(folder: Path, *, with_replay: bool = True) -> TrainingState:
    """Load the state in a checkpoint of any format."""
    files, stored = intact_files(folder), read_description(folder, STATE_FILE)
    histories = [*_in_order(files, r"metrics-(\d+)\.jsonl"), files[_LATEST_ROWS]]
    state = TrainingState(
        plan=stored["plan"],
        policy_of=stored["policy_of"],
        spaces={policy: Spaces.from_json(data) for policy, data in stored["spaces"].items()},
        log=_log_record(stored["log"], files) if stored.get("log") else None,
        earlier_logs=[_log_record(record, files) for record in stored.get("earlier_logs", ())],
        job_id=stored["job_id"],
        counters=Counters(**stored["counters"]),
        latest=_unpacked(files["latest.safetensors"]),
        history=[json.loads(line) for file in histories for line in file.read_bytes().splitlines()],
        recent_episodes=[Episode(**episode) for episode in stored["recent_episodes"]],
        awaits_evaluation=stored["awaits_evaluation"],
        evaluation_steps=stored["evaluation_steps"],
        evaluation_crashes=stored["evaluation_crashes"],
        ended_by_callback=stored.get("ended_by_callback"),
        restarts=stored["restarts"],
        seconds_spent=stored["seconds_spent"],
        simulators=Utilization(**stored.get("simulators", {})),
        copying=CopyProgress(**stored["copying"]) if stored.get("copying") else None,
    )
    for name in ("best", "candidate"):
        if counters := stored[name]:
            policies = _unpacked(files[f"{name}.safetensors"])
            setattr(state, name, Snapshot(policies, counters["iteration"], counters["env_steps"]))
    if best := stored["best"]:
        state.best_return, state.best_returns = best["return_mean"], best["returns"]
        state.best_infos = best["infos"]
        if state.best and best["drawing"]:
            state.best = replace(state.best, drawing=Drawing(**best["drawing"]))
    if with_replay:
        read_replay(folder, state)
    migrations.add_graphs(state)
    return state


def _log_record(described: Mapping[str, Any], files: Mapping[str, Path]) -> LogRecord:
    record = LogRecord(**described)
    return replace(record, row_filter=files[record.filter_name].read_bytes())


def read_replay(folder: Path, state: TrainingState) -> None:
    """Give a state the replay buffers and the rule's examples in its checkpoint, if it has any."""
    if state.copying and (file := intact_files(folder).get(_EXAMPLES)):
        state.examples = _unpacked(file)
    if capacity := state.stored(CAPACITY):
        state.replay = _read_replay(intact_files(folder), state.spaces, capacity)


def read_description(folder: Path, name: str) -> dict[str, Any]:
    """The JSON file that describes a checkpoint, as today's release would have written it."""
    return migrations.upgraded_description(json.loads((folder / name).read_bytes()))


def _history_files(state: TrainingState) -> Iterator[StoredFile]:
    """The rows of metrics: full files of those that can no longer change, and then the rest."""
    # The candidate's row still gets its score.
    settled = (state.candidate.iteration if state.candidate else state.counters.iterations) - 1
    latest_rows: list[Row] = []
    for number, group in itertools.groupby(
        state.history, lambda row: (row["iteration"] - 1) // ROWS_IN_A_FILE + 1
    ):
        if (last := number * ROWS_IN_A_FILE) <= settled:
            yield StoredFile(f"metrics-{last}.jsonl", partial(_lines, list(group)), is_final=True)
        else:
            latest_rows += group
    yield StoredFile(_LATEST_ROWS, partial(_lines, latest_rows))


def _replay_files(policy: str, buffer: ReplayBuffer) -> Iterator[StoredFile]:
    def content(chunk: Chunk) -> bytes:
        return safetensors.save(chunk.rows())

    for chunk in buffer.chunks():
        name = f"replay-{policy}-{chunk.end}.safetensors"
        yield StoredFile(name, partial(content, chunk), is_final=chunk.is_full)
    yield from migrations.carried_files(policy, buffer)


def _read_replay(
    files: Mapping[str, Path], policies: Iterable[str], capacity: int
) -> dict[str, ReplayBuffer]:
    """Fill a buffer for each policy from the chunks that are among the intact `files`."""
    buffers = {policy: migrations.replay_buffer_for(policy, capacity, files) for policy in policies}
    for policy, buffer in buffers.items():
        for file in _in_order(files, rf"replay-{re.escape(policy)}-(\d+)\.safetensors"):
            rows = safetensors.load_file(file)
            buffer.write(rows.pop("first").item(), rows)
    return buffers


def _in_order(files: Mapping[str, Path], pattern: str) -> list[Path]:
    """Those whose names match, by the number in them."""
    matches = filter(None, (re.fullmatch(pattern, name) for name in files))
    return [files[match[0]] for match in sorted(matches, key=lambda match: int(match[1]))]


def _lines(rows: Iterable[Row]) -> bytes:
    return b"".join(map(metrics_line, rows))


def _packed(policies: Mapping[str, Arrays]) -> bytes:
    """The arrays of all policies as one safetensors file, each named after its policy."""
    named: Arrays = {}
    for policy, arrays in policies.items():
        named |= prefixed(f"{policy}/", arrays)
    return safetensors.save({name: np.ascontiguousarray(array) for name, array in named.items()})


def _unpacked(file: Path) -> dict[str, Arrays]:
    arrays = safetensors.load_file(file)
    policies = sorted({name.partition("/")[0] for name in arrays})
    return {policy: under(f"{policy}/", arrays) for policy in policies}
