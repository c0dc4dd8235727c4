"""output/data/report.html: one file that opens offline."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.core.events import Row
from rl_entry.evaluation.animation import BRIEF, STOPPED, Animation, NoAnimation, Scene, record
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.reporting.metrics_file import read_rows
from rl_entry.reporting.pages import write_page
from rl_entry.reporting.report_charts import (
    Chart,
    Point,
    ScoreRow,
    Series,
    by_env_step,
    chart,
    on_one_scale,
    run_style,
)
from rl_entry.reporting.verdict import Verdict, number, span

MOST_CHARTS = 12  # of policies, and of info keys
MOST_TRIAL_ROWS = 50
_LEARNER = {
    "entropy": ("Entropy", "How much the policy explores. It should fall slowly."),
    "kl": ("KL", "How far one update moves the policy."),
    "clip_fraction": ("Clipped share", "The share of steps whose update PPO's clip held back."),
    "explained_variance": (
        "Explained variance",
        "How well the value function predicts returns: 1 is exact, and 0 is no use.",
    ),
    "loss": ("Loss", "Of the last gradient step in each iteration."),
}
_MODEL_IS = {"better": "is better", "worse": "is worse", "unclear": "cannot be told from it"}


def write_report(
    root: Root,
    summary: Mapping[str, Any],
    verdict: Verdict,
    rows: Sequence[Row],
    scene: Scene | None,
) -> None:
    plan = json.loads((root.data / "plan.json").read_bytes())
    values = {path: entry["value"] for path, entry in plan["settings"].items()}
    policies = list(summary["policies"]) if len(summary["policies"]) > 1 else []
    animation, no_animation = _animation(scene)
    keys = dict.fromkeys(
        key for own in (*rows, summary["evaluation"]) for key in own.get("info", {})
    )
    write_page(
        root.data / "report.html",
        "report",
        title=values.get("search.objective") or f"{values['algorithm.name']} on {values['env.id']}",
        notices=plan["notices"],
        entries=[
            (p, entry) for p, entry in plan["settings"].items() if _is_relevant(p, entry, values)
        ],
        values=values,
        summary=summary,
        verdict=verdict,
        curve=_curve(summary, rows, None),
        contenders=_contenders(summary),
        repeats=_repeats(root, summary) if "repeats" in summary else None,
        info_keys=list(keys),
        info_charts=list(
            filter(None, (_info_chart(rows, key) for key in list(keys)[:MOST_CHARTS]))
        ),
        learner_charts=_learner_charts(rows),
        policies=policies,
        policy_curves=[_curve(summary, rows, policy) for policy in policies[:MOST_CHARTS]],
        animation=animation,
        no_animation=no_animation,
        search=_search(summary["search"]) if "search" in summary else None,
    )


def _is_relevant(path: str, entry: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    """A search of the user's own function trains nothing, whatever its preset holds."""
    if not values.get("search.objective") or entry["source"] == "hyperparameter":
        return True
    return path.startswith(("seed", "search.", "resources.", "stop.iterations"))


def _animation(scene: Scene | None) -> tuple[Animation | None, str | None]:
    if scene is None:
        return None, None
    if stopping.requested():
        return None, STOPPED
    try:
        return record(scene, BRIEF, is_unwanted=stopping.requested), None
    except (NoAnimation, OSError) as error:
        return None, str(error)


def _curve(summary: Mapping[str, Any], rows: Sequence[Row], policy: str | None) -> Chart | None:
    if not rows:
        return None
    if policy:
        rows = [{"env_steps": row["env_steps"], **row["policies"][policy]} for row in rows]
    score = (summary["policies"][policy] if policy else summary["evaluation"])["return_mean"]
    exported = [] if score is None else [(summary["exported"]["env_steps"], score)]
    series = [
        Series("training", "training", by_env_step(rows, "return_mean")),
        Series("evaluation", "evaluation", by_env_step(rows, "evaluation_return_mean")),
        Series("exported model", "exported", exported),
    ]
    title = policy or ("Return, summed over agents" if len(summary["policies"]) > 1 else "Return")
    return chart(title, "env steps", series, summary["restarts_at_env_steps"])


