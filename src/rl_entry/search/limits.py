"""The limits that Tune enforces: the time of the whole search, and the bounds of each trial."""

import math
import time
from collections.abc import Mapping
from typing import Any

from ray import tune


class Limits(tune.Stopper, tune.Callback):
    """Ends a trial at any of its bounds, and the search `seconds` after its first trial began.

    Tune's own `time_budget_s` also counts the wait for Ray's processes, so on a busy machine it
    can run out before any trial has run. Give this to Tune both as `stop` and as a callback.
    """

    def __init__(self, trial_bounds: Mapping[str, float], seconds: float | None) -> None:
        self._trial_bounds, self._seconds = trial_bounds, seconds or math.inf
        self._deadline = math.inf

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._deadline = min(self._deadline, time.monotonic() + self._seconds)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Whether the trial that reported this result should end."""
        return any(result[key] >= bound for key, bound in self._trial_bounds.items())

    def stop_all(self) -> bool:
        return time.monotonic() >= self._deadline
