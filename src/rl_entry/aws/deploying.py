"""Make an endpoint and check it. Whatever goes wrong, what was made is removed again."""

import contextlib
import json
import shlex
import tarfile
import tempfile
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_entry.aws.account import Account, AwsError, tell
from rl_entry.aws.cloudwatch import CloudWatchLog
from rl_entry.aws.defaults import sdk_defaults
from rl_entry.aws.endpoint_check import check_endpoint, sample_request
from rl_entry.aws.endpoint_requests import creations, local_model
from rl_entry.aws.endpoints import KINDS, Endpoint
from rl_entry.aws.fields import Fields, at
from rl_entry.aws.options import Deployment
from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.files import write_json
from rl_entry.core.secrets import hide
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import load_model
from rl_entry.policy.manifest import FILE_NAME, read_manifest

_KEY_FOR_S3 = "TrainingJob.OutputDataConfig.KmsKeyId"


def deploy_model(deployment: Deployment, account: Account) -> str:
    """Serve a model from a new endpoint, check its answer, and return the endpoint's name."""
    requests = creations(deployment, account)
    container = requests["CreateModel"]["PrimaryContainer"]
    endpoint = Endpoint(account, requests["CreateEndpoint"]["EndpointName"])
    _refuse_if_taken(endpoint)
    location, path = container["ModelDataUrl"], local_model(deployment.source)
    with tempfile.TemporaryDirectory(prefix="rl-entry-deploy-") as scratch:
        archive = Path(scratch, "model.tar.gz")
        if not path and not account.download(location, archive):
            raise BadInput(f"there is no model at {location}")
        body, expected = sample_request(load_model(path or archive, Path(deployment.source)))
        made: set[str] = set()
        try:
            if path:
                _pack(path, archive)
                kms_key = deployment.kms_key or at(sdk_defaults(account), _KEY_FOR_S3)
                account.upload("the model", archive, location, kms_key)
                made.add("Object")
            _create(endpoint, requests, made)
            check_endpoint(account, endpoint.name, body, expected)
        except BaseException as error:
            deletions = endpoint.deletions_for(container)
            to_undo = {
                operation: request
                for operation, request in deletions.items()
                if operation.removeprefix("Delete") in made
            }
            _undo(account, endpoint, to_undo, error)
            raise
    _tell_how_to_call(account, endpoint, body, deployment.serverless)
    return endpoint.name


def _refuse_if_taken(endpoint: Endpoint) -> None:
    """Refuse a name that an endpoint, an endpoint configuration or a model already has."""
    for kind, words in KINDS.items():
        if endpoint.describe(kind):
            raise BadInput(
                f"the {words} {endpoint.name} exists already. Give another --name, or if rl-entry "
                f"made it, first run: {endpoint.delete_command}"
            )


def _pack(model: Path, archive: Path) -> None:
    """Archive the manifest and the policies that it lists, and nothing else of their folder."""
    with opened(model) as folder, tarfile.open(archive, "w:gz", dereference=True) as tar:
        for policy in read_manifest(folder, model).policies.values():
            tar.add(folder / policy.file, policy.file)
        manifest = folder / FILE_NAME
        content = json.loads(manifest.read_bytes())
        parts = {name: content[name] for name in ("environment", "evaluation") if name in content}
        if _without_secrets(parts) != parts:  # an earlier release recorded a secret
            write_json(manifest := archive.with_name(FILE_NAME), content | _without_secrets(parts))
        tar.add(manifest, FILE_NAME)


def _without_secrets(parts: Mapping[str, Any]) -> dict[str, Any]:
    """A manifest's records of the environment and evaluation, with their arguments' secrets out."""
    arguments = ("config", "registered_config", "wrappers", "env_config")
    return {
        name: {key: hide(value) if key in arguments else value for key, value in record.items()}
        for name, record in parts.items()
    }


def _create(endpoint: Endpoint, requests: Mapping[str, Fields], made: set[str]) -> None:
    """Send the requests, and wait until the endpoint is in service.

    Each kind of thing that may now exist is added to `made`, so that the caller can remove it.
    """
    for operation, request in requests.items():
        made.add(kind := operation.removeprefix("Create"))  # first, as the answer may get lost
        try:
            endpoint.create(operation, request)
        except AwsError as error:
            if not error.may_have_happened:
                made.remove(kind)
            raise
    made.add("LogGroup")
    tell(f"Making {endpoint.name}, which takes some minutes.")
    description = endpoint.started() or {"EndpointStatus": "gone"}
    if (status := description["EndpointStatus"]) != "InService":
        reason = " ".join(description.get("FailureReason", "no reason is given").split())
        raise JobFailure(one_line(f"{endpoint.name} did not start ({status}): {reason}"))


def _undo(
    account: Account, endpoint: Endpoint, deletions: Mapping[str, Fields], cause: BaseException
) -> None:
    """Remove what a failed deployment made, after showing the end of the endpoint's log.

    If that fails too, the user is given the command that finishes it.
    """
    if not deletions:
        return
    left = f"{endpoint.name} may still cost money. Remove it with: {endpoint.delete_command}"
    try:
        tell("Removing what was made. An endpoint must finish starting before it can go.")
        if "DeleteLogGroup" in deletions and isinstance(cause, JobFailure):
            with contextlib.suppress(AwsError):
                for line in deque(CloudWatchLog(account, endpoint.log_group).new_lines(), 20):
                    tell(f"log: {line}")
        endpoint.remove(deletions)
    except JobFailure as error:
        tell(f"warning: {error} {left}")
    except KeyboardInterrupt:
        tell(f"warning: {left}")
        raise


def _tell_how_to_call(account: Account, endpoint: Endpoint, body: str, is_serverless: bool) -> None:
    """Print the commands that call the endpoint and that remove it."""
    if len(body) > 1000:
        body = '{"observations": [OBSERVATION]}'
    call = ["aws", "sagemaker-runtime", "invoke-endpoint", "--endpoint-name", endpoint.name]
    call += [*account.options, "--content-type", "application/json"]
    call += ["--body", "fileb:///dev/stdin", "/dev/stdout"]  # both versions of `aws` take this
    tell(f"{endpoint.name} is in service, and answers as the model does here. To call it:")
    tell(f"  echo {shlex.quote(body)} | {shlex.join(call)}")
    tell(f"It is billed {'by the request' if is_serverless else 'for every hour'}. To remove it:")
    tell(f"  {endpoint.delete_command}")
