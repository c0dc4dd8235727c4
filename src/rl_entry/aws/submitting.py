"""Check a job, upload its code and start it."""

import contextlib
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rl_entry.aws.account import Account, AwsError, tell
from rl_entry.aws.bundle import Bundle
from rl_entry.aws.fields import Fields, at
from rl_entry.aws.options import Submission
from rl_entry.aws.rehearsal import UNCHECKED, rehearse
from rl_entry.aws.training_jobs import NoSuchJob, describe_job
from rl_entry.aws.training_request import (
    channel,
    code_location,
    draft_request,
    fit_request,
    folder_of,
)
from rl_entry.config.decoding import unquote
from rl_entry.config.names import PRESET_KEYS, is_platform_key
from rl_entry.config.plan import Plan
from rl_entry.config.secret_settings import hide_hyperparameter
from rl_entry.core.errors import BadInput, JobFailure, Problems
from rl_entry.core.files import write_json
from rl_entry.core.secrets import HIDDEN, hide
from rl_entry.platform.folders import SAGEMAKER_ROOT, Root
from rl_entry.platform.hosts import TOKEN_VARIABLE
from rl_entry.platform.inputs import SECRETS_CHANNEL, SECRETS_FILE
from rl_entry.platform.script_mode import CODE_KEY, PROGRAM_KEY

_ON_THE_HOST = re.compile(r"https?://(localhost|127\.)|file:|sqlite:|[^:]+$")


def start_job(submission: Submission, account: Account, *, dry_run: bool) -> Fields:
    """Check a job, upload its code, start it, and return the request. A dry run only checks."""
    with tempfile.TemporaryDirectory(prefix="rl-entry-submit-") as scratch:
        archive = Path(scratch).resolve() / "sourcedir.tar.gz"
        request = _checked_request(submission, account, archive)
        name, kms_key = request["TrainingJobName"], at(request, "OutputDataConfig.KmsKeyId")
        files = {
            "the code": (archive, code_location(request)),
            "the secrets": (archive.with_name(SECRETS_FILE), _secrets_location(request)),
        }
        uploads = {what: (file, place) for what, (file, place) in files.items() if file.exists()}
        if dry_run:
            for _, location in uploads.values():
                tell(f"notice: a dry run uploads nothing to {location}.")
            return _as_shown(request, submission)
        if uploads and (submission.job_name or submission.request):
            _refuse_if_taken(account, name)
        for what, (file, location) in uploads.items():
            account.upload(what, file, location, kms_key)
    try:
        with account.using("sagemaker:CreateTrainingJob", f"creating the job {name}") as sagemaker:
            sagemaker.create_training_job(**request)
    except AwsError as error:
        if not error.may_have_happened:
            raise
        check = account.command("jobs", "list")
        raise JobFailure(f"{error} It may have started all the same; see `{check}`") from None
    tell(f"Started in {account.session.region_name}. Its results will be in {folder_of(request)}/")
    return request


def _as_shown(request: Fields, submission: Submission) -> Fields:
    """The request without the secrets in the user's variables. Our own token is never used."""
    variables = request.get("Environment", {})
    drawn = {TOKEN_VARIABLE} - (submission.variables(Problems()) or {}).keys()
    shown = {name: text if name in drawn else hide(text, name) for name, text in variables.items()}
    return request | {"Environment": shown}


def _secrets_location(request: Mapping[str, Any]) -> str:
    return f"{folder_of(request)}/source/{SECRETS_FILE}"


def _move_secrets(request: Fields, plan: Plan | None, file: Path) -> None:
    """Write the hyperparameters that hold a secret to `file`, which the job gets as a channel.

    SageMaker shows a job's hyperparameters to whoever may describe it, and keeps them for ever.
    """
    given, shown = request["HyperParameters"], plan.without_secrets().entries if plan else {}
    # An alias or a launcher may lead a harmless key to a setting that is a secret.
    keys = {entry.origin for entry in shown.values() if HIDDEN in str(entry.value)}
    moved = {
        key: value
        for key, value in given.items()
        if not is_platform_key(key) and (key in keys or hide_hyperparameter(key, value) != value)
    }
    if moved:
        write_json(file, moved)
        given |= dict.fromkeys(moved, HIDDEN)
        sent = channel(SECRETS_CHANNEL, _secrets_location(request)) | {"InputMode": "File"}
        request.setdefault("InputDataConfig", []).append(sent)


def _refuse_if_taken(account: Account, name: str) -> None:
    """Refuse a name that a job has. The upload that follows would replace that job's code."""
    with contextlib.suppress(NoSuchJob):
        describe_job(account, name)
        raise BadInput(f"--job-name {name}: a job has that name, and SageMaker never frees one")


