"""The final score of a model that no simulator judges: its estimate on the log's reporting rows."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rl_entry.core.events import PolicyScored
from rl_entry.envs.task import SOLE_POLICY
from rl_entry.estimation.estimator import Estimator, decisions_of
from rl_entry.estimation.regression import on_one_thread
from rl_entry.estimation.value import Assessment
from rl_entry.evaluation.intervals import mean_of
from rl_entry.evaluation.score import info_figures
from rl_entry.policy.actor import Actor

SLICES = 20


@dataclass(frozen=True)
class FinalEstimate:
    model: Assessment
    episodes: int  # that were scored
    description: Mapping[str, Any]  # of the method, and of the rows that it was used on
    baselines: Mapping[str, Assessment] = field(default_factory=dict)
    seconds: float = 0.0
    was_interrupted = False  # an estimate that is interrupted is not made at all

    @property
    def return_mean(self) -> float:
        return self.model.value.mean

    def event(self) -> PolicyScored:
        return PolicyScored(self.model.value.in_slices(SLICES), is_final=True, info={})

    def overall(self) -> dict[str, Any]:
        """The model's figures, under the names that a simulator's score has."""
        figures = self._figures(self.model)
        return figures | {"estimate": {**self.description, **figures["estimate"]}}

    def to_json(self) -> dict[str, Any]:
        """Its part of summary.json."""
        overall = self.overall()
        returns = {name: value for name, value in overall.items() if name.startswith("return_")}
        baselines = {name: self._compared(baseline) for name, baseline in self.baselines.items()}
        return {"evaluation": overall, "policies": {SOLE_POLICY: returns}, "baselines": baselines}

    def _compared(self, baseline: Assessment) -> dict[str, Any]:
        lead = self.model.value - baseline.value
        can_tell = not (self.model.doubts or baseline.doubts)
        return self._figures(baseline) | {
            "model_lead": lead.mean,
            "model_lead_interval": lead.interval if can_tell else None,
            "model_is": lead.outcome() if can_tell else None,
            "error": None,
        }

    def _figures(self, assessment: Assessment) -> dict[str, Any]:
        value, slices = assessment.value, assessment.value.in_slices(SLICES)
        # A one-step interval holds even so, by taking the worst for all that the log lacks.
        has_interval = not assessment.doubts or "horizon" not in self.description
        return {
            "return_mean": value.mean,
            **dict.fromkeys(("return_std", "return_min", "return_max")),
            "return_stderr": value.standard_error,
            "return_interval": value.interval if has_interval else None,
            "effective_rows": assessment.effective_rows,
            "episodes": self.episodes,
            "returns": slices,
            **info_figures([]),
            "estimate": {
                **assessment.figures,
                "cannot_tell": assessment.doubts,
                # What a difference between two models must allow for, beyond what `returns` show.
                "further_margin": max(max(value.margins) - (mean_of(slices).margin or 0.0), 0.0),
            },
        }


@on_one_thread()
def estimate_model(
    actor: Actor,
    make_estimator: Callable[[], Estimator],
    *,
    with_baselines: bool = True,
) -> FinalEstimate:
    """Estimate an exported policy, and the baselines on the same rows."""
    started = time.monotonic()
    estimator = make_estimator()
    model = estimator.assess(decisions_of(actor, estimator.log))
    if actor.state_size and not estimator.log.is_one_step:
        model.doubts.append("the model has memory, which fitted Q evaluation does not follow")
    return FinalEstimate(
        model,
        len(estimator.episodes),
        estimator.description(),
        estimator.baselines() if with_baselines else {},
        time.monotonic() - started,
    )
