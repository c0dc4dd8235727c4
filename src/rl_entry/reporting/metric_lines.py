"""The lines that CloudWatch and SageMaker's tuner read, and the regexes that read them."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rl_entry.core.events import PolicyScored

_PER_ITERATION = ("iteration", "env_steps", "seconds", "return_mean", "evaluation_return_mean")
METRICS = (*_PER_ITERATION, "final_return_mean")


def regex_for(metric: str) -> str:
    return rf"^metrics:.* {metric}=([-+.e0-9]+);"


def metric_line(values: Mapping[str, Any]) -> str:
    """A value that is not known yet is left out."""
    known = {name: value for name, value in values.items() if value is not None}
    shown = {name: f"{x:.8g}" if isinstance(x, float) else x for name, x in known.items()}
    return " ".join(["metrics:", *(f"{name}={value};" for name, value in shown.items())])


def iteration_line(row: Mapping[str, Any], seed: int | None = None) -> str:
    """Only a job with several seeds names them."""
    values = {"seed": seed} | {name: row.get(name) for name in _PER_ITERATION}
    if len(row["policies"]) > 1:
        values |= {f"return_mean/{p}": own["return_mean"] for p, own in row["policies"].items()}
    for section in ("info", "evaluation_info"):
        values |= {f"{section}.{key}": value for key, value in row.get(section, {}).items()}
    return metric_line(values)


def final_line(score: PolicyScored) -> str:
    """The tuner ranks a job by its objective's last value, so this one is the saved model's."""
    returns = dict.fromkeys(("evaluation_return_mean", "final_return_mean"), fmean(score.returns))
    return metric_line(returns | {f"evaluation_info.{key}": x for key, x in score.info.items()})
