"""The logging policy as a baseline, where a simulator scores a model that learned from its log."""

from typing import Any

import numpy as np

from rl_entry.evaluation.intervals import unpaired_lead
from rl_entry.evaluation.score import Score, info_figures, statistics_of
from rl_entry.logs.log import Log
from rl_entry.logs.split import shuffled

MOST_EPISODES = 10_000  # of the log, which summary.json lists


def logged_baseline(log: Log, model: Score) -> dict[str, dict[str, Any]]:
    """Its part of summary.json's `baselines`. Single rows are no match for longer episodes."""
    if log.edges is None and any(episode.simulator_steps > 1 for episode in model.episodes):
        return {}
    returns = log.returns_of(np.sort(shuffled(log)[:MOST_EPISODES])).tolist()
    lead = unpaired_lead(model.returns, returns)
    figures = {
        **statistics_of(returns),
        "episodes": len(returns),
        "returns": returns,
        **info_figures([]),
        "model_lead": lead.mean,
        "model_lead_interval": lead.interval,
        "model_is": lead.outcome(),
        "is_from_log": True,
        "error": None,
    }
    return {"logged": figures}
