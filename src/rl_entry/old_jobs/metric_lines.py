"""The log lines that the old SDK's default metric definitions match."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from rl_entry.config.request import Request
from rl_entry.core.events import Callback, IterationEnded, PolicyScored, TrialEnded
from rl_entry.old_jobs.translation import is_old_name
from rl_entry.platform.inputs import Inputs

# Coach printed every episode, but one iteration here can end thousands.
EPISODES_SHOWN = 20

_RAY_NAMES = {
    "episode_reward_mean": "return_mean",
    "episode_reward_max": "return_max",
    "episode_reward_min": "return_min",
    "episode_len_mean": "episode_len_mean",
    "entropy": "entropy",
    "vf_loss": "vf_loss",
    "policy_loss": "policy_loss",
    "training_iteration": "iteration",
    "episodes_total": "episodes",
    "timesteps_total": "env_steps",
}


def is_old_job(request: Request, inputs: Inputs) -> bool:
    """Whether the job gives a hyperparameter by its old name, or came from RLEstimator."""
    has_old_name = any(is_old_name(override.name) for override in request.overrides)
    return has_old_name or inputs.text("sagemaker_estimator") == "RLEstimator"


class OldMetrics(Callback):
    """Prints a job's progress as Coach and as old Ray did, for the metrics that match those."""

    def __init__(self, *, is_tuned: bool) -> None:
        self._is_tuned = is_tuned
        self._row: Mapping[str, Any] = {"episodes": 0, "env_steps": 0, "iteration": 0}

    def on_iteration(self, event: IterationEnded) -> None:
        row = self._row = event.row
        shown = event.returns[-EPISODES_SHOWN:]
        for number, value in enumerate(shown, start=row["episodes"] - len(shown) + 1):
            self._print_coach_line("Training", number, value)
        _print_ray_line(row)

    def on_trial(self, event: TrialEnded) -> None:
        if event.history:
            row = self._row = event.history[-1]
            if row["return_mean"] is not None:
                name = f"trial_{event.trial['number']}/mean"
                self._print_coach_line("Training", row["episodes"], row["return_mean"], name)
            _print_ray_line(row)

    def on_evaluation(self, event: PolicyScored) -> None:
        for value in event.returns:
            self._print_coach_line("Testing", self._row["episodes"], value)
        # The tuner ranks a job by its objective's last value, so that one is the saved model's.
        if self._is_tuned and event.is_final and (returns := event.returns):
            self._print_coach_line("Testing", self._row["episodes"], fmean(returns), "model/mean")
            _print_ray_line(
                {
                    "return_mean": fmean(returns),
                    "return_max": max(returns),
                    "return_min": min(returns),
                }
            )

    def _print_coach_line(
        self, phase: str, episode: int, reward: float, name: str = "main_level/agent"
    ) -> None:
        print(
            f"{phase}> Name={name}, Worker=0, Episode={episode}, Total reward={reward:.8g}, "
            f"Steps={self._row['env_steps']}, Training iteration={self._row['iteration']}"
        )


def _print_ray_line(row: Mapping[str, Any]) -> None:
    known = {old: row[new] for old, new in _RAY_NAMES.items() if row.get(new) is not None}
    print("  ".join(f"{name}: {value:.12g}" for name, value in known.items()), flush=True)
