"""A few scalars for TensorBoard, written as the job runs."""

import time
from collections.abc import Mapping
from typing import Any

from rl_entry.core.events import Callback, IterationEnded, JobEnded, JobStarted, Row, TrialEnded
from rl_entry.core.notices import notice
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports

_SUFFIX = ".rl-entry"
_TAGS = {  # TensorBoard's name for each column of metrics.jsonl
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
    **{name: f"learner/{name}" for name in ("q_mean", "q_max", "td_error", "temperature")},
}


class _EventFile:
    """A TensorBoard event file, flushed after every event.

    Opening it deletes this job's earlier files, which may hold steps past its checkpoint. If it
    cannot be written, the job goes on with a notice.
    """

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
        """Write the scalars that are not None, dated that many seconds back."""
        values = [
            {"tag": tag, "simple_value": value}
            for tag, value in scalars.items()
            if value is not None
        ]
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
        notice(f"the job goes on without TensorBoard events. {cause}.")


class TensorBoard(Callback):
    """Writes each iteration's metrics, or each trial's value, for TensorBoard.

    An iteration's step is its env steps. A trial's is the number of trials that have ended, since
    steps must only rise.
    """

    def __init__(self, root: Root) -> None:
        self._root = root
        self._previous_row: Row = {"env_steps": 0, "seconds": 0.0}
        self._trial_values: list[float | None] = []
        self._file: _EventFile

    def on_start(self, event: JobStarted) -> None:
        self._kind = event.kind
        if event.kind == "evaluate":
            return
        self._file = _EventFile(self._root)
        self._better = max if event.plan["settings"]["search.mode"]["value"] == "max" else min
        for row in event.history:
            self._add_iteration(row, event.history[-1]["seconds"] - row["seconds"])
        for trial in event.trials:
            self._add_trial(trial, event.trials[-1]["ended_at_seconds"] - trial["ended_at_seconds"])

    def on_iteration(self, event: IterationEnded) -> None:
        self._add_iteration(event.row)

    def on_trial(self, event: TrialEnded) -> None:
        self._add_trial(event.trial)

    def on_end(self, event: JobEnded) -> None:
        if self._kind != "evaluate":
            self._file.close()

    def _add_iteration(self, row: Row, seconds_ago: float = 0.0) -> None:
        scalars = {tag: row.get(name) for name, tag in _TAGS.items()}
        scalars |= {
            f"learner/{name}": value for name, value in row.items() if name.endswith("loss")
        }
        for section in ("options", "info", "evaluation_info", "multipliers"):
            scalars |= {f"{section}/{key}": value for key, value in row.get(section, {}).items()}
        if (seconds := row["seconds"] - self._previous_row["seconds"]) > 0:
            steps = row["env_steps"] - self._previous_row["env_steps"]
            scalars["speed/env_steps_per_second"] = steps / seconds
        for policy, figures in row["policies"].items() if len(row["policies"]) > 1 else ():
            scalars |= {f"{_TAGS[name]}/{policy}": value for name, value in figures.items()}
        self._file.add(row["env_steps"], scalars, seconds_ago)
        self._previous_row = row

    def _add_trial(self, trial: Mapping[str, Any], seconds_ago: float = 0.0) -> None:
        self._trial_values.append(None if trial.get("shortfall") else trial["value"])
        best = self._better(
            (value for value in self._trial_values if value is not None), default=None
        )
        scalars = {"search/trial_value": trial["value"], "search/best_value": best}
        self._file.add(len(self._trial_values), scalars, seconds_ago)
