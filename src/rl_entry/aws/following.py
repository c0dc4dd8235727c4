"""Follow a running job to its end."""

import time
from collections.abc import Mapping
from typing import Any

from rl_entry.aws.account import Account, AwsError, pause, tell
from rl_entry.aws.cloudwatch import CloudWatchLog
from rl_entry.aws.fields import Fields, at
from rl_entry.aws.training_jobs import describe_job, has_ended, tell_bill
from rl_entry.core.errors import JobFailure, one_line

LOG_DELAY_SECONDS = 5.0  # CloudWatch gets the last lines a little after the job has ended


def _job_log(account: Account, name: str) -> CloudWatchLog:
    return CloudWatchLog(account, "/aws/sagemaker/TrainingJobs", f"{name}/")


def print_log(account: Account, name: str) -> None:
    job = describe_job(account, name)
    for line in _job_log(account, name).new_lines():
        print(line)
    tell(f"status: {_status(job)}")
    if reason := job.get("FailureReason"):
        tell(f"reason: {reason}")
    if has_ended(job):
        tell_bill(job)


def follow_log(account: Account, name: str) -> None:
    """Returns if the job completed."""
    describe_job(account, name)  # so that a wrong name or a missing login is told at once
    job = follow(account, name)
    tell(f"To fetch its results: {account.command('jobs', 'download', name)}")
    raise_unless_completed(job)


def follow(account: Account, name: str) -> Fields:
    """Returns the ended job's description. The job's own time limit bounds the wait."""
    back = account.command("jobs", "logs", "--follow", name)
    try:
        job = _follow(account, name)
    except AwsError as error:
        raise JobFailure(f"{error} The job goes on; to follow it: {back}") from None
    except KeyboardInterrupt:
        tell("The job goes on.")
        tell(f"  To follow it: {back}")
        tell(f"  To stop it:   {account.command('jobs', 'stop', name)}")
        raise
    tell_bill(job)
    return job


def _follow(account: Account, name: str) -> Fields:
    log, status = _job_log(account, name), None
    refusals: set[str] = set()

    def print_new_lines() -> None:
        try:
            for line in log.new_lines():
                print(line, flush=True)
        except AwsError as error:
            if error.may_pass:
                raise
            if error.code not in refusals:  # the job's result can be had without its log
                refusals.add(error.code)
                tell(f"notice: {error}")

    while True:
        job = account.patiently(lambda: describe_job(account, name))
        if status != (status := _status(job)):
            tell(f"status: {status}")
        if has_ended(job):
            time.sleep(LOG_DELAY_SECONDS)
        account.patiently(print_new_lines)
        if has_ended(job):
            return job
        pause()


def _status(job: Mapping[str, Any]) -> str:
    """SageMaker's message tells, for one, that a job is waiting for capacity."""
    status, last = job["SecondaryStatus"], (job.get("SecondaryStatusTransitions") or [{}])[-1]
    message = last.get("StatusMessage") if last.get("Status") == status else None
    return f"{status} ({message})" if message else str(status)


def raise_unless_completed(job: Mapping[str, Any]) -> None:
    name, status = job["TrainingJobName"], job["TrainingJobStatus"]
    checkpoints = at(job, "CheckpointConfig.S3Uri")
    kept = [f"Its checkpoints, if it made any, are in {checkpoints}"] if checkpoints else []
    if status == "Failed":
        reason = map(one_line, job.get("FailureReason", "no reason is given").splitlines())
        raise JobFailure("\n".join([f"{name} failed: {next(reason, '')}", *reason, *kept]))
    if status != "Completed":
        stopped = f"{name} was stopped before its end ({job['SecondaryStatus']})."
        raise JobFailure(" ".join([stopped, *kept]))
