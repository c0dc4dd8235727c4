"""Look up, list and stop training jobs."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from rl_entry.aws.account import Account, AwsError, tell
from rl_entry.aws.fields import Fields
from rl_entry.core.errors import BadInput, shortened


class NoSuchJob(BadInput):
    pass


def describe_job(account: Account, name: str) -> Fields:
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


def job_table(account: Account, limit: int) -> list[str]:
    with account.using("sagemaker:ListTrainingJobs", "listing the jobs") as sagemaker:
        pages = sagemaker.get_paginator("list_training_jobs").paginate(
            SortBy="CreationTime",
            SortOrder="Descending",
            PaginationConfig={"MaxItems": limit, "PageSize": 100},
        )
        jobs = list(pages.search("TrainingJobSummaries"))
    if not jobs:
        tell(f"There are no training jobs in {account.session.region_name}.")
        return []
    rows = [("job", "status", "created (UTC)", "took"), *map(_row, jobs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _row(job: Mapping[str, Any]) -> tuple[str, str, str, str]:
    created, status = job["CreationTime"].astimezone(UTC), job["TrainingJobStatus"]
    if (detail := job.get("SecondaryStatus", status)) != status:
        status = f"{status} ({detail})"
    end = job.get("TrainingEndTime", created) if has_ended(job) else datetime.now(UTC)
    took = timedelta(seconds=max(round((end - created).total_seconds()), 0))
    return job["TrainingJobName"], status, f"{created:%Y-%m-%d %H:%M}", str(took)


def stop_job(account: Account, name: str) -> None:
    job = describe_job(account, name)
    if job["TrainingJobStatus"] != "InProgress":
        tell(f"{name} is already {job['TrainingJobStatus'].lower()}.")
        return
    with account.using("sagemaker:StopTrainingJob", f"stopping {name}") as sagemaker:
        sagemaker.stop_training_job(TrainingJobName=name)
    tell(f"{name} is stopping, and has two minutes to save its model. To fetch it then:")
    tell(f"  {account.command('jobs', 'download', name)}")


def tell_bill(job: Mapping[str, Any]) -> None:
    if (billed := job.get("BillableTimeInSeconds")) is None:
        return
    resources = job["ResourceConfig"]
    groups = resources.get("InstanceGroups") or [resources]
    hosts = " and ".join(f"{g.get('InstanceCount')} x {g.get('InstanceType')}" for g in groups)
    total = billed * sum(group.get("InstanceCount", 1) for group in groups)
    bill = f"Billable seconds: {total} ({billed} s on {hosts})."
    if job.get("EnableManagedSpotTraining") and (trained := job.get("TrainingTimeInSeconds")):
        bill += f" Spot saved {1 - billed / trained:.0%}."
    tell(bill)
