"""How good a job's result is, in words that claim no more than its numbers show."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rl_entry.core.events import Row
from rl_entry.envs.recipe import Recipe
from rl_entry.evaluation.contenders import RANDOM
from rl_entry.evaluation.intervals import FEWEST_EPISODES

Tone = Literal["good", "plain", "unclear", "bad"]

FEWEST_TO_JUDGE = 10  # episodes behind "solved", and at each end of the training curve
STANDARD_ERRORS = 3.0  # a change in the training return must exceed this many to count
_WINDOW = 100  # the episodes that a row's return is the mean of


@dataclass(frozen=True)
class Verdict:
    """A headline, the sentences that support it, and the tone that colours it in the report."""

    tone: Tone
    headline: str
    reasons: Sequence[str]

    def __str__(self) -> str:
        return " ".join([f"{self.headline}.", *self.reasons])


def verdict_of(summary: Mapping[str, Any], rows: Sequence[Row], recipe: Recipe | None) -> Verdict:
    """Judge a job by its summary and its rows of metrics.

    The headline is about the baselines, since a curve that rises can still end below a simple rule.
    The environment's threshold, the training curve, and any search or seeds follow.
    """
    baselines = summary.get("baselines", {})
    tone, headline = _against_baselines(baselines) or _without_baselines(summary)
    worst_first = sorted(baselines, key=lambda name: _worst_first(baselines[name]))
    reasons = [_comparison(name, baselines[name], summary["evaluation"]) for name in worst_first]
    is_ahead = tone in ("good", "plain") and bool(baselines)
    if recipe and (judged := _against_threshold(summary, recipe)):
        is_solved, sentence = judged
        reasons.append(sentence)
        if is_ahead:
            headline += ", and solved" if is_solved else ", but not solved"
            tone = "good" if is_solved else "unclear"
    if tone == "plain" and is_ahead:
        reasons.append("Random play is a low bar: rl.evaluation.baselines adds rules of your own.")
    if rows:
        reasons.append(_trend(rows))
    if (exported := summary.get("exported")) and exported["iteration"] == 0:
        reasons.append("No trained policy scored above the starting model, so that is exported.")
    return Verdict(tone, headline, [*reasons, *_on_search(summary), *_on_repeats(summary)])


def number(value: float | None) -> str:
    """A number for people to read, or a dash for None."""
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.2f}".removesuffix(".00") if 1 <= abs(value) < 1e12 else f"{value + 0:.3g}"


def span(interval: Sequence[float] | None) -> str:
    """An interval as `low to high`."""
    return " to ".join(map(number, interval)) if interval else number(None)


def listed(names: Sequence[object]) -> str:
    """Names as `a, b and c`."""
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last


def training_change(before: Row, after: Row) -> float:
    """The change in the training return between two rows, or 0 if chance could explain it."""
    change: float = after["return_mean"] - before["return_mean"]
    noise = STANDARD_ERRORS * math.hypot(_standard_error(before), _standard_error(after))
    return change if abs(change) > noise else 0.0


def _display_name(name: str) -> str:
    return "random play" if name == RANDOM else name


def _worst_first(baseline: Mapping[str, Any]) -> tuple[int, float]:
    """A sort key that puts first the baseline that the model does least well against."""
    order = ("worse", "unclear", "better", None)
    return order.index(baseline["model_is"]), baseline["model_lead"] or 0


def _against_baselines(baselines: Mapping[str, Any]) -> tuple[Tone, str] | None:
    """The tone and headline that the model's worst comparison earns. None if it has none."""

    def where(outcome: str | None) -> list[str]:
        names = sorted(baselines, key=lambda name: name == RANDOM)
        return [_display_name(name) for name in names if baselines[name]["model_is"] == outcome]

    if worse := where("worse"):
        return "bad", f"Worse than {listed(worse)}"
    if unclear := where("unclear"):
        chance = baselines[RANDOM]
        is_chance = chance["model_is"] == "unclear" and chance["episodes"] >= FEWEST_EPISODES
        return "bad" if is_chance else "unclear", f"Cannot be told from {listed(unclear)}"
    if not (better := where("better")):
        return None
    if unplayed := where(None):
        return "unclear", f"Better than {listed(better)}, but not compared with {listed(unplayed)}"
    return "good" if len(better) > 1 else "plain", f"Better than {listed(better)}"