def _checked_request(submission: Submission, account: Account, archive: Path) -> Fields:
    """Build the request, and raise all of the job's problems as one.

    If the job has files to take along, they are written to `archive`, and its secrets beside it.
    """
    problems, plan, notices = Problems(), None, []
    request = draft_request(submission, account, problems)
    if CODE_KEY in request["HyperParameters"] or "code" in _channels(request):
        if submission.code or submission.program:
            problems.append(
                f"the job has code from {CODE_KEY} or --input code=, so it cannot take --code or "
                f"--program too. Name a launcher in that code with {PROGRAM_KEY}=FILE"
            )
        notices = [f"The job's code is not on this machine, {UNCHECKED}"]
    else:
        with problems.gathered(), _imports_undone(archive.parent):
            plan, notices = _bundle_and_rehearse(submission, request, archive)
    if request.get("EnableNetworkIsolation"):
        problems += _isolation_problems(request["HyperParameters"], plan)
    if _ON_THE_HOST.match(_tracker(plan)):
        notices.append("rl.tracking.mlflow_uri names a place on the job's own short-lived host.")
    _move_secrets(request, plan, archive.with_name(SECRETS_FILE))
    fit_request(request, plan, problems)
    problems.raise_any()
    for notice in notices:
        tell(f"notice: {notice}")
    return request


def _channels(request: Mapping[str, Any]) -> list[str]:
    return [entry.get("ChannelName") for entry in request.get("InputDataConfig", [])]


def _bundle_and_rehearse(
    submission: Submission, request: Fields, archive: Path
) -> tuple[Plan | None, list[str]]:
    """Pack the job's files into `archive`, and resolve its settings from those files alone.

    Returns the settings, if they can be known here, and notices. `request` is changed so that it
    names the code's location, and each file as the job will find it.
    """
    root, hyperparameters = Root(archive.with_name("root")), request["HyperParameters"]
    bundle = Bundle(root.code, Path(submission.code) if submission.code else None)
    bundle.add_code()
    near = [bundle.code, Path.cwd()] if bundle.code else [Path.cwd()]
    if program := _program(submission, hyperparameters):
        hyperparameters[PROGRAM_KEY] = bundle.add_program(program)
        is_in_code = bundle.code and (bundle.code / program).is_file()
        near.insert(0, (near[0] / program if is_in_code else program).resolve().parent)
    hyperparameters |= bundle.add_presets(hyperparameters, near)
    is_isolated = request.get("EnableNetworkIsolation")
    if not bundle.is_empty:
        bundle.pack(archive)  # before the launcher runs, and perhaps writes files
        if is_isolated:  # the job cannot fetch it, but SageMaker copies a channel
            code = channel("code", code_location(request))
            request.setdefault("InputDataConfig", []).append(code)
        else:
            hyperparameters[CODE_KEY] = code_location(request)
    presets = [unquote(hyperparameters.get(key, "")) for key in PRESET_KEYS]
    if any(Path(preset).is_relative_to(SAGEMAKER_ROOT) for preset in presets):
        return None, [f"The job's preset is not on this machine, {UNCHECKED}"]
    seconds = request["StoppingCondition"]["MaxRuntimeInSeconds"]
    plan, notices = rehearse(root, hyperparameters, _channels(request), near, seconds)
    requirements = near[0] / "requirements.txt"
    if (root.code / requirements.name).exists():
        if is_isolated:
            notices.append("An isolated job reaches no index, so requirements.txt must list files.")
    elif program and requirements.is_file():
        notices.append(f"The job installs {requirements} only if --code names its folder.")
    return plan, notices


def _program(submission: Submission, hyperparameters: Mapping[str, str]) -> Path | None:
    """The user's launcher, from --program or script mode's hyperparameter."""
    if PROGRAM_KEY not in hyperparameters:
        return Path(submission.program) if submission.program else None
    if submission.program:
        raise BadInput(f"--program and {PROGRAM_KEY} both name a launcher; keep one")
    return Path(unquote(hyperparameters[PROGRAM_KEY]))


def _isolation_problems(hyperparameters: Mapping[str, str], plan: Plan | None) -> list[str]:
    """List the settings that need a network, which a job under isolation does not have."""
    remedies = {
        CODE_KEY: "Give the code with --input code=S3URI",
        "sagemaker_s3_output": "Leave it out",
    }
    problems = [
        f"{key}: a job under network isolation cannot reach S3. {remedy}"
        for key, remedy in remedies.items()
        if unquote(hyperparameters.get(key, "")).startswith("s3://")
    ]
    if _tracker(plan).startswith(("http:", "https:", "arn:")):
        problems.append("rl.tracking.mlflow_uri: a job under network isolation reaches no tracker")
    return problems


def _tracker(plan: Plan | None) -> str:
    """The address of the job's MLflow tracker, or ""."""
    return str((plan and plan.values.get("tracking.mlflow_uri")) or "")


@contextlib.contextmanager
def _imports_undone(scratch: Path) -> Iterator[None]:
    """Forget, after the block, the modules that it imported from `scratch`.

    A notebook submits again after an edit, and must then check the new code.
    """
    path, dont_write_bytecode = [*sys.path], sys.dont_write_bytecode
    try:
        yield
    finally:
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if str(file).startswith(str(scratch)):
                del sys.modules[name]
        sys.path[:], sys.dont_write_bytecode = path, dont_write_bytecode
