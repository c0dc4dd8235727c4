"""The figures of a job with `repeats`, taken over its seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.evaluation.compliance import Finding, finding_of, outcome_under_constraints
from rl_entry.evaluation.intervals import (
    FEWEST_SEEDS,
    Estimate,
    Outcome,
    lead_over_seeds,
)
from rl_entry.evaluation.score import info_figures
from rl_entry.reporting.summary_scores import is_estimate, scored_seeds


def figures_over_seeds(summary: Mapping[str, Any]) -> dict[str, Any]:
    """What `over_repeats` holds besides the return: the user's figures, and the baselines."""
    seeds = scored_seeds(summary.get("repeats", ()))
    return {
        "seeds_failed": sum(bool(seed["error"]) for seed in summary.get("repeats", ())),
        **info_figures([seed.get("info", {}) for seed in seeds]),
        "baselines": {
            name: _against(baseline, seeds) | _as_far_as_the_log_tells(baseline)
            for name, baseline in summary.get("baselines", {}).items()
            if seeds and baseline["episodes"]
        },
    }


def _as_far_as_the_log_tells(baseline: Mapping[str, Any]) -> dict[str, Any]:
    """Withdraw the interval and the outcome against a baseline that is an estimate.

    Seeds share a log's rows and the bias of its estimates, so more of them prove nothing.
    """
    return {"lead_interval": None, "seeds_are": "unclear"} if is_estimate(baseline) else {}


def _against(baseline: Mapping[str, Any], seeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """How the seeds stand against one baseline: together, and each by itself."""
    lead = _lead([seed["returns"] for seed in seeds], baseline)
    by_return = lead.outcome(FEWEST_SEEDS) if len(seeds) >= FEWEST_SEEDS else "unclear"
    findings = set(map(finding_of, seeds))
    finding: Finding = findings.pop() if len(findings) == 1 else "unclear"
    return {
        "lead": lead.mean,
        "lead_interval": lead.interval,
        "seeds_are": outcome_under_constraints(by_return, finding, finding_of(baseline)),
        "seeds_below": [seed["seed"] for seed in seeds if _is_below(seed, baseline)],
    }


def _lead(returns_by_seed: Sequence[Sequence[float]], baseline: Mapping[str, Any]) -> Estimate:
    """The seeds' lead over a baseline: on the same episodes, unless its returns are a log's."""
    is_paired = not baseline.get("is_from_log")
    return lead_over_seeds(returns_by_seed, [baseline["returns"]], is_paired=is_paired)


def _is_below(seed: Mapping[str, Any], baseline: Mapping[str, Any]) -> bool:
    lead = _lead([seed["returns"]], baseline)
    by_return: Outcome = "worse" if lead.mean < 0 else "better"
    return outcome_under_constraints(by_return, finding_of(seed), finding_of(baseline)) == "worse"
