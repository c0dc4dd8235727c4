"""output/data/summary.json, and the last words of a job."""

import shlex
import shutil
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rl_entry.core.errors import one_line
from rl_entry.core.files import write_json
from rl_entry.envs.faults import what_raised
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.training.schedules import Counters

if TYPE_CHECKING:
    from rl_entry.evaluation.animation import Scene
    from rl_entry.evaluation.episodes import Score
    from rl_entry.training.state import TrainingState


def bare_summary(
    stop_reason: str | None, counters: Counters, resumed_from: int = 0
) -> dict[str, Any]:
    signal = stopping.requested()
    return {
        "status": "completed" if stop_reason else "interrupted",
        "stop_reason": stop_reason or (signal.name if signal else "SIGINT"),
        **asdict(counters),
        "resumed_from_env_steps": resumed_from,
        "evaluation": {"return_mean": None, "episodes": 0},
        "policies": {},
    }


def summary_of(
    state: "TrainingState", score: "Score", stop_reason: str | None, resumed_from: int
) -> dict[str, Any]:
    exported = state.selected()
    return bare_summary(stop_reason, state.counters, resumed_from) | {
        "evaluation": score.overall(),
        "policies": score.by_policy(),
        "exported": {"iteration": exported.iteration, "env_steps": exported.env_steps}
        if state.latest
        else None,
        "restarts_at_env_steps": state.restarts,
        "seconds_spent": {name: round(seconds, 3) for name, seconds in state.seconds_spent.items()},
    }


def conclude(root: Root, summary: dict[str, Any], scene: "Scene | None" = None) -> None:
    """The summary comes first, and a report that fails costs only the report."""
    write_json(root.data / "summary.json", summary)
    try:
        (root.data / "report.html").unlink(missing_ok=True)
        from rl_entry.reporting.report import write_report

        write_report(root, summary, scene)
    except Exception as error:
        print(f"notice: there is no report: {what_raised(error)}")
    lines = ["", *_outcome(summary), *_places(root, summary), *_next_steps(root, summary)]
    print("\n".join(map(one_line, lines)), flush=True)


def _outcome(summary: dict[str, Any]) -> list[str]:
    ending = "completed" if summary["status"] == "completed" else "was interrupted"
    work = ""
    if search := summary.get("search"):
        work = f" after {len(search['trials'])} trials and {search['seconds']:.1f} s"
    elif summary["iterations"]:
        work = f" after {summary['env_steps']} env steps and {summary['seconds']:.1f} s of training"
    lines = [f"The job {ending} ({summary['stop_reason']}){work}."]
    if (evaluation := summary["evaluation"])["episodes"]:
        lines.append(
            f"The exported model scores {evaluation['return_mean']:.2f} "
            f"(deviation {evaluation['return_std']:.2f}, {evaluation['episodes']} episodes)."
        )
    return lines


def _places(root: Root, summary: dict[str, Any]) -> list[str]:
    places = {"report": root.data / "report.html"}
    places |= {"model": root.model} if summary.get("exported") else {}
    places |= {"results": root.data}
    return [f"  {name:8} {place}" for name, place in places.items() if place.exists()]


def _next_steps(root: Root, summary: dict[str, Any]) -> list[str]:
    model, job, events = map(shlex.quote, map(str, (root.model, root.path, root.tensorboard)))
    lines, commands = [], []
    if summary["status"] == "interrupted" and (summary["iterations"] or "search" in summary):
        lines.append(f"To continue, run the same command with --root {job}")
    if summary.get("exported"):
        commands += [f"rl-entry evaluate {model} --gif policy.gif", f"rl-entry serve --root {job}"]
    if any(root.tensorboard.glob("events.*")):
        needs = "" if shutil.which("tensorboard") else "  # after: pip install tensorboard"
        commands.append(f"tensorboard --logdir {events}{needs}")
    return lines + (["Next:", *(f"  {command}" for command in commands)] if commands else [])
