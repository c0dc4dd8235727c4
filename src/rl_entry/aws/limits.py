"""Check a request against botocore's model of SageMaker's API, before it is sent.

boto3 itself checks types and minimums only. This adds maximums, patterns and allowed values, and
names the option that the user typed for each field.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import botocore.loaders
import botocore.model

from rl_entry.core.errors import did_you_mean, shortened

# What the user typed to get each field.
_OPTIONS = {
    "TrainingJobName": "--job-name",
    "ModelName": "--name",
    "EndpointConfigName": "--name",
    "EndpointName": "--name",
    "RoleArn": "--role",
    "ExecutionRoleArn": "--role",
    "TrainingImage": "--image",
    "Image": "--image",
    "InstanceType": "--instance-type",
    "InstanceCount": "--instances",
    "KeepAlivePeriodInSeconds": "--keep-alive-seconds",
    "VolumeSizeInGB": "--volume-gb",
    "MemorySizeInMB": "--memory-mb",
    "MaxConcurrency": "--max-concurrency",
    "InputDataConfig": "--input",
    "OutputDataConfig": "--output",
    "CheckpointConfig": "--output",
    "TensorBoardOutputConfig": "--output",
    "KmsKeyId": "--kms-key",
    "VolumeKmsKeyId": "--kms-key",
    "Subnets": "--subnets",
    "SecurityGroupIds": "--security-groups",
    "Tags": "--tag",
    "Environment": "--env",
    "HyperParameters": "hyperparameters",
}
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "structure": ((dict,), "an object"),
    "map": ((dict,), "an object"),
    "list": ((list,), "a list"),
    "string": ((str,), "text"),
    "boolean": ((bool,), "true or false"),
    "integer": ((int,), "an integer"),
    "long": ((int,), "an integer"),
}
# The model's patterns are written for Java. These are Python's nearest character classes.
_CLASSES = {r"\p{L}": r"\w", r"\p{N}": r"\d", r"\p{Z}": r"\s"}


def limit_problems(request: Mapping[str, Any], operation: str = "CreateTrainingJob") -> list[str]:
    """List what SageMaker would refuse in a complete request."""
    return list(
        _problems(request, _model().operation_model(operation).input_shape, "", is_part=False)
    )


def part_problems(fields: Mapping[str, Any], label: str) -> list[str]:
    """List what SageMaker would refuse in some of CreateTrainingJob's fields.

    No field is required. A problem names its field by `label` and the field's path.
    """
    shape = _model().operation_model("CreateTrainingJob").input_shape
    return list(_problems(dict(fields), shape, label, is_part=True))


@functools.cache
def _model() -> Any:
    # Its loader alone: a session would first read the user's profile.
    description = botocore.loaders.Loader().load_service_model("sagemaker", "service-2")
    return botocore.model.ServiceModel(description)


def _problems(value: Any, shape: Any, label: str, is_part: bool) -> Iterator[str]:
    """Yield the problems of a value and all within it, against its `shape` in the model."""
    shown = f"{label}{'' if label.endswith(('=', ' ')) else ' '}{shortened(value)}"
    types, kind = _TYPES.get(shape.type_name, ((type(value),), ""))
    if type(value) not in types:
        yield f"{shown}: must be {kind}"
        return
    least, most = shape.metadata.get("min"), shape.metadata.get("max")
    if shape.type_name in ("map", "list") and most and len(value) > most:
        yield f"{label}: there are {len(value)}, and SageMaker allows {most}"
    match shape.type_name:
        case "structure":
            yield from _member_problems(value, shape, label, is_part)
        case "list":
            for item in value:
                yield from _problems(item, shape.member, label, is_part)
        case "map":
            owner = "" if label == "hyperparameters" else f"{label} "
            for key, item in value.items():
                yield from _problems(key, shape.key, owner or "the key ", is_part)
                yield from _problems(item, shape.value, f"{owner}{shortened(key)}=", is_part)
        case "string":
            if fault := _fault(value, shape.metadata):
                yield f"{shown}: {fault}"
        case "integer" | "long":
            if least is not None and value < least:
                yield f"{shown}: must be at least {least:,}"
            if most is not None and value > most:
                yield f"{shown}: must be at most {most:,}"


def _member_problems(value: Any, shape: Any, label: str, is_part: bool) -> Iterator[str]:
    """Yield the problems of a structure's fields, the unknown and the missing ones included."""

    def label_of(name: str) -> str:
        path = f"{label}{'.' if label[-1:].strip() else ''}{name}"
        return path if is_part else _OPTIONS.get(name, label if label[:2] == "--" else path)

    for name, item in value.items():
        if name in shape.members:
            yield from _problems(item, shape.members[name], label_of(name), is_part)
        else:
            hint = did_you_mean(str(name), shape.members)
            yield f"{label_of(shortened(name))}: SageMaker has no such field.{hint}"
    for name in () if is_part else shape.required_members:
        if name not in value:
            yield f"{label or 'the request'} also needs {_OPTIONS.get(name, name)}"


def _fault(text: str, limits: Mapping[str, Any]) -> str | None:
    """Why SageMaker would refuse a string, or None."""
    if len(text) > limits.get("max", len(text)):
        return f"it has {len(text):,} characters, and SageMaker allows {limits['max']:,}"
    if text not in limits.get("enum", [text]):
        hint = did_you_mean(text, limits["enum"])
        return f"SageMaker has no such value.{hint} If it is new, upgrade boto3"
    pattern = python_pattern = limits.get("pattern", r"[\S\s]*")
    for java_class, python_class in _CLASSES.items():
        python_pattern = python_pattern.replace(java_class, python_class)
    if ("\n" in text or "\r" in text) and r"\s" not in python_pattern:
        return "SageMaker allows no line break in it"
    # S3 locations have a stricter check of their own, with a plainer message.
    if "s3)://" in python_pattern or r"\p" in python_pattern or re.fullmatch(python_pattern, text):
        return None
    return f"SageMaker needs it to match {pattern}"
