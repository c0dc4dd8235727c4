"""output/data/report.html: one file that opens offline."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_entry.core.events import Row
from rl_entry.evaluation.animation import (
    FOR_THE_REPORT,
    STOPPED,
    Animation,
    NoAnimation,
    Scene,
    record,
)
from rl_entry.evaluation.compliance import bounds_in
from rl_entry.evaluation.final_score import FinalScore
from rl_entry.platform import stopping
from rl_entry.platform.folders import METRICS_FILE, Root
from rl_entry.reporting.behaviour import behaviour_of
from rl_entry.reporting.constraint_verdict import (
    bound_text,
    decided_by_constraints,
    finding_sentence,
    measured,
)
from rl_entry.reporting.formatting import with_interval
from rl_entry.reporting.metrics_file import read_rows
from rl_entry.reporting.pages import filled, write_page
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
from rl_entry.reporting.summary_scores import is_estimate, log_cannot_tell
from rl_entry.reporting.verdict import Verdict, display_name, hardest_first, ranking_rule

MOST_CHARTS = 12  # of policies, and of info keys
MOST_TRIAL_ROWS = 50
_LEARNER_CHARTS = {  # by column of metrics.jsonl: the chart's title, and how to read it
    "entropy": ("Entropy", "How much the policy explores. It should fall slowly."),
    "kl": ("KL", "How far one update moves the policy."),
    "clip_fraction": ("Clipped share", "The share of steps whose update PPO's clip held back."),
    "explained_variance": (
        "Explained variance",
        "How well the value function predicts returns: 1 is exact, and 0 is no use.",
    ),
    "loss": ("Loss", "Of the last gradient step in each iteration."),
    "critic_loss": ("Critic loss", "How far the critics are from their targets."),
    "actor_loss": ("Actor loss", "It falls as the policy finds actions that the critics value."),
    "q_mean": (
        "Mean Q value",
        "The discounted return that is expected. If it runs away from the real one, learning is "
        "diverging.",
    ),
    "td_error": ("TD error", "How far a Q value is from its target, on average."),
    "temperature": ("Temperature", "The weight of entropy, alpha. It falls as the policy settles."),
}
_MODEL_IS = {"better": "is better", "worse": "is worse", "unclear": "cannot be told from it"}


def write_report(
    root: Root,
    summary: Mapping[str, Any],
    verdict: Verdict,
    rows: Sequence[Row],
    final: FinalScore | None,
) -> bool:
    """Write report.html from a job's summary, its plan.json and its rows of metrics.

    `final` holds the episodes to chart and to film, if the model was scored. Returns whether an
    episode could be filmed.
    """
    plan = json.loads(root.plan_file.read_bytes())
    values = {path: entry["value"] for path, entry in plan["settings"].items()}
    policies = list(summary["policies"]) if len(summary["policies"]) > 1 else []
    animation, no_animation = _animation(final.scene if final else None)
    info_keys = dict.fromkeys(
        key for figures in (*rows, summary["evaluation"]) for key in figures.get("info", {})
    )
    is_of_log = "log" in summary or is_estimate(summary["evaluation"])
    subject = "a log" if is_of_log else values["env.id"]
    write_page(
        root.report_file,
        "report",
        title=values.get("search.objective") or f"{values['algorithm.name']} on {subject}",
        notices=plan["notices"],
        entries=[
            (path, entry)
            for path, entry in plan["settings"].items()
            if _is_relevant(path, entry, values)
        ],
        values=values,
        summary=summary,
        verdict=verdict,
        curve=_curve(summary, rows, None),
        constraints=_constraints(summary, rows),
        contenders=_contenders(summary),
        behaviour=behaviour_of(final) if final else None,
        repeats=_repeats(root, summary) if "repeats" in summary else None,
        info_keys=list(info_keys),
        info_charts=list(
            filter(None, (_info_chart(rows, key) for key in list(info_keys)[:MOST_CHARTS]))
        ),
        option_charts=[
            chart(name, "env steps", [Series("", "run3", by_env_step(rows, name, "options"))])
            for name in list(rows[-1].get("options", {}) if rows else ())[:MOST_CHARTS]
        ],
        learner_charts=_learner_charts(rows),
        policies=policies,
        policy_curves=[_curve(summary, rows, policy) for policy in policies[:MOST_CHARTS]],
        animation=animation,
        no_animation=no_animation,
        search=_search(summary["search"]) if "search" in summary else None,
    )
    return animation is not None


def result_in_brief(summary: Mapping[str, Any], rows: Sequence[Row], report: Path) -> str:
    """The verdict and the learning curve, as HTML for a notebook's cell."""
    return filled("result", summary=summary, curve=_curve(summary, rows, None), report=report)


