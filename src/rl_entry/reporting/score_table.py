"""Scores as plain text."""

from collections.abc import Mapping
from typing import Any

from rl_entry.core.tables import aligned
from rl_entry.evaluation.score import Score

_COLUMNS = ("mean", "std", "min", "max", "stderr")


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


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
