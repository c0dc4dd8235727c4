"""The verdict on a model that is estimated from a log. Where the log cannot tell, it says so."""

from collections.abc import Iterator, Mapping
from typing import Any

from rl_entry.core.errors import shortened
from rl_entry.reporting.formatting import INTERVAL, listed, number, with_interval
from rl_entry.reporting.verdict import Tone, Verdict, display_name, on_callbacks, on_search


def verdict_on_log(summary: Mapping[str, Any]) -> Verdict:
    """Judge an estimate against the logging policy, and then the best constant action."""
    model, baselines = summary["evaluation"], summary["baselines"]
    notes = [*_on_method(model), *on_callbacks(summary), *on_search(summary), *_on_seeds(summary)]
    if doubts := model["estimate"]["cannot_tell"]:
        reasons = [f"{doubt[0].upper()}{doubt[1:]}." for doubt in doubts]
        remedy = (
            "So no gain is claimed. More rows, logged by a policy that sometimes tries other "
            "actions, would tell; so would a simulator (rl.env.id)."
        )
        headline = "The log cannot tell how good the model is"
        return Verdict("unclear", headline, [], [*reasons, remedy, *notes], is_model_good=False)
    tone, headline = _headline(baselines)
    comparisons = [_comparison(name, baseline, model) for name, baseline in baselines.items()]
    return Verdict(tone, headline, comparisons, notes, is_model_good=tone == "good")


def _headline(baselines: Mapping[str, Any]) -> tuple[Tone, str]:
    def where(outcome: str) -> str:
        names = [name for name, baseline in baselines.items() if baseline["model_is"] == outcome]
        return listed(list(map(display_name, names))) if names else ""

    better, worse, unclear = map(where, ("better", "worse", "unclear"))
    if worse:
        return "bad", f"Estimated to be worse than {worse}"
    if not baselines:
        return "unclear", "Not compared with a baseline"
    if baselines["logged"]["model_is"] != "better":
        return "unclear", f"Cannot be told from {unclear}"
    if unclear:
        return "plain", f"Estimated to be better than {better}, but cannot be told from {unclear}"
    return "good", f"Estimated to be better than {better}"


def _comparison(name: str, baseline: Mapping[str, Any], model: Mapping[str, Any]) -> str:
    subject, figures = display_name(name), baseline["estimate"]
    if "action" in figures:
        subject += f", {shortened(figures['action'])},"
    if baseline["model_is"] is None:
        return f"The log cannot tell what {subject} earns: {figures['cannot_tell'][0]}."
    estimate = with_interval(model["return_mean"], model["return_interval"], INTERVAL)
    lead = with_interval(baseline["model_lead"], baseline["model_lead_interval"], INTERVAL)
    unit = "an episode" if "horizon" in model["estimate"] else "a decision"
    if name == "logged":
        return (
            f"The model is estimated at {estimate} for {unit}, and {subject} earned "
            f"{number(baseline['return_mean'])}: a difference of {lead}."
        )
    earned = number(baseline["return_mean"])
    return f"Beside it, {subject} is estimated at {earned}: the model's lead is {lead}."


def _on_method(model: Mapping[str, Any]) -> Iterator[str]:
    figures = model["estimate"]
    yield (
        f"The method is {figures['method']}, on {figures['rows']:,} held-out rows with an "
        f"effective sample size of {model['effective_rows']:,.0f}."
    )
    if figures["probabilities"] == "fitted":
        yield (
            "The log has no probabilities (rl.data.probability), so they are fitted. That holds "
            "only if the observation shows all that the logged decisions depended on."
        )
    if figures["cannot_tell"]:
        return
    if (check := figures.get("importance_sampling")) is not None:
        yield f"Importance sampling, as a check, gives {number(check)}."
    elif "importance_sampling" in figures:
        yield "Too few episodes follow the model throughout for importance sampling to check that."
    if "horizon" in figures:
        yield (
            f"It is for at most {figures['horizon']:,} steps, the log's longest episode. Estimates "
            "over episodes are rough, so try the model on a small scale first."
        )


def _on_seeds(summary: Mapping[str, Any]) -> Iterator[str]:
    seeds = summary.get("repeats", ())
    if overall := summary.get("over_repeats"):
        yield (
            f"The model is that of seed {overall['best_seed']}, which did best of "
            f"{overall['seeds']} on the selection rows."
        )
        means = [seed["return_mean"] for seed in seeds if seed["return_mean"] is not None]
        if means and not summary["evaluation"]["estimate"]["cannot_tell"]:
            yield f"Their estimates go from {number(min(means))} to {number(max(means))}."
    if failed := [seed["seed"] for seed in seeds if seed["error"]]:
        yield f"Training failed with seed{'s' * (len(failed) > 1)} {listed(failed)}."
