"""output/data/summary.json."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rl_entry.config.imitation import RULE
from rl_entry.core.events import ArtefactWritten, Callbacks, JobEnded
from rl_entry.core.files import write_json
from rl_entry.core.tracebacks import what_raised
from rl_entry.evaluation.final_score import FinalScore
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.reporting.constraint_verdict import leading_with_constraints
from rl_entry.reporting.diagnoses import diagnoses
from rl_entry.reporting.log_verdict import verdict_on_log
from rl_entry.reporting.over_seeds import figures_over_seeds
from rl_entry.reporting.summary_scores import is_estimate
from rl_entry.reporting.trend import TrainingCurve
from rl_entry.reporting.verdict import verdict_of
from rl_entry.training.budget import Counters

if TYPE_CHECKING:
    from rl_entry.estimation.final_estimate import FinalEstimate
    from rl_entry.training.state import TrainingState


def summary_of(
    stop_reason: str | None,
    state: "TrainingState | None" = None,
    final: "FinalScore | FinalEstimate | None" = None,
    resumed_from: int = 0,
) -> dict[str, Any]:
    """What a job has trained and scored, if anything. With no `stop_reason`, it was interrupted."""
    signal = stopping.requested()
    summary = {
        "status": "completed" if stop_reason else "interrupted",
        "stop_reason": stop_reason or (signal.name if signal else "SIGINT"),
        **asdict(state.counters if state else Counters()),
        "resumed_from_env_steps": resumed_from,
        "evaluation": {"return_mean": None, "episodes": 0},
        "policies": {},
        "baselines": {},
        "exported": None,
        **(final.to_json() if final else {}),
    }
    if state is None:
        return summary
    exported = state.selected()
    return summary | {
        "exported": {
            "iteration": exported.iteration,
            "env_steps": exported.env_steps,
            "actions": "drawn" if exported.drawing else "fixed",
        },
        "periodic_evaluation": {
            "simulator_steps": state.evaluation_steps,
            "episodes_crashed": state.evaluation_crashes,
        },
        **(
            {
                "imitation": {
                    "rule": state.stored(RULE),
                    **state.copying.to_summary(state.counters.env_steps),
                }
            }
            if state.copying
            else {}
        ),
        "simulators_busy": None if state.log else state.simulators.share,
        **({"log": {"rows": state.log.rows, "episodes": state.log.episodes}} if state.log else {}),
        "restarts_at_env_steps": state.restarts,
        "seconds_spent": {name: round(seconds, 3) for name, seconds in state.seconds_spent.items()},
    }


def conclude(
    root: Root,
    summary: dict[str, Any],
    callbacks: Callbacks,
    final: "FinalScore | FinalEstimate | None" = None,
    state: "TrainingState | None" = None,
) -> None:
    """Add the verdict, write the summary and the report, and tell that the job has ended.

    The summary comes first, and a report that fails costs only the report.
    """
    curve = TrainingCurve.of(state) if state else TrainingCurve()
    if summary.get("over_repeats"):
        summary["over_repeats"] |= figures_over_seeds(summary)
    ended_by = state.ended_by_callback if state and summary["stop_reason"] == "callback" else None
    failures = list(
        dict.fromkeys([*(state.callback_failures if state else ()), *callbacks.failures])
    )
    if ended_by or failures:
        summary["callbacks"] = {"ended_training": ended_by, "failures": failures}
    played = final if isinstance(final, FinalScore) else None
    if is_estimate(summary["evaluation"]):
        verdict = verdict_on_log(summary)
    else:
        verdict = verdict_of(summary, played.setup.task.recipe if played else None, curve)
        verdict = leading_with_constraints(verdict, summary, curve.rows)
    summary |= verdict.to_json()
    is_good = verdict.is_model_good
    summary["diagnoses"] = (
        diagnoses(state, played, is_good=is_good) if state and not state.log else []
    )
    write_json(root.summary_file, summary)
    callbacks.emit(ArtefactWritten("summary", root.summary_file))
    was_filmed = False
    try:
        root.report_file.unlink(missing_ok=True)
        from rl_entry.reporting.report import write_report

        was_filmed = write_report(root, summary, verdict, curve.rows, played)
    except Exception as error:
        callbacks.notice(f"there is no report: {what_raised(error)}")
    else:
        callbacks.emit(ArtefactWritten("report", root.report_file))
    callbacks.emit(JobEnded(summary, was_filmed))
