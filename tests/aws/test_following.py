import itertools
import json
import os
import shutil
from pathlib import Path

import pytest
from werkzeug.wrappers import Response

from rl_entry.aws import account
from rl_entry.aws.cloudwatch import CloudWatchLog
from support.aws import (
    MODEL,
    backend,
    dropped_connection,
    leave_results,
    packed,
    refusal,
    write_log,
)

GROUP = "/aws/sagemaker/TrainingJobs"
GRAPH = (MODEL / "policy.onnx").read_bytes()


@pytest.fixture
def runs_as(aws):
    """moto's jobs end at once. This takes one through the given states, one for each poll."""

    def script(*states, model=MODEL):
        remaining = list(states)

        def advance(request):
            name = request["TrainingJobName"]
            job = backend().training_jobs[name]
            if not isinstance(state := remaining.pop(0), dict):
                return state
            job.training_job_status, job.secondary_status = state["status"].split("/")
            vars(job).update(state.get("fields", {}), failure_reason=state.get("reason"))
            for host, lines in state.get("log", {}).items():
                write_log(GROUP, f"{name}/{host}", *lines.split("|"))
            if model and not remaining:
                leave_results(aws, name, model)
            return None

        aws.before["DescribeTrainingJob"] = advance

    return script


def models():
    assert len([*Path().glob("runs/*/model.tar.gz")]) == len([*Path().glob("runs/*/model/")])
    return [file.read_bytes() for file in Path().glob("runs/*/model/policy.onnx")]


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
    assert models() == [GRAPH]


def test_a_failure_gives_its_reason(submit, runs_as):
    runs_as({"status": "Failed/Failed", "reason": "AlgorithmError: the reward is NaN"})
    said = submit("--wait", status=1).stderr
    assert "failed: AlgorithmError: the reward is NaN" in said
    assert "/checkpoints/" in said
    assert models() == [GRAPH]


def test_a_stopped_job_gives_its_model_but_is_no_success(submit, runs_as):
    runs_as({"status": "Stopping/Stopping"}, {"status": "Stopped/MaxRuntimeExceeded"})
    assert "MaxRuntimeExceeded" in submit("--wait", status=1).stderr.splitlines()[-1]
    assert models() == [GRAPH]


def test_a_missing_model_is_reported(submit, runs_as):
    runs_as({"status": "Completed/Completed"}, model=None)
    assert "there is no model at s3://" in submit("--wait", status=1).stderr
    assert models() == []


def test_ctrl_c_says_how_to_get_back(submit, runs_as, monkeypatch):
    def interrupt(log):
        raise KeyboardInterrupt

    runs_as({"status": "InProgress/Training"})
    monkeypatch.setattr(CloudWatchLog, "new_lines", interrupt)
    result = submit("--wait", status=130)
    for way in ("logs --follow", "stop"):
        assert f"rl-entry jobs {way} {result.stdout.strip()} --region us-west-2" in result.stderr


def faults():
    return [
        dropped_connection(),
        refusal("ThrottlingException"),
        refusal("ExpiredTokenException"),
        refusal("InternalFailure", status=500),
    ]


def test_following_survives_what_passes(submit, command, runs_as, aws):
    name = submit("--spot").stdout.strip()
    times = {"billable_time_in_seconds": 100, "training_time_in_seconds": 400}
    runs_as(
        {"status": "InProgress/Training"},
        {"status": "InProgress/Training", "log": {"algo-1": "a|b", "algo-2": "c"}},
        *faults(),
        {"status": "InProgress/Training", "log": {"algo-1": "d", "algo-2": "e"}},
        {"status": "Completed/Completed", "log": {"algo-1": "f"}, "fields": times},
    )
    # Between those, a page is read. The last one refuses the first stream's token as too old.
    answers = itertools.chain(*([fault, None] for fault in faults()))

    def read(request):
        if len(aws.sent("DescribeTrainingJob")) == 7 and not expired:
            expired.append(request["nextToken"])
            return refusal("InvalidParameterException", "The specified nextToken is invalid.")
        return next(answers, None)

    expired, aws.before["GetLogEvents"] = [], read

    result = command("jobs", "logs", "--follow", name)

    assert result.stdout.split() == [*"abcdef"]
    assert expired
    assert "Billable seconds: 100 (100 s on 1 x ml.m5.xlarge). Spot saved 75%." in result.stderr


def test_an_outage_that_does_not_end_is_not_waited_for_forever(submit, runs_as, monkeypatch):
    monkeypatch.setattr(account, "MOST_FAILED_POLLS", 3)
    runs_as(*faults())
    said = submit("--wait", status=1).stderr.splitlines()[-1]
    assert "The job goes on; to follow it: rl-entry jobs logs --follow rl-entry-" in said


