"""Track a job in MLflow.

The job only appends to a file, which `mlflow_sender` reads in a process of its own. So no tracker
can stall training, and the job's own process holds no thread or lock of MLflow's.
"""

import hashlib
import importlib.util
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tree

from rl_entry.core import events
from rl_entry.core.errors import BadInput, shortened
from rl_entry.core.notices import notice
from rl_entry.core.secrets import hide
from rl_entry.platform.folders import scratch_folder
from rl_entry.platform.supervisor import note_messenger
from rl_entry.reporting.mlflow_sender import Point, RunUpdate

END_SECONDS = 30.0  # for the last metrics and the files; a stopped job has 120 s in all
_ARN = re.compile(r"arn:aws[\w-]*:sagemaker:[\w-]+:\d{12}:mlflow-(tracking-server|app)/[\w-]+")
_SENDER_VARIABLES = {  # unless the user has set them
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # the sender tries again by itself
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class MlflowTracking(events.Callback):
    """Turns a job's events into updates of its MLflow run. Each trial or seed is a child run."""

    def __init__(self, uri: str, experiment: str) -> None:
        label = f"rl.tracking.mlflow_uri={shortened(hide(uri))}"
        if uri.startswith("arn:") and not _ARN.fullmatch(uri):
            raise BadInput(f"{label}: must be the ARN of a SageMaker MLflow tracking server or app")
        if re.fullmatch(r"[\w.-]+:\d+/?", uri):
            raise BadInput(f"{label}: a server's address starts with http:// or https://")
        modules = ("mlflow", "sagemaker_mlflow") if uri.startswith("arn:") else ("mlflow",)
        if not all(map(importlib.util.find_spec, modules)):
            raise BadInput(f'{label} needs the extra `mlflow`: pip install ".[mlflow]"')
        self._uri, self._experiment = uri, experiment
        self._sender: subprocess.Popen[bytes] | None = None
        self._job_id, self._trials = "", 0
        self._files: dict[str, str] = {}

    def on_start(self, event: events.JobStarted) -> None:
        self._job_id, self._trials = event.job_id, len(event.trials)
        try:
            self._start_sender()
        except OSError as error:
            self._give_up(f"its sender cannot start: {error.strerror}")
        settings = {
            path: entry["value"]
            for path, entry in event.plan["settings"].items()
            if not path.startswith("tracking.")
        }
        self._send(
            RunUpdate(
                self._job_id,
                name=os.environ.get("TRAINING_JOB_NAME", self._job_id),
                params=_texts({"preset": event.plan["preset"], **settings}),
                tags={"rl_entry.kind": event.kind},
                history=_points(event.history),
                status="RUNNING",
            )
        )
        for trial in event.trials:
            self._send_trial(trial, ())

    def on_iteration(self, event: events.IterationEnded) -> None:
        self._send(RunUpdate(self._job_id, points=_points([event.row])))

    def on_trial(self, event: events.TrialEnded) -> None:
        self._send_trial(event.trial, event.history)
        self._trials += 1
        values = {"trial_value": event.trial["value"], "best_value": event.best_value}
        self._send(RunUpdate(self._job_id, points=[_point(self._trials, values)]))

    def on_repeat(self, event: events.RepeatEnded) -> None:
        final = {"final.evaluation.return_mean": event.return_mean}
        self._send(
            RunUpdate(
                f"{self._job_id}/seed-{event.seed}",
                name=f"seed-{event.seed}",
                parent=self._job_id,
                params=_texts({"seed": event.seed}),
                history=_points(event.history),
                points=[_point(event.history[-1]["env_steps"], final)],
                status="FINISHED",
            )
        )

    def on_artefact(self, event: events.ArtefactWritten) -> None:
        self._files[event.kind] = str(event.path.absolute())

    def on_end(self, event: events.JobEnded) -> None:
        summary = event.summary or {"status": "failed"}
        parts = ("evaluation", "baselines", "policies", "over_repeats")
        scores = {name: summary.get(name) for name in parts}
        words = {f"rl_entry.{name}": summary.get(name) for name in ("stop_reason", "verdict")}
        status = {"completed": "FINISHED", "interrupted": "KILLED"}.get(summary["status"], "FAILED")
        self._send(
            RunUpdate(
                self._job_id,
                points=[
                    _point(summary.get("env_steps", 0), {"final": _without_sole_policy(scores)})
                ],
                tags=_texts({name: word for name, word in words.items() if word}),
                files=sorted(self._files.values(), key=os.path.isdir),  # the small ones first
                status=status,
                is_last=True,
            )
        )
        if self._sender:
            try:
                if self._sender.wait(END_SECONDS) != 0:
                    self._give_up("it could not take everything")
            except subprocess.TimeoutExpired:
                self._give_up(f"it did not take everything within {END_SECONDS:g} s")
            self._spool.unlink(missing_ok=True)

    def _start_sender(self) -> None:
        descriptor, name = tempfile.mkstemp(".jsonl", "mlflow-", scratch_folder())
        os.close(descriptor)
        self._spool = Path(name)
        fixed = {"MLFLOW_TRACKING_URI": self._uri, "MLFLOW_DISABLE_TELEMETRY": "true"}
        module = "rl_entry.reporting.mlflow_sender"
        self._sender = subprocess.Popen(
            [sys.executable, "-P", "-m", module, name, self._experiment, str(os.getpid())],
            env=_SENDER_VARIABLES | dict(os.environ) | fixed,
            stdin=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C must leave it to send the job's end
        )
        note_messenger(self._sender.pid)

    def _send_trial(self, trial: Mapping[str, Any], history: Sequence[events.Row]) -> None:
        """Send a trial as a child run."""
        params = _texts(trial["params"])
        # A restart may give the number of a trial that was not saved to other settings.
        digest = hashlib.sha256(json.dumps(params, sort_keys=True).encode()).hexdigest()[:8]
        outcome = {f"rl_entry.{name}": trial.get(name) for name in ("status", "error")}
        self._send(
            RunUpdate(
                f"{self._job_id}/{trial['number']}-{digest}",
                name=f"trial-{trial['number']}",
                parent=self._job_id,
                params=params,
                tags=_texts({name: text for name, text in outcome.items() if text}),
                history=_points(history),
                points=[_point(trial.get("env_steps", 0), {"trial_value": trial["value"]})],
                status="FAILED" if trial["value"] is None else "FINISHED",
            )
        )

    def _send(self, update: RunUpdate) -> None:
        """Append an update to the spool, unless tracking has been given up."""
        try:
            if self._sender:
                with self._spool.open("a") as spool:
                    spool.write(json.dumps(vars(update)) + "\n")
        except OSError as error:
            self._give_up(f"cannot write {self._spool}: {error.strerror}")

    def _give_up(self, cause: str) -> None:
        """End the sender and tell the user why. The job goes on."""
        if self._sender:
            self._sender.kill()
            self._sender.wait()
        self._sender = None
        notice(f"MLflow lacks some of this job, as {cause}.")


def _points(rows: Sequence[events.Row]) -> list[Point]:
    return [_point(row["env_steps"], _without_sole_policy(row)) for row in rows]


def _without_sole_policy(figures: Mapping[str, Any]) -> Mapping[str, Any]:
    """Drop the figures by policy if there is just one, as they repeat the job's own."""
    return figures if len(figures.get("policies") or ()) > 1 else {**figures, "policies": None}


def _point(step: int, figures: Mapping[str, Any]) -> Point:
    """The finite numbers in nested dicts, by dotted name. Lists, such as returns, are left out."""
    numbers = {
        _valid_name(".".join(path)): float(value)
        for path, value in tree.flatten_with_path(figures)
        if all(isinstance(key, str) for key in path)
        and isinstance(value, int | float)
        and math.isfinite(value)
    }
    return step, int(time.time() * 1000), numbers


def _texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Values as MLflow takes parameters and tags: as text of a limited length."""
    return {
        _valid_name(key): (value if isinstance(value, str) else json.dumps(value))[:5000]
        for key, value in values.items()
    }


def _valid_name(name: str) -> str:
    """Replace the characters that MLflow does not allow, as one such name fails a whole batch."""
    return re.sub(r"[^\w. -]|^\.|^$", "_", name)[:240]
