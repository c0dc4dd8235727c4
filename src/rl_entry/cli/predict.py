"""`rl-entry predict`: print the actions for a file of observations."""

import io
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.notices import notices_sent_to

if TYPE_CHECKING:
    from rich.progress import Progress

_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_PATH = click.Path(path_type=Path, readable=False)


@click.command()
@click.argument("model", type=_PATH)
@click.argument("file", type=_PATH)
@click.option("--policy", metavar="ID", help="Which policy, where the model has several.")
@click.option("--id-column", metavar="NAME", help="Copy this column or key. By default, `id`.")
@click.option(
    "--header/--no-header",
    "has_header",
    default=None,
    help="Whether a CSV file starts with a header, where that cannot be told.",
)
def predict(
    model: Path, file: Path, policy: str | None, id_column: str | None, has_header: bool | None
) -> None:
    """Print the actions for the observations in a CSV or JSON Lines file."""
    import numpy as np

    from rl_entry.policy.loading import load_model
    from rl_entry.serving.prediction import predict_csv, predict_json_lines

    loaded = load_model(model)
    try:
        source = file.open("rb")
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from None
    is_json = file.suffix.lower() in _JSON_SUFFIXES or source.peek().lstrip()[:1] in (b"[", b"{")
    if is_json and has_header is not None:
        raise BadInput(f"{file} is read as JSON Lines, and only CSV has a header")
    for text in loaded.wrapper_notices:
        _print_to_stderr(text)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as the input, whatever the locale
    size = os.fstat(source.fileno()).st_size  # 0 for a pipe
    with (
        source,
        _progress(is_wanted=size > 0) as progress,
        np.errstate(over="ignore"),  # a number beyond float32 is refused, and needs no warning too
        notices_sent_to(_print_to_stderr),
    ):
        counted = progress.wrap_file(source, size or 1, description="predicting")
        lines = io.TextIOWrapper(counted, "utf-8-sig", newline="")
        try:
            # The actions wait here, so that a file with a bad row gets none instead of some.
            with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as actions:
                if is_json:
                    predict_json_lines(loaded, lines, actions, policy, id_column)
                else:
                    predict_csv(loaded, lines, actions, policy, id_column, has_header)
                actions.seek(0)
                progress.stop()
                shutil.copyfileobj(actions, sys.stdout)
            sys.stdout.flush()
        except UnicodeDecodeError:
            raise BadInput(f"{file} is not UTF-8 text. Save it as CSV UTF-8") from None
        except ValueError as error:
            raise BadInput(f"{file}: {error}") from None
        except BrokenPipeError:
            raise  # as after `| head`, which click ends quietly
        except OSError as error:
            raise JobFailure(f"cannot write all the actions: {error.strerror}") from None


def _print_to_stderr(notice: str) -> None:
    """Show a notice apart from standard output, which holds the actions."""
    print(one_line(f"notice: {notice}"), file=sys.stderr)


def _progress(*, is_wanted: bool) -> "Progress":
    """A progress bar on standard error, which stays hidden unless that is a terminal."""
    from rich.console import Console
    from rich.progress import Progress

    is_shown = is_wanted and sys.stderr.isatty()
    return Progress(console=Console(stderr=True), disable=not is_shown, redirect_stdout=False)
