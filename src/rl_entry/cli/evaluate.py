"""`rl-entry evaluate`."""

import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rl_entry.core.errors import BadInput, one_line

if TYPE_CHECKING:
    from rl_entry.config.plan import Plan
    from rl_entry.evaluation.animation import Scene
    from rl_entry.evaluation.episodes import EvaluationSetup
    from rl_entry.policy.loading import Model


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
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
def evaluate(
    model_dir: Path,
    words: tuple[str, ...],
    episodes: int,
    seed: int,
    gif: Path | None,
    as_json: bool,
) -> None:
    """Score a job's model folder or model.tar.gz. KEY=VALUE changes its environment."""
    from rl_entry.evaluation.animation import Scene
    from rl_entry.evaluation.baselines import Baselines
    from rl_entry.evaluation.evaluator import Evaluator
    from rl_entry.evaluation.score import Score
    from rl_entry.policy.loading import load_model
    from rl_entry.reporting.score_table import score_table
    from rl_entry.reporting.verdict import verdict_of

    sys.dont_write_bytecode = True
    model = load_model(model_dir)
    # What the user's code prints must not end up inside the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        given = {"seed": seed, "rl.evaluation.final_episodes": episodes}
        plan, setup = prepared(model, model_dir, given, words)
        score, episodes = Score(setup.task), plan.settings.evaluation.final_episodes
        baselines, started = Baselines(score, setup, plan.settings), time.monotonic()
        with Evaluator(setup) as evaluator:
            evaluator.play(model.graphs, score, episodes)
        baselines.play(time.monotonic() - started)
        for notice in filter(None, (*plan.notices, score.cut_notice, *baselines.notices())):
            click.echo(one_line(f"notice: {notice}"), err=True)
    name, overall = setup.task.recipe.id, score.overall()
    parts = {"policies": score.by_policy(), "baselines": baselines.results}
    verdict = str(verdict_of({"evaluation": overall, **parts}, (), setup.task.recipe))
    if as_json:
        result = {"environment": name, "seed": setup.seed, **overall, **parts, "verdict": verdict}
        click.echo(json.dumps(result, indent=2))
    else:
        click.echo(one_line(f"{name}: {episodes} episodes, seed {setup.seed}"))
        click.echo(score_table(score, baselines.results))
        click.echo(one_line(f"Verdict: {verdict}"))
    if gif and (scene := Scene.first_of(score, model.graphs, setup)):
        _save_animation(scene, gif)


def prepared(
    model: "Model", location: Path, options: dict[str, int], words: tuple[str, ...]
) -> "tuple[Plan, EvaluationSetup]":
    from dataclasses import replace

    from rl_entry.jobs.evaluation_job import evaluation_plan, recorded_settings, scoring_setup
    from rl_entry.launcher import Launcher
    from rl_entry.platform.folders import Root
    from rl_entry.platform.inputs import Inputs

    holder = location.resolve().parent
    root = Root(holder.parent if location.is_file() and holder.name == "model" else holder)
    # The job's own hyperparameters are training's, so they are not read.
    inputs = replace(Inputs.read(Root(Path(os.devnull)), words=words), root=root, from_file=options)
    plan = evaluation_plan(Launcher()._request(inputs), recorded_settings(model))
    try:
        return scoring_setup(model, plan, inputs.code_folders, root.path)
    except BadInput as error:
        if "ModuleNotFoundError" in str(error):
            places = " and ".join(map(str, inputs.code_folders))
            raise BadInput(f"{error}. Modules are looked for in {places}") from None
        if "no such environment" in str(error) or "no module has registered" in str(error):
            raise BadInput(
                f"the model's environment {plan.settings.env.id} cannot be found. If a launcher "
                "registers it, run that launcher with evaluate_episodes=N and the model in its "
                "`model` channel"
            ) from None
        raise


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
