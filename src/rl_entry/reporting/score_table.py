"""Scores and verdicts as plain text."""

import shutil
import textwrap
from collections.abc import Mapping
from typing import Any

from rl_entry.core.errors import one_line
from rl_entry.core.tables import aligned
from rl_entry.evaluation.score import Score
from rl_entry.reporting.formatting import number, span
from rl_entry.reporting.summary_scores import log_cannot_tell
from rl_entry.reporting.verdict import Verdict, display_name, hardest_first

_COLUMNS = ("mean", "std", "min", "max", "stderr")
_WIDEST_TEXT = 100


def score_table(score: Score, baselines: Mapping[str, Mapping[str, Any]]) -> str:
    """A table of returns, with a row for each policy and baseline.

    Each of `env.info_metrics` adds a column.
    """
    overall = score.overall()
    if score.task.is_multi_agent:
        named = [*score.by_policy().items(), ("all agents", overall)]
    else:
        named = [(policy, overall) for policy in score.task.spaces]
    keys = list(score.task.recipe.info_metrics)
    rows = [["return", *_COLUMNS, *(f"info.{key}" for key in keys)]]
    for name, figures in [*named, *baselines.items()]:
        returns = [_cell(figures[f"return_{column}"], ".2f") for column in _COLUMNS]
        info = [_cell(figures.get("info", {}).get(key), ".6g") for key in keys]
        rows.append([name, *returns, *info])
    return aligned(rows)


def verdict_for_terminal(verdict: Verdict, summary: Mapping[str, Any]) -> list[str]:
    """The lines of a verdict: its headline, a table of the baselines, and its notes."""
    lines = wrapped(f"Verdict: {verdict.headline}")
    model = summary["evaluation"]
    if model["episodes"] and not log_cannot_tell(model):
        baselines = summary["baselines"]
        rows = [
            ["", "return", "episodes", "model's lead", "95% interval", "model is"],
            ["model", _figure(model["return_mean"]), model["episodes"], "", "", ""],
            *(_row_of(name, baselines[name]) for name in hardest_first(baselines)),
        ]
        table = aligned([row if baselines else row[:3] for row in rows])
        lines += ["", *(f"  {line}" for line in table.splitlines()), ""]
        if model["info"]:
            lines += [*(f"  {line}" for line in _info_table(model).splitlines()), ""]
    return lines + [line for note in verdict.notes for line in wrapped(f"- {note}", "  ")]


def wrapped(text: str, margin: str = "") -> list[str]:
    """Break a text into lines that fit the terminal. Settings and paths stay whole."""
    return textwrap.wrap(
        one_line(text),
        min(shutil.get_terminal_size().columns, _WIDEST_TEXT),
        initial_indent=margin,
        subsequent_indent=margin + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def _info_table(model: Mapping[str, Any]) -> str:
    rows = [["the model's", "mean", "95% interval", "min", "max"]]
    for key, mean in model["info"].items():
        interval = model["info_interval"][key]
        ends = (number(model[end][key]) for end in ("info_min", "info_max"))
        rows.append([f"info.{key}", number(mean), span(interval) if interval else "-", *ends])
    return aligned(rows)


def _row_of(name: str, baseline: Mapping[str, Any]) -> list[Any]:
    interval = baseline["model_lead_interval"]
    return [
        display_name(name),
        _figure(baseline["return_mean"]),
        baseline["episodes"],
        _figure(baseline["model_lead"]),
        span(interval) if interval else "-",
        baseline["model_is"] or "not compared",
    ]


def _figure(value: float | None) -> str:
    return "-" if value is None else number(value)


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
