"""The process that sends a job's updates to MLflow: `python -m THIS SPOOL EXPERIMENT JOB_PID`.

The spool is a file to which the job appends one `RunUpdate` a line, as JSON.
"""

import contextlib
import io
import json
import logging
import os
import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_entry.core.notices import notice
from rl_entry.core.secrets import hide, scrub
from rl_entry.core.streams import guard_streams

JOB_TAG = "rl_entry.job_id"
POLL_SECONDS, SEND_EVERY_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 2.0, 60.0

Point = tuple[int, int, dict[str, float]]  # step, time in ms, and values by name


@dataclass
class RunUpdate:
    """What to add to one MLflow run, which is created if it does not exist."""

    key: str  # what the run is found by, also after a restart
    name: str = ""
    parent: str = ""  # the key of the parent run, for a trial or a seed
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    history: list[Point] = field(default_factory=list)  # sent only where the run lacks them
    points: list[Point] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    status: str = ""
    is_last: bool = False  # the job has ended


class _Runs:
    """Applies updates to the runs of one experiment.

    Applying an update twice does no harm, so one that failed halfway can be tried again.
    """

    def __init__(self, experiment: str) -> None:
        from mlflow import MlflowClient

        self._client = client = MlflowClient()
        self._runs: dict[str, Any] = {}
        if found := client.get_experiment_by_name(experiment):
            self._experiment = found.experiment_id
        else:
            # By default a database's files would go to the working directory, which is the code's.
            database = re.match(r"sqlite:///([^?]+)", client.tracking_uri)
            place = str(Path(database[1]).absolute().with_name("mlruns")) if database else None
            self._experiment = client.create_experiment(experiment, place)

    def apply(self, update: RunUpdate) -> list[Exception]:
        """Send one update, and return the errors of any files that could not be uploaded.

        Those are not raised, so that the run still gets its final status.
        """
        from mlflow.entities import Metric, Param, RunTag

        run = self._runs[update.key] = self._runs.get(update.key) or self._open(update)
        run_id, known = run.info.run_id, run.data.params
        # A parameter cannot change in MLflow, but a setting can on a restart.
        changed = {
            f"latest.{key}": value
            for key, value in update.params.items()
            if known.get(key, value) != value or f"latest.{key}" in run.data.tags
        }
        last_step = run.data.metrics.get("env_steps", -1)
        missed = [point for point in update.history if point[0] > last_step]
        self._client.log_batch(
            run_id,
            [
                Metric(name, value, timestamp, step)
                for step, timestamp, values in [*missed, *update.points]
                for name, value in values.items()
            ],
            [Param(key, value) for key, value in update.params.items() if key not in known],
            [RunTag(*pair) for pair in (update.tags | changed).items()],
            synchronous=True,
        )
        errors = []
        for file in update.files:
            try:
                self._client.log_artifact(run_id, file)
            except Exception as error:  # each kind of artifact store raises its own
                errors.append(error)
        if update.status == "RUNNING":
            self._client.update_run(run_id, update.status)
        elif update.status:
            self._client.set_terminated(run_id, update.status)
        return errors

    def _open(self, update: RunUpdate) -> Any:
        """Find the run that has the update's key, or create it."""
        wanted = f"tags.`{JOB_TAG}` = '{update.key}'"
        found = self._client.search_runs([self._experiment], wanted, max_results=1)
        tags = {JOB_TAG: update.key}
        if update.parent:
            tags["mlflow.parentRunId"] = self._runs[update.parent].info.run_id
        if found:
            return found[0]
        return self._client.create_run(self._experiment, tags=tags, run_name=update.name)


class _Sender:
    """Follows the spool, and sends its updates in order, pausing longer after each failure."""

    def __init__(self, spool: io.TextIOBase, experiment: str) -> None:
        self._spool, self._experiment = spool, experiment
        self._unread = self._job_key = ""
        self._pending: list[RunUpdate] = []
        self._runs: _Runs | None = None
        self._causes: set[type] = set()  # each kind of error gets one notice

    def run(self, job_pid: int) -> bool:
        """Send until the job ends or dies, and return whether everything arrived."""
        pause, due = SEND_EVERY_SECONDS, 0.0
        while not self._read() and os.getppid() == job_pid:
            if self._pending and time.monotonic() > due:
                longer = min(2 * pause, LONGEST_PAUSE_SECONDS)
                pause = SEND_EVERY_SECONDS if self._flush() else longer
                due = time.monotonic() + pause
            time.sleep(POLL_SECONDS)
        if not self._read() and self._job_key:  # the job has died
            self._pending.append(RunUpdate(self._job_key, status="KILLED"))
        # The job is paid for while it waits, so a tracker that is down gets just one more try.
        is_sent = self._flush()
        return self._flush() if self._pending else is_sent

    def _read(self) -> bool:
        """Queue the spool's new updates, and return whether the job has ended.

        Successive iterations are joined into one update, so that a slow tracker keeps up.
        """
        *lines, self._unread = (self._unread + self._spool.read()).split("\n")
        for update in (RunUpdate(**json.loads(line)) for line in lines):
            self._job_key = self._job_key or update.key
            is_only_points = update == RunUpdate(update.key, points=update.points)
            if is_only_points and self._pending and self._pending[-1].key == update.key:
                self._pending[-1].points += update.points
            else:
                self._pending.append(update)
        return bool(self._pending) and self._pending[-1].is_last

    def _flush(self) -> bool:
        """Send the queued updates, and return whether that went without an error."""
        errors: list[Exception] = []
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # MLflow prints a link for each run
                self._runs = self._runs or _Runs(self._experiment)
                while self._pending:
                    errors += self._runs.apply(self._pending[0])
                    del self._pending[0]
        except Exception as error:  # each kind of tracking store raises its own
            errors.append(error)
        for failure in errors:
            if type(failure) not in self._causes:
                self._causes.add(type(failure))
                cause = scrub(" ".join(str(failure).split()))[:400]
                notice(f"sending to MLflow failed, and the job goes on: {cause}")
        return not errors


def main(spool: str, experiment: str, job_pid: str) -> int:
    guard_streams()
    hide(os.environ.get("MLFLOW_TRACKING_URI"))  # so that no error repeats its password
    logging.disable()  # each failure becomes one notice instead
    with Path(spool).open() as file:
        return 0 if _Sender(file, experiment).run(int(job_pid)) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