def _without_baselines(summary: Mapping[str, Any]) -> tuple[Tone, str]:
    """The tone and headline of a job whose model was compared with nothing."""
    if summary["evaluation"]["episodes"]:
        return "unclear", "Not compared with a baseline"
    if summary["iterations"]:
        return "unclear", "Not scored"
    if best := summary.get("search", {}).get("best"):
        return "plain", f"Trial {best['number']} is the best"
    return "unclear", "No result yet"


def _comparison(name: str, baseline: Mapping[str, Any], model: Mapping[str, Any]) -> str:
    """A sentence on how the model and one baseline scored on the same episodes."""
    if not (count := baseline["episodes"]):
        return f"No episode of {_display_name(name)} ended: {baseline['error']}."
    lead = baseline["model_lead"]
    episodes = f"{count} episodes" if count > 1 else "episode"
    scores = (
        f"On the same {episodes}, the model scores {number(baseline['return_mean'] + lead)} "
        f"and {_display_name(name)} {number(baseline['return_mean'])}"
    )
    if count < FEWEST_EPISODES:
        is_limited = count < model["episodes"]
        return f"{scores}, but it takes {FEWEST_EPISODES} to tell" + (
            "." if is_limited else " (rl.evaluation.final_episodes)."
        )
    interval = f"95% interval {span(baseline['model_lead_interval'])}"
    return f"{scores}: a difference of {number(lead)} ({interval})."


def _against_threshold(summary: Mapping[str, Any], recipe: Recipe) -> tuple[bool, str] | None:
    """Whether the model reaches the environment's reward threshold, and a sentence that says so.

    It is None where that cannot be told. In particular, a threshold only holds for the environment
    as it is registered.
    """
    spec, scores = recipe.spec, [policy["return_mean"] for policy in summary["policies"].values()]
    if spec is None or spec.reward_threshold is None or not scores or None in scores:
        return None
    is_changed = recipe.max_episode_steps not in (None, spec.max_episode_steps)
    if is_changed or recipe.config or recipe.wrappers:
        return None
    mark = f"the environment's threshold of {number(spec.reward_threshold)}"
    if min(scores) < spec.reward_threshold:
        return False, f"{'A policy' if scores[1:] else 'The model'} is below {mark}."
    if summary["evaluation"]["episodes"] < FEWEST_TO_JUDGE:
        return None  # a few lucky episodes solve nothing
    return True, f"Solved: {'every policy' if scores[1:] else 'the model'} reaches {mark}."


def _trend(rows: Sequence[Row]) -> str:
    """A sentence on how the training return changed from start to end."""
    first, last = next((row for row in rows if row["episodes"] >= FEWEST_TO_JUDGE), None), rows[-1]
    if first is None or last["episodes"] < first["episodes"] + FEWEST_TO_JUDGE:
        return f"Training was too short to show a trend: {last['episodes']:,} episodes."
    ends = f"from {number(first['return_mean'])} to {number(last['return_mean'])}"
    if change := training_change(first, last):
        return f"The training return {'rose' if change > 0 else 'fell'} {ends}."
    return f"The training return went {ends}, which chance could explain."


def _standard_error(row: Row) -> float:
    """Estimate the standard error of a row's mean return.

    A row has no standard deviation, but a quarter of the range comes near it.
    """
    spread: float = (row["return_max"] - row["return_min"]) / 4
    return spread / math.sqrt(min(row["episodes"], _WINDOW))


def _on_search(summary: Mapping[str, Any]) -> Iterator[str]:
    """A sentence on how clearly a search's winner won, if there was a search."""
    search = summary.get("search", {})
    if close := search.get("within_noise"):
        others = f"trial {close[0]}" if len(close) == 1 else f"trials {listed(close[:8])}"
        others = f"{len(close)} other trials" if len(close) > 8 else others
        yield f"The winner, trial {search['best']['number']}, is within noise of {others}."
    elif close is not None and len(search["trials"]) > 1:
        yield f"The winner, trial {search['best']['number']}, is clearly ahead on these episodes."


def _on_repeats(summary: Mapping[str, Any]) -> Iterator[str]:
    """Sentences on the mean over seeds and on those that failed, if there were several."""
    if overall := summary.get("over_repeats"):
        interval = overall["return_interval"]
        seeds = f"{overall['seeds']} seeds" if interval else "1 seed"
        spread = f" (95% interval {span(interval)})" if interval else ""
        yield (
            f"The mean over {seeds} is {number(overall['return_mean'])}{spread}. The model is "
            f"that of seed {overall['best_seed']}, which did best on other episodes."
        )
    if failed := [repeat["seed"] for repeat in summary.get("repeats", ()) if repeat["error"]]:
        yield f"Training failed with seed{'s' * (len(failed) > 1)} {listed(failed)}."
