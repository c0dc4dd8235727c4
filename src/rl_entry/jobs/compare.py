"""Set jobs and models side by side, from what they have recorded or by scoring them anew."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_entry.config import paths
from rl_entry.config.decoding import jsonable
from rl_entry.config.plan import without_stored_secrets
from rl_entry.config.secret_settings import hide_setting
from rl_entry.core.errors import BadInput, Problems, shortened
from rl_entry.core.notices import notice, notices_sent_to
from rl_entry.evaluation.final_score import FinalScore
from rl_entry.jobs.evaluate import ReadRequest, evaluate
from rl_entry.platform.folders import METRICS_FILE, Root
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import load_model
from rl_entry.reporting.comparison import ComparedJob, Comparison
from rl_entry.reporting.metrics_file import read_rows
from rl_entry.reporting.summary_scores import is_estimate
from rl_entry.training.migrations import with_current_names
from rl_entry.training.state_files import STATE_FILE, read_description

EPISODES = 20


def compare(
    locations: Sequence[Path],
    read_request: ReadRequest,
    episodes: int | None,
    hyperparameters: Mapping[str, Any] | None = None,
) -> Comparison:
    """Compare job folders or models, by the scores that they have recorded.

    With `episodes`, every model is scored anew on that many. `hyperparameters` have them scored
    anew too, and act as they do for `evaluate`.
    """
    episodes = episodes or (EPISODES if hyperparameters else None)
    if len(locations) < 2:
        raise BadInput("compare needs at least two job folders or models")
    problems, jobs = Problems(), []
    for location, name in zip(locations, _names(locations), strict=True):
        with problems.gathered():
            jobs.append(_recorded(location, name))
    problems.raise_any()
    # A model with no score plays the episodes of a job that has one, so that their luck cancels.
    scored = None if episodes else next((job for job in jobs if job.returns), None)
    seed = scored.episode_seed if scored else 0
    count = len(scored.returns) if scored else episodes or EPISODES
    return Comparison(
        [
            _scored_anew(job, location, read_request, seed, count, hyperparameters or {})
            if episodes or not job.returns
            else job
            for job, location in zip(jobs, locations, strict=True)
        ]
    )


def write_page(comparison: Comparison, page: Path) -> None:
    try:
        comparison.write_page(page)
    except OSError as error:
        raise BadInput(f"--page: cannot write {page}: {error.strerror}") from None


def model_of(location: Path) -> Path:
    """The model of a job's folder. Anything else is taken to be a model already."""
    root = Root(location)
    return root.model if root.model.is_dir() or root.data.is_dir() else location


def _names(locations: Sequence[Path]) -> list[str]:
    """The locations as they were typed, without the folders that they all lie in."""
    absolute = [Path(os.path.abspath(location)) for location in locations]  # noqa: PTH100 (keeps links)
    common = os.path.commonpath([path.parent for path in absolute])
    names = [str(path.relative_to(common)) for path in absolute]
    return [f"{name} ({i})" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]


def _scored_anew(
    job: ComparedJob,
    location: Path,
    read_request: ReadRequest,
    seed: int,
    episodes: int,
    hyperparameters: Mapping[str, Any],
) -> ComparedJob:
    given = {"seed": seed, "rl.evaluation.final_episodes": episodes, **hyperparameters}
    notices: list[str] = []
    with notices_sent_to(notices.append):
        result = evaluate(model_of(location), read_request, given, with_baselines=False)
    final = result.final
    score = final.to_json()["evaluation"]
    seed = final.setup.seed if isinstance(final, FinalScore) else seed
    for text in notices:
        notice(f"{job.name}: {text}")
    if hyperparameters:  # which may change the scenario, and do so for all jobs
        job = replace(job, scored_with=_settings(result.plan.to_json()))
    return replace(job, score=score, episode_seed=seed, seeds=(), baselines={})


def _recorded(location: Path, name: str) -> ComparedJob:
    """What a job's folder or a model has recorded. Only a job's folder holds returns."""
    root = Root(location)
    try:
        if root.summary_file.is_file():
            return _of_job(root, name)
        if root.data.is_dir() and not root.model.is_dir():
            raise BadInput(f"the job in {location} has left no model: it failed, or still runs")
        return _of_model(model_of(location), name)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = shortened(f"{type(error).__name__}: {error}")
        raise BadInput(f"what {location} has recorded cannot be read: {cause}") from None


def _of_job(root: Root, name: str) -> ComparedJob:
    summary = json.loads(root.summary_file.read_bytes())
    score, seeds = summary["evaluation"], summary.get("repeats", [])
    if not (score["episodes"] or summary["iterations"]):
        raise BadInput(f"the job in {root.path} has no model to compare")
    settings = _settings(json.loads(root.plan_file.read_bytes()))
    if "search" in summary:  # the model has the winning trial's settings
        settings |= _of_model(root.model, name).settings
    folders = [root.data_of_seed(seed["seed"]) for seed in seeds] or [root.data]
    return ComparedJob(
        name,
        settings,
        [read_rows(folder / METRICS_FILE) for folder in folders],
        summary["env_steps"],
        score | {"returns": list(map(float, score.get("returns", [])))},
        settings["seed"],
        [] if is_estimate(score) else seeds,  # they share the log's rows, and so its luck
        summary.get("baselines", {}),
    )


def _of_model(location: Path, name: str) -> ComparedJob:
    with opened(location) as folder:
        model, checkpoint = load_model(folder, location), folder / "checkpoint"
        settings = {path: hide_setting(path, value) for path, value in model.settings.items()}
        job = ComparedJob(name, jsonable(settings), [], model.manifest.env_steps)
        if not (checkpoint / STATE_FILE).is_file():
            return job
        state = read_description(checkpoint, STATE_FILE)
        rows = [row for file in checkpoint.glob("metrics*.jsonl") for row in read_rows(file)]
    return replace(
        job,
        settings=_settings(state["plan"]) | state["plan"]["placement"],
        curves=[sorted(rows, key=lambda row: row["iteration"])],
        env_steps=state["counters"]["env_steps"],
    )


def _settings(plan: Mapping[str, Any]) -> dict[str, Any]:
    """A plan's values by path, without those that cannot change a result."""
    return {
        path: entry["value"]
        for path, entry in with_current_names(without_stored_secrets(plan)["settings"]).items()
        if not paths.is_under(path, "tracking", "checkpoint", "search.space")
    }
