"""A Plan for people to read."""

import json

from rl_entry.config.plan import Plan
from rl_entry.core.errors import one_line, shortened
from rl_entry.platform.folders import Root


def plan_table(plan: Plan) -> str:
    rows = [
        (one_line(path), shortened(json.dumps(entry["value"])), entry["source"], entry["from"])
        for path, entry in plan.to_json()["settings"].items()
    ]
    rows.sort(key=lambda row: row[0].partition(".")[0] if "." in row[0] else "")
    width = max(len(path) for path, *_ in rows)
    lines = [
        f"  {path:{width}}  {value:26}  {source} {one_line(origin or '')}".rstrip()
        for path, value, source, origin in rows
    ]
    return "\n".join([f"preset {one_line(plan.preset)}", *lines, *_notices(plan)])


def plan_in_brief(plan: Plan, root: Root) -> str:
    settings = plan.settings
    what = settings.search.objective or f"{settings.algorithm.name} on {settings.env.id}"
    lines = [
        f"{what}: preset {plan.preset}, seed {settings.seed}, root {root.path}",
        *(
            f"  {path} = {shortened(entry.value)}  (from {entry.origin})"
            for path, entry in plan.entries.items()
            if entry.source == "hyperparameter" and path != "seed"
        ),
    ]
    return "\n".join([*map(one_line, lines), *_notices(plan)])


def _notices(plan: Plan) -> list[str]:
    return [f"notice: {one_line(notice)}" for notice in plan.notices]
