"""A few scalars for TensorBoard, written as the job runs."""

import time
from collections.abc import Mapping
from typing import Any

from rl_entry.core.errors import one_line
from rl_entry.core.events import Callback, IterationEnded, JobEnded, JobStarted, Row, TrialEnded
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports

_SUFFIX = ".rl-entry"
_TAGS = {
    "return_mean": "return/training",
    "evaluation_return_mean": "return/evaluation",
    "episode_len_mean": "episode/length",
    "lr": "schedule/learning_rate",
    "epsilon": "schedule/epsilon",
    "log_std": "schedule/log_std",
    **{name: f"schedule/{name}" for name in ("clip_param", "entropy_coeff")},
    **{
        name: f"learner/{name}" for name in ("entropy", "kl", "clip_fraction", "explained_variance")
    },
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


class TensorBoard(Callback):
    """Training goes by env step. Trials go by how many have ended, as steps must only rise."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._before: Row = {"env_steps": 0, "seconds": 0.0}
        self._values: list[float | None] = []  # of the trials
        self._file: _EventFile

    def on_start(self, event: JobStarted) -> None:
        self._kind = event.kind
        if event.kind == "evaluate":
            return
        self._file = _EventFile(self._root)
        self._better = max if event.plan["settings"]["search.mode"]["value"] == "max" else min
        for row in event.history:
            self._add(row, event.history[-1]["seconds"] - row["seconds"])
        for trial in event.trials:
            self._add_trial(trial, event.trials[-1]["ended_at_seconds"] - trial["ended_at_seconds"])

    def on_iteration(self, event: IterationEnded) -> None:
        self._add(event.row)

    def on_trial(self, event: TrialEnded) -> None:
        self._add_trial(event.trial)

    def on_end(self, event: JobEnded) -> None:
        if self._kind != "evaluate":
            self._file.close()

    def _add(self, row: Row, seconds_ago: float = 0.0) -> None:
        scalars = {tag: row.get(name) for name, tag in _TAGS.items()}
        scalars |= {f"learner/{name}": x for name, x in row.items() if name.endswith("loss")}
        for section in ("info", "evaluation_info"):
            scalars |= {f"{section}/{key}": x for key, x in row.get(section, {}).items()}
        if (seconds := row["seconds"] - self._before["seconds"]) > 0:
            steps = row["env_steps"] - self._before["env_steps"]
            scalars["speed/env_steps_per_second"] = steps / seconds
        for policy, own in row["policies"].items() if len(row["policies"]) > 1 else ():
            scalars |= {f"{_TAGS[name]}/{policy}": value for name, value in own.items()}
        self._file.add(row["env_steps"], scalars, seconds_ago)
        self._before = row

    def _add_trial(self, trial: Mapping[str, Any], seconds_ago: float = 0.0) -> None:
        self._values.append(trial["value"])
        best = self._better((value for value in self._values if value is not None), default=None)
        scalars = {"search/trial_value": trial["value"], "search/best_value": best}
        self._file.add(len(self._values), scalars, seconds_ago)
