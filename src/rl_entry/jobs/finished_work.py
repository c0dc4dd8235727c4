"""Read what a job or its model has recorded, for `rl-entry compare`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rl_entry.config import paths
from rl_entry.config.decoding import jsonable
from rl_entry.core.errors import BadInput, shortened
from rl_entry.jobs.evaluation_job import recorded_settings
from rl_entry.platform.folders import Root
from rl_entry.policy.archive import opened
from rl_entry.policy.loading import load_model
from rl_entry.reporting.comparison import ComparedJob
from rl_entry.reporting.metrics_file import read_rows
from rl_entry.training.state_files import STATE_FILE


def model_of(location: Path) -> Path:
    root = Root(location)
    return root.model if root.model.is_dir() or root.data.is_dir() else location


def read_compared_job(location: Path, name: str) -> ComparedJob:
    """It has no returns unless it is a job's folder that holds them."""
    root = Root(location)
    try:
        if (root.data / "summary.json").is_file():
            return _of_job(root, name)
        if root.data.is_dir() and not root.model.is_dir():
            raise BadInput(f"the job in {location} has left no model: it failed, or still runs")
        return _of_model(model_of(location), name)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = shortened(f"{type(error).__name__}: {error}")
        raise BadInput(f"what {location} has recorded cannot be read: {cause}") from None


def _of_job(root: Root, name: str) -> ComparedJob:
    summary = json.loads((root.data / "summary.json").read_bytes())
    score, repeats = summary["evaluation"], summary.get("repeats", [])
    if not (score["episodes"] or summary["iterations"]):
        raise BadInput(f"the job in {root.path} has no model to compare")
    settings = _settings(json.loads((root.data / "plan.json").read_bytes()))
    if "search" in summary:  # the winner's own
        settings |= _of_model(root.model, name).settings
    folders = [root.data / "repeats" / f"seed-{own['seed']}" for own in repeats] or [root.data]
    return ComparedJob(
        name,
        settings,
        [read_rows(folder / "metrics.jsonl") for folder in folders],
        summary["env_steps"],
        list(map(float, score.get("returns", []))),
        settings["seed"],
        score.get("info", {}),
        [own["return_mean"] for own in repeats if own["return_mean"] is not None],
    )


def _of_model(location: Path, name: str) -> ComparedJob:
    with opened(location) as folder:
        model, checkpoint = load_model(folder, location), folder / "checkpoint"
        settings = jsonable(recorded_settings(model))
        entrant = ComparedJob(name, settings, [], model.manifest.env_steps)
        if not (checkpoint / STATE_FILE).is_file():
            return entrant
        state = json.loads((checkpoint / STATE_FILE).read_bytes())
        rows = [row for file in checkpoint.glob("metrics*.jsonl") for row in read_rows(file)]
    return replace(
        entrant,
        settings=_settings(state["plan"]),
        curves=[sorted(rows, key=lambda row: row["iteration"])],
        env_steps=state["counters"]["env_steps"],
    )


def _settings(plan: Mapping[str, Any]) -> dict[str, Any]:
    """Without those that cannot change a result. A tracker's address may hold a password."""
    return {
        paths.current_name(path): entry["value"]
        for path, entry in plan["settings"].items()
        if not paths.is_under(path, "tracking", "checkpoint", "search.space")
    }