def _info_chart(rows: Sequence[Row], key: str) -> Chart | None:
    series = [
        Series("training", "training", by_env_step(rows, key, "info")),
        Series("evaluation", "evaluation", by_env_step(rows, key, "evaluation_info")),
    ]
    return chart(f"info.{key}", "env steps", series)


def _learner_charts(rows: Sequence[Row]) -> list[tuple[Chart, str]]:
    charts = (
        (chart(title, "env steps", [Series("", "run3", by_env_step(rows, name))]), meaning)
        for name, (title, meaning) in _LEARNER.items()
    )
    return [(own, meaning) for own, meaning in charts if own]


def _contenders(summary: Mapping[str, Any]) -> list[ScoreRow]:
    if not summary["baselines"]:
        return []
    model = summary["evaluation"]["returns"]
    rows = [ScoreRow.of("exported model", "run2", model, is_marked=True)]
    for name, own in summary["baselines"].items():
        notes = [f"{own['episodes']} episodes: {own['error']}."] if own["error"] else []
        if own["model_is"]:
            lead = f"{number(own['model_lead'])} ({span(own['model_lead_interval'])})"
            notes.insert(0, f"The model {_MODEL_IS[own['model_is']]}: {lead}.")
        rows.append(ScoreRow.of(name, "run7", own["returns"], " ".join(notes)))
    return on_one_scale(rows)


def _repeats(root: Root, summary: Mapping[str, Any]) -> dict[str, Any]:
    rows, series, overall = [], [], summary["over_repeats"]
    for index, own in enumerate(summary["repeats"]):
        name, style = f"seed {own['seed']}", run_style(index)
        is_best = bool(overall) and own["seed"] == overall["best_seed"]
        note = f"Failed: {own['error']}" if own["error"] else "Exported." if is_best else ""
        rows.append(ScoreRow.of(name, style, own.get("returns", []), note, is_marked=is_best))
        history = read_rows(root.data / "repeats" / f"seed-{own['seed']}" / "metrics.jsonl")
        series.append(Series(name, style, by_env_step(history, "return_mean")))
    means = [own["return_mean"] for own in summary["repeats"] if own["return_mean"] is not None]
    rows.append(ScoreRow.of("mean", "run7", means, "Its 95% interval is over seeds, not episodes."))
    return {"standings": on_one_scale(rows), "chart": chart("Training return", "env steps", series)}


def _search(search: Mapping[str, Any]) -> dict[str, Any]:
    trials, sign = search["trials"], 1 if search["mode"] == "max" else -1
    valued = [trial for trial in trials if isinstance(trial["value"], int | float)]
    ends = sorted((trial["ended_at_seconds"], trial["value"]) for trial in valued)
    best_so_far: list[Point] = ends[:1]
    for seconds, value in ends:
        if sign * value > sign * (best := best_so_far[-1][1]):
            best_so_far += [(seconds, best), (seconds, value)]
    best_so_far += [(ends[-1][0], best_so_far[-1][1])] if ends else []
    series = [Series("best so far", "best", best_so_far), Series("trial", "trials", ends)]
    ranked = sorted(valued, key=lambda trial: -sign * trial["value"])
    ranked += [trial for trial in trials if not isinstance(trial["value"], int | float)]
    seconds_spent: Counter[str] = Counter()
    for trial in trials:
        status = "pruned" if trial["status"] == "cut" else trial["status"]
        seconds_spent[f"{status} trials"] += trial["seconds"]
    seconds_spent["start-up and waiting"] = max(search["seconds"] - _busy_seconds(trials), 0)
    return {
        **search,
        "chart": chart(search["metric"], "seconds into the search", series, from_zero=False),
        "shown": ranked[:MOST_TRIAL_ROWS],
        "names": list(dict.fromkeys(name for trial in ranked for name in trial["params"])),
        "seconds_spent": seconds_spent,
    }


def _busy_seconds(trials: Sequence[Mapping[str, Any]]) -> float:
    """The time in which at least one trial ran."""
    total, covered_from = 0.0, math.inf
    for trial in sorted(trials, key=lambda trial: -trial["ended_at_seconds"]):
        start, end = trial["ended_at_seconds"] - trial["seconds"], trial["ended_at_seconds"]
        total += max(min(end, covered_from) - start, 0)
        covered_from = min(start, covered_from)
    return total
