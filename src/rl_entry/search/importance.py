"""Which of a search's parameters mattered."""

import warnings
from collections.abc import Sequence

from rl_entry.search.records import Record, new_study

FEWEST_TRIALS = 6
MOST_TRIALS = 2000  # bounds the time that it takes


def importance_of(records: Sequence[Record], mode: str) -> dict[str, float]:
    """Shares that add up to 1, largest first. Empty where the trials cannot tell."""
    valued = [record for record in records if record.value is not None][:MOST_TRIALS]
    if len(valued) < FEWEST_TRIALS or len({record.value for record in valued}) < 2:
        return {}
    # This imports scikit-learn wherever that is installed, which would delay every search's start.
    from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    # It asks how the best trials differ from all. The usual tenth of a short search is one trial.
    evaluator = PedAnovaImportanceEvaluator(target_quantile=max(0.1, min(0.5, 4 / len(valued))))
    try:
        with warnings.catch_warnings(action="ignore"):
            shares = get_param_importances(new_study(mode, valued), evaluator=evaluator)
    except Exception:  # a search's results must not be lost over this
        return {}
    return {name: round(float(share), 4) for name, share in shares.items()}
