"""Build the CreateTrainingJob request.

A field may come from our own defaults, the stack, the SDK's defaults file, `--request` or the other
options. Each of these wins over the ones before it.
"""

import math
import secrets
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_entry.aws import instances
from rl_entry.aws.account import Account, location_problems, tell
from rl_entry.aws.defaults import Stack, default_output, sdk_defaults
from rl_entry.aws.fields import Fields, at, merged, overridden
from rl_entry.aws.limits import limit_problems, part_problems
from rl_entry.aws.options import Submission, place_problems, read_pairs
from rl_entry.config.decoding import read_json_object
from rl_entry.config.plan import Plan
from rl_entry.core.errors import Problems
from rl_entry.platform.folders import SAGEMAKER_ROOT, Root
from rl_entry.platform.hosts import TOKEN_VARIABLE
from rl_entry.reporting.metric_lines import METRICS, regex_for

LONGEST_SECONDS = 28 * 24 * 3600
_SEARCH_METRICS = ("trial", "trial_value", "best_value")
_IMAGE, _OUTPUT = "AlgorithmSpecification.TrainingImage", "OutputDataConfig.S3OutputPath"


def draft_request(submission: Submission, account: Account, problems: Problems) -> Fields:
    """Build the request, apart from the fields that depend on the job's code and settings."""
    from_file = _file_fields(submission.request)
    asked = merged(from_file, _option_fields(submission, problems))
    for path in overridden(from_file, asked):
        tell(f"notice: an option wins over {path} of --request.")
    defaults = sdk_defaults(account)
    output = {"OutputDataConfig": {"S3OutputPath": default_output(defaults)}}
    given = merged(output, defaults.get("TrainingJob") or {}, asked)

    stack = Stack(account, submission.stack)
    for_gpu = instances.has_gpu(instance_type_of(given))
    place = {
        "TrainingJobName": given.get("TrainingJobName") or _new_name(),
        "AlgorithmSpecification": {"TrainingImage": at(given, _IMAGE) or stack.image(for_gpu)},
        "RoleArn": given.get("RoleArn") or stack.role(),
        "OutputDataConfig": {"S3OutputPath": at(given, _OUTPUT) or stack.output()},
    }
    return {"HyperParameters": {}} | merged(place, _own_defaults(merged(given, place)), given)


def fit_request(request: Fields, plan: Plan | None, problems: Problems) -> None:
    """Complete the request from the job's settings, and add what SageMaker would refuse.

    `plan` is None if the settings cannot be resolved on this machine.
    """
    resources, instance_type = request["ResourceConfig"], instance_type_of(request)
    resources.setdefault("VolumeSizeInGB", instances.volume_gb(plan, instance_type))
    if instances.has_own_disk(instance_type) and resources.pop("VolumeKmsKeyId", None):
        tell(f"notice: {instance_type} encrypts its own disk, and takes no KMS key for it.")
    with problems.gathered():
        count = resources.get("InstanceCount", 1)
        if warning := instances.idle_hardware(plan, instance_type, count):
            tell(f"warning: {warning}")
    if request["EnableManagedSpotTraining"] and resources.get("KeepAlivePeriodInSeconds"):
        problems.append("--keep-alive-seconds: SageMaker keeps no --spot instance warm")
    problems += place_problems(at(request, _IMAGE), at(request, _OUTPUT))
    problems += limit_problems(request)


def instance_type_of(request: Mapping[str, Any]) -> str:
    return str(at(request, "ResourceConfig.InstanceType") or "")


def folder_of(request: Mapping[str, Any]) -> str:
    """The job's folder in S3. SageMaker puts the model there, and we put the rest beside it."""
    return f"{at(request, _OUTPUT).rstrip('/')}/{request['TrainingJobName']}"


def code_location(request: Mapping[str, Any]) -> str:
    """Where in S3 the job's code is uploaded."""
    return f"{folder_of(request)}/source/sourcedir.tar.gz"


