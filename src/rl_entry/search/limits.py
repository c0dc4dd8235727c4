"""The limits that Tune enforces: the time of the whole search, and the bounds of each trial."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from ray import tune


class Limits(tune.Stopper, tune.Callback):
    """Ends a trial at any of its bounds, and the search `seconds` after its first trial began.

    Tune's own `time_budget_s` also counts the wait for Ray's processes, so on a busy machine it
    can run out before any trial has run. Give this to Tune both as `stop` and as a callback.
    """

    def __init__(
        self,
        trial_bounds: Mapping[str, float],
        seconds: float,
        on_first_trial: Callable[[], None],
        *,
        trials_end_themselves: bool,
    ) -> None:
        self._trial_bounds, self._seconds = trial_bounds, seconds
        self._on_first_trial = on_first_trial
        self._trials_end_themselves = trials_end_themselves
        self._began_at = math.inf
        self._has_running_trial = False

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        if self._began_at == math.inf:
            self._on_first_trial()
            self._began_at = time.monotonic()

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._has_running_trial = any(trial.status == "RUNNING" for trial in trials)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Whether the trial that reported this result should end."""
        return any(result[key] >= bound for key, bound in self._trial_bounds.items())

    def stop_all(self) -> bool:
        """Whether the time is up. Trials that end themselves are left to hand in their models."""
        is_waiting = self._trials_end_themselves and self._has_running_trial
        return time.monotonic() - self._began_at >= self._seconds and not is_waiting
