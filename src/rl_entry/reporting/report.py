"""output/data/report.html: one file that opens offline."""

import base64
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from rl_entry.core.events import Row
from rl_entry.core.files import write_atomically
from rl_entry.evaluation.animation import BRIEF, STOPPED, Animation, NoAnimation, Scene, record
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.reporting.report_charts import Chart, Point, Series, chart
from rl_entry.reporting.verdict import Verdict, number

MOST_POLICY_CHARTS = 12
MOST_TRIAL_ROWS = 50


def write_report(
    root: Root,
    summary: Mapping[str, Any],
    verdict: Verdict,
    rows: Sequence[Row],
    scene: Scene | None,
) -> None:
    plan = json.loads((root.data / "plan.json").read_bytes())
    values = {path: entry["value"] for path, entry in plan["settings"].items()}
    policies = list(summary["policies"]) if len(summary["policies"]) > 1 else []
    animation, no_animation = _animation(scene)
    page = _template().render(
        title=values.get("search.objective") or f"{values['algorithm.name']} on {values['env.id']}",
        notices=plan["notices"],
        entries=[
            (p, entry) for p, entry in plan["settings"].items() if _is_relevant(p, entry, values)
        ],
        values=values,
        summary=summary,
        verdict=verdict,
        curve=_curve(summary, rows, None),
        policies=policies,
        policy_curves=[_curve(summary, rows, policy) for policy in policies[:MOST_POLICY_CHARTS]],
        animation=animation,
        no_animation=no_animation,
        search=_search(summary["search"]) if "search" in summary else None,
    )
    write_atomically(root.data / "report.html", page.encode("utf-8", "backslashreplace"))


def _is_relevant(path: str, entry: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    """A search of the user's own function trains nothing, whatever its preset holds."""
    if not values.get("search.objective") or entry["source"] == "hyperparameter":
        return True
    return path.startswith(("seed", "search.", "resources.", "stop.iterations"))


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "number": number,
        "duration": _duration,
        "setting": _setting,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    source = resources.files("rl_entry.reporting") / "report.html.jinja"
    return environment.from_string(source.read_text("utf-8"))


def _animation(scene: Scene | None) -> tuple[Animation | None, str | None]:
    if scene is None:
        return None, None
    if stopping.requested():
        return None, STOPPED
    try:
        return record(scene, BRIEF, is_unwanted=stopping.requested), None
    except (NoAnimation, OSError) as error:
        return None, str(error)


def _curve(summary: Mapping[str, Any], rows: Sequence[Row], policy: str | None) -> Chart | None:
    def points(name: str) -> list[Point]:
        owns = ((row["env_steps"], row["policies"][policy] if policy else row) for row in rows)
        return [(steps, own[name]) for steps, own in owns if own.get(name) is not None]

    if not rows:
        return None
    score = (summary["policies"][policy] if policy else summary["evaluation"])["return_mean"]
    exported = [] if score is None else [(summary["exported"]["env_steps"], score)]
    series = [
        Series("training", "training", points("return_mean")),
        Series("evaluation", "evaluation", points("evaluation_return_mean")),
        Series("exported model", "exported", exported),
    ]
    title = policy or ("Return, summed over agents" if len(summary["policies"]) > 1 else "Return")
    return chart(title, "env steps", series, summary["restarts_at_env_steps"])


def _search(search: Mapping[str, Any]) -> dict[str, Any]:
    trials, sign = search["trials"], 1 if search["mode"] == "max" else -1
    valued = [trial for trial in trials if isinstance(trial["value"], int | float)]
    ends = sorted((trial["ended_at_seconds"], trial["value"]) for trial in valued)
    best_so_far: list[Point] = ends[:1]
    for seconds, value in ends:
        if sign * value > sign * (best := best_so_far[-1][1]):
            best_so_far += [(seconds, best), (seconds, value)]
    best_so_far += [(ends[-1][0], best_so_far[-1][1])] if ends else []
    series = [Series("best so far", "best", best_so_far), Series("trial", "trials", ends)]
    ranked = sorted(valued, key=lambda trial: -sign * trial["value"])
    ranked += [trial for trial in trials if not isinstance(trial["value"], int | float)]
    seconds_spent: Counter[str] = Counter()
    for trial in trials:
        seconds_spent[f"{trial['status']} trials"] += trial["seconds"]
    seconds_spent["start-up and waiting"] = max(search["seconds"] - _busy_seconds(trials), 0)
    return {
        **search,
        "chart": chart(search["metric"], "seconds into the search", series, from_zero=False),
        "shown": ranked[:MOST_TRIAL_ROWS],
        "names": list(dict.fromkeys(name for trial in ranked for name in trial["params"])),
        "seconds_spent": seconds_spent,
    }


def _busy_seconds(trials: Sequence[Mapping[str, Any]]) -> float:
    """The time in which at least one trial ran."""
    total, covered_from = 0.0, math.inf
    for trial in sorted(trials, key=lambda trial: -trial["ended_at_seconds"]):
        start, end = trial["ended_at_seconds"] - trial["seconds"], trial["ended_at_seconds"]
        total += max(min(end, covered_from) - start, 0)
        covered_from = min(start, covered_from)
    return total


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _setting(value: Any, digits: int = 12) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
