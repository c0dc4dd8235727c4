"""`rl_entry.submit`: the command of that name, for Python."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from rl_entry.aws import require_extra
from rl_entry.core.errors import as_builtin_errors, did_you_mean


def submit(
    hyperparameters: Mapping[str, Any] | None = None,
    *,
    wait: bool = False,
    dry_run: bool = False,
    **options: Any,
) -> Any:
    """Check a job here, start it on SageMaker, and return the SDK's `TrainingJob`.

    The options are those of `rl-entry submit`, with `_` for `-`. `inputs`, `tags` and `env` are
    dicts, and `request` is a dict or a file. A dry run returns the request instead.

    Raises ValueError for bad input, and RuntimeError if AWS refuses or an awaited job fails.
    """
    with as_builtin_errors():
        require_extra()
        return _submit(hyperparameters or {}, wait, dry_run, options)


def _submit(
    hyperparameters: Mapping[str, Any], wait: bool, dry_run: bool, options: Mapping[str, Any]
) -> Any:
    from sagemaker.core.resources import TrainingJob

    from rl_entry.aws.account import Account, explained
    from rl_entry.aws.downloading import follow_and_download
    from rl_entry.aws.options import Submission
    from rl_entry.aws.submitting import start_job

    known = [field.name for field in dataclasses.fields(Submission)]
    for option in options.keys() - known:
        raise TypeError(f"submit() has no option {option}.{did_you_mean(option, known)}")
    submission = Submission(hyperparameters=hyperparameters, **options)
    account = Account(submission.region, submission.profile, submission.image)
    request = start_job(submission, account, dry_run=dry_run)
    if dry_run:
        return request
    name = request["TrainingJobName"]
    if wait:
        follow_and_download(account, name)
    with explained("sagemaker:DescribeTrainingJob", f"{name} was started, but looking it up"):
        return TrainingJob.get(name, account.session, account.session.region_name)
