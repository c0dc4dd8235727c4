"""`rl-entry evaluate`."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rl_entry.core.errors import BadInput, one_line

if TYPE_CHECKING:
    from rl_entry.envs.recipe import Recipe
    from rl_entry.evaluation.animation import Scene

EPISODE_SECONDS = 600.0


@click.command()
@click.argument("model_dir", type=click.Path(path_type=Path, readable=False))
@click.option("--episodes", type=click.IntRange(1), default=20, metavar="N", help="20 by default.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="S", help="0 by default.")
@click.option(
    "--gif",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="FILE",
    help="Save the first episode as an animation.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def evaluate(model_dir: Path, episodes: int, seed: int, gif: Path | None, as_json: bool) -> None:
    """Score a job's model folder or model.tar.gz in its environment."""
    from rl_entry.evaluation import model_score
    from rl_entry.evaluation.animation import Scene
    from rl_entry.evaluation.episodes import Score
    from rl_entry.platform.folders import Root
    from rl_entry.platform.inputs import Inputs
    from rl_entry.policy.loading import load_model

    sys.dont_write_bytecode = True
    model, holder = load_model(model_dir), model_dir.resolve().parent
    root = Root(holder.parent if model_dir.is_file() and holder.name == "model" else holder)
    recipe = model_score.recorded_recipe(model, Inputs(root).code_folders, root.path)
    score = Score(model_score.task_of(model, recipe))
    with _printing_to_stderr():
        _check_found(recipe)
        model_score.evaluate(model, score, seed, EPISODE_SECONDS, episodes=episodes)
    if as_json:
        result = {"environment": recipe.id, "seed": seed, **score.overall()}
        click.echo(json.dumps(result | {"policies": score.by_policy()}, indent=2))
    else:
        click.echo(one_line(f"{recipe.id}: {episodes} episodes, seed {seed}"))
        click.echo(model_score.score_table(score))
    if gif:
        _save_animation(Scene.first_of(score, model, seed), gif)


def _check_found(recipe: "Recipe") -> None:
    try:
        recipe.find_spec()
    except BadInput as error:
        cause = f"the model's environment {recipe.id} cannot be found"
        if ":" in recipe.id:
            places = " and ".join(map(str, recipe.code_folders))
            raise BadInput(f"{cause}: {error}. Its module is looked for in {places}") from None
        raise BadInput(
            f"{cause}. If a launcher registers it, run that launcher with evaluate_episodes=N "
            "and the model in its `model` channel"
        ) from None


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


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """What a simulator prints, from Python or from C, must not end up inside the JSON."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
