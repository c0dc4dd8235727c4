"""Follow a running job to its end, and fetch its model."""

import sys
import time
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from rl_entry.aws.training_request import bucket_and_key
from rl_entry.core.errors import JobFailure, one_line

POLL_SECONDS = 10.0
LOG_DELAY_SECONDS = 5.0  # CloudWatch gets the last lines a little after the job has ended
_LOG_GROUP = "/aws/sagemaker/TrainingJobs"


def follow(session: Any, name: str) -> None:
    """Returns if the job completed. The job's own time limit bounds the wait."""
    sagemaker, log, stage = session.client("sagemaker"), _Log(session.client("logs"), name), None
    while True:
        job = sagemaker.describe_training_job(TrainingJobName=name)
        if stage != (stage := job["SecondaryStatus"]):
            print(f"status: {stage}", file=sys.stderr)
        log.print_new_lines()
        if job["TrainingJobStatus"] not in ("InProgress", "Stopping"):
            break
        time.sleep(POLL_SECONDS)
    time.sleep(LOG_DELAY_SECONDS)
    log.print_new_lines()

    status, checkpoints = job["TrainingJobStatus"], job["CheckpointConfig"]["S3Uri"]
    kept = f"Its checkpoints, if it made any, are in {checkpoints}"
    if status == "Failed":
        reason = map(one_line, job.get("FailureReason", "no reason is given").splitlines())
        raise JobFailure("\n".join([f"{name} failed: {next(reason, '')}", *reason, kept]))
    # A job that was stopped has saved its model too.
    has_model = _download_model(session.client("s3"), job, Path("runs", name, "model.tar.gz"))
    if status != "Completed":
        raise JobFailure(f"{name} was stopped before its end ({stage}). {kept}")
    if not has_model:
        raise JobFailure(f"{name} completed, but there is no model at {_model_location(job)}")


def _model_location(job: dict[str, Any]) -> str:
    return str(job.get("ModelArtifacts", {}).get("S3ModelArtifacts", ""))


def _download_model(s3: Any, job: dict[str, Any], file: Path) -> bool:
    if not (location := _model_location(job)):
        return False
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(*bucket_and_key(location), str(file))
    except ClientError as error:
        if error.response["Error"]["Code"] != "404":
            raise
        return False
    except OSError as error:
        raise JobFailure(f"cannot write {file}: {error.strerror}. It is at {location}") from None
    print(f"The model is in {file}. To score it: rl-entry evaluate {file}", file=sys.stderr)
    return True


class _Log:
    """A stream for each host, and another each time that a spot job starts again."""

    def __init__(self, logs: Any, name: str) -> None:
        self._logs, self._name = logs, name
        self._positions: dict[str, dict[str, str]] = {}
        self._refusals = {
            "ResourceNotFoundException"
        }  # the group comes with an account's first job

    def print_new_lines(self) -> None:
        try:
            pages = self._logs.get_paginator("describe_log_streams").paginate(
                logGroupName=_LOG_GROUP, logStreamNamePrefix=f"{self._name}/"
            )
            for stream in pages.search("logStreams[].logStreamName"):
                self._print_stream(stream)
        except ClientError as error:  # the job's result can be had without its log
            if (code := error.response["Error"]["Code"]) not in self._refusals:
                self._refusals.add(code)
                print(one_line(f"notice: cannot read the log: {error}"), file=sys.stderr)

    def _print_stream(self, stream: str) -> None:
        while True:
            position = self._positions.get(stream, {})
            page = self._logs.get_log_events(
                logGroupName=_LOG_GROUP, logStreamName=stream, startFromHead=True, **position
            )
            for event in page["events"]:
                for line in event["message"].splitlines():
                    print(one_line(line), flush=True)
            self._positions[stream] = {"nextToken": page["nextForwardToken"]}
            if self._positions[stream] == position:  # a page may be empty before the end
                return
