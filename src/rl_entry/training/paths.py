"""Choose between stock RLlib and the tuned path, whose folder may have been deleted."""

from importlib import import_module, util
from typing import Any

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput

_FAST_PPO = "rl_entry.training.fast_ppo"


def choose_path(plan: Plan) -> Plan:
    wanted = plan.settings.fast_path
    if wanted == "false":
        return plan
    if plan.settings.algorithm.name != "PPO":
        obstacles = [plan.described("algorithm.name")]
    elif util.find_spec(_FAST_PPO) is None:
        obstacles = ["PPO in this installation"]
    else:
        obstacles = list(import_module(_FAST_PPO).obstacles(plan))
    why = f"the fast path does not implement {' or '.join(obstacles)}"
    if wanted == "true":
        if obstacles:
            raise BadInput(f"{plan.described('fast_path')}, but {why}")
        return plan
    plan = plan.with_value("fast_path", "false" if obstacles else "true")
    if obstacles and plan.settings.algorithm.name == "PPO":
        return plan.with_notices(f"Stock RLlib trains this job, which is slower: {why}.")
    return plan


def fast_learner() -> Any:
    return import_module(f"{_FAST_PPO}.learner").FastLearner


def fast_runner() -> Any:
    return import_module(f"{_FAST_PPO}.runner").FastRunner
