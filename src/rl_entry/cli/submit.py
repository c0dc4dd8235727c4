"""`rl-entry submit`."""

import json
from pathlib import Path
from typing import Any

import click

from rl_entry.cli.aws_options import company_options, open_account


@click.command()
@click.option("--job-name", metavar="NAME", help="rl-entry-TIME-ID by default.")
@click.option("--instance-type", metavar="T", help="ml.m5.xlarge by default.")
@click.option("--spot", is_flag=True, default=None, help="Use spot capacity.")
@click.option("--code", type=Path, metavar="DIR", help="Your modules, presets and requirements.")
@click.option("--program", type=Path, metavar="FILE", help="Your own launcher.")
@click.option("--input", "inputs", multiple=True, metavar="NAME=S3URI", help="A data channel.")
@click.option("--max-hours", type=float, metavar="H", help="The time limit; 24 by default.")
@click.option(
    "--volume-gb", type=click.IntRange(1), metavar="N", help="Sized to the job by default."
)
@click.option("--keep-alive-seconds", type=int, metavar="S", help="Keep the instances warm after.")
@company_options
@click.option(
    "--request", type=Path, metavar="FILE", help="More CreateTrainingJob fields, as JSON."
)
@click.option("--dry-run", is_flag=True, help="Print the request as JSON, and start nothing.")
@click.option("--wait", is_flag=True, help="Follow the log, then download the results.")
@click.argument("hyperparameters", nargs=-1, metavar="[KEY=VALUE]...")
def submit(dry_run: bool, wait: bool, **options: Any) -> None:
    """Check a job here, then start it on SageMaker."""
    account = open_account(options["region"], options["profile"], options["image"])
    from rl_entry.aws.account import tell
    from rl_entry.aws.downloading import follow_and_download
    from rl_entry.aws.options import Submission
    from rl_entry.aws.submitting import start_job

    request = start_job(Submission(**options), account, dry_run=dry_run)
    name = request["TrainingJobName"]
    click.echo(json.dumps(request, indent=2) if dry_run else name)
    if dry_run:
        return
    if wait:
        follow_and_download(account, name)
    else:
        tell(f"To follow it: {account.command('jobs', 'logs', '--follow', name)}")
