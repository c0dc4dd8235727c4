"""What Tune runs for one trial. A trial that fails reports why, and Tune carries on."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ray import tune
from ray.tune.utils import flatten_dict

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.envs.faults import what_raised
from rl_entry.envs.preflight import inspect_environment, recipe_for
from rl_entry.envs.recipe import import_user_callable, use_code_folders
from rl_entry.envs.task import Task
from rl_entry.jobs.sizing import fit_training
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.machine import this_machine
from rl_entry.policy.weights import Arrays
from rl_entry.rllib.cluster import restore_home
from rl_entry.rllib.passthrough import inspect_passthrough
from rl_entry.search.space import Space
from rl_entry.training.resume import check_same_network
from rl_entry.training.state import TrainingState

FAILURE = "_failure"  # in a config, sampling it failed; in a result, the trial did
VALUE = "_value"
PARCEL = "_parcel"
REPORT_SECONDS = 10.0


@dataclass
class Parcel:
    """A trial's model on its way to the head, with which the trial may share no disk.

    Tune keeps each trial's last result for good, so whoever takes the state empties the parcel.
    """

    state: TrainingState | None


@dataclass(frozen=True)
class Brief:
    """What all trials share."""

    space: Space
    task: Task
    rungs: list[float]  # the env steps at which ASHA judges a trial
    start_from: Mapping[str, Arrays] | None


def prepare_trial(space: Space, base: Task, sampled: Mapping[str, Any]) -> tuple[Plan, Task]:
    if FAILURE in sampled:
        raise BadInput(sampled[FAILURE])
    plan = space.plan_for(sampled)
    plan, task = inspect_environment(plan, recipe_for(plan, base.recipe.root, like=base.recipe))
    return fit_training(inspect_passthrough(plan, task), task, this_machine().memory), task


class TrainingTrial(tune.Trainable):
    def setup(self, config: dict[str, Any], brief: Brief) -> None:  # type: ignore[override]
        restore_home()
        self._brief = brief
        self._run: Any = None
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The next trial reuses this process, which saves it seconds of imports."""
        self.cleanup()
        self._sampled = new_config
        return True

    def cleanup(self) -> None:
        if self._run is not None:
            self._run.close()
        self._run = None

    def step(self) -> dict[str, Any]:
        try:
            return self._next_report()
        except JobFailure as failure:
            return {FAILURE: str(failure), "done": True}
        except Exception as error:
            return {FAILURE: what_raised(error), "done": True}

    def _next_report(self) -> dict[str, Any]:
        run = self._run or self._start()
        state, started = run.state, time.monotonic()
        rung = min((r for r in self._brief.rungs if r > state.counters.env_steps), default=math.inf)
        while True:
            result = run.advance(evaluate_from_env_steps=rung)
            value = _value(state, self._brief.space.search.metric)
            is_news = result.evaluation or state.counters.env_steps >= rung
            if is_news or run.stop_reason or time.monotonic() - started > REPORT_SECONDS:
                break
        ranked = {} if value is None else {VALUE: value}
        return {
            **result.row,
            **ranked,
            "evaluation_return_mean": _value(state, "evaluation_return_mean"),
            "done": run.stop_reason is not None,
            "stop_reason": run.stop_reason,
            PARCEL: Parcel(replace(state, replay={})),
        }

    def _start(self) -> Any:
        with heavy_imports():
            from rl_entry.training.trainer import Run

        brief = self._brief
        plan, task = prepare_trial(brief.space, brief.task, self._sampled)
        if brief.start_from:
            check_same_network(plan, brief.space.plan)
        state = TrainingState(plan.to_json(), task.policy_of, task.spaces)
        self._run = Run(plan.settings, task, state, brief.start_from)
        return self._run


def _value(state: TrainingState, metric: str) -> float | None:
    """An evaluation's is that of the policy which the trial would export."""
    rows = state.history
    if metric.endswith("evaluation_return_mean"):
        rows = rows[: state.selected().iteration]
    values = (flatten_dict(row).get(metric) for row in reversed(rows))
    return next((value for value in values if value is not None), None)


def run_objective(config: dict[str, Any], plan: Plan) -> None:
    restore_home()
    use_code_folders(plan.request.code_folders)
    objective = plan.settings.search.objective or ""
    try:
        if FAILURE in config:
            raise BadInput(config[FAILURE])
        returned = import_user_callable(objective)(config)
    except BadInput as error:
        returned = {FAILURE: str(error)}
    except Exception as error:  # not SystemExit, with which Tune ends a trial that ASHA cut
        returned = {FAILURE: f"{objective} raised {what_raised(error)}"}
    if isinstance(returned, dict):
        tune.report(returned | {"stop_reason": "returned"})
    elif returned is not None:
        tune.report({plan.settings.search.metric: returned, "stop_reason": "returned"})
