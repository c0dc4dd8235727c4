"""Build the CreateTrainingJob request.

A field may come from our own defaults, the stack, the SDK's defaults file, `--request` or the other
options. Each of these wins over the ones before it.
"""

import contextlib
import math
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rl_entry.aws import instances
from rl_entry.aws.account import Account, location_problems, tell
from rl_entry.aws.defaults import Stack, default_output, sdk_defaults
from rl_entry.aws.fields import Fields, at, merged, overridden
from rl_entry.aws.limits import limit_problems, part_problems
from rl_entry.aws.options import Submission, place_problems, read_pairs
from rl_entry.config.decoding import decode, read_json_object
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, Problems
from rl_entry.platform.folders import SAGEMAKER_ROOT, Root
from rl_entry.platform.hosts import TOKEN_VARIABLE
from rl_entry.reporting.metric_lines import METRICS, regex_for

LONGEST_SECONDS = 28 * 24 * 3600
MOST_METRICS = 40  # SageMaker's limit
_INFO_METRICS = "rl.env.info_metrics"
_SEARCH_METRICS = ("trial", "trial_value", "best_value")
_IMAGE, _OUTPUT = "AlgorithmSpecification.TrainingImage", "OutputDataConfig.S3OutputPath"
# Pairs of fields that SageMaker refuses together.
_EXCLUSIVE = {
    ("EnableManagedSpotTraining", "KeepAlivePeriodInSeconds"): (
        "--keep-alive-seconds: SageMaker keeps no --spot instance warm"
    ),
    ("InstanceGroups", "KeepAlivePeriodInSeconds"): (
        "--keep-alive-seconds: SageMaker keeps no InstanceGroups warm"
    ),
    ("InstanceGroups", "InstanceType"): "--instance-type: each of InstanceGroups names its own",
    ("InstanceGroups", "InstanceCount"): "--instances: each of InstanceGroups has its own count",
    ("InstancePreferences", "InstanceType"): (
        "--instance-type: InstancePreferences names the job's types; keep one of the two"
    ),
    ("InstancePreferences", "InstanceGroups"): "InstancePreferences cannot go with InstanceGroups",
    ("InstancePreferences", "InstancePlacementConfig"): (
        "InstancePreferences cannot go with InstancePlacementConfig"
    ),
    ("InstancePreferences", "EnableManagedSpotTraining"): (
        "--spot: SageMaker offers no spot capacity for InstancePreferences"
    ),
}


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
    gpu_tag = instances.gpu_image_tag(instances.instance_types(given.get("ResourceConfig", {})))
    place = {
        "TrainingJobName": given.get("TrainingJobName") or _new_name(),
        "AlgorithmSpecification": {"TrainingImage": at(given, _IMAGE) or stack.image(gpu_tag)},
        "RoleArn": given.get("RoleArn") or stack.role(),
        "OutputDataConfig": {"S3OutputPath": at(given, _OUTPUT) or stack.output()},
    }
    return {"HyperParameters": {}} | merged(place, _own_defaults(merged(given, place)), given)


def fit_request(request: Fields, plan: Plan | None, problems: Problems) -> None:
    """Complete the request from the job's settings, and add what SageMaker would refuse.

    `plan` is None if the settings cannot be resolved on this machine.
    """
    resources, image = request["ResourceConfig"], at(request, _IMAGE)
    problems += _combination_problems(request)
    problems += instances.instance_problems(instances.instance_types(resources), image)
    _fit_volume(resources, plan, problems)
    for cluster in instances.clusters(resources):
        with problems.gathered():
            if warning := instances.idle_hardware(plan, cluster):
                tell(f"warning: {warning}")
    _define_info_metrics(request, plan)
    problems += place_problems(image, at(request, _OUTPUT))
    problems += limit_problems(request)


