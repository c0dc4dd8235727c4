"""output/data/summary.json, and the last words of a job."""

import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rl_entry.files import write_json
from rl_entry.job import stopping
from rl_entry.job.folders import Root
from rl_entry.training.progress import Counters

if TYPE_CHECKING:
    from rl_entry.policy.scoring import Score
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


def write_early_stop(root: Root) -> None:
    """For a job that was stopped before it knew its settings."""
    if not (root.data / "summary.json").exists():
        write_json(root.data / "summary.json", bare_summary(None, Counters()))


def conclude(root: Root, summary: dict[str, Any]) -> None:
    write_json(root.data / "summary.json", summary)
    print("\n".join(_last_words(root, summary)), flush=True)


def _last_words(root: Root, summary: dict[str, Any]) -> list[str]:
    evaluation = summary["evaluation"]
    lines = [
        f"\nThe job {'completed' if summary['status'] == 'completed' else 'was interrupted'} "
        f"({summary['stop_reason']}) after {summary['env_steps']} env steps and "
        f"{summary['seconds']:.1f} s of training."
    ]
    if evaluation["episodes"]:
        lines.append(
            f"The exported model scores {evaluation['return_mean']:.2f} "
            f"(deviation {evaluation['return_std']:.2f}, {evaluation['episodes']} episodes)."
        )
    places = {"results": root.data}
    model, job = shlex.quote(str(root.model)), shlex.quote(str(root.path))
    commands = []
    if summary.get("exported"):
        places = {"model": root.model, **places}
        commands = [f"rl-entry evaluate {model} --gif policy.gif", f"rl-entry serve --root {job}"]
    lines += [f"  {name:8} {place}" for name, place in places.items()]
    if summary["status"] == "interrupted":
        lines.append(f"To continue, run the same command with --root {job}")
    return lines + (["Next:", *(f"  {command}" for command in commands)] if commands else [])
