"""The figures of a job with `repeats`, taken over its seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.evaluation.intervals import FEWEST_SEEDS, lead_over_seeds, paired_lead
from rl_entry.evaluation.score import info_figures


def figures_over_seeds(summary: Mapping[str, Any]) -> dict[str, Any]:
    """What `over_repeats` holds besides the return: the user's figures, and the baselines."""
    seeds = scored_seeds(summary)
    return {
        "seeds_failed": sum(bool(seed["error"]) for seed in summary.get("repeats", ())),
        **info_figures([seed.get("info", {}) for seed in seeds]),
        "baselines": {
            name: _against(baseline["returns"], seeds)
            for name, baseline in summary.get("baselines", {}).items()
            if seeds and baseline["episodes"]
        },
    }


def scored_seeds(summary: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [seed for seed in summary.get("repeats", ()) if seed.get("returns")]


def _against(baseline: Sequence[float], seeds: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """How the seeds stand against one baseline: together, and each by itself."""
    lead = lead_over_seeds([seed["returns"] for seed in seeds], [baseline])
    return {
        "lead": lead.mean,
        "lead_interval": lead.interval,
        "seeds_are": lead.outcome(FEWEST_SEEDS) if len(seeds) >= FEWEST_SEEDS else "unclear",
        "seeds_below": [
            seed["seed"] for seed in seeds if paired_lead(seed["returns"], baseline).mean < 0
        ],
    }
