"""What a job prints as it runs, and its last words."""

import shlex
import shutil
from collections.abc import Mapping
from typing import Any

from rl_entry.core import events
from rl_entry.core.errors import one_line
from rl_entry.core.notices import print_notice
from rl_entry.platform.folders import Root
from rl_entry.reporting.formatting import number
from rl_entry.reporting.metric_lines import final_line, metric_line
from rl_entry.reporting.progress import LiveProgress, LogProgress, is_watched
from rl_entry.reporting.score_table import verdict_for_terminal, wrapped
from rl_entry.reporting.summary_scores import is_estimate
from rl_entry.reporting.verdict import Verdict


class Console(events.Callback):
    """Prints a job's progress, metric lines and notices, and at its end the verdict."""

    def __init__(self, root: Root, *, with_metric_lines: bool = True) -> None:
        self._root, self._with_metric_lines = root, with_metric_lines
        self._progress: LiveProgress | LogProgress | None = None

    def on_iteration(self, event: events.IterationEnded) -> None:
        policies = list(event.row["policies"])
        if self._progress is None and is_watched():
            self._progress = LiveProgress(policies)
        elif self._progress is None:
            self._progress = LogProgress(policies, with_metric_lines=self._with_metric_lines)
        self._progress.add(event.row, event.share_done)

    def on_evaluation(self, event: events.PolicyScored) -> None:
        if event.is_final:
            self._close_progress()
            if event.returns and self._with_metric_lines:
                print(final_line(event), flush=True)

    def on_trial(self, event: events.TrialEnded) -> None:
        trial, value = event.trial["number"], event.trial["value"]
        if error := event.trial["error"]:
            print_notice(f"trial {trial} failed: {error}")
        values = {"trial": trial, "trial_value": value, "best_value": event.best_value}
        print(metric_line(values), flush=True)

    def on_repeat(self, event: events.RepeatEnded) -> None:
        print(metric_line({"seed": event.seed, "seed_return_mean": event.return_mean}), flush=True)

    def on_notice(self, event: events.NoticeGiven) -> None:
        print_notice(event.text)

    def on_end(self, event: events.JobEnded) -> None:
        self._close_progress()
        if (summary := event.summary) is not None:
            root = self._root
            lines = ["", *_outcome(summary), *_places(root, summary)]
            lines += _next_steps(root, summary, was_filmed=event.was_filmed)
            print("\n".join(map(one_line, lines)), flush=True)

    def _close_progress(self) -> None:
        if self._progress:
            self._progress.close()
        self._progress = None


def _outcome(summary: Mapping[str, Any]) -> list[str]:
    ending = "completed" if summary["status"] == "completed" else "was interrupted"
    work = ""
    if search := summary.get("search"):
        work = f" after {len(search['trials'])} trials and {search['seconds']:.1f} s"
    elif repeats := summary.get("repeats"):
        work = (
            f" after {sum(seed['env_steps'] for seed in repeats)} env steps of {len(repeats)} seeds"
        )
    elif summary["iterations"]:
        work = f" after {summary['env_steps']} env steps and {summary['seconds']:.1f} s of training"
    lines = [f"The job {ending} ({summary['stop_reason']}){work}."]
    diagnoses = [f"Diagnosis: {text}" for text in summary.get("diagnoses", ())]
    if is_watched():
        lines += ["", *verdict_for_terminal(Verdict(**summary["verdict_parts"]), summary), ""]
        return lines + [line for text in diagnoses for line in (*wrapped(text), "")]
    if (evaluation := summary["evaluation"])["episodes"] and not is_estimate(evaluation):
        error = evaluation["return_stderr"]
        basis = "1 episode" if evaluation["episodes"] == 1 else "replays of one path"
        if error is not None:
            basis = f"standard error {number(error)}, {evaluation['episodes']} episodes"
        lines.append(f"The exported model scores {evaluation['return_mean']:.2f} ({basis}).")
    return [*lines, f"Verdict: {summary['verdict']}", *diagnoses]


def _places(root: Root, summary: Mapping[str, Any]) -> list[str]:
    places = {"report": root.report_file}
    places |= {"model": root.model} if summary.get("exported") else {}
    places |= {"results": root.data}
    return [f"  {name:8} {place}" for name, place in places.items() if place.exists()]


def _next_steps(root: Root, summary: Mapping[str, Any], *, was_filmed: bool) -> list[str]:
    model, job, events = map(shlex.quote, map(str, (root.model, root.path, root.tensorboard)))
    lines, commands = [], []
    if summary["status"] == "interrupted" and (summary["iterations"] or "search" in summary):
        lines.append(f"To continue, run the same command with --root {job}")
    if summary.get("exported"):
        is_played = summary["evaluation"]["episodes"] and not is_estimate(summary["evaluation"])
        option = "--episodes 100" if is_played or "log" not in summary else "--data NEWER_LOG"
        option = "--gif policy.gif" if was_filmed else option
        commands += [f"rl-entry evaluate {model} {option}", f"rl-entry serve --root {job}"]
    if any(root.tensorboard.glob("events.*")):
        needs = "" if shutil.which("tensorboard") else "  # after: pip install tensorboard"
        commands.append(f"tensorboard --logdir {events}{needs}")
    return lines + (["Next:", *(f"  {command}" for command in commands)] if commands else [])
