"""A Plan for people to read."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.config.plan import Plan
from rl_entry.core.errors import one_line, shortened
from rl_entry.core.tables import aligned, duration
from rl_entry.platform.folders import Root


def plan_table(published: Mapping[str, Any]) -> str:
    """Every setting with its source, from what `plan --json` prints."""
    rows = [
        (f"  {path}", shortened(json.dumps(entry["value"])), entry["source"], entry["from"])
        for path, entry in published["settings"].items()
    ]
    rows.sort(key=lambda row: row[0].partition(".")[0] if "." in row[0] else "")
    # A long value would push every source far to the right, so those share a cell.
    table = aligned(
        (path, f"{value:26}  {source} {origin or ''}") for path, value, source, origin in rows
    )
    heading = f"preset {one_line(published['preset'])}"
    return "\n".join([heading, table, *_notices(published["notices"]), *forecast_lines(published)])


def forecast_lines(published: Mapping[str, Any]) -> list[str]:
    """How long the job should take, where that time goes, and what would shorten it."""
    if not (forecast := published.get("forecast")):
        return []
    parts = sorted(forecast["parts"].items(), key=lambda part: -part[1])
    listed = ", ".join(f"{activity} {duration(seconds)}" for activity, seconds in parts if seconds)
    return [
        f"forecast: about {duration(forecast['seconds'])} here ({listed}).",
        *(f"  {sentence}" for sentence in forecast["advice"]),
    ]


def plan_in_brief(plan: Plan, root: Root) -> str:
    """The first lines of a job's log: what it is, what it has set, and its notices."""
    settings = plan.settings
    subject = "a log" if plan.algorithm.learns_from_log else settings.env.id
    what = settings.search.objective or f"{settings.algorithm.name} on {subject}"
    lines = [
        f"{what}: preset {plan.preset}, seed {settings.seed}, root {root.path}",
        *(
            f"  {path} = {shortened(entry.value)}  (from {entry.origin})"
            for path, entry in plan.without_secrets().entries.items()
            if plan.set_by_job(path) and path != "seed"
        ),
    ]
    return "\n".join([*map(one_line, lines), *_notices(plan.notices)])


def _notices(notices: Sequence[str]) -> list[str]:
    return [f"notice: {one_line(notice)}" for notice in notices]
