"""`rl-entry train` and `rl-entry plan`."""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rl_entry.launcher import Launcher
    from rl_entry.platform.folders import Root
    from rl_entry.platform.inputs import Inputs

# Unknown options are hyperparameters, as SageMaker's script mode passes them.
_SETTINGS = {"ignore_unknown_options": True}
_PATH = click.Path(path_type=Path, readable=False)

_INPUT_OPTIONS = (
    click.option(
        "--root",
        type=_PATH,
        metavar="DIR",
        help="The job's folder: its inputs, checkpoints and results.",
    ),
    click.option(
        "--hyperparameters", type=_PATH, metavar="FILE", help="JSON, in place of the root's file."
    ),
    click.option("--program", type=_PATH, metavar="FILE", help="Your own launcher."),
    click.option("--fresh", is_flag=True, help="Move earlier work aside and start over."),
    click.option("--smoke-test", is_flag=True, help="Shrink the job to under a minute."),
    click.option("--server-address", metavar="ADDRESS", help="Run on an existing Ray cluster."),
    click.argument("words", nargs=-1, type=click.UNPROCESSED, metavar="[KEY=VALUE]..."),
    click.pass_obj,
)


def _with_inputs(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_INPUT_OPTIONS):
        command = option(command)
    return command


def _read(
    root: "Root", words: tuple[str, ...], smoke_test: bool, server_address: str | None, **rest: Any
) -> "Inputs":
    from rl_entry.platform.inputs import Inputs

    flags = ["smoke_test=true"] if smoke_test else []
    flags += [f"rl.resources.server_address={server_address}"] if server_address else []
    return Inputs.read(root, words=[*flags, *words], **rest)


@click.command(context_settings=_SETTINGS)
@click.option(
    "--input",
    "channels",
    multiple=True,
    metavar="NAME=PATH",
    help="A local file or folder as an input channel. `model` starts from an earlier job's model.",
)
@_with_inputs
def train(
    launcher: "Launcher | None", root: Path | None, channels: tuple[str, ...], **options: Any
) -> None:
    """Run a job, or continue the one in its root. Arguments win over the file."""
    from rl_entry import starting
    from rl_entry.platform.folders import find_root

    job_root = find_root(root)

    def read_inputs() -> "Inputs":
        from rl_entry.jobs.local_channels import link_channels

        inputs = _read(job_root, **options)
        # Script mode repeats a hyperparameter named `input` as an argument.
        link_channels(job_root, [given for given in channels if given != inputs.text("input")])
        return inputs

    if launcher:
        sys.exit(starting.train_from_launcher(launcher, job_root, read_inputs))
    sys.exit(starting.train(job_root, read_inputs))


@click.command(context_settings=_SETTINGS)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option("--yaml", "as_yaml", is_flag=True, help="Print a preset that trains the same.")
@_with_inputs
def plan(
    launcher: "Launcher | None", root: Path | None, as_json: bool, as_yaml: bool, **options: Any
) -> None:
    """Check a job and show its settings. Starts no cluster and writes nothing."""
    from rl_entry import starting
    from rl_entry.config.preset_writing import as_preset
    from rl_entry.core.notices import print_notice
    from rl_entry.platform.folders import find_root
    from rl_entry.reporting.plan_view import plan_table

    if as_json and as_yaml:
        raise click.UsageError("give --json or --yaml, not both")
    # What the user's code prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        planned = starting.plan(_read(find_root(root), **options), launcher)
        for notice in planned.plan.notices if as_yaml else ():
            print_notice(notice)
    if as_yaml:
        click.echo(as_preset(planned.plan), nl=False)
    else:
        published = planned.published
        click.echo(json.dumps(published, indent=2) if as_json else plan_table(published))
