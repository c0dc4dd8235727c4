"""How good a job's result is, in words that claim no more than its numbers show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from rl_entry.config.imitation import STARTING_MODEL
from rl_entry.config.options import in_words
from rl_entry.envs.recipe import Recipe
from rl_entry.evaluation.compliance import finding_of
from rl_entry.evaluation.contenders import RANDOM
from rl_entry.evaluation.intervals import FEWEST_EPISODES
from rl_entry.reporting.formatting import INTERVAL, listed, number, with_interval
from rl_entry.reporting.summary_scores import is_one_path
from rl_entry.reporting.trend import FEWEST_TO_JUDGE, TrainingCurve, clear_gain

Tone = Literal["good", "plain", "unclear", "bad"]

_DISPLAY_NAMES = {
    RANDOM: "random play",
    "logged": "the logging policy",
    "best_constant": "the best constant action",
}


@dataclass(frozen=True)
class Verdict:
    """A headline, the sentences that support it, and the tone that colours it in the report."""

    tone: Tone
    headline: str
    comparisons: Sequence[str]  # a sentence for each baseline; a table may stand in for them
    notes: Sequence[str]
    is_model_good: bool  # solved, or ahead of the user's rules, whatever doubt the headline adds

    def __str__(self) -> str:
        return " ".join([f"{self.headline}.", *self.comparisons, *self.notes])

    def to_json(self) -> dict[str, Any]:
        """Its part of summary.json."""
        return {"verdict": str(self), "verdict_parts": asdict(self)}


def verdict_of(
    summary: Mapping[str, Any], recipe: Recipe | None = None, curve: TrainingCurve | None = None
) -> Verdict:
    """Judge a job by its summary, its environment and its training curve.

    The headline is about the baselines, since a curve that rises can still end below a simple rule.
    The environment's threshold, the training curve, and any search or seeds follow.
    """
    baselines, model = summary.get("baselines", {}), summary["evaluation"]
    tone, headline = _against_baselines(baselines) or _without_baselines(summary)
    comparisons = [_comparison(name, baselines[name], model) for name in hardest_first(baselines)]
    notes = list(_on_paths(model))
    is_ahead = tone in ("good", "plain") and bool(baselines)
    is_low_bar = is_ahead and tone == "plain"
    if recipe and (judged := _against_threshold(summary, recipe)):
        is_solved, sentence = judged
        notes.append(sentence)
        if is_ahead:
            headline += ", and solved" if is_solved else ", but not solved"
            tone, is_low_bar = "good" if is_solved else "unclear", False
    is_model_good = tone == "good"
    if is_ahead and (doubts := list(_doubts(summary))):
        tone, headline = "unclear", f"{headline} ({'; '.join(doubts)})"
    if is_low_bar:
        notes.append("Random play is a low bar: rl.evaluation.baselines adds rules of your own.")
    notes += recipe.sentences() if recipe else []
    if options := model.get("options"):
        notes.append(f"Scores are with the options {in_words(options)}.")
    if curve and curve.rows and not summary.get("log"):
        notes.append(_trend(curve))
    if (exported := summary.get("exported")) and exported["iteration"] == 0:
        notes.append("No trained policy scored above the starting model, so that is exported.")
    if exported and (imitation := summary.get("imitation")):
        notes += _on_imitation(imitation, exported["iteration"], summary["iterations"])
    if exported and exported.get("actions") == "drawn":
        notes.append("The model draws its actions, and was scored that way (rl.export.actions).")
    notes += on_callbacks(summary)
    if crashed := model.get("episodes_crashed"):
        played = crashed + model["episodes"]
        notes.append(
            f"The environment crashed in {crashed} of {played} episodes, which are left out."
        )
    notes += [*on_search(summary), *_on_repeats(summary)]
    return Verdict(tone, headline, comparisons, notes, is_model_good)


def _on_imitation(imitation: Mapping[str, Any], exported: int, last: int) -> Iterator[str]:
    """What became of a rule's copy. `exported` and `last` are iterations."""
    copied = "the starting model" if imitation.get("rule") == STARTING_MODEL else "the rule"
    if imitation["iteration"] in (None, last):
        yield f"The job ended while it copied {copied}, so it had no time to improve on it."
    elif imitation["iteration"] == exported:
        yield f"No later policy scored above {copied}'s copy, so that is exported."
    else:
        yield f"Its first {imitation['env_steps']:,} env steps went into copying {copied}."