def channel(name: str, location: str) -> Fields:
    """An input channel, which SageMaker copies whole to every host."""
    source = {
        "S3DataType": "S3Prefix",
        "S3Uri": location,
        "S3DataDistributionType": "FullyReplicated",
    }
    return {"ChannelName": name, "DataSource": {"S3DataSource": source}}


def _new_name() -> str:
    return f"rl-entry-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def _file_fields(request: str | Path | Mapping[str, Any] | None) -> Fields:
    """Read and check the fields that --request gives."""
    fields = read_json_object(Path(request)) if isinstance(request, str | Path) else request or {}
    Problems(part_problems(fields, "--request ")).raise_any()
    return dict(fields)


def _option_fields(submission: Submission, problems: Problems) -> Fields:
    """The fields that the options give. Those of an option that is not given are None."""
    inputs = read_pairs(submission.inputs, "NAME=S3URI, for --input", problems)
    for name, location in inputs.items():
        problems += location_problems(f"--input {name}=", location)
    return submission.company_fields(problems) | {
        "TrainingJobName": submission.job_name,
        "RoleArn": submission.role,
        "HyperParameters": read_pairs(submission.hyperparameters, "KEY=VALUE", problems),
        "AlgorithmSpecification": {"TrainingImage": submission.image},
        "InputDataConfig": [channel(*pair) for pair in inputs.items()],
        "OutputDataConfig": {"S3OutputPath": submission.output, "KmsKeyId": submission.kms_key},
        "ResourceConfig": {
            "InstanceType": submission.instance_type,
            "InstanceCount": submission.instances,
            "VolumeSizeInGB": submission.volume_gb,
            "VolumeKmsKeyId": submission.kms_key,
            "KeepAlivePeriodInSeconds": submission.keep_alive_seconds,
        },
        "EnableManagedSpotTraining": submission.spot,
        "StoppingCondition": {"MaxRuntimeInSeconds": _seconds(submission.max_hours, problems)},
        "Environment": submission.variables(problems),
    }


def _seconds(hours: float | None, problems: Problems) -> int | None:
    """Convert --max-hours to whole seconds."""
    if hours is None:
        return None
    if not 0 < hours * 3600 <= LONGEST_SECONDS:
        problems.append(
            f"--max-hours {hours:g}: must be above 0, and at most SageMaker's limit of "
            f"{LONGEST_SECONDS // 3600}"
        )
        return None
    return math.ceil(round(hours * 3600, 6)) or 1


def _own_defaults(given: Mapping[str, Any]) -> Fields:
    """Our defaults for the fields that nothing else gives. Some depend on the `given` ones."""
    seconds = at(given, "StoppingCondition.MaxRuntimeInSeconds") or 24 * 3600
    # It counts the run and the waits for capacity together.
    wait = min(seconds + max(seconds, 3600), LONGEST_SECONDS)
    names_instances = {"InstanceGroups", "InstancePreferences"} & {*given.get("ResourceConfig", ())}
    return {
        "AlgorithmSpecification": {
            "TrainingInputMode": "File",
            "MetricDefinitions": [
                {"Name": name, "Regex": regex_for(name)} for name in (*METRICS, *_SEARCH_METRICS)
            ],
        },
        "ResourceConfig": {}
        if names_instances
        else {"InstanceType": "ml.m5.xlarge", "InstanceCount": 1},
        "EnableManagedSpotTraining": False,
        "StoppingCondition": {
            "MaxRuntimeInSeconds": seconds,
            "MaxWaitTimeInSeconds": wait if given.get("EnableManagedSpotTraining") else None,
        },
        # Without the last slash it would be a prefix of other names too.
        "CheckpointConfig": {
            "S3Uri": f"{folder_of(given)}/checkpoints/",
            "LocalPath": str(SAGEMAKER_ROOT / "checkpoints"),
        },
        # SageMaker adds JOB/tensorboard-output/ to it.
        "TensorBoardOutputConfig": {
            "S3OutputPath": at(given, _OUTPUT),
            "LocalPath": str(Root(SAGEMAKER_ROOT).tensorboard),
        },
        "Environment": {TOKEN_VARIABLE: secrets.token_hex(32)},
    }
