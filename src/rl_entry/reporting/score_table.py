"""Scores as plain text."""

from collections.abc import Mapping
from typing import Any

from rl_entry.core.tables import aligned
from rl_entry.evaluation.score import Score

_COLUMNS = ("mean", "std", "min", "max", "stderr")


def score_table(score: Score, baselines: Mapping[str, Mapping[str, Any]]) -> str:
    """A row for each policy and baseline. The user's own figures are further columns."""
    overall = score.overall()
    if score.task.is_multi_agent:
        named = [*score.by_policy().items(), ("all agents", overall)]
    else:
        named = [(policy, overall) for policy in score.task.spaces]
    keys = list(score.task.recipe.info_metrics)
    rows = [["return", *_COLUMNS, *(f"info.{key}" for key in keys)]]
    for name, own in [*named, *baselines.items()]:
        returns = [own[f"return_{column}"] for column in _COLUMNS]
        figures = [own.get("info", {}).get(key) for key in keys]
        rows.append(
            [name, *(_cell(x, ".2f") for x in returns), *(_cell(x, ".6g") for x in figures)]
        )
    return aligned(rows)


def _cell(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
