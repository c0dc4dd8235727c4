"""What a verdict says of a job's constraints. It says that before anything else."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rl_entry.core.events import Row
from rl_entry.evaluation.compliance import bounds_in, finding_of
from rl_entry.evaluation.intervals import FEWEST_EPISODES
from rl_entry.reporting.formatting import listed
from rl_entry.reporting.verdict import Verdict, display_name

Result = Mapping[str, Any]  # one key's part of a summary's `constraints`

_VERBS = {"missed": "misses", "unclear": "is not shown to meet", "met": "meets"}
# A bound is out of reach if it had this many times the return's weight for this share of training.
_OVERRIDING_MULTIPLIER, _OVERRIDING_SHARE = 20.0, 0.5


def leading_with_constraints(
    verdict: Verdict, summary: Mapping[str, Any], rows: Sequence[Row] = ()
) -> Verdict:
    """The verdict, with each constraint's finding and interval at the head of its headline.

    `rows` are the metrics of the model's training.
    """
    results = summary.get("constraints")
    if not (results and summary["evaluation"]["episodes"]):
        return verdict
    finding = finding_of(summary)
    worst_first = sorted(results, key=lambda key: list(_VERBS).index(results[key]["finding"]))
    lead = "; ".join(_clause(key, results[key]) for key in worst_first).removeprefix("is ")
    headline = lead[0].upper() + lead[1:]
    if finding != "missed":  # a return that was earned outside the bounds is no headline
        headline += f". {verdict.headline}"
    notes = [note for key in worst_first for note in _on_result(key, summary, rows)]
    notes += [*_on_baselines(summary), *_on_seeds(summary), *_on_trials(summary)]
    has_doubt = finding == "unclear" or any(finding_of(seed) != "met" for seed in _seeds(summary))
    tone = "bad" if finding == "missed" else verdict.tone
    return replace(
        verdict,
        tone="unclear" if has_doubt and tone != "bad" else tone,
        headline=headline,
        notes=[*notes, *verdict.notes],
        is_model_good=verdict.is_model_good and finding == "met",
    )


def bound_text(key: str, result: Result) -> str:
    """A key's bounds, as `fill at least 0.9 and at most 0.95`."""
    sides = (str(bound).removeprefix(key) for bound in bounds_in(key, result))
    return key + " and".join(sides)


def measured(key: str, result: Result) -> str:
    """A result's mean and interval, with digits enough to tell each from the limits."""
    if result["mean"] is None:
        return "it was not measured"
    values = [result["mean"], *(result["interval"] or ())]
    compared = {*values, *(bound.limit for bound in bounds_in(key, result))}
    digits = max(4, *(len(f"{abs(value):.0f}") for value in values))
    while len({f"{value:.{digits}g}" for value in compared}) < len(compared):
        digits += 1
    mean, *ends = (f"{value:,.{digits}g}" for value in values)
    if ends:
        return f"{mean}, 95% interval {ends[0]} to {ends[1]}"
    return f"{mean} every time" if result["episodes"] > 1 else mean


def clauses(results: Mapping[str, Result]) -> str:
    """How a player stands, to follow its name: `meets fill at least 0.9 (0.93, ...)`."""
    return "; it ".join(_clause(key, result) for key, result in results.items())


def finding_sentence(score: Mapping[str, Any]) -> str:
    """A short sentence on a baseline or a seed, for the report. Empty without constraints."""
    if not (score.get("constraints") and score["episodes"]):
        return ""
    return f"It {_VERBS[finding_of(score)]} the constraints."


def decided_by_constraints(model: Mapping[str, Any], baseline: Mapping[str, Any]) -> str:
    """A sentence for a baseline against which constraints, and not returns, rank the model."""
    findings = finding_of(model), finding_of(baseline)
    if findings == ("met", "missed"):
        return "So the model, which meets the constraints, is better whatever their returns."
    if findings == ("missed", "met"):
        return "So the model, which misses the constraints, is worse whatever their returns."
    return ""


