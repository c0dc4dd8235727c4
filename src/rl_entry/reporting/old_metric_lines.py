"""The log lines that the old SDK's stock metric definitions match."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rl_entry.config.request import Request
from rl_entry.legacy.translation import is_old_name
from rl_entry.platform.inputs import Inputs
from rl_entry.reporting.reporter import Reporter

if TYPE_CHECKING:
    from rl_entry.evaluation.episodes import Score
    from rl_entry.training.trainer import Result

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


def old_reporters(request: Request, inputs: Inputs, *, is_old_launcher: bool) -> list[Reporter]:
    is_old = (
        is_old_launcher
        or inputs.text("sagemaker_estimator") == "RLEstimator"
        or any(is_old_name(override.name) for override in request.overrides)
    )
    return [OldMetrics(is_tuned=bool(inputs.text("_tuning_objective_metric")))] if is_old else []


class OldMetrics(Reporter):
    def __init__(self, *, is_tuned: bool) -> None:
        self._is_tuned = is_tuned
        self._row: Mapping[str, Any] = {"episodes": 0, "env_steps": 0, "iteration": 0}

    def iteration(self, result: "Result", share_done: float) -> None:
        row = self._row = result.row
        shown = result.episodes[-EPISODES_SHOWN:]
        for number, episode in enumerate(shown, start=row["episodes"] - len(shown) + 1):
            self._print_coach_line("Training", number, sum(episode.returns.values()))
        for value in result.evaluation.returns if result.evaluation else ():
            self._print_coach_line("Testing", row["episodes"], value)
        _print_ray_line(row)

    def scored(self, score: "Score") -> None:
        for value in score.returns:
            self._print_coach_line("Testing", self._row["episodes"], value)
        # The tuner ranks a job by its objective's last value, so that one is the saved model's.
        if self._is_tuned and score.return_mean is not None:
            self._print_coach_line(
                "Testing", self._row["episodes"], score.return_mean, "model/mean"
            )
            _print_ray_line(score.overall() | {"episodes": None})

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
