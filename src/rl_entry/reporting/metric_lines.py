"""The lines that CloudWatch and SageMaker's tuner read, and the regexes that read them."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rl_entry.core.events import PolicyScored

_PER_ITERATION = ("iteration", "env_steps", "seconds", "return_mean", "evaluation_return_mean")
METRICS = (*_PER_ITERATION, "final_return_mean")


def regex_for(metric: str) -> str:
    """The regex that finds a metric's value in the log, for a job's MetricDefinitions."""
    return rf"^metrics:.* {metric}=([-+.e0-9]+);"


def metric_line(values: Mapping[str, Any]) -> str:
    """Write values as `metrics: name=value; ...`, leaving out those that are None."""
    known = {name: value for name, value in values.items() if value is not None}
    shown = {
        name: f"{value:.8g}" if isinstance(value, float) else value for name, value in known.items()
    }
    return " ".join(["metrics:", *(f"{name}={value};" for name, value in shown.items())])


def iteration_line(row: Mapping[str, Any], seed: int | None = None) -> str:
    """The metric line of one iteration. A job with several seeds gives `seed`."""
    values = {"seed": seed} | {name: row.get(name) for name in _PER_ITERATION}
    if len(row["policies"]) > 1:
        values |= {
            f"return_mean/{policy}": figures["return_mean"]
            for policy, figures in row["policies"].items()
        }
    for section in ("options", "info", "evaluation_info"):
        values |= {f"{section}.{key}": value for key, value in row.get(section, {}).items()}
    return metric_line(values)


def final_line(score: PolicyScored) -> str:
    """The metric line of the exported model's score.

    It repeats the score as `evaluation_return_mean`, because the tuner ranks a job by the last
    value of its objective.
    """
    returns = dict.fromkeys(("evaluation_return_mean", "final_return_mean"), fmean(score.returns))
    return metric_line(
        returns | {f"evaluation_info.{key}": mean for key, mean in score.info.items()}
    )
