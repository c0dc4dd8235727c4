"""Fetch an ended job's results into a folder that is shaped as its root."""

import functools
import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_entry.aws.account import Account, tell
from rl_entry.aws.fields import Fields, at
from rl_entry.aws.training_jobs import (
    describe_job,
    follow,
    has_ended,
    raise_unless_completed,
    tell_bill,
)
from rl_entry.config.decoding import unquote
from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.platform.folders import Root
from rl_entry.platform.script_mode import CODE_KEY
from rl_entry.policy.archive import unpack


def follow_and_download(account: Account, name: str) -> None:
    """Follow a job to its end, and fetch its results into runs/JOB.

    A job that failed or was stopped may have saved a model too, so its results are fetched before
    its failure is raised.
    """
    job = follow(account, name)
    try:
        _download(account, job, Root(Path("runs", name)))
    except JobFailure as error:
        if job["TrainingJobStatus"] == "Completed":
            raise
        tell(f"notice: {error}")
    raise_unless_completed(job)


def download_job(account: Account, name: str, folder: Path | None) -> Path:
    """Fetch an ended job's results into `folder`, or runs/JOB, and return that folder."""
    if folder and folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise BadInput(f"--to {folder}: it must be a new or empty folder")
    job = ended_job(account, name)
    tell_bill(job)
    root = Root(folder or Path("runs", job["TrainingJobName"]))
    _download(account, job, root)
    return root.path


def ended_job(account: Account, name: str) -> Fields:
    """Describe a job, and refuse one that is still running."""
    if not has_ended(job := describe_job(account, name)):
        raise BadInput(
            f"{name} has not ended, and SageMaker uploads its model only then. To wait for it: "
            + account.command("jobs", "logs", "--follow", name)
        )
    return job


def model_location(job: Mapping[str, Any]) -> str:
    """Where in S3 an ended job's model.tar.gz is."""
    name, location = job["TrainingJobName"], at(job, "ModelArtifacts.S3ModelArtifacts")
    if not location:
        raise JobFailure(f"{name} ended as {job['TrainingJobStatus']}, and left no model")
    if at(job, "OutputDataConfig.CompressionType") == "NONE":
        raise BadInput(f"{name} left plain files. Fetch them with `aws s3 sync {location} DIR`")
    return str(location)


def _download(account: Account, job: Mapping[str, Any], root: Root) -> None:
    def fetch(location: str, archive: Path, folder: Path) -> bool:
        if is_there := account.patiently(functools.partial(account.download, location, archive)):
            unpack(archive, folder)
        return is_there

    model = model_location(job)
    has_model = fetch(model, root.path / "model.tar.gz", root.model)
    with tempfile.TemporaryDirectory(prefix="rl-entry-download-") as scratch:
        fetch(f"{model.rpartition('/')[0]}/output.tar.gz", Path(scratch, "output"), root.data)
        # `evaluate` looks there for an environment of the user's.
        if code := _code_archive(job):
            try:
                fetch(code, Path(scratch, "code"), root.code)
            except JobFailure as error:
                tell(f"notice: the job's code is left out: {error}")
    if (report := root.data / "report.html").exists():
        tell(f"The report is {report}")
    if not has_model:
        raise JobFailure(f"{job['TrainingJobName']} has ended, but there is no model at {model}")
    if (root.model / "manifest.json").exists():
        tell(f"The model is in {root.model}. Next:")
        tell(f"  rl-entry evaluate {shlex.quote(str(root.model))}")
        tell(f"  {account.command('deploy', job['TrainingJobName'])}")


def _code_archive(job: Mapping[str, Any]) -> str | None:
    """Where in S3 the job's code is, if it was given as one archive."""
    channels = {entry["ChannelName"]: entry for entry in job.get("InputDataConfig", [])}
    given = unquote(job.get("HyperParameters", {}).get(CODE_KEY, ""))
    location = given or at(channels, "code.DataSource.S3DataSource.S3Uri") or ""
    return location if location.startswith("s3://") and location.endswith(".tar.gz") else None
