"""Signs in a job's curves and its model's play that it was held back, each with what to try."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import TYPE_CHECKING

from rl_entry.config.options import final_rules, scheduled_values, training_rules
from rl_entry.core.events import Row
from rl_entry.evaluation.action_values import ActionValue, action_values, saw_differences
from rl_entry.evaluation.compliance import figures_of
from rl_entry.evaluation.contenders import RANDOM
from rl_entry.evaluation.intervals import FEWEST_EPISODES, mean_of
from rl_entry.reporting.formatting import listed, number
from rl_entry.reporting.trend import TrainingCurve, clear_gain
from rl_entry.spaces.layout import Spaces
from rl_entry.training.budget import BOUNDS

if TYPE_CHECKING:
    from rl_entry.evaluation.final_score import FinalScore
    from rl_entry.training.state import TrainingState

FEWEST_ROWS = 8  # a shorter curve shows nothing
RISING_SHARE = 0.1  # a return still rises if the last quarter made this share of its gain
COLLAPSED_SHARE = 0.1  # noise has collapsed below this share of what it started at
LEAST_EXPLAINED = 0.05  # a value function with less explained variance is of no use
ONE_ACTION_SHARE = 0.99  # of the decisions, for an action that is taken everywhere
AT_BOUNDS_SHARE = 0.8  # of the decisions, for a value that sits at its bounds
FAR_BETTER_SHARE = 0.25  # of the way from random play to the training return
FAR_LONGER = 5  # times what the discount looks ahead
MOST_NAMED = 4  # values of an action, in a sentence


def diagnoses(
    state: "TrainingState", final: "FinalScore | None" = None, *, is_good: bool
) -> list[str]:
    """Say what may have held the job back, and which setting to try.

    For a good result, only a return that was still rising is reported. The other signs, such as
    little noise or actions at their bounds, are also those of a policy that is as good as it can
    be.
    """
    has_curves = len(state.history) >= FEWEST_ROWS
    found = list(_still_rising(state)) if has_curves else []
    if is_good:
        return found
    short_sighted: list[str] = []
    if final and final.model.episodes:
        found += [*_better_in_training(state, final), *_stuck_actions(state, final)]
        short_sighted += _short_sighted(state, final)
        found += short_sighted
    if has_curves:
        found += _noise_collapsed(state)
        found += _values_unexplained(state, is_short_sighted=bool(short_sighted))
    return found


def _better_in_training(state: "TrainingState", final: "FinalScore") -> Iterator[str]:
    """Name what differs, if the exported policy's training return was far above its score."""
    returns, exported = final.model.returns, state.selected().iteration
    end = sum(row["iteration"] <= exported for row in state.history)
    trained = TrainingCurve.of(state).level(end)
    # Against an opponent the score is one seat's, and the training return is that of all.
    if trained is None or len(returns) < FEWEST_EPISODES or final.setup.opponent:
        return
    chance = final.baselines.get(RANDOM, {}).get("return_mean") or 0.0
    scored = mean_of(returns)
    if clear_gain(scored, trained) > FAR_BETTER_SHARE * abs(trained.mean - chance):
        yield (
            f"The model is far better in training than in evaluation: {number(trained.mean)} "
            f"against {number(scored.mean)}. {_cause_of_gap(state, final, end)}"
        )


def _cause_of_gap(state: "TrainingState", final: "FinalScore", end: int) -> str:
    """What differs between the score and the first `end` rows of training, and what to try."""
    options = training_rules(state.stored_plan().settings)
    if any(path.startswith("evaluation.env_config.") for path in state.plan["settings"]):
        remedy = (
            "It is scored with rl.evaluation.env_config, which it never met. Have the environment "
            "vary those arguments in training."
        )
    elif any(
        path.startswith("evaluation.env_arguments") and state.stored(path) is not None
        for path in state.plan["settings"]
    ):
        remedy = "It trained with other arguments than those of rl.evaluation.env_arguments."
    elif final.setup.task.recipe.options != final_rules(options, {}):
        remedy = (
            "It is scored with rl.evaluation.options, which are not training's. If that is the "
            "cause, widen rl.env.options to cover them."
        )
    elif final.setup.action_repeat != state.stored("env.action_repeat"):
        remedy = "Try the same rl.evaluation.action_repeat as rl.env.action_repeat."
    elif figures := list(_more_careful(state.history[end - 1], final)):
        remedy = (
            f"It also keeps further inside the constraints: {listed(figures)}. The model was "
            "chosen by the constraints first, and may be more careful than they need. Try a "
            "larger budget, or a lower rl.schedule.evaluate_every_env_steps."
        )
    elif any(
        row.get("options", {}) != scheduled_values(options, 1.0)
        for row in state.history[max(end - 2, 0) : end]
    ):
        remedy = (
            "It is scored at the end of the curriculum, and those training episodes came before "
            "that. If that is the cause, have the schedule end sooner with `until`."
        )
    else:
        remedy = "If the environment walks through a table, training may only have met other rows."
        if not state.selected().drawing:
            remedy = (
                "It may need the noise that training adds to its actions, as when an observation "
                f"hides part of the state: try rl.env.frame_stack=4. {remedy}"
            )
    return remedy


