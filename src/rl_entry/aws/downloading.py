"""Fetch an ended job's results into a folder that is shaped as its root.

The model, the outputs and the code each arrive whole or not at all, and nothing that is already
there is replaced. So a download can always be repeated, and it never undoes an edit.
"""

import filecmp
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
from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.files import write_atomically
from rl_entry.platform.folders import Root
from rl_entry.platform.script_mode import CODE_KEY
from rl_entry.policy.archive import unpack

_JOB_FILE = ".training-job"  # holds the ARN of the job whose results a folder has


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
    job = ended_job(account, name)
    if folder and folder.exists() and not (_is_empty(folder) or (folder / _JOB_FILE).exists()):
        raise BadInput(f"--to {folder}: it must be a new or empty folder, or this job's download")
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
    """Fetch the job's results into `root`, and say what can be done with them."""
    name, location = job["TrainingJobName"], model_location(job)
    try:
        _claim(root.path, job["TrainingJobArn"])
        with tempfile.TemporaryDirectory(prefix=".download-", dir=root.path) as scratch:
            parts = _Parts(account, Path(scratch))
            has_model = parts.fetch(location, root.model, keep_as=root.path / "model.tar.gz")
            parts.fetch(f"{location.rpartition('/')[0]}/output.tar.gz", root.data)
            # `evaluate` looks there for an environment of the user's.
            if code := _code_archive(job):
                try:
                    parts.fetch(code, root.code)
                except JobFailure as error:
                    tell(f"notice: the job's code is left out: {error}")
    except OSError as error:
        cause = f"cannot write to {root.path}: {error.strerror}"
        raise JobFailure(one_line(f"{cause}. The model is at {location}")) from None
    if (report := root.report_file).exists():
        tell(f"The report is {report}")
    if not has_model:
        raise JobFailure(f"{name} has ended, but there is no model at {location}")
    if (root.model / "manifest.json").exists() and root.model not in parts.differing:
        tell(f"The model is in {root.model}. Next:")
        tell(f"  rl-entry evaluate {shlex.quote(str(root.model))}")
        tell(f"  {account.command('deploy', name)}")


def _claim(folder: Path, job_arn: str) -> None:
    """Mark a folder as this job's. A namesake in another region or account may have it already."""
    mark = folder / _JOB_FILE
    if mark.exists() and (owner := mark.read_text(errors="replace")) != job_arn:
        raise BadInput(
            f"{folder} holds the results of another job, {owner}. Fetch this one with "
            "`jobs download --to DIR`"
        )
    write_atomically(mark, job_arn.encode())


class _Parts:
    """Unpacks a job's archives in `scratch`, and moves each into place once it is complete."""

    def __init__(self, account: Account, scratch: Path) -> None:
        self._account, self._scratch = account, scratch
        self.differing: list[Path] = []  # kept as they were, though the job's are otherwise

    def fetch(self, location: str, folder: Path, keep_as: Path | None = None) -> bool:
        """Unpack an archive in S3 as `folder`. Returns False if there is no such archive."""
        archive, unpacked = self._scratch / f"{folder.name}.tar.gz", self._scratch / folder.name
        download = functools.partial(self._account.download, location, archive)
        if not self._account.patiently(download):
            return False
        unpacked.mkdir()
        unpack(archive, unpacked)
        self._place(unpacked, folder)
        if keep_as:
            self._place(archive, keep_as)
        return True

    def _place(self, fetched: Path, target: Path) -> None:
        if not target.exists() or _is_empty(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            fetched.replace(target)
        elif not _is_contained(fetched, target):
            self.differing.append(target)
            tell(
                f"notice: {target} differs from the job's, and is kept as it is. To get the "
                "job's, move it away and download again, or give --to."
            )


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(folder.iterdir())


def _is_contained(fetched: Path, target: Path) -> bool:
    """Whether `target` already has every file of `fetched`, with the same content."""
    if fetched.is_dir():
        return all(_is_contained(entry, target / entry.name) for entry in fetched.iterdir())
    return target.is_file() and filecmp.cmp(fetched, target, shallow=False)


def _code_archive(job: Mapping[str, Any]) -> str | None:
    """Where in S3 the job's code is, if it was given as one archive."""
    channels = {entry["ChannelName"]: entry for entry in job.get("InputDataConfig", [])}
    given = unquote(job.get("HyperParameters", {}).get(CODE_KEY, ""))
    location = given or at(channels, "code.DataSource.S3DataSource.S3Uri") or ""
    return location if location.startswith("s3://") and location.endswith(".tar.gz") else None
