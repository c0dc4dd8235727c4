"""`rl-entry compare`."""

import contextlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rl_entry.cli.evaluate import prepared
from rl_entry.core.errors import BadInput, Problems, one_line

if TYPE_CHECKING:
    from rl_entry.reporting.comparison import ComparedJob

EPISODES = 20


@click.command()
@click.argument(
    "locations", nargs=-1, type=click.Path(path_type=Path, readable=False), metavar="ROOT..."
)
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
def compare(locations: tuple[Path, ...], episodes: int | None, page: Path, as_json: bool) -> None:
    """Set job folders or models side by side: scores, settings and curves."""
    from rl_entry.jobs.finished_work import read_compared_job
    from rl_entry.reporting.comparison import Comparison

    if len(locations) < 2:
        raise BadInput("compare needs at least two job folders or models")
    sys.dont_write_bytecode = True
    problems, entrants = Problems(), []
    for location, name in zip(locations, _names(locations), strict=True):
        with problems.gathered():
            entrants.append(read_compared_job(location, name))
    problems.raise_any()
    # A model with no score plays the episodes of a job that has one, so that their luck cancels.
    like = None if episodes else next((own for own in entrants if own.returns), None)
    seed, count = (like.episode_seed, len(like.returns)) if like else (0, episodes or EPISODES)
    # What the user's code prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        comparison = Comparison(
            [
                _scored(own, location, seed, count) if episodes or not own.returns else own
                for own, location in zip(entrants, locations, strict=True)
            ]
        )
    result = comparison.to_json() | {"page": str(page.absolute())}
    click.echo(json.dumps(result, indent=2) if as_json else comparison.text())
    try:
        comparison.write_page(page)
    except OSError as error:
        raise BadInput(f"--page: cannot write {page}: {error.strerror}") from None
    if not as_json:
        click.echo(one_line(f"The curves are in {result['page']}"))


def _names(locations: Sequence[Path]) -> list[str]:
    """As they were typed, without the folders that they all lie in."""
    paths = [Path(os.path.abspath(location)) for location in locations]  # noqa: PTH100 (keeps links)
    common = os.path.commonpath([path.parent for path in paths])
    names = [str(path.relative_to(common)) for path in paths]
    return [f"{name} ({i})" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]


def _scored(entrant: "ComparedJob", location: Path, seed: int, episodes: int) -> "ComparedJob":
    from dataclasses import replace

    from rl_entry.evaluation.evaluator import Evaluator
    from rl_entry.evaluation.score import Score
    from rl_entry.jobs.finished_work import model_of
    from rl_entry.policy.loading import load_model

    model = load_model(place := model_of(location))
    _, setup = prepared(model, place, {"seed": seed}, ())
    with Evaluator(setup) as evaluator:
        evaluator.play(model.graphs, score := Score(setup.task), episodes)
    if score.cut_notice:
        click.echo(one_line(f"notice: {entrant.name}: {score.cut_notice}"), err=True)
    info = score.overall()["info"]
    return replace(entrant, returns=score.returns, episode_seed=seed, info=info, seed_returns=())