def _clause(key: str, result: Result) -> str:
    return f"{_VERBS[result['finding']]} {bound_text(key, result)} ({measured(key, result)})"


def _on_result(key: str, summary: Mapping[str, Any], rows: Sequence[Row]) -> Iterator[str]:
    """What one key's finding rests on, and what to do if it is not met."""
    result, played = summary["constraints"][key], summary["evaluation"]["episodes"]
    count = result["episodes"]
    if 0 < count < played:
        yield f"Only {count} of {played} episodes gave {key}, and its mean is of those."
    if result["is_met"] and not result["interval"]:
        yield f"{key} never varied, but an event in {3 / count:.1%} of episodes could be missed."
    elif result["finding"] == "unclear" and count:
        why = "its interval spans the bound" if count >= FEWEST_EPISODES else "these are too few"
        yield f"More episodes may settle {key}, as {why} (rl.evaluation.final_episodes)."
    elif result["finding"] == "missed" and rows:
        yield _why_missed(key, summary, rows)


def _why_missed(key: str, summary: Mapping[str, Any], rows: Sequence[Row]) -> str:
    """The likeliest cause of a missed bound, with what to try."""
    if summary.get("status") == "interrupted" or summary.get("stop_reason") == "callback":
        return f"Training was stopped too early to tell whether the bound on {key} can be met."
    result = summary["constraints"][key]
    bound = min(bounds_in(key, result), key=lambda bound: bound.slack(result["mean"]))
    able = [
        display_name(name)
        for name, baseline in summary["baselines"].items()
        if baseline["constraints"][key]["is_met"]
    ]
    if able:
        return f"The bound on {key} is within reach of {listed(able)}. Try a larger budget."
    late = rows[int(len(rows) * (1 - _OVERRIDING_SHARE)) :]
    if any(bound.slack(row["info"][key]) >= 0 for row in late if key in row.get("info", {})):
        return (
            f"Training's episodes met the bound on {key}, and the model's do not. Check what "
            "differs in evaluation, and try more rl.evaluation.episodes to choose the model."
        )
    # The iterations that copy a rule have no multipliers.
    if min(row.get("multipliers", {}).get(bound.name, 0) for row in late) < _OVERRIDING_MULTIPLIER:
        return f"Training ended before the bound on {key} had its full weight. Try a larger budget."
    seen = [
        row[part][key]
        for row in rows
        for part in ("info", "evaluation_info")
        if key in row.get(part, {})
    ]
    return (
        f"It seems that {bound} cannot be met: for the second half of training it far outweighed "
        f"the return, and the closest that any policy came is "
        f"{max([result['mean'], *seen], key=bound.slack):,.6g}. Loosen the bound, or if you know "
        "that it can be met, try a larger budget."
    )


def _on_baselines(summary: Mapping[str, Any]) -> Iterator[str]:
    for name, baseline in summary.get("baselines", {}).items():
        if baseline["episodes"]:
            yield f"The baseline {name} {clauses(baseline['constraints'])}."
            if ruling := decided_by_constraints(summary, baseline):
                yield ruling


def _seeds(summary: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [seed for seed in summary.get("repeats", ()) if seed["episodes"]]


def _on_seeds(summary: Mapping[str, Any]) -> Iterator[str]:
    if seeds := _seeds(summary):
        findings = [finding_of(seed) for seed in seeds]
        yield (
            f"Of {len(seeds)} seeds, the constraints are met by {findings.count('met')} and "
            f"missed by {findings.count('missed')}."
        )


def _on_trials(summary: Mapping[str, Any]) -> Iterator[str]:
    trials = summary.get("search", {}).get("trials", ())
    if outside := sum(bool(trial.get("shortfall")) for trial in trials):
        yield (
            f"{outside} of {len(trials)} trials ended outside the constraints, and are ranked by "
            "how close they came, after any inside them."
        )
