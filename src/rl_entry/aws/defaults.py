"""Where a setting comes from when no option gives it: the SDK's defaults file, then the stack."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from rl_entry.aws.account import Account, AwsError, explained, tell
from rl_entry.aws.fields import Fields, at
from rl_entry.core.errors import BadInput, JobFailure, shortened

_OVERRIDES = ("SAGEMAKER_ADMIN_CONFIG_OVERRIDE", "SAGEMAKER_USER_CONFIG_OVERRIDE")


def sdk_defaults(account: Account) -> Fields:
    """Read the SageMaker SDK's defaults: the administrator's file, with the user's over it.

    Each section, such as `TrainingJob`, has the shape of the request that it supplies.
    """
    from sagemaker.core.config import load_sagemaker_config

    # Making a client looks for credentials, which a dry run must not need.
    is_in_s3 = any(os.environ.get(name, "").startswith("s3://") for name in _OVERRIDES)
    label = "the SageMaker SDK's defaults file"
    try:
        with explained("s3:GetObject and s3:ListBucket", f"reading {label}"):
            s3 = account.session.resource("s3") if is_in_s3 else None
            return dict(load_sagemaker_config(s3_resource=s3).get("SageMaker") or {})
    except JobFailure:
        raise
    except Exception as error:  # YAML's, jsonschema's and the SDK's own have no common base
        place = ".".join(map(str, getattr(error, "absolute_path", ())))
        cause = f"{place}: {vars(error)['message']}" if place else " ".join(str(error).split())
        raise BadInput(f"{label} cannot be used: {cause[:400]}") from None


def default_output(defaults: Mapping[str, Any]) -> str | None:
    """The S3 location for results that the SDK's defaults name, if they name one."""
    session = at(defaults, "PythonSDK.Modules.Session") or {}
    if bucket := session.get("DefaultS3Bucket"):
        return f"s3://{bucket}/{session.get('DefaultS3ObjectKeyPrefix', '')}".rstrip("/")
    return None


class Stack:
    """The role, bucket and images that cloudformation.yaml made. It is read on first use."""

    def __init__(self, account: Account, name: str) -> None:
        self._account, self._name = account, name

    def role(self) -> str:
        return self._output("Role", "--role")

    def output(self) -> str:
        return self._output("Output", "--output")

    def image(self, gpu_tag: str | None = None) -> str:
        """The newest pushed image: the one tagged `gpu_tag` if there is one, or else `latest`.

        It is named by its digest, so that a later push cannot change what a restarted job runs.
        """
        repository = self._output("Repository", "--image")
        if gpu_tag and (digest := self._digest(repository, gpu_tag)):
            return f"{repository}@{digest}"
        if not (digest := self._digest(repository, "latest")):
            raise BadInput(f"{repository} has no image tagged latest. Run `make push`")
        if gpu_tag:
            tell(
                "warning: the GPU will be paid for and idle if the image has torch's CPU build, "
                f"as `make push` gives it. `make push TAG={gpu_tag}` adds one for this GPU."
            )
        return f"{repository}@{digest}"

    def _digest(self, repository: str, tag: str) -> str | None:
        """The digest of the image with this tag, or None if there is no such image."""
        try:
            with self._account.using("ecr:DescribeImages", f"finding {repository}:{tag}") as ecr:
                found = ecr.describe_images(
                    repositoryName=repository.partition("/")[2], imageIds=[{"imageTag": tag}]
                )
        except AwsError as error:
            if error.code != "ImageNotFoundException":
                raise
            return None
        return str(found["imageDetails"][0]["imageDigest"])

    def _output(self, key: str, option: str) -> str:
        """One of the stack's outputs. If it is missing, the error offers `option` in its place."""
        try:
            return self._outputs[key]
        except KeyError:
            cause = f"the stack {shortened(self._name)} has no output {key}."
        except AwsError as error:
            cause = str(error)
            if error.is_absent:
                cause = (
                    f"there is no stack {shortened(self._name)} in "
                    f"{self._account.session.region_name}. `make stack` makes it."
                )
        raise BadInput(
            f"{option} is not given, and {cause} --image, --role and --output replace a stack"
        )

    @cached_property
    def _outputs(self) -> dict[str, str]:
        doing = f"reading the stack {shortened(self._name)}"
        with self._account.using("cloudformation:DescribeStacks", doing) as cloudformation:
            stack = cloudformation.describe_stacks(StackName=self._name)["Stacks"][0]
        return {output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])}
