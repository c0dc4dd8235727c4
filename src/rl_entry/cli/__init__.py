"""The `rl-entry` command. Each command imports what it needs when it runs, so `--help` is quick."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from rl_entry.cli.compare import compare
from rl_entry.cli.evaluate import evaluate
from rl_entry.cli.list_presets import presets
from rl_entry.cli.predict import predict
from rl_entry.cli.sagemaker import deploy, jobs, submit
from rl_entry.cli.serve import serve
from rl_entry.cli.train import plan, train
from rl_entry.core.errors import JobFailure
from rl_entry.core.streams import guard_streams

if TYPE_CHECKING:
    from rl_entry.launcher import Launcher


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except JobFailure as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(error.exit_status)
        except KeyboardInterrupt:
            sys.exit(130)


@click.group(
    cls=_Commands,
    commands=[train, plan, presets, evaluate, compare, predict, serve, submit, jobs, deploy],
)
@click.version_option(package_name="rl-entry")
@click.pass_context
def main(context: click.Context) -> None:
    """Reinforcement learning on Amazon SageMaker: hyperparameters in, a trained policy out."""
    # The others only print, and so should end when their reader does.
    if context.invoked_subcommand in ("train", "plan", "evaluate", "compare", "submit", "deploy"):
        guard_streams(prints_result=context.invoked_subcommand != "train")


def launch(launcher: "Launcher", arguments: Sequence[str]) -> None:
    """A launcher that is run as a script takes the arguments of `train`, or of `plan`."""
    command = [] if arguments and arguments[0] in ("train", "plan") else ["train"]
    try:
        main([*command, *arguments], obj=launcher)
    except SystemExit as ended:
        if ended.code or "--help" in arguments or arguments[:1] == ["plan"]:
            raise
