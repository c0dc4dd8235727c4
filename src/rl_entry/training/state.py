"""Everything that a job would need to go on, and the files of checkpoint format 1 that hold it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import numpy as safetensors

from rl_entry.config.plan import Entry, Plan
from rl_entry.config.request import Request
from rl_entry.data.replay import ReplayBuffer
from rl_entry.envs.layout import Spaces
from rl_entry.envs.simulation import Episode
from rl_entry.models.export import Trained, package_versions
from rl_entry.policy.weights import Arrays, prefixed, under
from rl_entry.training.schedules import Counters

Row = dict[str, Any]  # one line of metrics.jsonl

STATE_FILE = "state.json"


@dataclass
class TrainingState:
    """Always as of a whole iteration."""

    plan: dict[str, Any]  # as `plan --json` prints it
    policy_of: Mapping[str, str] = field(default_factory=dict)
    spaces: Mapping[str, Spaces] = field(default_factory=dict)
    counters: Counters = field(default_factory=Counters)
    latest: Mapping[str, Arrays] = field(default_factory=dict)
    best: Trained | None = None
    best_return: float | None = None
    history: list[Row] = field(default_factory=list)
    recent_episodes: list[Episode] = field(default_factory=list)
    restarts: list[int] = field(default_factory=list)  # the env steps at which it was continued
    seconds_spent: dict[str, float] = field(default_factory=dict)  # by activity
    replay: dict[str, ReplayBuffer] = field(default_factory=dict)

    @property
    def return_mean(self) -> float | None:
        return self.history[-1]["return_mean"] if self.history else None

    def stored(self, path: str) -> Any:
        return self.plan["settings"].get(path, {}).get("value")

    def stored_plan(self) -> Plan:
        stored = self.plan["settings"].items()
        entries = {path: Entry(own["value"], own["source"], own["from"]) for path, own in stored}
        return Plan(self.plan["preset"], entries, tuple(self.plan["notices"]), Request())

    def last(self) -> Trained:
        return Trained(self.latest, self.counters.iterations, self.counters.env_steps)

    def selected(self) -> Trained:
        """The policies that are exported."""
        return self.best if self.best and self.stored("export.select") == "best" else self.last()

    def spend(self, activity: str, seconds: float) -> None:
        self.seconds_spent[activity] = self.seconds_spent.get(activity, 0.0) + seconds

    def files(self) -> Iterator[tuple[str, bytes]]:
        best = self.best and {
            "iteration": self.best.iteration,
            "env_steps": self.best.env_steps,
            "return_mean": self.best_return,
        }
        state = {
            "plan": self.plan,
            "policy_of": dict(self.policy_of),
            "spaces": {policy: spaces.to_json() for policy, spaces in self.spaces.items()},
            "counters": asdict(self.counters),
            "best": best,
            "recent_episodes": [vars(episode) for episode in self.recent_episodes],
            "restarts": self.restarts,
            "seconds_spent": self.seconds_spent,
            "versions": package_versions(),
        }
        yield STATE_FILE, json.dumps(state).encode()
        yield "metrics.jsonl", b"".join(map(metrics_line, self.history))
        yield "latest.safetensors", _packed(self.latest)
        if self.best:
            yield "best.safetensors", _packed(self.best.policies)
        if self.replay:
            yield "replay.safetensors", _packed({p: rows.rows() for p, rows in self.replay.items()})

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = json.loads((folder / STATE_FILE).read_bytes())
        state = cls(
            plan=stored["plan"],
            policy_of=stored["policy_of"],
            spaces={policy: Spaces.from_json(data) for policy, data in stored["spaces"].items()},
            counters=Counters(**stored["counters"]),
            latest=_unpacked(folder / "latest.safetensors"),
            history=list(map(json.loads, (folder / "metrics.jsonl").read_bytes().splitlines())),
            recent_episodes=[Episode(**episode) for episode in stored["recent_episodes"]],
            restarts=stored["restarts"],
            seconds_spent=stored["seconds_spent"],
        )
        if best := stored["best"]:
            policies = _unpacked(folder / "best.safetensors")
            state.best = Trained(policies, best["iteration"], best["env_steps"])
            state.best_return = best["return_mean"]
        if (replay := folder / "replay.safetensors").exists():
            capacity = state.stored("algorithm.replay_buffer_config.capacity")
            state.replay = {
                p: ReplayBuffer(capacity, rows) for p, rows in _unpacked(replay).items()
            }
        return state


def metrics_line(row: Row) -> bytes:
    return json.dumps(row, allow_nan=False).encode() + b"\n"


def _packed(policies: Mapping[str, Arrays]) -> bytes:
    named = {n: x for p, arrays in policies.items() for n, x in prefixed(f"{p}/", arrays).items()}
    return safetensors.save({name: np.ascontiguousarray(array) for name, array in named.items()})


def _unpacked(file: Path) -> dict[str, Arrays]:
    arrays = safetensors.load(file.read_bytes())
    policies = sorted({name.partition("/")[0] for name in arrays})
    return {policy: under(f"{policy}/", arrays) for policy in policies}