def display_name(baseline: str) -> str:
    return _DISPLAY_NAMES.get(baseline, baseline)


def ranking_rule(summary: Mapping[str, Any]) -> str:
    """Words to follow a count of seeds below a baseline, where more than returns decide that."""
    return ", ranked by the constraints before the return" if summary.get("constraints") else ""


def hardest_first(baselines: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The baselines' names, starting with the one that the model does least well against."""
    order = ("worse", "unclear", "better", None)
    return sorted(
        baselines,
        key=lambda name: (
            order.index(baselines[name]["model_is"]),
            finding_of(baselines[name]) == "missed",
            baselines[name]["model_lead"] or 0,
        ),
    )


def _against_baselines(baselines: Mapping[str, Any]) -> tuple[Tone, str] | None:
    """The tone and headline that the model's worst comparison earns. None if it has none."""

    def where(outcome: str | None) -> list[str]:
        names = sorted(baselines, key=lambda name: name == RANDOM)
        return [display_name(name) for name in names if baselines[name]["model_is"] == outcome]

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
    if baseline.get("is_from_log"):
        lead = with_interval(baseline["model_lead"], baseline["model_lead_interval"], INTERVAL)
        return (
            f"The model scores {number(model['return_mean'])} on the simulator, and the log's "
            f"episodes earned {number(baseline['return_mean'])}: a difference of {lead}."
        )
    if not (count := baseline.get("episodes_compared", baseline["episodes"])):
        return f"No episode of {display_name(name)} ended: {baseline['error']}."
    lead = baseline["model_lead"]
    mean = baseline.get("return_mean_compared", baseline["return_mean"])
    episodes = f"{count} episodes" if count > 1 else "episode"
    scores = (
        f"On the same {episodes}, the model scores {number(mean + lead)} "
        f"and {display_name(name)} {number(mean)}"
    )
    if count < FEWEST_EPISODES:
        is_limited = count < model["episodes"]
        return f"{scores}, but it takes {FEWEST_EPISODES} to tell" + (
            "." if is_limited else " (rl.evaluation.final_episodes)."
        )
    if interval := baseline["model_lead_interval"]:
        return f"{scores}: a difference of {with_interval(lead, interval, INTERVAL)}."
    return f"{scores}: a difference of {number(lead)} every time."


def _on_paths(model: Mapping[str, Any]) -> Iterator[str]:
    """A sentence on how few different episodes there were, if most were replays."""
    paths, episodes = model.get("paths"), model["episodes"]
    if is_one_path(model):
        yield (
            f"All {episodes} of the model's episodes replay one path, so they are one sample: its "
            "score has no interval, and says nothing of other paths. If there are others, have "
            "reset() draw one from self.np_random."
        )
    elif paths and paths <= episodes / 2:
        yield (
            f"The model's {episodes} episodes took only {paths} different paths, so the intervals "
            "say nothing of any others."
        )


def _doubts(summary: Mapping[str, Any]) -> Iterator[str]:
    """What the headline must add when the exported model is ahead of every baseline."""
    if is_one_path(summary["evaluation"]):
        yield "on one path only"
    against = (summary.get("over_repeats") or {}).get("baselines", {})
    below = {seed for figures in against.values() for seed in figures["seeds_below"]}
    seeds = summary.get("repeats", ())
    if failed := sum(bool(seed["error"]) for seed in seeds):
        yield f"{failed} of {len(seeds)} seeds failed"
    if below:
        yield f"{len(below)} of {len(seeds)} seeds fell below a baseline"
    elif not failed and any(figures["seeds_are"] != "better" for figures in against.values()):
        yield f"unclear over {len(seeds)} seeds"


def _against_threshold(summary: Mapping[str, Any], recipe: Recipe) -> tuple[bool, str] | None:
    """Whether the model reaches the environment's reward threshold, and a sentence that says so.

    It is None where that cannot be told. In particular, a threshold only holds for the environment
    as it is registered.
    """
    spec, scores = recipe.spec, [policy["return_mean"] for policy in summary["policies"].values()]
    if spec is None or spec.reward_threshold is None or not scores or None in scores:
        return None
    is_changed = recipe.max_episode_steps not in (None, spec.max_episode_steps)
    if is_changed or recipe.config or recipe.wrappers or recipe.options:
        return None
    mark = f"the environment's threshold of {number(spec.reward_threshold)}"
    if min(scores) < spec.reward_threshold:
        return False, f"{'A policy' if scores[1:] else 'The model'} is below {mark}."
    if summary["evaluation"]["episodes"] < FEWEST_TO_JUDGE:
        return None  # a few lucky episodes solve nothing
    return True, f"Solved: {'every policy' if scores[1:] else 'the model'} reaches {mark}."


def _trend(curve: TrainingCurve) -> str:
    """A sentence on how the training return changed from start to end."""
    if (levels := curve.change()) is None:
        return f"Training was too short to show a trend: {curve.rows[-1]['episodes']:,} episodes."
    ends = f"from {number(levels[0].mean)} to {number(levels[1].mean)}"
    if curve.rows[0].get("options") != curve.rows[-1].get("options"):
        return f"The training return went {ends}, while the curriculum changed the problem."
    if gain := clear_gain(*levels):
        return f"The training return {'rose' if gain > 0 else 'fell'} {ends}."
    return f"The training return went {ends}, which chance could explain."


def on_callbacks(summary: Mapping[str, Any]) -> Iterator[str]:
    """Sentences on a callback that ended training, and on those that failed."""
    if hooks := summary.get("callbacks"):
        if ended_by := hooks["ended_training"]:
            yield f"The callback {ended_by} ended training."
        yield from (failure[0].upper() + failure[1:] for failure in hooks["failures"])


def on_search(summary: Mapping[str, Any]) -> Iterator[str]:
    """A sentence on how clearly a search's winner won, if there was a search."""
    search = summary.get("search", {})
    if close := search.get("within_noise"):
        others = f"trial {close[0]}" if len(close) == 1 else f"trials {listed(close[:8])}"
        others = f"{len(close)} other trials" if len(close) > 8 else others
        yield f"The winner, trial {search['best']['number']}, is within noise of {others}."
    elif close is not None and len(search["trials"]) > 1:
        yield f"The winner, trial {search['best']['number']}, is clearly ahead on these episodes."


def _on_repeats(summary: Mapping[str, Any]) -> Iterator[str]:
    """Sentences on several seeds: their mean, each baseline, and those that failed."""
    if overall := summary.get("over_repeats"):
        seeds = f"{overall['seeds']} seed{'s' * (overall['seeds'] > 1)}"
        mean = with_interval(overall["return_mean"], overall["return_interval"], INTERVAL)
        yield (
            f"The mean over {seeds} is {mean}. The model is that of seed {overall['best_seed']}, "
            "which did best on other episodes."
        )
        if against := sorted(overall["baselines"].items(), key=lambda item: item[1]["lead"]):
            name, closest = against[0]
            lead = with_interval(closest["lead"], closest["lead_interval"], INTERVAL)
            below = [
                f"{len(figures['seeds_below'])} of {seeds} fell below {display_name(name)}"
                for name, figures in against
                if figures["seeds_below"]
            ]
            counts = listed(below) if below else f"0 of {seeds} fell below a baseline"
            counts += ranking_rule(summary)
            yield f"Over seeds, the lead over {display_name(name)} is {lead}, and {counts}."
    if failed := [repeat["seed"] for repeat in summary.get("repeats", ()) if repeat["error"]]:
        yield (
            f"Training failed with seed{'s' * (len(failed) > 1)} {listed(failed)}. The means leave "
            f"out {len(failed)} of {len(summary['repeats'])} seeds for that."
        )
