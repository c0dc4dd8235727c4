"""What follows for a job's other settings when it starts from a rule."""

import math
from collections.abc import Iterator

from rl_entry.config.cadence import EVALUATION_PERIODS, Cadence
from rl_entry.config.plan import Draft, Plan, SetBy
from rl_entry.config.schema import Settings

RULE = "imitation.rule"
STARTING_MODEL = "model"  # as a rule: the model of a log, in the job's input channel
FEWEST_CHAMPION_EPISODES = 10  # on which a trained policy has to beat the copy
FEWEST_HANDOVER_UPDATES = 1500
MOST_AUTO_STEPS, AUTO_STEPS_WITHOUT_BUDGET = 20_480, 8192

_BASELINES, _NOISE = "evaluation.baselines", "imitation.noise"
_EPISODES = "evaluation.episodes"
_PERIOD_IN_STEPS, _PERIOD_IN_EPISODES = EVALUATION_PERIODS
_NEVER = 10**12  # env steps
# Presets explore as if nothing were known, which would throw the copy away.
_GENTLE_EXPLORATION = {
    "algorithm.epsilon_initial": 0.1,
    "algorithm.initial_alpha": 0.005,
    "model.log_std_final": None,
}


def with_rule(plan: Draft) -> Draft:
    """Make the rule a baseline, explore gently, and evaluate enough to protect its copy."""
    if plan.values[RULE] is None:
        return plan
    return _with_enough_evaluation(_with_gentle_exploration(_with_baseline(plan)))


def idle_without_rule(plan: Plan) -> Iterator[tuple[str, str]]:
    """The settings that have no effect in a job with no rule, each with the reason."""
    if plan.values[RULE] is None:
        for path in ("imitation.env_steps", _NOISE):
            yield path, f"there is no rl.{RULE}"


def copying_steps(settings: Settings, cadence: Cadence) -> int:
    """The env steps that go into copying the rule and warming up the critic."""
    if isinstance(asked := settings.imitation.env_steps, int):
        return asked
    stop = settings.stop
    budgets = stop.env_steps, stop.iterations and stop.iterations * cadence.iteration_steps
    budget = min(filter(None, budgets), default=4 * AUTO_STEPS_WITHOUT_BUDGET)
    # The copy has to play once itself, and with replay the critic has to begin to learn.
    before_learning = getattr(settings.algorithm, "num_steps_sampled_before_learning_starts", 0)
    fewest = max(2 * cadence.iteration_steps, 4 * before_learning)
    return int(max(min(budget // 4, MOST_AUTO_STEPS), min(fewest, budget // 2), 1))


def handover_steps(settings: Settings, cadence: Cadence, copied_steps: int) -> float:
    """The env steps over which the rule's loss fades: as many as copying took.

    With replay there may be more, since a Q-function needs many updates to rank actions well.
    """
    if updates := getattr(settings.algorithm, "updates_per_rollout", None):
        return float(max(copied_steps, FEWEST_HANDOVER_UPDATES * cadence.update_steps / updates))
    return copied_steps


def _with_baseline(plan: Draft) -> Draft:
    rule, baselines = plan.values[RULE], plan.settings.evaluation.baselines
    if rule in (*baselines.values(), STARTING_MODEL):
        return plan
    name = "rule"
    while name in baselines:
        name = f"imitated_{name}"
    return plan.following(f"{_BASELINES}.{name}", rule, RULE)


def _with_gentle_exploration(plan: Draft) -> Draft:
    for path, value in _GENTLE_EXPLORATION.items():
        if path in plan.entries and not plan.set_by_user(path) and plan.values[path] != value:
            plan = plan.following(path, value, RULE)
    has_noise = (
        plan.set_by_job("model.log_std_init") or plan.values.get("model.log_std_final") is not None
    )
    if has_noise and not plan.set_by_user(_NOISE):
        return plan.following(_NOISE, None, RULE)
    return plan


def _with_enough_evaluation(plan: Draft) -> Draft:
    """Play more episodes less often, where so few could let a worse policy pass for a better."""
    settings, episodes = plan.settings, plan.values[_EPISODES]
    if settings.export.select == "last":
        return plan.with_notices(
            f"With {plan.described('export.select')}, the export may be worse than the rule's copy."
        )
    if episodes >= FEWEST_CHAMPION_EPISODES or plan.set_by(_EPISODES) is SetBy.SMOKE_TEST:
        return plan
    how_often = "less often" if episodes else "only of that copy and of the last policy"
    plan = plan.with_notices(
        f"{plan.described(_EPISODES)} is too few to keep the export from being worse than the "
        f"rule's copy, so evaluations have {FEWEST_CHAMPION_EPISODES} episodes, and are "
        f"{how_often}. rl.export.select=last does without."
    )
    if settings.most_simulators == 1 and settings.resources.simulators == "auto":
        plan = plan.following("resources.simulators", 1, RULE)  # as no evaluation had implied
    period = _PERIOD_IN_EPISODES if plan.values[_PERIOD_IN_EPISODES] else _PERIOD_IN_STEPS
    longer = plan.values[period] * FEWEST_CHAMPION_EPISODES / episodes if episodes else _NEVER
    plan = plan.following(period, min(math.ceil(longer), _NEVER), RULE)
    return plan.following(_EPISODES, FEWEST_CHAMPION_EPISODES, RULE)
