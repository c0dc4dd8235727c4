"""What Tune runs for one training trial. One that fails reports why, and Tune carries on."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ray import tune
from ray.tune.utils import flatten_dict

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.task import Task
from rl_entry.jobs.sizing import fit_training
from rl_entry.platform.machine import this_machine
from rl_entry.policy.weights import Arrays
from rl_entry.preflight.environment import inspect_environment, recipe_for
from rl_entry.rllib.cluster import restore_home
from rl_entry.rllib.passthrough import inspect_passthrough
from rl_entry.search.reports import FAILURE, PARCEL, VALUE, Parcel
from rl_entry.search.space import SearchSpace
from rl_entry.training.resume import network_differences
from rl_entry.training.state import TrainingState
from rl_entry.training.trainer import Placement, Trainer

REPORT_SECONDS = 10.0
_INDEX_CYCLE = 64  # trials this far apart give their environments the same worker_index


@dataclass(frozen=True)
class Brief:
    """What all trials share."""

    space: SearchSpace
    task: Task
    rungs: list[float]  # the env steps at which ASHA judges a trial
    start_from: Mapping[str, Arrays] | None


def prepare_trial(brief: Brief, sampled: Mapping[str, Any], worker_index: int) -> tuple[Plan, Task]:
    if FAILURE in sampled:
        raise BadInput(sampled[FAILURE])
    plan, base = brief.space.plan_for(sampled), brief.task.recipe
    if brief.start_from and (differing := network_differences(plan, brief.space.plan)):
        raise BadInput(
            f"the sampled {differing[0]} does not fit the model that the search starts from"
        )
    plan, task = inspect_environment(plan, recipe_for(plan, base.root, like=base), worker_index)
    return fit_training(inspect_passthrough(plan, task), task, this_machine().memory), task


class TrainingTrial(tune.Trainable):
    def setup(self, config: dict[str, Any], brief: Brief) -> None:  # type: ignore[override]
        restore_home()
        self._brief = brief
        self._trainer: Trainer | None = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The next trial reuses this process, which saves it seconds of imports."""
        self.cleanup()
        self._sampled = new_config
        return True

    def cleanup(self) -> None:
        if self._trainer is not None:
            self._trainer.close()
        self._trainer = None

    def step(self) -> dict[str, Any]:
        try:
            return self._next_report(self._trainer or self._start())
        except JobFailure as failure:
            return {FAILURE: str(failure), "done": True}
        except Exception as error:
            return {FAILURE: what_raised(error), "done": True}

    def _next_report(self, trainer: Trainer) -> dict[str, Any]:
        state, started = trainer.state, time.monotonic()
        rung = min((r for r in self._brief.rungs if r > state.counters.env_steps), default=math.inf)
        while True:
            trainer.advance(evaluate_from_env_steps=rung)
            trainer.finish_evaluation()  # a trial has one CPU
            trainer.emit()
            is_news = (
                "evaluation_return_mean" in state.history[-1] or state.counters.env_steps >= rung
            )
            if is_news or trainer.stop_reason or time.monotonic() - started > REPORT_SECONDS:
                break
        value = _value(state, self._brief.space.search.metric)
        return {
            **state.history[-1],
            **({} if value is None else {VALUE: value}),
            "evaluation_return_mean": _value(state, "evaluation_return_mean"),
            "done": trainer.stop_reason is not None,
            "stop_reason": trainer.stop_reason,
            PARCEL: Parcel(replace(state, replay={})),
        }

    def _start(self) -> Trainer:
        # Each trial has one copy for training and one for evaluation.
        index = 2 * (int(self.trial_name.rpartition("_")[2]) % _INDEX_CYCLE)
        plan, task = prepare_trial(self._brief, self._sampled, index)
        state = TrainingState(plan.to_json(), task.policy_of, task.spaces)
        placement = Placement(first_worker_index=index)
        self._trainer = Trainer(
            plan, task, state, start_from=self._brief.start_from, placement=placement
        )
        return self._trainer


def _value(state: TrainingState, metric: str) -> float | None:
    """An evaluation's is that of the policy which the trial would export."""
    rows, key = state.history, metric.replace("info.", "info/", 1)
    if metric == "evaluation_return_mean" and state.selected() is state.best:
        return state.best_return
    if "evaluation_" in metric:
        rows = rows[: state.selected().iteration]
    values = (flatten_dict(row).get(key) for row in reversed(rows))
    return next((value for value in values if value is not None), None)
