"""`rl-entry evaluate`."""

import contextlib
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rl_entry.core.errors import BadInput, one_line

if TYPE_CHECKING:
    from rl_entry.evaluation.animation import Scene


@click.command()
@click.argument("model_dir", type=click.Path(path_type=Path, readable=False))
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--episodes", type=click.IntRange(1), default=20, metavar="N", help="20 by default.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="S", help="0 by default.")
@click.option(
    "--gif",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Save the first episode as an animation.",
)
@click.option(
    "--record",
    type=click.Path(path_type=Path, dir_okay=False, readable=False),
    metavar="FILE",
    help="Write the episodes as a log: .csv, .parquet or .jsonl.",
)
@click.option("--explore", is_flag=True, help="Draw actions as in training.")
@click.option(
    "--data",
    type=click.Path(path_type=Path, exists=True),
    metavar="FILE",
    help="Estimate the score from this log, with no simulator.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def evaluate(
    model_dir: Path,
    words: tuple[str, ...],
    episodes: int,
    seed: int,
    gif: Path | None,
    record: Path | None,
    explore: bool,
    data: Path | None,
    as_json: bool,
) -> None:
    """Score a job's model folder or model.tar.gz. KEY=VALUE changes its environment.

    rl.env.options.NAME=[A,B,C] gives the score at each value.
    """
    from rl_entry import starting
    from rl_entry.jobs.evaluate_on_log import LogEvaluation
    from rl_entry.jobs.sweep import Sweep
    from rl_entry.reporting.progress import is_watched
    from rl_entry.reporting.score_table import score_table, verdict_for_terminal

    given: dict[str, object] = {"seed": seed, "rl.evaluation.final_episodes": episodes}
    given |= {"rl.data.path": str(data.absolute())} if data else {}
    # What the user's code prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        evaluation = starting.evaluate(model_dir, given, words, record=record, explore=explore)
    result = evaluation.to_json()
    if isinstance(evaluation, LogEvaluation):
        verdict = one_line(f"Verdict: {evaluation.verdict}")
        click.echo(json.dumps(result, indent=2) if as_json else verdict)
        if gif:
            raise BadInput("--gif: an estimate from a log plays no episode")
        return
    final = (evaluation.evaluations[-1] if isinstance(evaluation, Sweep) else evaluation).final
    heading = one_line("{environment}: {episodes} episodes, seed {seed}".format_map(result))
    if as_json:
        click.echo(json.dumps(result, indent=2))
    elif isinstance(evaluation, Sweep):
        click.echo(f"{heading}\n{evaluation.table()}")
    else:
        click.echo(heading)
        click.echo(score_table(final.model, final.baselines))
        if is_watched():
            click.echo("\n".join(["", *verdict_for_terminal(evaluation.verdict, final.to_json())]))
        else:
            click.echo(one_line(f"Verdict: {evaluation.verdict}"))
    if gif and final.scene:
        _save_animation(final.scene, gif)


def _save_animation(scene: "Scene", file: Path) -> None:
    from rl_entry.core.files import write_atomically
    from rl_entry.evaluation.animation import FULL, NoAnimation, record

    try:
        write_atomically(file, record(scene, FULL).gif)
    except NoAnimation as error:
        raise BadInput(f"--gif: {error}") from None
    except OSError as error:
        raise BadInput(f"--gif: cannot write {file}: {error.strerror}") from None
    click.echo(one_line(f"The first episode is in {file}."), err=True)
