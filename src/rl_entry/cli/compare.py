"""`rl-entry compare`."""

import contextlib
import json
import os
import re
import sys
from pathlib import Path

import click

from rl_entry.core.errors import one_line


@click.command()
@click.argument("words", nargs=-1, metavar="ROOT... [KEY=VALUE]...")
@click.option(
    "--episodes",
    type=click.IntRange(1),
    metavar="N",
    help="Score every model anew, on the same N episodes.",
)
@click.option(
    "--page",
    type=click.Path(path_type=Path, dir_okay=False),
    default="comparison.html",
    metavar="FILE",
    help="Where the page goes; comparison.html by default.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
def compare(words: tuple[str, ...], episodes: int | None, page: Path, as_json: bool) -> None:
    """Set job folders or models side by side: scores, settings and curves.

    With KEY=VALUE, as `evaluate` takes it, every model is scored anew.
    """
    from rl_entry import starting
    from rl_entry.jobs.compare import write_page

    pairs = [word for word in words if re.match(r"[\w.-]+=", word) and not os.path.exists(word)]  # noqa: PTH110 (it takes any length)
    locations = [Path(word) for word in words if word not in pairs]
    given = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
    # What the user's code prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        comparison = starting.compare(locations, episodes, given)
    click.echo(json.dumps(comparison.to_json(page), indent=2) if as_json else comparison.text())
    write_page(comparison, page)
    if not as_json:
        click.echo(one_line(f"The curves are in {page.absolute()}"))
