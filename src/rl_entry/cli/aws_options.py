"""The options that the AWS commands share."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from rl_entry.aws import require_extra

if TYPE_CHECKING:
    from rl_entry.aws.account import Account

Command = Callable[..., Any]

_REGION = click.option("--region", metavar="NAME", help="By default, your AWS configuration's.")
_PROFILE = click.option("--profile", metavar="NAME", help="A profile of your AWS configuration.")


def account_options(command: Command) -> Command:
    return _REGION(_PROFILE(command))


_COMPANY = (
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


def company_options(command: Command) -> Command:
    return functools.reduce(lambda inner, add: add(inner), reversed(_COMPANY), command)


def open_account(region: str | None, profile: str | None, image: str | None = None) -> "Account":
    require_extra()
    from rl_entry.aws.account import Account

    return Account(region, profile, image)