def test_a_log_that_may_not_be_read_does_not_end_the_wait(submit, runs_as, aws):
    runs_as({"status": "InProgress/Training"}, {"status": "Completed/Completed"})
    aws.before["DescribeLogStreams"] = lambda request: refusal("AccessDeniedException")
    assert submit("--wait").stderr.count("Ask for the permission logs:DescribeLogStreams") == 1
    assert models() == [GRAPH]


def test_a_long_log_is_read_across_pages(submit, command):
    name, lines = submit("--job-name", "long").stdout.strip(), [*map(str, range(10_050))]
    write_log(GROUP, "long/algo-1", *lines[:9000])
    write_log(GROUP, "long/algo-1", *lines[9000:])
    for host in range(2, 60):
        write_log(GROUP, f"long/later-{host:02}", f"host-{host}")
    write_log(GROUP, "longer/algo-1", "another job's")
    expected = lines + [f"host-{host}" for host in range(2, 60)]
    assert command("jobs", "logs", name).stdout.split() == expected


def test_listing_and_stopping(submit, command, aws):
    for name in ("first", "second"):
        submit("--job-name", name)
    vars(backend().training_jobs["first"]).update(training_job_status="InProgress")
    aws.before["StopTrainingJob"] = lambda request: Response("{}")  # moto has none

    rows = [line.split()[:2] for line in command("jobs", "list").stdout.splitlines()[1:]]
    assert sorted(rows) == [["first", "InProgress"], ["second", "Completed"]]
    assert len(command("jobs", "list", "--limit", 1).stdout.splitlines()) == 2
    assert "has not ended" in command("jobs", "download", "first", status=2).stderr
    assert "already completed" in command("jobs", "stop", "second").stderr
    command("jobs", "stop", "first")
    assert aws.sent("StopTrainingJob") == [{"TrainingJobName": "first"}]
    for words in (["logs"], ["logs", "--follow"], ["stop"], ["download"]):
        assert "no job third in us-west-2" in command("jobs", *words, "third", status=2).stderr


def test_a_download_is_a_root(finished, command, laptop):
    laptop({"code/own/env.py": "source", "kept/notes": ""})
    name = finished("--code", "code")
    root = Path(command("jobs", "download", name).stdout.strip())
    assert (root / "output/data/report.html").read_text() == "page"
    assert (root / "code/own/env.py").read_text() == "source"
    result = command("evaluate", root / "model", "--episodes", 1, "--json")
    assert json.loads(result.stdout)["episodes"] == 1
    assert "new or empty" in command("jobs", "download", name, "--to", "kept", status=2).stderr
    command("jobs", "download", name, "--to", "other")
    assert Path("other/model/policy.onnx").read_bytes() == GRAPH


@pytest.mark.parametrize("to", [[], ["--to", "mine"]])
def test_a_second_download_spares_edits_and_fills_gaps(to, finished, command, laptop):
    laptop({"code/sim.py": "source"})
    name = finished("--code", "code")
    root = Path(command("jobs", "download", name, *to).stdout.strip())
    assert "notice" not in command("jobs", "download", name, *to).stderr
    for edited in ("code/sim.py", "output/data/report.html"):
        (root / edited).write_text("a day of work")
    shutil.rmtree(root / "model")

    said = command("jobs", "download", name, *to).stderr

    assert (root / "code/sim.py").read_text() == "a day of work"
    assert (root / "output/data/report.html").read_text() == "a day of work"
    assert f"{root / 'code'} differs from the job's" in said
    assert (root / "model/policy.onnx").read_bytes() == GRAPH


def test_a_broken_download_leaves_no_half_and_can_be_retried(finished, command, aws):
    name = finished()
    whole = packed({"report.html": b"page", "large": os.urandom(100_000)})
    aws.put(f"rl/{name}/output/output.tar.gz", whole[:50_000])
    command("jobs", "download", name, "--to", "mine", status=2)
    assert [entry.name for entry in sorted(Path("mine").glob("[!.]*"))] == ["model", "model.tar.gz"]

    aws.put(f"rl/{name}/output/output.tar.gz", whole)
    command("jobs", "download", name, "--to", "mine")

    assert Path("mine/output/data/large").stat().st_size == 100_000
    other = command("jobs", "download", finished(), "--to", "mine", status=2)
    assert "holds the results of another job" in other.stderr


def test_a_download_stays_in_its_folder(finished, command, aws):
    name = finished()
    aws.put(f"rl/{name}/output/output.tar.gz", packed({"../../../../escaped": b""}))
    assert "lies outside" in command("jobs", "download", name, status=2).stderr
    assert not Path("escaped").exists()


def test_a_refused_download_names_both_permissions(finished, command, aws):
    name = finished()
    aws.before["HEAD"] = lambda request: Response(status=403)
    said = command("jobs", "download", name, status=1).stderr
    assert "s3:GetObject, and s3:ListBucket" in said
