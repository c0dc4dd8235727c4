"""A few scalars for TensorBoard, written as the job runs."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rl_entry.core.errors import one_line
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.reporting.reporter import Reporter
from rl_entry.training.state import Row

if TYPE_CHECKING:
    from rl_entry.search.records import Record
    from rl_entry.training.trainer import Result

_SUFFIX = ".rl-entry"
_TAGS = {
    "return_mean": "return/training",
    "evaluation_return_mean": "return/evaluation",
    "episode_len_mean": "episode/length",
    "lr": "schedule/learning_rate",
    "epsilon": "schedule/epsilon",
    "log_std": "schedule/log_std",
    "entropy": "learner/entropy",
}


class _EventFile:
    """Replaces this job's earlier files, which may hold steps that its checkpoint does not."""

    def __init__(self, root: Root) -> None:
        with heavy_imports():
            # Not SummaryWriter: it writes from a thread, and a job that is killed loses the rest.
            from tensorboardX.proto.event_pb2 import Event, SessionLog
            from tensorboardX.record_writer import RecordWriter

        self._event, self._folder, self._records = Event, root.tensorboard, None
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            for earlier in self._folder.glob(f"events.out.tfevents.*{_SUFFIX}"):
                earlier.unlink()
            name = f"events.out.tfevents.{time.time():.6f}{_SUFFIX}"
            self._records = RecordWriter(str(self._folder / name))
        except OSError as error:
            self._give_up(error)
        self._write(wall_time=time.time(), file_version="brain.Event:2")
        # Copies of the earlier files may live on in S3. This has TensorBoard forget their steps.
        self._write(wall_time=time.time(), step=0, session_log={"status": SessionLog.START})

    def add(self, step: int, scalars: Mapping[str, float | None], seconds_ago: float = 0.0) -> None:
        values = [{"tag": tag, "simple_value": x} for tag, x in scalars.items() if x is not None]
        self._write(wall_time=time.time() - seconds_ago, step=step, summary={"value": values})

    def close(self) -> None:
        if self._records:
            self._records.close()

    def _write(self, **fields: Any) -> None:
        try:
            if self._records:
                self._records.write(self._event(**fields).SerializeToString())
                self._records.flush()
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        self._records = None
        cause = f"{self._folder}: {error.strerror}"
        print(one_line(f"notice: the job goes on without TensorBoard events. {cause}."))


class TrainingEvents(Reporter):
    """By env step."""

    def __init__(self, root: Root, history: Sequence[Row]) -> None:
        self._file = _EventFile(root)
        self._before: Row = {"env_steps": 0, "seconds": 0.0}
        for row in history:
            self._add(row, history[-1]["seconds"] - row["seconds"])

    def iteration(self, result: "Result", share_done: float) -> None:
        self._add(result.row)

    def close(self) -> None:
        self._file.close()

    def _add(self, row: Row, seconds_ago: float = 0.0) -> None:
        scalars = {tag: row.get(name) for name, tag in _TAGS.items()}
        scalars |= {f"learner/{name}": x for name, x in row.items() if name.endswith("loss")}
        if (seconds := row["seconds"] - self._before["seconds"]) > 0:
            steps = row["env_steps"] - self._before["env_steps"]
            scalars["speed/env_steps_per_second"] = steps / seconds
        for policy, own in row["policies"].items() if len(row["policies"]) > 1 else ():
            scalars |= {f"{_TAGS[name]}/{policy}": value for name, value in own.items()}
        self._file.add(row["env_steps"], scalars, seconds_ago)
        self._before = row


class SearchEvents:
    """By the count of finished trials: they end in any order, and steps must only rise."""

    def __init__(self, root: Root, mode: str, finished: Sequence["Record"]) -> None:
        self._file, self._better = _EventFile(root), max if mode == "max" else min
        self._count = 0
        self._best: float | None = None
        for record in finished:
            self.add(record, finished[-1].ended_at_seconds - record.ended_at_seconds)

    def add(self, record: "Record", seconds_ago: float = 0.0) -> None:
        self._count += 1
        known = [value for value in (self._best, record.value) if value is not None]
        self._best = self._better(known, default=None)
        scalars = {"search/trial_value": record.value, "search/best_value": self._best}
        self._file.add(self._count, scalars, seconds_ago)

    def close(self) -> None:
        self._file.close()
