"""Make an endpoint and check it. Whatever goes wrong, what was made is removed again."""

import contextlib
import json
import math
import shlex
import sys
import tarfile
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import tree

from rl_entry.aws.account import Account, AwsError, tell
from rl_entry.aws.cloudwatch import CloudWatchLog
from rl_entry.aws.defaults import sdk_defaults
from rl_entry.aws.endpoint_requests import creations, local_model
from rl_entry.aws.endpoints import KINDS, Endpoint
from rl_entry.aws.fields import Fields, at
from rl_entry.aws.options import Deployment
from rl_entry.core.errors import BadInput, JobFailure, one_line, shortened
from rl_entry.core.files import write_json
from rl_entry.core.secrets import hide
from rl_entry.envs.masks import KEY
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import Model, load_model
from rl_entry.policy.manifest import FILE_NAME, read_manifest
from rl_entry.serving.bodies import JSON, answer
from rl_entry.spaces.layout import Leaf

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
        body, expected = _sample_request(load_model(path or archive, Path(deployment.source)))
        made: set[str] = set()
        try:
            if path:
                _pack(path, archive)
                kms_key = deployment.kms_key or at(sdk_defaults(account), _KEY_FOR_S3)
                account.upload("the model", archive, location, kms_key)
                made.add("Object")
            _create(endpoint, requests, made)
            _check_endpoint(account, endpoint.name, body, expected)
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


def _sample_request(model: Model) -> tuple[str, Any]:
    """Build a request with one observation, and return it with the local model's answer."""
    policy, actor = next(iter(model.actors.items()))

    def request_and_answer(observation: Any, info: Mapping[str, Any]) -> tuple[str, Any]:
        request: dict[str, Any] = {"observations": [observation]}
        if actor.spaces.has_mask_input and not actor.named:
            request["masks"] = [info.get(KEY, [1] * actor.spaces.action.options)]
        if actor.state_size:
            request["states"] = [None]
        if len(model.actors) > 1:
            request["policy"] = policy
        body = json.dumps(request, default=lambda array: array.tolist())
        return body, json.loads(answer(model, body.encode(), JSON, JSON, None))

    if actor.named:
        return request_and_answer(actor.named.example(), {})
    record = model.manifest.environment
    # Only Gymnasium's own: any other would run code that the model names.
    maker = getattr(gym.registry.get(record.id), "entry_point", None)
    is_gymnasiums = isinstance(maker, str) and maker.startswith("gymnasium.envs.")
    if is_gymnasiums and not record.wrappers:
        with (
            contextlib.suppress(Exception),  # it may need packages or files that are not here
            contextlib.redirect_stdout(sys.stderr),
            gym.make(record.id, **record.config) as env,
        ):
            return request_and_answer(*env.reset(seed=0))
    tell(f"notice: {shortened(record.id)} is not run here, so the check makes up an observation.")
    return request_and_answer(_made_up(actor.spaces.observation.leaves), {})


def _check_endpoint(account: Account, name: str, body: str, expected: Any) -> None:
    """Send `body` to the endpoint, and fail unless its actions are the `expected` ones."""

    def invoke() -> bytes:
        action, doing = "sagemaker:InvokeEndpoint", f"calling {name}"
        with account.using(action, doing, "sagemaker-runtime") as runtime:
            response = runtime.invoke_endpoint(EndpointName=name, ContentType=JSON, Body=body)
            return bytes(response["Body"].read())

    got = account.patiently(invoke).decode(errors="replace")
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if _agree(json.loads(got)["actions"], expected["actions"]):
            return
    raise JobFailure(
        one_line(
            f"{name} answers {shortened(got)}, where the model here answers "
            f"{shortened(json.dumps(expected))}. Its image may be of another release"
        )
    )


def _made_up(leaves: Sequence[Leaf], depth: int = 0) -> Any:
    """Make up an observation that fits the space with these leaves."""
    leaf = leaves[0]
    if len(leaf.path) == depth:
        # Ones fit every type of array, and as a mask they allow every action.
        return np.reshape(leaf.starts, leaf.shape) if leaf.starts else np.ones(leaf.shape, int)
    keys = dict.fromkeys(leaf.path[depth] for leaf in leaves)
    parts = {
        key: _made_up([inner for inner in leaves if inner.path[depth] == key], depth + 1)
        for key in keys
    }
    return list(parts.values()) if isinstance(leaf.path[depth], int) else parts


def _agree(got: Any, expected: Any) -> bool:
    """Whether two actions are the same, apart from how another processor rounds floats."""
    tree.assert_same_structure(got, expected)
    pairs = zip(tree.flatten(got), tree.flatten(expected), strict=True)
    return all(
        one == other or math.isclose(one, other, rel_tol=1e-3, abs_tol=1e-4) for one, other in pairs
    )
