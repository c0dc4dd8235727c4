"""`rl-entry serve`: answer requests over HTTP."""

import os
from pathlib import Path

import click

from rl_entry.core.errors import BadInput, shortened

_PAYLOAD_VARIABLE = "SAGEMAKER_MAX_PAYLOAD_IN_MB"


@click.command()
@click.option(
    "--root",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="The job's folder. The model is DIR/model.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    envvar="SAGEMAKER_BIND_TO_PORT",
    metavar="N",
    help="8080 unless SageMaker names another. 0 takes a free one.",
)
def serve(root: Path | None, port: int) -> None:
    """Answer observations with actions over HTTP, as a SageMaker endpoint does."""
    from rl_entry.platform.folders import find_root
    from rl_entry.policy.loading import load_model
    from rl_entry.serving import server

    job_root = find_root(root)
    if root is None and not job_root.path.exists():
        raise BadInput("there is no model to serve. Name a finished job's folder with --root")
    if (job_root.path / "manifest.json").exists() and not job_root.model.exists():
        raise BadInput(f"{job_root.path} is a model. --root takes the folder that holds `model`")
    # A batch job passes on its MaxPayloadInMB, where 0 stands for no limit.
    payload = os.environ.get(_PAYLOAD_VARIABLE, str(server.PAYLOAD_MIB))
    if not payload.isdecimal():
        raise BadInput(f"{_PAYLOAD_VARIABLE}={shortened(payload)} must be a whole number")
    host = "0.0.0.0" if os.environ.get("RL_ENTRY_IN_CONTAINER") == "1" else "127.0.0.1"
    payload_mib = int(payload) or server.MOST_PAYLOAD_MIB
    is_batch_job = os.environ.get("SAGEMAKER_BATCH") == "true"
    server.serve(load_model(job_root.model), host, port, payload_mib, is_batch_job=is_batch_job)
