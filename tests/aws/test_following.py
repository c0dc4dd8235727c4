import json
import time
from pathlib import Path

import pytest
from moto.logs.models import logs_backends
from moto.sagemaker.models import sagemaker_backends

from rl_entry.aws import following
from support.aws import ACCOUNT, REGION

GROUP = "/aws/sagemaker/TrainingJobs"
POLICY = Path(__file__).parents[2] / "examples/sagemaker/submitter-policy.json"


@pytest.fixture
def runs_as(aws, monkeypatch):
    """moto's jobs end at once. This takes one through stages, a stage for each poll."""
    monkeypatch.setattr(following, "POLL_SECONDS", 0)
    monkeypatch.setattr(following, "LOG_DELAY_SECONDS", 0)

    def script(*stages, model=b"weights"):
        remaining, logs = list(stages), logs_backends[ACCOUNT][REGION]

        def advance(request):
            name = request["TrainingJobName"]
            job = sagemaker_backends[ACCOUNT][REGION].training_jobs[name]
            stage = remaining.pop(0)
            job.training_job_status, job.secondary_status = stage["status"].split("/")
            job.failure_reason = stage.get("reason")
            for host, line in stage.get("log", {}).items():
                stream = f"{name}/{host}"
                if GROUP not in logs.groups:
                    logs.create_log_group(GROUP, {})
                if stream not in logs.groups[GROUP].streams:
                    logs.create_log_stream(GROUP, stream)
                event = {"timestamp": int(time.time() * 1000), "message": line}
                logs.put_log_events(GROUP, stream, [event])
            if model and not remaining:
                aws.put(f"rl/{name}/output/model.tar.gz", model)

        aws.before["DescribeTrainingJob"] = advance

    return script


def models():
    return [file.read_bytes() for file in Path().glob("runs/*/model.tar.gz")]


def test_each_line_is_shown_once_and_the_model_is_fetched(submit, runs_as, aws):
    runs_as(
        {"status": "InProgress/Starting"},
        {"status": "InProgress/Training", "log": {"algo-1": "one", "algo-2": "two \x1b[2J"}},
        {"status": "InProgress/Training"},
        {"status": "Completed/Completed", "log": {"algo-1": "three"}},
    )
    result = submit("--wait")
    assert result.stdout.splitlines()[1:] == ["one", r"two \x1b[2J", "three"]
    assert result.stderr.count("status: Training") == 1
    assert "notice" not in result.stderr
    assert models() == [b"weights"]
    statements = json.loads(POLICY.read_text())["Statement"]
    allowed = [action.split(":") for statement in statements for action in statement["Action"]]
    needed = {operation for operation, _ in aws.calls}
    assert {name for service, name in allowed if service in ("sagemaker", "logs")} == needed


def test_a_failure_gives_its_reason(submit, runs_as):
    runs_as({"status": "Failed/Failed", "reason": "AlgorithmError: the reward is NaN"})
    said = submit("--wait", status=1).stderr
    assert "failed: AlgorithmError: the reward is NaN" in said
    assert "/checkpoints/" in said


def test_a_stopped_job_gives_its_model_but_is_no_success(submit, runs_as):
    runs_as({"status": "Stopping/Stopping"}, {"status": "Stopped/MaxRuntimeExceeded"})
    assert "MaxRuntimeExceeded" in submit("--wait", status=1).stderr.splitlines()[-1]
    assert models() == [b"weights"]


def test_a_missing_model_is_reported(submit, runs_as):
    runs_as({"status": "Completed/Completed"}, model=None)
    assert "there is no model at s3://" in submit("--wait", status=1).stderr
    assert models() == []


def test_ctrl_c_says_that_the_job_goes_on(submit, runs_as, monkeypatch):
    def interrupt(log):
        raise KeyboardInterrupt

    runs_as({"status": "InProgress/Training"})
    monkeypatch.setattr(following._Log, "print_new_lines", interrupt)
    result = submit("--wait", status=130)
    assert f"--training-job-name {result.stdout}" in result.stderr
