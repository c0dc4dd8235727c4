"""Shrink a Plan until it runs in under a minute, through all the same code."""

from rl_entry.config.plan import Plan

EVALUATION_SECONDS = 8.0

_CEILINGS: dict[str, float] = {
    "stop.iterations": 2,
    "stop.seconds": 15.0,
    "schedule.train_every_env_steps": 256,
    "schedule.evaluate_every_env_steps": 256,
    "algorithm.minibatch_size": 64,
    "algorithm.num_epochs": 2,
    "algorithm.num_envs_per_env_runner": 2,
    "algorithm.num_steps_sampled_before_learning_starts": 64,
    "algorithm.updates_per_stage": 1,
    "evaluation.episodes": 1,
    "evaluation.final_episodes": 2,
    "search.trials": 2,
}


def shrink(plan: Plan) -> Plan:
    lowered = []
    for path, ceiling in _CEILINGS.items():
        entry = plan.entries.get(path)
        if entry is not None and (entry.value is None or entry.value > ceiling):
            plan = plan.with_value(path, ceiling, "link", "smoke_test")
            lowered.append(f"{path} to {ceiling:g}")
    return plan.with_notices(
        f"This is a smoke test, which lowers {', '.join(lowered) or 'nothing'}."
    )
