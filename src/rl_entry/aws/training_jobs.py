"""Look up, list, follow and stop training jobs."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from rl_entry.aws.account import Account, AwsError, pause, tell
from rl_entry.aws.cloudwatch import CloudWatchLog
from rl_entry.aws.fields import Fields, at
from rl_entry.aws.instances import Group, clusters
from rl_entry.core.errors import BadInput, JobFailure, one_line, shortened
from rl_entry.core.tables import aligned

LOG_DELAY_SECONDS = 5.0  # CloudWatch gets the last lines a little after the job has ended


class NoSuchJob(BadInput):
    """The region has no training job of the given name."""


def describe_job(account: Account, name: str) -> Fields:
    """SageMaker's description of a job. Raises NoSuchJob if there is none."""
    doing = f"looking up the job {shortened(name)}"
    try:
        with account.using("sagemaker:DescribeTrainingJob", doing) as sagemaker:
            return dict(sagemaker.describe_training_job(TrainingJobName=name))
    except AwsError as error:
        if not error.is_absent:
            raise
        raise NoSuchJob(
            f"there is no job {shortened(name)} in {account.session.region_name}. "
            "`rl-entry jobs list` shows them"
        ) from None


def has_ended(job: Mapping[str, Any]) -> bool:
    return job["TrainingJobStatus"] not in ("InProgress", "Stopping")


def job_table(account: Account, limit: int) -> str:
    """A table of the region's newest jobs, or "" if it has none."""
    with account.using("sagemaker:ListTrainingJobs", "listing the jobs") as sagemaker:
        pages = sagemaker.get_paginator("list_training_jobs").paginate(
            SortBy="CreationTime",
            SortOrder="Descending",
            PaginationConfig={"MaxItems": limit, "PageSize": 100},
        )
        jobs = list(pages.search("TrainingJobSummaries"))
    if not jobs:
        tell(f"There are no training jobs in {account.session.region_name}.")
        return ""
    return aligned([("job", "status", "created (UTC)", "took"), *map(_row, jobs)])


def _row(job: Mapping[str, Any]) -> tuple[str, str, str, str]:
    created, status = job["CreationTime"].astimezone(UTC), job["TrainingJobStatus"]
    if (detail := job.get("SecondaryStatus", status)) != status:
        status = f"{status} ({detail})"
    end = job.get("TrainingEndTime", created) if has_ended(job) else datetime.now(UTC)
    took = timedelta(seconds=max(round((end - created).total_seconds()), 0))
    return job["TrainingJobName"], status, f"{created:%Y-%m-%d %H:%M}", str(took)


def stop_job(account: Account, name: str) -> None:
    """Ask SageMaker to stop a job, without waiting for it."""
    job = describe_job(account, name)
    if job["TrainingJobStatus"] != "InProgress":
        tell(f"{name} is already {job['TrainingJobStatus'].lower()}.")
        return
    with account.using("sagemaker:StopTrainingJob", f"stopping {name}") as sagemaker:
        sagemaker.stop_training_job(TrainingJobName=name)
    tell(f"{name} is stopping, and has two minutes to save its model. To fetch it then:")
    tell(f"  {account.command('jobs', 'download', name)}")


def tell_bill(job: Mapping[str, Any]) -> None:
    """Print the seconds that an ended job is billed for, and what spot capacity saved."""
    if (billed := job.get("BillableTimeInSeconds")) is None:
        return
    resources = job["ResourceConfig"]
    if selected := resources.get("SelectedInstanceType"):  # from among InstancePreferences
        groups = [Group(selected, resources.get("SelectedInstanceCount", 1))]
    else:
        groups, *others = clusters(resources)
        if others:  # it ended before SageMaker chose
            return
    hosts = " and ".join(f"{group.size} x {group.instance_type}" for group in groups)
    total = billed * sum(group.size for group in groups)
    bill = f"Billable seconds: {total} ({billed} s on {hosts})."
    if job.get("EnableManagedSpotTraining") and (trained := job.get("TrainingTimeInSeconds")):
        bill += f" Spot saved {1 - billed / trained:.0%}."
    tell(bill)


def _job_log(account: Account, name: str) -> CloudWatchLog:
    return CloudWatchLog(account, "/aws/sagemaker/TrainingJobs", f"{name}/")


def print_log(account: Account, name: str) -> None:
    """Print a job's log so far, and then its status."""
    job = describe_job(account, name)
    for line in _job_log(account, name).new_lines():
        print(line)
    tell(f"status: {_status(job)}")
    if reason := job.get("FailureReason"):
        tell(f"reason: {reason}")
    if has_ended(job):
        tell_bill(job)


def follow_log(account: Account, name: str) -> None:
    """Print a job's log until the job ends, and raise unless it completed."""
    describe_job(account, name)  # so that a wrong name or a missing login is told at once
    job = follow(account, name)
    tell(f"To fetch its results: {account.command('jobs', 'download', name)}")
    raise_unless_completed(job)


def follow(account: Account, name: str) -> Fields:
    """Print a job's log until the job ends, and return its last description.

    The job's own time limit bounds the wait. If following ends early, the user is told how to take
    it up again.
    """
    follow_again = account.command("jobs", "logs", "--follow", name)
    try:
        job = _follow(account, name)
    except AwsError as error:
        raise JobFailure(f"{error} The job goes on; to follow it: {follow_again}") from None
    except KeyboardInterrupt:
        tell("The job goes on.")
        tell(f"  To follow it: {follow_again}")
        tell(f"  To stop it:   {account.command('jobs', 'stop', name)}")
        raise
    tell_bill(job)
    return job


def _follow(account: Account, name: str) -> Fields:
    """Poll the job, and print each new status and line of its log."""
    log, status = _job_log(account, name), None
    refusals: set[str] = set()

    def print_new_lines() -> None:
        try:
            for line in log.new_lines():
                print(line, flush=True)
        except AwsError as error:
            if error.is_transient:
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
    """A job's status with SageMaker's message, which may say that it waits for capacity."""
    status, last = job["SecondaryStatus"], (job.get("SecondaryStatusTransitions") or [{}])[-1]
    message = last.get("StatusMessage") if last.get("Status") == status else None
    return f"{status} ({message})" if message else str(status)


def raise_unless_completed(job: Mapping[str, Any]) -> None:
    """Raise for a job that failed or was stopped, with the cause and where its checkpoints are."""
    name, status = job["TrainingJobName"], job["TrainingJobStatus"]
    checkpoints = at(job, "CheckpointConfig.S3Uri")
    kept = [f"Its checkpoints, if it made any, are in {checkpoints}"] if checkpoints else []
    if status == "Failed":
        reason = map(one_line, job.get("FailureReason", "no reason is given").splitlines())
        raise JobFailure("\n".join([f"{name} failed: {next(reason, '')}", *reason, *kept]))
    if status != "Completed":
        stopped = f"{name} was stopped before its end ({job['SecondaryStatus']})."
        raise JobFailure(" ".join([stopped, *kept]))
