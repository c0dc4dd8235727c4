"""`rl-entry jobs`."""

from pathlib import Path
from typing import Any

import click

from rl_entry.cli.aws_options import account_options, open_account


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

    for line in job_table(account, limit):
        click.echo(line)


@jobs.command()
@click.argument("job")
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@account_options
def logs(job: str, follow: bool, **where: Any) -> None:
    """Print a job's log."""
    account = open_account(**where)
    from rl_entry.aws import following

    (following.follow_log if follow else following.print_log)(account, job)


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
