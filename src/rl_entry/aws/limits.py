"""Hold a request against the API's own model. boto3 checks types and minimums, and no more."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import botocore.session

from rl_entry.core.errors import did_you_mean, shortened

# What the user typed to get each field.
_OPTIONS = {
    "RoleArn": "--role",
    "TrainingImage": "--image",
    "InstanceType": "--instance-type",
    "InputDataConfig": "--input",
    "ChannelName": "--input",
    "OutputDataConfig": "--output",
    "CheckpointConfig": "--output",
    "TensorBoardOutputConfig": "--output",
    "HyperParameters": "hyperparameters",
}


def limit_problems(request: Mapping[str, Any]) -> list[str]:
    model = botocore.session.Session().get_service_model("sagemaker")
    return list(_problems(request, model.operation_model("CreateTrainingJob").input_shape, ""))


def _problems(value: Any, shape: Any, label: str) -> Iterator[str]:
    most = shape.metadata.get("max")
    if shape.type_name in ("map", "list") and most and len(value) > most:
        yield f"{label}: there are {len(value)}, and SageMaker allows {most}"
    match shape.type_name:
        case "structure":
            for name, item in value.items():
                yield from _problems(item, shape.members[name], _OPTIONS.get(name, label))
        case "list":
            for item in value:
                yield from _problems(item, shape.member, label)
        case "map":
            for key, item in value.items():
                yield from _problems(key, shape.key, "the key ")
                yield from _problems(item, shape.value, f"{shortened(key)}=")
        case "string":
            if fault := _fault(value, shape.metadata):
                gap = "" if label.endswith(("=", " ")) else " "
                yield f"{label}{gap}{shortened(value)}: {fault}"


def _fault(text: str, limits: Mapping[str, Any]) -> str | None:
    if len(text) > limits.get("max", len(text)):
        return f"it has {len(text):,} characters, and SageMaker allows {limits['max']:,}"
    if text not in limits.get("enum", [text]):
        hint = did_you_mean(text, limits["enum"])
        return f"SageMaker has no such value.{hint} If it is new, upgrade boto3"
    if "\n" in text or "\r" in text:
        return "SageMaker allows no line break in it"
    # S3 locations have a stricter check of their own, with a plainer message.
    pattern = limits.get("pattern", ".*")
    if "s3)://" not in pattern and not re.fullmatch(pattern, text):
        return f"SageMaker needs it to match {pattern}"
    return None
