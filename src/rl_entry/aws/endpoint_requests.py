"""Build the requests that make an endpoint.

A field may come from the stack, the job that trained the model, the SDK's defaults file or the
options. Each of these wins over the ones before it.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_entry.aws.account import Account, location_problems, tell
from rl_entry.aws.defaults import Stack, default_output, sdk_defaults
from rl_entry.aws.downloading import ended_job, model_location
from rl_entry.aws.endpoints import MARK, UPLOADED
from rl_entry.aws.fields import Fields, at, merged
from rl_entry.aws.instances import has_own_disk, instance_problems
from rl_entry.aws.limits import limit_problems
from rl_entry.aws.options import Deployment, place_problems
from rl_entry.core.errors import BadInput, Problems, shortened
from rl_entry.platform.hosts import has_gpu
from rl_entry.policy.loading import load_model

_NETWORK_FIELDS = ("VpcConfig", "EnableNetworkIsolation")


def local_model(source: str) -> Path | None:
    """The model that `source` names on this machine, itself or as a job's root, or else None."""
    if not os.path.exists(source):  # noqa: PTH110, which takes a name of any length
        return None
    inner = Path(source, "model")
    return inner if inner.is_dir() else Path(source)


def endpoint_name(deployment: Deployment) -> str:
    """Name the endpoint: by --name, after the job, or after a hash of the model.

    The same source always gets the same name, so that `--delete` finds it.
    """
    source = deployment.source
    if deployment.name:
        return deployment.name
    if path := local_model(source):
        source = str([record.sha256 for record in load_model(path).manifest.policies.values()])
    elif not source.startswith("s3://"):
        return _job_name(source)
    return f"rl-entry-{hashlib.sha256(source.encode()).hexdigest()[:12]}"


def _job_name(source: str) -> str:
    if not re.fullmatch(r"[a-zA-Z0-9][a-zA-Z0-9-]{0,62}", source):
        raise BadInput(f"{shortened(source)} is no file, folder, S3 location or name of a job")
    return source


def creations(deployment: Deployment, account: Account) -> dict[str, Fields]:
    """Build and check the requests that make the endpoint. Returns them by operation, in order."""
    problems, name, source = Problems(), endpoint_name(deployment), deployment.source
    defaults, stack = sdk_defaults(account), Stack(account, deployment.stack)
    job: Fields = {}
    if is_local := local_model(source) is not None:
        output = deployment.output or default_output(defaults) or stack.output()
        source = f"{output.rstrip('/')}/{name}/endpoint/model.tar.gz"
        problems += location_problems("--output ", output)
    elif source.startswith("s3://"):
        problems += location_problems("", source)
    else:
        job = ended_job(account, _job_name(source))
        source = model_location(job)
    if deployment.output and not is_local:
        tell("notice: --output has no effect, since the model is in S3 already.")

    company = deployment.company_fields(problems)
    container = {
        "Image": deployment.image
        or at(job, "AlgorithmSpecification.TrainingImage")
        or stack.image(),
        "ModelDataUrl": source,
        "Environment": deployment.variables(problems) | {MARK: UPLOADED if is_local else "linked"},
    }
    model = merged(
        {"ModelName": name},
        _from_training_job(job, deployment, problems),
        _model_defaults(defaults),
        company | {"ExecutionRoleArn": deployment.role, "PrimaryContainer": container},
    )
    if "ExecutionRoleArn" not in model:
        model["ExecutionRoleArn"] = at(defaults, "TrainingJob.RoleArn") or stack.role()
    if deployment.serverless and any(map(model.get, _NETWORK_FIELDS)):
        problems.append(
            "--serverless: SageMaker gives such an endpoint no VPC or network isolation, which the "
            "options or the SDK's defaults file ask for. Deploy a real-time endpoint"
        )
    tags = {"Tags": company["Tags"]}
    config = merged(
        {"EndpointConfigName": name, "KmsKeyId": at(job, "ResourceConfig.VolumeKmsKeyId")},
        {key: at(defaults, f"EndpointConfig.{key}") for key in ("KmsKeyId", "Tags")},
        tags | {"KmsKeyId": deployment.kms_key},
        {"ProductionVariants": [_variant(name, deployment, problems)]},
    )
    instance_type = deployment.instance_type or ""
    if has_own_disk(instance_type) and config.pop("KmsKeyId", None):
        tell(f"notice: {instance_type} encrypts its own disk, and takes no KMS key for it.")
    problems += instance_problems([instance_type], model["PrimaryContainer"]["Image"])
    names = {"EndpointName": name, "EndpointConfigName": name}
    requests = {
        "CreateModel": model,
        "CreateEndpointConfig": config,
        "CreateEndpoint": merged(names, defaults.get("Endpoint") or {}, tags),
    }
    problems += place_problems(model["PrimaryContainer"]["Image"], None)
    for operation, request in requests.items():
        problems += limit_problems(request, operation)
    problems.raise_any()
    return requests


def _from_training_job(
    job: Mapping[str, Any], deployment: Deployment, problems: Problems
) -> Fields:
    """The fields that a model takes over from its training job: the role, VPC and isolation."""
    network = {key: job[key] for key in _NETWORK_FIELDS if job.get(key)}
    if deployment.serverless and network:
        network = {}
        if deployment.network_isolation is not False:
            problems.append(
                "--serverless: such an endpoint cannot keep the job's VPC or network isolation. "
                "Deploy a real-time one, or give --no-network-isolation to do without both"
            )
    return {"ExecutionRoleArn": job.get("RoleArn"), **network}


def _model_defaults(defaults: Mapping[str, Any]) -> Fields:
    """The SDK's defaults for a model, but for `Containers`, which is for models with several."""
    return {
        key: value for key, value in (defaults.get("Model") or {}).items() if key != "Containers"
    }


def _variant(name: str, deployment: Deployment, problems: Problems) -> Fields:
    """The hardware that serves the model: instances, or a serverless configuration."""
    real_time = {
        "InstanceType": deployment.instance_type,
        "InitialInstanceCount": deployment.instances,
    }
    serverless = {
        "MemorySizeInMB": deployment.memory_mb,
        "MaxConcurrency": deployment.max_concurrency,
    }
    variant = {"VariantName": "AllTraffic", "ModelName": name}
    if not deployment.serverless:
        if merged(serverless):
            problems.append("--memory-mb and --max-concurrency need --serverless")
        if has_gpu(deployment.instance_type or ""):
            tell("warning: policies are served on the CPU, so the GPU will be paid for and idle.")
        return merged(
            variant, {"InstanceType": "ml.m5.large", "InitialInstanceCount": 1}, real_time
        )
    if merged(real_time):
        problems.append("--serverless takes no --instance-type or --instances")
    if (deployment.memory_mb or 0) % 1024:
        problems.append(f"--memory-mb {deployment.memory_mb}: must be a multiple of 1024")
    sizes = merged({"MemorySizeInMB": 2048, "MaxConcurrency": 5}, serverless)
    return variant | {"ServerlessConfig": sizes}
