"""`rl-entry deploy`."""

import json
import signal
from typing import Any

import click

from rl_entry.cli.aws_options import company_options, open_account


@click.command()
@click.argument("source", metavar="JOB_OR_MODEL")
@click.option("--name", metavar="NAME", help="The endpoint's; by default, the job's.")
@click.option("--instance-type", metavar="T", help="ml.m5.large by default.")
@click.option("--serverless", is_flag=True, help="Pay by the request, and not by the hour.")
@click.option("--memory-mb", type=int, metavar="N", help="Serverless: 2048 by default.")
@click.option("--max-concurrency", type=int, metavar="N", help="Serverless: 5 by default.")
@company_options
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
