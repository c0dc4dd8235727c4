"""Shrink a Plan until it runs in under a minute, through all the same code."""

from rl_entry.config.plan import Plan

EVALUATION_SECONDS = 8.0


def shrink(plan: Plan) -> Plan:
    lowered = []
    for path in plan.paths_where("smoke"):
        value, ceiling = plan.entries[path].value, plan.facts(path).smoke
        if value is None or value > ceiling:
            plan = plan.with_value(path, ceiling, "link", "smoke_test")
            lowered.append(f"{path} to {ceiling:g}")
    return plan.with_notices(
        f"This is a smoke test, which lowers {', '.join(lowered) or 'nothing'}."
    )
