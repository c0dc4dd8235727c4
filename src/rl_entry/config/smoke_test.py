"""Shrink a Plan until it runs in under a minute, through all the same code."""

from rl_entry.config.plan import Draft, Entry, SetBy

EVALUATION_SECONDS = 8.0
ROLLOUT_SECONDS = 5.0


def shrink(plan: Draft) -> Draft:
    lowered = []
    for path in plan.paths_where("smoke"):
        value, ceiling = plan.entries[path].value, plan.facts(path).smoke
        if value is None or value > ceiling:
            plan = plan.with_entry(path, Entry(ceiling, SetBy.SMOKE_TEST, "smoke_test"))
            lowered.append(f"{path} to {ceiling:g}")
    return plan.with_notices(
        f"This is a smoke test, which lowers {', '.join(lowered) or 'nothing'}."
    )