def _more_careful(row: Row, final: "FinalScore") -> Iterator[str]:
    """Name each figure that the model keeps clearly further inside its bound than `row` shows."""
    infos = [episode.info for episode in final.model.episodes]
    for bound in final.setup.task.recipe.constraints:
        figures, trained = figures_of(bound.key, infos), row.get("info", {}).get(bound.key)
        if not figures or trained is None:
            continue
        scored = mean_of(figures)
        # A model that is outside the bound, or only just inside it, is not too careful.
        if bound.slack(scored.mean) - (scored.margin or 0.0) > max(bound.slack(trained), 0.0):
            yield f"{bound.key} is {number(scored.mean)} against {number(trained)} in training"


def _stuck_actions(state: "TrainingState", final: "FinalScore") -> Iterator[str]:
    """Tell of each policy that takes one action whatever it sees, or sits at its bounds."""
    episodes, policies = final.model.episodes, final.model.task.spaces
    for policy, spaces in policies.items():
        subject = f"The policy {policy}" if len(policies) > 1 else "The model"
        values = action_values(episodes, policy, spaces.action)
        at_bounds = [value for value in values if value.share_at_bounds >= AT_BOUNDS_SHARE]
        is_constant = all(value.share_at_median >= ONE_ACTION_SHARE for value in values)
        if values and is_constant and saw_differences(episodes):
            where = ", at its bounds" if at_bounds else ""
            yield (
                f"{subject} takes one action everywhere{where}: {_named_action(values)}. If it "
                "should depend on the observation, check that the observation holds what the "
                f"choice needs, and try {_more_learning(state)}."
            )
        elif at_bounds:
            names = [value.name for value in at_bounds[:MOST_NAMED]]
            names += [f"{more} more"] if (more := len(at_bounds[MOST_NAMED:])) else []
            share = fmean(value.share_at_bounds for value in at_bounds)
            yield (
                f"{subject}'s actions sit at their bounds: {listed(names)}, in {share:.0%} of "
                "decisions. If the best action lies beyond them, widen the action space. If it "
                f"lies between them, try {_more_learning(state)}."
            )


def _named_action(values: Sequence[ActionValue]) -> str:
    shown = ", ".join(number(value.median) for value in values[:MOST_NAMED])
    return f"[{shown}{', ...' * bool(values[MOST_NAMED:])}]" if values[1:] else shown


def _more_learning(state: "TrainingState") -> str:
    """What to try for a policy that ignores its observation."""
    remedies = []
    if not state.stored("env.normalize_observations"):
        remedies.append("rl.env.normalize_observations=true")
    if (bonus := state.stored("algorithm.entropy_coeff")) is not None:
        remedies.append(f"rl.algorithm.entropy_coeff={max(5 * bonus, 0.01):.3g}")
    return " or ".join([*remedies, "a larger budget"])


def _short_sighted(state: "TrainingState", final: "FinalScore") -> Iterator[str]:
    """Suggest a higher discount, if episodes are far longer than this one looks ahead.

    A discount of 0 is left alone, as it says that no action has a later effect.
    """
    gamma = state.stored("algorithm.gamma")
    steps = fmean(episode.simulator_steps for episode in final.model.episodes)
    decisions = steps / state.stored("env.action_repeat")
    if gamma and gamma < 1 and decisions >= FAR_LONGER * (horizon := round(1 / (1 - gamma), 6)):
        digits = math.ceil(math.log10(decisions))
        yield (
            f"Episodes last {decisions:,.0f} decisions, but a discount of {gamma:g} looks only "
            f"about {horizon:,.0f} ahead. If an action pays off later than that, try "
            f"rl.algorithm.gamma={round(1 - 1 / decisions, digits):.12g}."
        )


