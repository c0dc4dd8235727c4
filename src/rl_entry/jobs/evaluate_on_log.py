"""`evaluate --data`: estimate a finished model on a log, with no simulator."""

import contextlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rl_entry.config.plan import Plan
from rl_entry.config.schema import Data, Settings
from rl_entry.core.errors import BadInput
from rl_entry.core.notices import notice
from rl_entry.jobs.evaluation_masks import check_mask_is_kept
from rl_entry.logs.inspection import FEWEST_GROUPS, check_unseen, too_few_groups
from rl_entry.logs.opening import CHANNEL, OpenLog, open_log
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.policy import archive
from rl_entry.policy.loading import Model
from rl_entry.reporting.log_verdict import verdict_on_log
from rl_entry.reporting.verdict import Verdict
from rl_entry.spaces.log_record import LogRecord
from rl_entry.training.warm_start import stored_state

if TYPE_CHECKING:
    from rl_entry.estimation.final_estimate import FinalEstimate


@dataclass(frozen=True)
class LogEvaluation:
    """What `evaluate` found in a log."""

    plan: Plan
    final: "FinalEstimate"

    @property
    def verdict(self) -> Verdict:
        return verdict_on_log(self.final.to_json())

    def to_json(self) -> dict[str, Any]:
        parts = self.final.to_json()
        return {**parts.pop("evaluation"), **parts, "verdict": str(self.verdict)}


def is_on_log(plan: Plan) -> bool:
    """Whether a model is to be estimated on a log: one is given, or there is no simulator."""
    return plan.settings.data.path is not None or plan.settings.env.id is None


def read_for(model: Model, location: Path, plan: Plan, root: Path) -> OpenLog:
    """Read the log that the model at `location` is to be estimated on. Raises BadInput."""
    if len(model.policy_of) > 1:
        raise BadInput("a log is of one agent, and the model is of several")
    check_mask_is_kept(plan, model)
    settings = plan.settings.model_copy(
        update={"env": plan.settings.env.model_copy(update={"id": None})}
    )
    if settings.data.path is None and not Root(root).channel(CHANNEL).exists():
        raise BadInput(
            "the model learned from a log, and has no simulator. Give it a log to be estimated on "
            "(--data, rl.data.path), or a simulator to play (rl.env.id)"
        )
    opened = _opened(model, plan, settings, root).after(_logs_of(model, location))
    if problem := too_few_groups(opened.log):
        raise BadInput(problem)
    _check_seen_rows(opened)
    return opened


def _opened(model: Model, plan: Plan, settings: Settings, root: Path) -> OpenLog:
    """Read the table by the columns of the model's log, or else as a recording of its simulator."""
    spaces, columns = model.actor(None).spaces, settings.data.columns
    try:
        return open_log(settings, root, spaces)
    except BadInput:
        is_named_by_job = any(plan.set_by_job(f"data.{name}") for name in columns)
        if columns and model.manifest.environment.id and not is_named_by_job:
            unnamed = settings.model_copy(update={"data": Data(path=settings.data.path)})
            with contextlib.suppress(BadInput):
                if (opened := open_log(unnamed, root, spaces)).log.edges is not None:
                    return opened
        raise


def estimate_on(model: Model, opened: OpenLog, *, with_baselines: bool = True) -> "FinalEstimate":
    """Estimate the model on the rows that it has not seen."""
    with heavy_imports():
        from rl_entry.estimation.final_estimate import estimate_model
        from rl_entry.estimation.scorer import cross_fitted, held_out

    for text in (*opened.log.notices, *_check_seen_rows(opened)):
        notice(text)
    estimator = partial(cross_fitted, opened.log, opened.is_seen)
    if _is_models_own(opened):
        estimator = partial(held_out, opened, "final")
    return estimate_model(model.actor(None), estimator, with_baselines=with_baselines)


def _logs_of(model: Model, location: Path) -> list[LogRecord]:
    """The logs that a model has learned from. Only its checkpoint knows their rows."""
    if not model.manifest.logs:
        return []
    with archive.opened(location) as folder:
        try:
            return stored_state(folder, location).logs
        except BadInput as refusal:
            raise BadInput(
                "a model is estimated only on rows that it has not seen, and its folder "
                f"`checkpoint` tells which those are. But {refusal}"
            ) from None


def _is_models_own(opened: OpenLog) -> bool:
    """Whether the model, or one that it descends from, was trained on this very log."""
    return any(record.fingerprint == opened.log.fingerprint for record in opened.earlier)


def _check_seen_rows(opened: OpenLog) -> list[str]:
    """Refuse a log with too few rows that the model has not seen. Returns notices of the others."""
    if not _is_models_own(opened):
        return check_unseen(opened, np.flatnonzero(~opened.is_seen), fewest_groups=FEWEST_GROUPS)
    check_unseen(opened, opened.split.reporting, fewest_groups=2)
    return ["The model was trained on this log, so only the rows that were held out count."]
