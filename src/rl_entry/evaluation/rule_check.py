"""Try the user's rules before training, so that a mistake in one does not cost a job."""

import contextlib
from functools import partial

from rl_entry.config.plan import Plan
from rl_entry.core.errors import EnvironmentFault, Problems
from rl_entry.envs.task import Task
from rl_entry.evaluation.contenders import RANDOM, is_rule
from rl_entry.evaluation.episodes import EvaluationSetup, Player
from rl_entry.evaluation.rules import ABOVE_WRAPPERS, RuleFailure
from rl_entry.platform.worker import Worker

PATIENCE_SECONDS = 20.0  # a rule or a simulator that is slower is left to play later


def try_rules(plan: Plan, task: Task) -> Plan:
    """Let the opponent and each baseline take a few steps. Raises BadInput for those that fail."""
    if task.is_estimated:  # there is nothing to play
        return plan
    evaluation, problems = plan.settings.evaluation, Problems()
    setup = EvaluationSetup.of(task, plan.settings, "final")
    contenders = {"evaluation.opponent": RANDOM} if is_rule(setup.opponent) else {}
    contenders |= {
        f"evaluation.baselines.{name}": rule for name, rule in evaluation.baselines.items()
    }
    limit = min(evaluation.baseline_seconds or PATIENCE_SECONDS, PATIENCE_SECONDS, setup.timeout_s)
    hint = ""
    if setup.task.recipe.wrappers:
        hint = (
            ". A rule plays beneath rl.env.wrappers, unless it has the attribute "
            f"{ABOVE_WRAPPERS} = True"
        )
    for path, contender in contenders.items():
        path = "imitation.rule" if contender == plan.settings.imitation.rule else path
        try:
            # A crash may be the environment's, and later costs no more than an episode.
            with contextlib.suppress(EnvironmentFault), Worker(partial(Player, setup)) as worker:
                if worker.call("try_rule", contender, limit=limit, doing="the rule"):
                    plan = plan.with_notices(
                        f"The actions of rl.{path} are clipped to the action space, as the "
                        f"model's are{hint}."
                    )
        except RuleFailure as failure:
            problems.append(f"rl.{path}: {failure}{hint}")
            if contender == RANDOM:  # the opponent would fail against every baseline too
                break
    problems.raise_any()
    return plan