def _still_rising(state: "TrainingState") -> Iterator[str]:
    """Suggest twice the budget, if it ran out while the return was clearly rising."""
    rows, start = state.history, 3 * len(state.history) // 4
    limits = {name: state.stored(f"stop.{name}") or math.inf for name in BOUNDS}
    spent = [name for name, limit in limits.items() if getattr(state.counters, name) >= limit]
    if not (spent and (levels := TrainingCurve.of(state).change(start))):
        return
    before, last = levels
    gain = last.mean - min(_column(rows, "return_mean"))
    # The training return lags, and rises as the noise shrinks, so evaluation must agree.
    early, late = (_column(part, "evaluation_return_mean") for part in (rows[:start], rows[start:]))
    has_peaked = bool(early and late) and max(late) <= max(early)
    if clear_gain(before, last) > RISING_SHARE * gain and not has_peaked:
        yield (
            f"The return was still rising at the end: from {number(before.mean)} to "
            f"{number(last.mean)} in the last quarter of training. Try "
            f"rl.stop.{spent[0]}={2 * limits[spent[0]]:.12g}."
        )


def _noise_collapsed(state: "TrainingState") -> Iterator[str]:
    """Suggest an entropy bonus, if the entropy collapsed in the first third and stayed low."""
    rows = [row for row in state.history if row.get("entropy") is not None]
    if len(rows) < FEWEST_ROWS or state.stored("algorithm.entropy_coeff") is None:
        return
    if "log_std" in rows[0]:  # it follows a schedule, and is not learned
        return
    floor = _collapsed_entropy(list(state.spaces.values()), rows[0]["entropy"])
    third = len(rows) // 3
    collapse = next((row for row in rows[:third] if row["entropy"] < floor), None)
    if collapse and median(_column(rows[third:], "entropy")) < floor:
        bonus = max(5 * state.stored("algorithm.entropy_coeff"), 0.01)
        yield (
            f"The policy's noise collapsed early, by {collapse['env_steps']:,} env steps, so it "
            "stopped exploring. If a better policy exists, try "
            f"rl.algorithm.entropy_coeff={bonus:.3g} or a lower rl.algorithm.lr."
        )


def _collapsed_entropy(policies: Sequence[Spaces], first: float) -> float:
    """The entropy below which the noise counts as collapsed, given the first iteration's."""
    choices = fmean(sum(map(math.log, spaces.action.sizes)) for spaces in policies)
    if values := fmean(spaces.action.values for spaces in policies):
        # A normal distribution's entropy falls by log(k) where its noise becomes k times smaller.
        return first - choices + values * math.log(COLLAPSED_SHARE)
    # The start is a uniform choice, as the first update may have lowered the entropy already.
    # With a mask the number of legal options is unknown, so the first entropy has to do.
    return COLLAPSED_SHARE * (first if any(spaces.mask for spaces in policies) else choices)


def _values_unexplained(state: "TrainingState", *, is_short_sighted: bool) -> Iterator[str]:
    """Suggest a remedy, if the value function predicted nothing in the second half.

    A job that is told to try a higher discount is not also told to try a lower one.
    """
    explained = _column(state.history[len(state.history) // 2 :], "explained_variance")
    has_critic = state.stored("rllib.use_critic") is not False
    if not (explained and has_critic) or median(explained) >= LEAST_EXPLAINED:
        return
    scalings = ("env.normalize_rewards", "env.normalize_observations")
    remedy = "rl.env.frame_stack=4 if one observation shows too little"
    if not is_short_sighted:
        remedy = f"a lower rl.algorithm.gamma, or {remedy}"
    if unused := [f"rl.{path}=true" for path in scalings if not state.stored(path)]:
        remedy = " and ".join(unused)
    yield (
        "The value function explains nothing of the returns: its explained variance was "
        f"{median(explained):.2f} in the second half of training. Try {remedy}."
    )


def _column(rows: Sequence[Row], name: str) -> list[float]:
    return [row[name] for row in rows if row.get(name) is not None]
