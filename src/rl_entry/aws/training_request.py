"""The CreateTrainingJob request."""

import math
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rl_entry.core.errors import Problems, shortened
from rl_entry.platform.folders import SAGEMAKER_ROOT, Root
from rl_entry.platform.hosts import TOKEN_VARIABLE
from rl_entry.reporting.metric_lines import METRICS, regex_for

LONGEST_SECONDS = 28 * 24 * 3600
VOLUME_GB = 30
_SEARCH_METRICS = ("trial", "trial_value", "best_value")
_S3_URI = re.compile(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/.*)?")


def _new_name() -> str:
    return f"rl-entry-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Submission:
    """The options of `rl-entry submit`, as typed."""

    image: str
    role: str
    output: str
    instance_type: str
    instances: int
    spot: bool
    code: Path | None
    program: Path | None
    channels: Sequence[str]
    max_hours: float
    words: Sequence[str]
    name: str = field(default_factory=_new_name)

    @property
    def folder(self) -> str:
        """Where SageMaker puts the job's model, and so where the rest goes too."""
        return f"{self.output.rstrip('/')}/{self.name}"

    @property
    def code_location(self) -> str:
        return f"{self.folder}/source/sourcedir.tar.gz"


def read_pairs(words: Sequence[str], form: str, problems: Problems) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            problems.append(f"{shortened(word)} must have the form {form}")
        elif pairs.setdefault(key, value) != value:
            problems.append(f"{shortened(key)} is given twice, with different values; keep one")
    return pairs


def bucket_and_key(location: str) -> tuple[str, str]:
    bucket, _, key = location.removeprefix("s3://").partition("/")
    return bucket, key


def training_job(
    submission: Submission,
    hyperparameters: Mapping[str, str],
    channels: Mapping[str, str],
    problems: Problems,
) -> dict[str, Any]:
    locations = {"--output ": submission.output} | {f"--input {n}=": channels[n] for n in channels}
    problems += [
        f"{option}{shortened(location)}: must be s3://BUCKET/PREFIX"
        for option, location in locations.items()
        if not _S3_URI.fullmatch(location)
    ]
    if not re.fullmatch(r"[^\s/]+/\S+", submission.image) or "://" in submission.image:
        problems.append(
            f"--image {shortened(submission.image)}: must name a pushed image, such as "
            "ACCOUNT.dkr.ecr.REGION.amazonaws.com/rl-entry:TAG"
        )
    root = Root(SAGEMAKER_ROOT)
    request = {
        "TrainingJobName": submission.name,
        "RoleArn": submission.role,
        "HyperParameters": dict(hyperparameters),
        "AlgorithmSpecification": {
            "TrainingImage": submission.image,
            "TrainingInputMode": "File",
            "MetricDefinitions": [
                {"Name": name, "Regex": regex_for(name)} for name in (*METRICS, *_SEARCH_METRICS)
            ],
        },
        "ResourceConfig": {
            "InstanceType": submission.instance_type,
            "InstanceCount": submission.instances,
            "VolumeSizeInGB": VOLUME_GB,
        },
        "EnableManagedSpotTraining": submission.spot,
        "StoppingCondition": _time_limits(submission, problems),
        "OutputDataConfig": {"S3OutputPath": submission.output},
        # Without the last slash it would be a prefix of other names too.
        "CheckpointConfig": {
            "S3Uri": f"{submission.folder}/checkpoints/",
            "LocalPath": str(SAGEMAKER_ROOT / "checkpoints"),
        },
        "TensorBoardOutputConfig": {
            "S3OutputPath": f"{submission.folder}/tensorboard/",
            "LocalPath": str(root.tensorboard),
        },
        "Environment": {TOKEN_VARIABLE: secrets.token_hex(32)},
    }
    if channels:  # the API refuses an empty list
        request["InputDataConfig"] = [_channel(*pair) for pair in channels.items()]
    return request


def _time_limits(submission: Submission, problems: Problems) -> dict[str, int]:
    if not 0 < submission.max_hours * 3600 <= LONGEST_SECONDS:
        problems.append(
            f"--max-hours {submission.max_hours:g}: must be above 0, and at most SageMaker's "
            f"limit of {LONGEST_SECONDS // 3600}"
        )
        return {}
    seconds = math.ceil(round(submission.max_hours * 3600, 6)) or 1
    limits = {"MaxRuntimeInSeconds": seconds}
    if submission.spot:  # it counts the run and the waits for capacity together
        limits["MaxWaitTimeInSeconds"] = min(seconds + max(seconds, 3600), LONGEST_SECONDS)
    return limits


def _channel(name: str, location: str) -> dict[str, Any]:
    source = {
        "S3DataType": "S3Prefix",
        "S3Uri": location,
        "S3DataDistributionType": "FullyReplicated",
    }
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}
