"""Against a real MLflow server, behind a gate that can be shut, or can hold every request."""

import json
import os
import re
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from rl_entry.core import events
from rl_entry.core.errors import BadInput
from rl_entry.reporting import mlflow_tracking
from rl_entry.reporting.mlflow_tracking import MlflowTracking
from support.jobs import RATES, wait_until

pytestmark = pytest.mark.slow
ARN = "arn:aws:sagemaker:us-west-2:123456789012:mlflow-tracking-server/team"
POLICY = Path(__file__).parents[2] / "examples/sagemaker/job-role-policy.json"
SUMMARY = {
    "status": "completed",
    "stop_reason": "env_steps",
    "env_steps": 300,
    "evaluation": {"return_mean": 9.5, "returns": [9, 10]},
}
# `mlflow server` runs this application too, after starting several more processes.
SERVER = """
from mlflow.server import app
from werkzeug.serving import make_server
server = make_server("127.0.0.1", 0, app, threaded=True)
print(server.port, flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    variables = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
        "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
        "_MLFLOW_SERVER_ARTIFACT_DESTINATION": str(folder / "files"),
    }
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-c", SERVER],
            cwd=folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=log,
        )
    try:
        url = f"http://127.0.0.1:{int(process.stdout.readline())}"
        urllib.request.urlopen(f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0").close()
        yield url
    finally:
        process.kill()
        process.wait()


class Tracker:
    def __init__(self, server, experiment):
        self._server, self.experiment = server, experiment
        self.is_up, self.answers, self.requests = True, threading.Event(), []
        self.answers.set()
        self.gate = make_server("127.0.0.1", 0, Request.application(self._pass), threaded=True)
        self.url = f"http://127.0.0.1:{self.gate.port}"
        self.words = [f"rl.tracking.mlflow_uri={self.url}", f"rl.tracking.experiment={experiment}"]

    def _pass(self, request):
        self.requests.append((request.path, dict(request.headers)))
        self.answers.wait(300)
        if not self.is_up:
            return Response(status=503)
        url, kind = self._server + request.full_path, {"Content-Type": "application/json"}
        onward = urllib.request.Request(
            url, request.get_data() or None, kind, method=request.method
        )
        try:
            answer = urllib.request.urlopen(onward)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        return Response(answer.read(), answer.status, content_type="application/json")

    def ask(self, path, **body):
        data, kind = json.dumps(body).encode(), {"Content-Type": "application/json"}
        url = f"{self._server}/api/2.0/mlflow/{path}"
        with urllib.request.urlopen(urllib.request.Request(url, data if body else None, kind)) as f:
            return json.load(f)

    def runs(self):
        experiments = self.ask("experiments/search", max_results=100)["experiments"]
        ids = [e["experiment_id"] for e in experiments if e["name"] == self.experiment]
        found = self.ask("runs/search", experiment_ids=ids, order_by=["start_time"])
        return [
            run["info"]
            | {
                part: {entry["key"]: entry["value"] for entry in run["data"].get(part, [])}
                for part in ("params", "tags", "metrics")
            }
            for run in found.get("runs", [])
        ]

    def curve(self, run, name):
        path = f"metrics/get-history?run_id={run['run_id']}&metric_key={name}&max_results=999"
        return sorted((point["step"], point["value"]) for point in self.ask(path)["metrics"])

    def file(self, run, name):
        url = f"{self._server}/get-artifact?run_id={run['run_id']}&path={name}"
        with urllib.request.urlopen(url) as file:
            return file.read()


@pytest.fixture
def tracker(server, request, monkeypatch, tmp_path):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("RL_ENTRY_SCRATCH", str(tmp_path))
    tracker = Tracker(server, request.node.name)
    threading.Thread(target=tracker.gate.serve_forever, args=(0.02,), daemon=True).start()
    yield tracker
    tracker.answers.set()
    tracker.gate.shutdown()
    tracker.gate.server_close()


def row(number):
    own = {"return_mean": number, "evaluation_return_mean": None}
    return own | {"env_steps": 100 * number, "info": {"cost (€)": 2}, "policies": {"policy": own}}


def started(tracker, *numbers, uri=None, steps=200, kind="train", **earlier):
    values = {"stop.env_steps": steps, "model.fcnet_hiddens": [8], "tracking.mlflow_uri": "secret"}
    plan = {"preset": "ppo", "settings": {path: {"value": x} for path, x in values.items()}}
    tracking = MlflowTracking(uri or tracker.url, tracker.experiment)
    tracking.on_start(events.JobStarted(kind, "job-1", plan, **earlier))
    for number in numbers:
        tracking.on_iteration(events.IterationEnded(row(number), [], 0.5))
    return tracking


def test_a_job_is_one_run_over_a_restart(tracker, tmp_path, capfd):
    started(tracker, 1).on_end(events.JobEnded(SUMMARY | {"status": "interrupted", "env_steps": 1}))
    assert [run["status"] for run in tracker.runs()] == ["KILLED"]
    (tmp_path / "model").mkdir()
    (tmp_path / "model/policy.onnx").write_text("graph")
    (tmp_path / "report.html").write_text("page")

    tracking = started(tracker, 3, steps=300, history=[row(1), row(2)])
    wait_until(lambda: tracker.runs()[0]["status"] == "RUNNING", "the run to go on")
    (sender,) = (p for p in psutil.Process().children() if "mlflow_sender" in str(p.cmdline()))
    assert sender.environ()["MLFLOW_DISABLE_TELEMETRY"] == "true"
    tracking.on_artefact(events.ArtefactWritten("model", tmp_path / "model"))
    tracking.on_artefact(events.ArtefactWritten("report", tmp_path / "report.html"))
    tracking.on_end(events.JobEnded(SUMMARY))

    (run,) = tracker.runs()
    assert run["status"] == "FINISHED"
    assert run["params"] == {"preset": "ppo", "stop.env_steps": "200", "model.fcnet_hiddens": "[8]"}
    assert run["tags"]["latest.stop.env_steps"] == "300"
    assert tracker.curve(run, "return_mean") == [(100, 1), (200, 2), (300, 3)]
    assert run["metrics"] == {
        "env_steps": 300,
        "return_mean": 3,
        "info.cost ___": 2,
        "final.evaluation.return_mean": 9.5,
    }
    assert tracker.file(run, "model/policy.onnx") == b"graph"
    assert tracker.file(run, "report.html") == b"page"
    assert capfd.readouterr().out == ""
    assert list((tmp_path / "home").iterdir()) == []


def test_trials_are_child_runs_and_an_arn_is_signed_for(tracker, monkeypatch):
    monkeypatch.setenv("SAGEMAKER_MLFLOW_CUSTOM_ENDPOINT", tracker.url)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    lost = {"number": 0, "params": {"lr": 9}, "status": "failed", "value": None, "error": "NaN"}
    good = {"number": 1, "params": {"lr": 0.1}, "status": "completed", "value": 7.0}

    tracking = started(tracker, uri=ARN, kind="search", trials=[lost])
    tracking.on_trial(events.TrialEnded(good, 7.0, [row(1), row(2)]))
    tracking.on_end(events.JobEnded(None))

    search, first, second = tracker.runs()
    assert [run["status"] for run in (search, first, second)] == ["FAILED", "FAILED", "FINISHED"]
    assert {run["tags"]["mlflow.parentRunId"] for run in (first, second)} == {search["run_id"]}
    assert (first["tags"]["rl_entry.error"], second["params"]) == ("NaN", {"lr": "0.1"})
    assert tracker.curve(second, "return_mean") == [(100, 1), (200, 2)]
    assert tracker.curve(search, "best_value") == [(2, 7)]
    actions = set()
    for path, headers in tracker.requests:
        assert "/us-west-2/sagemaker-mlflow/aws4_request" in headers["Authorization"]
        assert headers["X-Mlflow-Sm-Tracking-Server-Arn"] == ARN
        actions.add(path.removeprefix("/api/2.0/mlflow/"))
    named = {
        "experiments/get-by-name": "GetExperimentByName",
        "experiments/create": "CreateExperiment",
        "runs/search": "SearchRuns",
        "runs/create": "CreateRun",
        "runs/get": "GetRun",
        "runs/update": "UpdateRun",
        "runs/log-batch": "LogBatch",
    }
    allowed = re.findall(r"sagemaker-mlflow:(\w+)", POLICY.read_text())
    assert {named[action] for action in actions} <= set(allowed)


def test_a_real_job_that_is_continued(tracker, job):
    job.train(*tracker.words, "discount=0.5")
    assert "MLflow" not in job.train(*tracker.words, "discount=0.5", "rl.stop.env_steps=512")
    (run,) = tracker.runs()
    assert (run["status"], run["params"]["algorithm.gamma"]) == ("FINISHED", "0.5")
    assert tracker.curve(run, "return_mean") == [
        (r["env_steps"], r["return_mean"]) for r in job.rows
    ]
    score = job.summary["evaluation"]["return_mean"]
    assert tracker.curve(run, "final.evaluation.return_mean")[-1] == (512, score)
    assert tracker.file(run, "model/policy.onnx") == (job.model / "policy.onnx").read_bytes()
    assert tracker.file(run, "report.html") == (job.data / "report.html").read_bytes()


def test_a_job_whose_process_dies_does_not_stay_running(tracker, job):
    process = job.start(*tracker.words, "rl.stop.env_steps=1e9").wait_for("iteration=1;")
    wait_until(tracker.runs, "the run to begin")
    (sender,) = (p for p in process.descendants() if "mlflow_sender" in str(p.cmdline()))

    sender.parent().kill()

    assert process.wait().status == 1
    assert [run["status"] for run in tracker.runs()] == ["KILLED"]


def test_a_real_search(tracker, job):
    job.train(*tracker.words, RATES, "rl.search.trials=2", "rl.search.max_concurrent=1")
    search, *trials = tracker.runs()
    assert [run["tags"]["mlflow.parentRunId"] for run in trials] == [search["run_id"]] * 2
    for run, trial in zip(trials, job.summary["search"]["trials"], strict=True):
        assert run["params"] == {name: str(value) for name, value in trial["params"].items()}
        assert run["metrics"]["trial_value"] == trial["value"]
        assert run["metrics"]["env_steps"] == trial["env_steps"]
    assert tracker.file(search, "model/policy.onnx") == (job.model / "policy.onnx").read_bytes()


def test_what_a_tracker_missed_while_it_was_down_arrives_later(tracker, capfd):
    tracker.is_up = False
    tracking = started(tracker, 1, 2)
    wait_until(lambda: "sending to MLflow failed" in capfd.readouterr().out, "the notice")
    tracker.is_up = True
    tracking.on_end(events.JobEnded(SUMMARY))
    (run,) = tracker.runs()
    assert tracker.curve(run, "return_mean") == [(100, 1), (200, 2)]


def test_a_tracker_that_never_answers_holds_up_nothing(tracker, monkeypatch, capfd):
    monkeypatch.setattr(mlflow_tracking, "END_SECONDS", 0.1)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")
    tracker.answers.clear()
    tracking = started(tracker)
    wait_until(lambda: tracker.requests, "the first request")
    for number in range(5000):  # more than a pipe would hold
        tracking.on_iteration(events.IterationEnded(row(number), [], 0.5))
    tracking.on_end(events.JobEnded(SUMMARY))
    assert "MLflow lacks some of this job" in capfd.readouterr().out
    assert not [p for p in psutil.Process().children() if "mlflow_sender" in str(p.cmdline())]


def test_a_folder_is_a_store(tracker, tmp_path):
    started(tracker, 1, uri=str(tmp_path / "store")).on_end(events.JobEnded(SUMMARY))
    (curve,) = tmp_path.glob("store/*/*/metrics/return_mean")
    assert curve.read_text().split()[1:] == ["1.0", "100"]


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("localhost:5000", "starts with http://"),
        ("arn:aws:s3:::bucket", "must be the ARN of"),
        ("https://me:secret@host", "=https://me:<hidden>@host needs the extra `mlflow`"),
    ],
)
def test_what_cannot_work_is_refused(uri, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(BadInput, match=cause):
        MlflowTracking(uri, "rl-entry")
