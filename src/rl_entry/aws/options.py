"""What the user asks of `submit` and `deploy`. None stands for an option that is not given."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_entry.aws.account import location_problems
from rl_entry.aws.fields import Fields
from rl_entry.core.errors import Problems, shortened

Pairs = Sequence[str] | Mapping[str, Any]  # KEY=VALUE words, or from Python a dict


@dataclass(frozen=True, kw_only=True)
class SharedOptions:
    """The options that `submit` and `deploy` both take."""

    image: str | None = None
    role: str | None = None
    output: str | None = None
    instance_type: str | None = None
    instances: int | None = None
    subnets: str | Sequence[str] = ()
    security_groups: str | Sequence[str] = ()
    kms_key: str | None = None
    tags: Pairs = ()
    env: Pairs = ()
    network_isolation: bool | None = None
    stack: str = "rl-entry"
    region: str | None = None
    profile: str | None = None

    def company_fields(self, problems: Problems) -> Fields:
        """The VPC, isolation and tags, as CreateTrainingJob and CreateModel both spell them."""
        tags = read_pairs(self.tags, "KEY=VALUE, for --tag", problems)
        return {
            "VpcConfig": {
                "Subnets": _ids(self.subnets),
                "SecurityGroupIds": _ids(self.security_groups),
            },
            "EnableNetworkIsolation": self.network_isolation,
            "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
        }

    def variables(self, problems: Problems) -> dict[str, str]:
        """The container's environment variables."""
        return read_pairs(self.env, "NAME=VALUE, for --env", problems)


@dataclass(frozen=True, kw_only=True)
class Submission(SharedOptions):
    """The options of `submit`."""

    hyperparameters: Pairs = ()
    job_name: str | None = None
    spot: bool | None = None
    code: str | Path | None = None
    program: str | Path | None = None
    inputs: Pairs = ()
    max_hours: float | None = None
    volume_gb: int | None = None
    keep_alive_seconds: int | None = None
    request: str | Path | Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Deployment(SharedOptions):
    """The options of `deploy`."""

    source: str
    name: str | None = None
    serverless: bool = False
    memory_mb: int | None = None
    max_concurrency: int | None = None


def read_pairs(words: Pairs, form: str, problems: Problems) -> dict[str, str]:
    """Read KEY=VALUE words, or a dict, into text by key. An error shows the right `form`."""
    if isinstance(words, Mapping):
        return {key: _text(value) for key, value in words.items()}
    pairs: dict[str, str] = {}
    for word in [words] if isinstance(words, str) else words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            problems.append(f"{shortened(word)} must have the form {form}")
        elif pairs.setdefault(key, value) != value:
            problems.append(f"{shortened(key)} is given twice, with different values; keep one")
    return pairs


def _text(value: Any) -> str:
    """Write a Python value as the text that SageMaker takes: JSON, unless it is text already."""

    def from_numpy(part: Any) -> Any:
        if not hasattr(part, "tolist"):
            raise TypeError(f"{shortened(repr(part))} cannot be sent to a job; give plain data")
        return part.tolist()

    return str(value) if isinstance(value, str | Path) else json.dumps(value, default=from_numpy)


def _ids(given: str | Sequence[str]) -> list[str]:
    """Split ids that are given as a list, with commas, or both."""
    return ",".join([given] if isinstance(given, str) else given).replace(",", " ").split()


def place_problems(image: str, output: str | None) -> list[str]:
    """List what is wrong with the image's address and the S3 location for results."""
    problems = [] if output is None else location_problems("--output ", output)
    if not re.fullmatch(r"[^\s/]+/\S+", image) or "://" in image:
        problems.append(
            f"--image {shortened(image)}: must name a pushed image, such as "
            "ACCOUNT.dkr.ecr.REGION.amazonaws.com/rl-entry:TAG"
        )
    return problems
