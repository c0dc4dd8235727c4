"""Check a job, upload its code and start it."""

import contextlib
import json
import re
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from rl_entry.aws.bundle import Bundle
from rl_entry.aws.following import follow
from rl_entry.aws.limits import limit_problems
from rl_entry.aws.rehearsal import UNCHECKED, rehearse
from rl_entry.aws.training_request import Submission, bucket_and_key, read_pairs, training_job
from rl_entry.config.decoding import unquote
from rl_entry.config.names import PRESET_KEYS
from rl_entry.core.errors import BadInput, JobFailure, Problems, one_line
from rl_entry.platform.folders import SAGEMAKER_ROOT, Root
from rl_entry.platform.script_mode import CODE_KEY, PROGRAM_KEY


def submit(submission: Submission, *, dry_run: bool, wait: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="rl-entry-submit-") as scratch:
        archive = Path(scratch).resolve() / "sourcedir.tar.gz"
        request = _checked_request(submission, archive)
        if dry_run:
            if archive.exists():
                _tell(f"notice: a dry run uploads nothing to {submission.code_location}.")
            print(json.dumps(request, indent=2))
            return
        with _aws_errors("reading the AWS configuration"):
            session = _session(submission.image)
        if archive.exists():
            with _aws_errors(f"uploading the code to {submission.code_location}"):
                bucket, key = bucket_and_key(submission.code_location)
                session.client("s3").upload_file(str(archive), bucket, key)
    with _aws_errors(f"creating the job {submission.name}"):
        session.client("sagemaker").create_training_job(**request)
    print(submission.name, flush=True)
    _tell(f"Started in {session.region_name}. Its results will be in {submission.folder}/")
    if wait:
        _wait(session, submission)


def _checked_request(submission: Submission, archive: Path) -> dict[str, Any]:
    """Writes `archive` if the job has files to take along. Raises all of its problems as one."""
    problems, notices = Problems(), []
    hyperparameters = read_pairs(submission.words, "KEY=VALUE", problems)
    channels = read_pairs(submission.channels, "NAME=S3URI, for --input", problems)
    if CODE_KEY in hyperparameters or "code" in channels:
        if submission.code or submission.program:
            problems.append(
                f"the job has code from {CODE_KEY} or --input code=, so it cannot take --code or "
                f"--program too. Name a launcher in that code with {PROGRAM_KEY}=FILE"
            )
        notices = [f"The job's code is not on this machine, {UNCHECKED}"]
    else:
        with problems.gathered():
            notices = _bundle_and_rehearse(submission, hyperparameters, channels, archive)
    request = training_job(submission, hyperparameters, channels, problems)
    problems += limit_problems(request)
    problems.raise_any()
    for notice in notices:
        _tell(f"notice: {notice}")
    return request


def _bundle_and_rehearse(
    submission: Submission,
    hyperparameters: dict[str, str],
    channels: Collection[str],
    archive: Path,
) -> list[str]:
    """Changes the hyperparameters that name a file here, so that they name it in the job."""
    root = Root(archive.with_name("root"))
    bundle = Bundle(root.code, submission.code)
    bundle.add_code()
    near = [bundle.code, Path.cwd()] if bundle.code else [Path.cwd()]
    if program := _program(submission, hyperparameters):
        hyperparameters[PROGRAM_KEY] = bundle.add_program(program)
        is_in_code = bundle.code and (bundle.code / program).is_file()
        near.insert(0, (near[0] / program if is_in_code else program).resolve().parent)
    hyperparameters |= bundle.add_presets(hyperparameters, near)
    if not bundle.is_empty:
        bundle.pack(archive)  # before the launcher runs, and perhaps writes files
        hyperparameters[CODE_KEY] = submission.code_location
    presets = [unquote(hyperparameters.get(key, "")) for key in PRESET_KEYS]
    if any(Path(preset).is_relative_to(SAGEMAKER_ROOT) for preset in presets):
        return [f"The job's preset is not on this machine, {UNCHECKED}"]
    notices = rehearse(root, hyperparameters, channels, near, submission.max_hours * 3600)
    requirements = near[0] / "requirements.txt"
    if program and requirements.is_file() and not (root.code / requirements.name).exists():
        notices.append(f"The job installs {requirements} only if --code names its folder.")
    return notices


def _program(submission: Submission, hyperparameters: Mapping[str, str]) -> Path | None:
    if PROGRAM_KEY not in hyperparameters:
        return submission.program
    if submission.program:
        raise BadInput(f"--program and {PROGRAM_KEY} both name a launcher; keep one")
    return Path(unquote(hyperparameters[PROGRAM_KEY]))


def _session(image: str) -> Any:
    in_ecr = re.match(r"\d+\.dkr\.ecr\.([a-z0-9-]+)\.", image)
    region = boto3.Session().region_name or (in_ecr and in_ecr[1])
    if not region:
        raise BadInput("no AWS region is configured; set AWS_DEFAULT_REGION")
    return boto3.Session(region_name=region)


def _wait(session: Any, submission: Submission) -> None:
    try:
        with _aws_errors(f"following {submission.name}, which this does not stop,"):
            follow(session, submission.name)
    except KeyboardInterrupt:
        _tell(
            f"The job goes on. To stop it: aws sagemaker stop-training-job "
            f"--region {session.region_name} --training-job-name {submission.name}"
        )
        raise


@contextlib.contextmanager
def _aws_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise JobFailure(one_line(f"{doing} failed: {error}")) from None


def _tell(text: str) -> None:
    print(one_line(text), file=sys.stderr)