def _combination_problems(request: Mapping[str, Any]) -> Iterator[str]:
    """Yield what SageMaker would refuse in the way that the instances are asked for."""
    resources = request["ResourceConfig"]
    given = {name for name, value in (request | resources).items() if value}
    for (first, second), problem in _EXCLUSIVE.items():
        if {first, second} <= given:
            yield problem
    if preferences := resources.get("InstancePreferences"):
        counted = {"InstanceCount" in preference for preference in preferences}
        if counted != {"InstanceCount" not in resources}:
            yield "InstancePreferences: give each an InstanceCount, or else give only --instances"
        if len(instances.instance_types(resources)) < len(preferences):
            yield "InstancePreferences: an instance type may be listed only once"


def _fit_volume(resources: Fields, plan: Plan | None, problems: Problems) -> None:
    """Size the volume unless the user has, and drop a KMS key where there is no volume."""
    types = instances.instance_types(resources)
    needed_gb = max(instances.volume_gb(plan, instance_type) for instance_type in types)
    resources.setdefault("VolumeSizeInGB", instances.stepped_volume_gb(needed_gb))
    with_disk = list(filter(instances.has_own_disk, types))
    if not (with_disk and "VolumeKmsKeyId" in resources):
        return
    if with_disk == types:
        del resources["VolumeKmsKeyId"]
        tell(f"notice: {with_disk[0]} encrypts its own disk, and takes no KMS key for it.")
    else:
        problems.append(
            f"{with_disk[0]} has a disk of its own, so SageMaker takes no KMS key for the volumes "
            "of the job's other instance types. Choose types that all have such a disk, or none"
        )


def _define_info_metrics(request: Fields, plan: Plan | None) -> None:
    """Add a definition for each of `env.info_metrics`, so that CloudWatch reads it from the log."""
    keys = plan.settings.env.info_metrics if plan else _info_keys(request["HyperParameters"])
    definitions = request["AlgorithmSpecification"]["MetricDefinitions"]
    defined = {definition.get("Name") for definition in definitions}
    names = [f"{section}.{key}" for section in ("evaluation_info", "info") for key in keys]
    names = [name for name in names if name not in defined]
    room = max(MOST_METRICS - len(definitions), 0)
    definitions += [{"Name": name, "Regex": regex_for(name)} for name in names[:room]]
    if names[room:]:
        tell(
            f"notice: SageMaker allows {MOST_METRICS} metrics, so these are only in the log and "
            f"the job's files: {', '.join(names[room:])}."
        )


def _info_keys(hyperparameters: Mapping[str, str]) -> list[str]:
    """The keys of `env.info_metrics` that are given outright, for a job that is not resolved."""
    prefix = f"{_INFO_METRICS}."
    keys = [name.removeprefix(prefix) for name in hyperparameters if name.startswith(prefix)]
    with contextlib.suppress(BadInput):  # the job will report it
        if isinstance(mapping := decode(hyperparameters.get(_INFO_METRICS, "")), dict):
            keys += [key for key in mapping if key not in keys]
    return keys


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
    resources = given.get("ResourceConfig", {})
    most_hosts = max(
        sum(group.size for group in cluster) for cluster in instances.clusters(resources)
    )
    # In a VPC it needs rules in the security groups, without which the hosts would never meet.
    is_encrypted = most_hosts > 1 and "VpcConfig" not in given
    return {
        "AlgorithmSpecification": {
            "TrainingInputMode": "File",
            "MetricDefinitions": [
                {"Name": name, "Regex": regex_for(name)} for name in (*METRICS, *_SEARCH_METRICS)
            ],
        },
        "ResourceConfig": _default_instances(resources),
        "EnableManagedSpotTraining": None if "InstancePreferences" in resources else False,
        "EnableInterContainerTrafficEncryption": is_encrypted or None,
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


def _default_instances(resources: Mapping[str, Any]) -> Fields:
    """One ml.m5.xlarge, as far as the given ResourceConfig leaves the type and the count open."""
    if "InstanceGroups" in resources:
        return {}
    if preferences := resources.get("InstancePreferences"):
        is_counted = any("InstanceCount" in preference for preference in preferences)
        return {} if is_counted else {"InstanceCount": 1}
    return {"InstanceType": "ml.m5.xlarge", "InstanceCount": 1}
