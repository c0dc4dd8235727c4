"""The real sizes of rollouts, iterations and periods, once they are whole numbers of each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.algorithms.spec import Conflict
from rl_entry.config.plan import Draft, Plan, SetBy
from rl_entry.config.schema import Settings
from rl_entry.config.value_types import LARGEST_COUNT

ROLLOUT_EPISODES = "schedule.train_every_episodes"
EVALUATION_PERIODS = ("schedule.evaluate_every_env_steps", "schedule.evaluate_every_episodes")
# By a period in episodes: the one in steps that it takes the place of.
_IN_STEPS = {
    ROLLOUT_EPISODES: "schedule.train_every_env_steps",
    "schedule.evaluate_every_episodes": "schedule.evaluate_every_env_steps",
}


def _ceil_div(total: int, size: int) -> int:
    """How many parts of that size it takes to cover the total."""
    return -(-total // size)


@dataclass(frozen=True)
class Cadence:
    """How many steps or rollouts each of a job's periods really takes."""

    steps_per_env: int  # in one rollout
    rollout_steps: int
    rollouts_per_iteration: int
    iterations_per_evaluation: int
    target_sync_steps: int
    update_steps: int  # with replay: the env steps for which `updates_per_rollout` are taken
    episodes_per_env: int = 0  # in one rollout, if that is counted in episodes
    rollouts_ahead: int = 0  # that are collected while the learner works on an earlier one

    @property
    def iteration_steps(self) -> int:
        return self.rollout_steps * self.rollouts_per_iteration

    def updates_due(self, env_steps: int) -> range:
        """The env steps at which updates fell due, within the rollout that ended at these."""
        if self.update_steps == self.rollout_steps:
            return range(env_steps, env_steps + 1)
        due_before = max(env_steps - self.rollout_steps, 0) // self.update_steps
        return range((due_before + 1) * self.update_steps, env_steps + 1, self.update_steps)

    @classmethod
    def of(cls, settings: Settings, environments: int) -> Self:
        """For a job that trains on that many copies of its environment."""
        schedule = settings.schedule
        steps_per_env = _ceil_div(schedule.train_every_env_steps, environments)
        rollout = steps_per_env * environments
        rollouts = 1
        algorithm = ALGORITHMS[settings.algorithm.name]
        if algorithm.replays or algorithm.learns_from_log:
            rollouts = _ceil_div(schedule.iteration_env_steps, rollout)
        keeps_rate = getattr(settings.algorithm, "keep_update_rate", False)
        update = schedule.train_every_env_steps if keeps_rate else rollout
        lag_steps = getattr(settings.algorithm, "lag_steps", 0)
        return cls(
            steps_per_env=steps_per_env,
            rollout_steps=rollout,
            rollouts_per_iteration=rollouts,
            iterations_per_evaluation=_ceil_div(
                schedule.evaluate_every_env_steps, rollout * rollouts
            ),
            target_sync_steps=_ceil_div(schedule.target_sync_env_steps or update, update) * update,
            update_steps=update,
            episodes_per_env=_ceil_div(schedule.train_every_episodes or 0, environments),
            rollouts_ahead=_ceil_div(lag_steps, steps_per_env),
        )


def with_one_unit(plan: Draft) -> Draft:
    """Drop a preset's period in episodes, where the job gives that period in steps."""
    for episodes, steps in _IN_STEPS.items():
        is_given = plan.set_by(steps) in (SetBy.HYPERPARAMETER, SetBy.LINK)
        is_overruled = plan.settings.smoke_test or (is_given and not plan.set_by_job(episodes))
        if plan.values[episodes] and is_overruled:
            notice = f"{plan.described(steps)} takes the place of {plan.described(episodes)}."
            plan = plan.following(episodes, None, steps).with_notices(notice)
    return plan


def unit_conflicts(plan: Plan) -> Iterator[Conflict]:
    for episodes, steps in _IN_STEPS.items():
        if plan.values[episodes] and plan.set_by_job(steps):
            both = f"{plan.described(episodes)} and {plan.described(steps)}"
            yield (episodes, steps), f"{both} give one period twice; keep one"
    if plan.values[ROLLOUT_EPISODES] and plan.algorithm.replays:
        remedy = f"with replay a rollout is counted in steps; set rl.{_IN_STEPS[ROLLOUT_EPISODES]}"
        yield (ROLLOUT_EPISODES,), f"{plan.described(ROLLOUT_EPISODES)}: {remedy}"


def rounding_notices(plan: Plan, environments: int) -> Iterator[str]:
    """Tell of each period or budget whose real size is not the one that was asked for."""
    settings, cadence = plan.settings, Cadence.of(plan.settings, environments)
    rollout, iteration = cadence.rollout_steps, cadence.iteration_steps
    rounded = {"schedule.train_every_env_steps": (rollout, f"steps of {environments} environments")}
    if plan.algorithm.replays:
        rounded["schedule.target_sync_env_steps"] = (
            cadence.target_sync_steps,
            f"rollouts of {cadence.update_steps}",
        )
    if settings.evaluation.episodes:
        period = cadence.iterations_per_evaluation * iteration
        rounded["schedule.evaluate_every_env_steps"] = (period, f"iterations of {iteration}")
    if (budget := settings.stop.env_steps) is not None and budget < LARGEST_COUNT:
        rounded["stop.env_steps"] = (_ceil_div(budget, rollout) * rollout, f"rollouts of {rollout}")
    if settings.schedule.evaluate_every_episodes:
        rounded.pop("schedule.evaluate_every_env_steps", None)
    if settings.schedule.train_every_episodes:
        rounded = {}  # a rollout's length is not known
        if (real := cadence.episodes_per_env * environments) != plan.values[ROLLOUT_EPISODES]:
            why = f"as many for each of {environments} environments"
            yield f"{plan.described(ROLLOUT_EPISODES)} rounds up to {real} episodes: {why}."
    for path, (real, unit) in rounded.items():
        if plan.entries[path].value not in (None, real):
            yield f"{plan.described(path)} rounds up to {real} env steps, to fill {unit}."
