"""`rl-entry submit`."""

import importlib.util
from pathlib import Path
from typing import Any

import click

from rl_entry.core.errors import BadInput


@click.command()
@click.option("--image", required=True, metavar="URI", help="The image, in ECR.")
@click.option("--role", required=True, metavar="ARN", help="The role that the job runs as.")
@click.option("--output", required=True, metavar="S3URI", help="Where the job gets a folder.")
@click.option("--instance-type", default="ml.m5.xlarge", metavar="T", show_default=True)
@click.option("--instances", default=1, type=click.IntRange(1), metavar="N", show_default=True)
@click.option("--spot", is_flag=True, help="Use spot capacity.")
@click.option("--code", type=Path, metavar="DIR", help="Your modules, presets and requirements.")
@click.option("--program", type=Path, metavar="FILE", help="Your own launcher.")
@click.option("--input", "channels", multiple=True, metavar="NAME=S3URI", help="A data channel.")
@click.option("--max-hours", default=24.0, metavar="H", show_default=True, help="The time limit.")
@click.option("--dry-run", is_flag=True, help="Print the request as JSON, and contact nothing.")
@click.option("--wait", is_flag=True, help="Follow the log, then download the model.")
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
def submit(dry_run: bool, wait: bool, **options: Any) -> None:
    """Check a job here, then start it on SageMaker."""
    if importlib.util.find_spec("boto3") is None:
        raise BadInput('submitting needs the extra `aws`: pip install ".[aws]"')
    from rl_entry.aws.submitting import submit
    from rl_entry.aws.training_request import Submission

    submit(Submission(**options), dry_run=dry_run, wait=wait)
