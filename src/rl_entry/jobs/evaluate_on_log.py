"""`evaluate --data`: estimate a finished model on a log, with no simulator."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.core.notices import notice
from rl_entry.logs.identity import would_flatter
from rl_entry.logs.inspection import too_few_groups
from rl_entry.logs.opening import CHANNEL, OpenLog, open_log
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.policy.loading import Model
from rl_entry.reporting.log_verdict import verdict_on_log
from rl_entry.reporting.verdict import Verdict
from rl_entry.spaces.log_record import LogRecord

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


def read_for(model: Model, plan: Plan, root: Path) -> OpenLog:
    """Read the log that a model is to be estimated on. Refuses one that would flatter it."""
    if len(model.policy_of) > 1:
        raise BadInput("a log is of one agent, and the model is of several")
    settings = plan.settings.model_copy(
        update={"env": plan.settings.env.model_copy(update={"id": None})}
    )
    if settings.data.path is None and not Root(root).channel(CHANNEL).exists():
        raise BadInput(
            "the model learned from a log, and has no simulator. Give it a log to be estimated on "
            "(--data, rl.data.path), or a simulator to play (rl.env.id)"
        )
    opened = open_log(settings, root, model.actor(None).spaces)
    if problem := too_few_groups(opened.log):
        raise BadInput(problem)
    if would_flatter(opened.log, opened.record, _seen_by(model)):
        raise BadInput(
            "the log holds rows that the model was trained on, which would flatter it. Give it "
            "only rows that it has not seen"
        )
    return opened


def _seen_by(model: Model) -> list[LogRecord]:
    return [*model.manifest.earlier_logs, *filter(None, [model.manifest.log])]


def estimate_on(model: Model, opened: OpenLog, *, with_baselines: bool = True) -> "FinalEstimate":
    """Estimate the model on all rows, or on the held-out ones if it was trained on this log."""
    with heavy_imports():
        from rl_entry.estimation.final_estimate import estimate_model
        from rl_entry.estimation.scorer import cross_fitted, held_out

    for text in opened.log.notices:
        notice(text)
    fingerprint, estimator = opened.record.fingerprint, partial(cross_fitted, opened.log)
    if any(seen.fingerprint == fingerprint for seen in _seen_by(model)):
        notice("The model was trained on this log, so only the rows that were held out count.")
        estimator = partial(held_out, opened, "final")
    return estimate_model(model.actor(None), estimator, fingerprint, with_baselines=with_baselines)
