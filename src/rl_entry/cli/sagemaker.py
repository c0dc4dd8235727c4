"""The commands that work with SageMaker: `submit`, `jobs` and `deploy`."""

import functools
import json
import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rl_entry.aws import require_extra

if TYPE_CHECKING:
    from rl_entry.aws.account import Account

Command = Callable[..., Any]

_REGION = click.option("--region", metavar="NAME", help="By default, your AWS configuration's.")
_PROFILE = click.option("--profile", metavar="NAME", help="A profile of your AWS configuration.")


def account_options(command: Command) -> Command:
    """Add --region and --profile to a command."""
    return _REGION(_PROFILE(command))


_SHARED_OPTIONS = (
    click.option("--image", metavar="URI", help="The image, in ECR."),
    click.option("--role", metavar="ARN", help="The role that SageMaker runs it as."),
    click.option("--output", metavar="S3URI", help="Where it gets a folder."),
    click.option(
        "--stack",
        default="rl-entry",
        show_default=True,
        metavar="NAME",
        help="The CloudFormation stack that supplies those three.",
    ),
    click.option("--instances", type=click.IntRange(1), metavar="N", help="1 by default."),
    click.option("--subnets", multiple=True, metavar="ID,...", help="Run in your VPC."),
    click.option("--security-groups", multiple=True, metavar="ID,...", help="For --subnets."),
    click.option("--kms-key", metavar="KEY", help="Encrypts its volume and its files in S3."),
    click.option("--tag", "tags", multiple=True, metavar="K=V", help="May be repeated."),
    click.option("--env", multiple=True, metavar="K=V", help="A variable in the container."),
    click.option(
        "--network-isolation/--no-network-isolation",
        default=None,
        help="Cut the container off from the network.",
    ),
    account_options,
)


def shared_options(command: Command) -> Command:
    """Add the options that `submit` and `deploy` share to a command."""
    return functools.reduce(lambda inner, add: add(inner), reversed(_SHARED_OPTIONS), command)


def open_account(region: str | None, profile: str | None, image: str | None = None) -> "Account":
    """Open the user's AWS account. boto3 is imported only now, so `--help` works without it."""
    require_extra()
    from rl_entry.aws.account import Account

    return Account(region, profile, image)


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
@shared_options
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


@click.group()
def jobs() -> None:
    """List, follow, stop and download jobs on SageMaker."""


@jobs.command("list")
@click.option("--limit", type=click.IntRange(1), default=20, metavar="N", help="20 by default.")
@account_options
def list_jobs(limit: int, **where: Any) -> None:
    """Show the region's newest training jobs."""
    account = open_account(**where)
    from rl_entry.aws.training_jobs import job_table

    if table := job_table(account, limit):
        click.echo(table)


@jobs.command()
@click.argument("job")
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@account_options
def logs(job: str, follow: bool, **where: Any) -> None:
    """Print a job's log."""
    account = open_account(**where)
    from rl_entry.aws.training_jobs import follow_log, print_log

    (follow_log if follow else print_log)(account, job)


@jobs.command()
@click.argument("job")
@account_options
def stop(job: str, **where: Any) -> None:
    """Stop a job. It saves its model first."""
    account = open_account(**where)
    from rl_entry.aws.training_jobs import stop_job

    stop_job(account, job)


@jobs.command()
@click.argument("job")
@click.option("--to", "folder", type=Path, metavar="DIR", help="runs/JOB by default.")
@account_options
def download(job: str, folder: Path | None, **where: Any) -> None:
    """Fetch an ended job's model, report and code, and print their folder."""
    account = open_account(**where)
    from rl_entry.aws.downloading import download_job

    click.echo(download_job(account, job, folder))


@click.command()
@click.argument("source", metavar="JOB_OR_MODEL")
@click.option("--name", metavar="NAME", help="The endpoint's; by default, the job's.")
@click.option("--instance-type", metavar="T", help="ml.m5.large by default.")
@click.option("--serverless", is_flag=True, help="Pay by the request, and not by the hour.")
@click.option("--memory-mb", type=int, metavar="N", help="Serverless: 2048 by default.")
@click.option("--max-concurrency", type=int, metavar="N", help="Serverless: 5 by default.")
@shared_options
@click.option("--dry-run", is_flag=True, help="Print the requests as JSON, and change nothing.")
@click.option("--delete", is_flag=True, help="Remove the endpoint, and all that was made for it.")
def deploy(dry_run: bool, delete: bool, **options: Any) -> None:
    """Serve a job's model, a local one or one in S3 from a SageMaker endpoint."""
    account = open_account(options["region"], options["profile"], options["image"])
    from rl_entry.aws import deploying, endpoint_requests, endpoints
    from rl_entry.aws.options import Deployment

    deployment = Deployment(**options)
    if delete:
        endpoint = endpoints.Endpoint(account, endpoint_requests.endpoint_name(deployment))
        requests = endpoint.deletions()
        if not dry_run:
            endpoint.remove(requests)
            click.echo(f"{endpoint.name} is deleted.", err=True)
    elif dry_run:
        requests = endpoint_requests.creations(deployment, account)
    else:
        # A cancelled pipeline must clean up as Ctrl-C does.
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            click.echo(deploying.deploy_model(deployment, account))
        finally:
            signal.signal(signal.SIGTERM, handler)
    if dry_run:
        click.echo(json.dumps(requests, indent=2))