def _is_relevant(path: str, entry: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    """Whether the report lists a setting.

    All are listed, except in a search of the user's own function. That trains nothing, so most of
    its preset has no effect.
    """
    if not values.get("search.objective") or entry["source"] == "hyperparameter":
        return True
    return path.startswith(("seed", "search.", "resources.", "stop.iterations"))


def _animation(scene: Scene | None) -> tuple[Animation | None, str | None]:
    """Film the scene. Returns the animation, or else the reason why there is none."""
    if scene is None:
        return None, None
    if stopping.requested():
        return None, STOPPED
    try:
        return record(scene, FOR_THE_REPORT, is_unwanted=stopping.requested), None
    except (NoAnimation, OSError) as error:
        return None, str(error)


def _curve(summary: Mapping[str, Any], rows: Sequence[Row], policy: str | None) -> Chart | None:
    """Chart the returns in training and evaluation, of one policy or else of the whole job."""
    if not rows:
        return None
    if policy:
        rows = [{"env_steps": row["env_steps"], **row["policies"][policy]} for row in rows]
    score = (summary["policies"][policy] if policy else summary["evaluation"])["return_mean"]
    exported = (
        []
        if score is None or log_cannot_tell(summary["evaluation"])
        else [(summary["exported"]["env_steps"], score)]
    )
    series = [
        Series("training", "training", by_env_step(rows, "return_mean")),
        Series("evaluation", "evaluation", by_env_step(rows, "evaluation_return_mean")),
        Series("exported model", "exported", exported),
    ]
    title = policy or ("Return, summed over agents" if len(summary["policies"]) > 1 else "Return")
    return chart(title, "env steps", series, summary["restarts_at_env_steps"])


def _info_chart(rows: Sequence[Row], key: str, limits: Sequence[Series] = ()) -> Chart | None:
    series = [
        Series("training", "training", by_env_step(rows, key, "info")),
        Series("evaluation", "evaluation", by_env_step(rows, key, "evaluation_info")),
    ]
    return chart(f"info.{key}", "env steps", [*series, *limits])


def _constraints(summary: Mapping[str, Any], rows: Sequence[Row]) -> list[dict[str, Any]]:
    """For each key with a bound: how each player stands, its curve, and its multipliers' curves."""
    players = [("exported model", summary["evaluation"])]
    players += [(display_name(name), score) for name, score in summary["baselines"].items()]
    players += [(f"seed {seed['seed']}", seed) for seed in summary.get("repeats", ())]
    sections = []
    for key, result in summary.get("constraints", {}).items():
        bounds, ends = bounds_in(key, result), [row["env_steps"] for row in (*rows[:1], *rows[-1:])]
        limits = [
            Series(str(bound), "run7", [(steps, bound.limit) for steps in ends]) for bound in bounds
        ]
        multipliers = [
            Series(str(bound), run_style(index), by_env_step(rows, bound.name, "multipliers"))
            for index, bound in enumerate(bounds)
        ]
        charts = _info_chart(rows, key, limits), chart("Multiplier", "env steps", multipliers)
        results = [
            (name, score["constraints"][key]) for name, score in players if score["episodes"]
        ]
        sections.append(
            {
                "title": bound_text(key, result),
                "players": [
                    (name, judged["finding"], measured(key, judged)) for name, judged in results
                ],
                "charts": list(filter(None, charts)),
            }
        )
    return sections


def _learner_charts(rows: Sequence[Row]) -> list[tuple[Chart, str]]:
    """A chart of each of the learner's figures that this algorithm has, with its explanation."""
    is_split = any("critic_loss" in row for row in rows)  # then their sum means nothing
    charts = (
        (chart(title, "env steps", [Series("", "run3", by_env_step(rows, name))]), meaning)
        for name, (title, meaning) in _LEARNER_CHARTS.items()
        if not (is_split and name == "loss")
    )
    return [(drawn, meaning) for drawn, meaning in charts if drawn]


def _contenders(summary: Mapping[str, Any]) -> list[ScoreRow]:
    """The exported model's score and each baseline's, on one scale."""
    if not summary["baselines"] or log_cannot_tell(summary["evaluation"]):
        return []
    rows = [ScoreRow.of_score("exported model", "run2", summary["evaluation"], is_marked=True)]
    for name in hardest_first(summary["baselines"]):
        baseline = summary["baselines"][name]
        if log_cannot_tell(baseline):
            continue
        notes = (
            [f"{baseline['episodes']} episodes: {baseline['error']}."] if baseline["error"] else []
        )
        if baseline["model_is"]:
            lead = with_interval(baseline["model_lead"], baseline["model_lead_interval"])
            if ruling := decided_by_constraints(summary, baseline):
                notes.insert(0, f"{ruling} The model's return minus this one is {lead}.")
            else:
                notes.insert(0, f"The model {_MODEL_IS[baseline['model_is']]}: {lead}.")
        note = " ".join([finding_sentence(baseline), *notes]).strip()
        rows.append(ScoreRow.of_score(display_name(name), "run7", baseline, note))
    return on_one_scale(rows)


def _repeats(root: Root, summary: Mapping[str, Any]) -> dict[str, Any]:
    """The section on several seeds: each one's score and curve, and their mean."""
    rows, series, overall = [], [], summary["over_repeats"]
    for index, repeat in enumerate(summary["repeats"]):
        name, style = f"seed {repeat['seed']}", run_style(index)
        is_best = bool(overall) and repeat["seed"] == overall["best_seed"]
        note = f"Failed: {repeat['error']}" if repeat["error"] else "Exported." if is_best else ""
        note = f"{note} {finding_sentence(repeat)}".strip()
        score = repeat if "returns" in repeat and not log_cannot_tell(repeat) else {"returns": []}
        rows.append(ScoreRow.of_score(name, style, score, note, is_marked=is_best))
        history = read_rows(root.data_of_seed(repeat["seed"]) / METRICS_FILE)
        series.append(Series(name, style, by_env_step(history, "return_mean")))
    if is_estimate(summary["evaluation"]):  # the seeds share one log's luck, so no mean is surer
        return {"standings": on_one_scale(rows), "chart": None}
    means = [
        repeat["return_mean"] for repeat in summary["repeats"] if repeat["return_mean"] is not None
    ]
    rows.append(ScoreRow.of("mean", "run7", means, "Its 95% interval is over seeds, not episodes."))
    for name, figures in (overall or {}).get("baselines", {}).items():
        baseline, below = summary["baselines"][name], len(figures["seeds_below"])
        note = f"{below} of {len(means)} seeds fell below it{ranking_rule(summary)}."
        note = f"{finding_sentence(baseline)} {note}".strip()
        rows.append(ScoreRow.of(display_name(name), "run7", baseline["returns"], note))
    return {"standings": on_one_scale(rows), "chart": chart("Training return", "env steps", series)}


def _search(search: Mapping[str, Any]) -> dict[str, Any]:
    """The section on a search: the best value over time, the best trials, and the time spent."""
    trials, sign = search["trials"], 1 if search["mode"] == "max" else -1
    valued = [trial for trial in trials if isinstance(trial["value"], int | float)]
    ends = sorted((trial["ended_at_seconds"], trial["value"]) for trial in valued)
    inside = sorted(
        (trial["ended_at_seconds"], trial["value"])
        for trial in valued
        if not trial.get("shortfall")
    )
    best_so_far: list[Point] = inside[:1]
    for seconds, value in inside:
        if sign * value > sign * (best := best_so_far[-1][1]):
            best_so_far += [(seconds, best), (seconds, value)]
    best_so_far += [(ends[-1][0], best_so_far[-1][1])] if inside else []
    series = [Series("best so far", "best", best_so_far), Series("trial", "trials", ends)]

    def rank(trial: Mapping[str, Any]) -> tuple[float, bool, float]:
        return trial.get("shortfall", 0), trial.get("is_tight", False), -sign * trial["value"]

    ranked = sorted(valued, key=rank)
    ranked += [trial for trial in trials if not isinstance(trial["value"], int | float)]
    seconds_spent: Counter[str] = Counter()
    for trial in trials:
        seconds_spent[f"{trial['status']} trials"] += trial["seconds"]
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
