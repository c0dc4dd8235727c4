"""What Tune runs for one training trial. One that fails reports why, and Tune carries on."""

import gc
import importlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import tree
from ray import tune

from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.core.events import Callbacks, JobEnded, JobStarted, Row
from rl_entry.core.tracebacks import what_raised
from rl_entry.data.rule_trial import with_rule_tried
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.evaluation.compliance import Violation
from rl_entry.logs.opening import log_of
from rl_entry.platform import fork_server
from rl_entry.platform.code_snapshot import WithCode
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.machine import this_machine
from rl_entry.platform.placement import Placement
from rl_entry.policy.weights import Arrays
from rl_entry.preflight.environment import recipe_for
from rl_entry.reporting.hooks import hooks_for
from rl_entry.rllib.cluster import restore_home
from rl_entry.rllib.passthrough import inspect_passthrough
from rl_entry.runs.one import inspect_task, new_trainer
from rl_entry.runs.run import Job
from rl_entry.runs.sizing import place_trial
from rl_entry.search.common_environment import on_the_jobs_environment
from rl_entry.search.reports import FAILURE, SECONDS_LEFT, SHORTFALL, STATE, VALUE, StateInTransit
from rl_entry.search.space import SearchSpace
from rl_entry.training.evaluation_schedule import with_evaluation_share
from rl_entry.training.state import TrainingState
from rl_entry.training.trainer import Trainer
from rl_entry.training.warm_start import network_differences

REPORT_SECONDS = 10.0  # a trial with no news still reports this often


@dataclass(frozen=True)
class TrialSetup:
    """What all trials share."""

    root: Root
    space: SearchSpace
    task: Task
    placement: Placement
    rungs: list[float]  # the env steps at which ASHA judges a trial
    start_from: Mapping[str, Arrays] | None


def trial_job(shared: TrialSetup, sampled: Mapping[str, Any], number: int) -> Job:
    """Resolve, inspect and place one trial, as the pipeline does a job."""
    if FAILURE in sampled:
        raise BadInput(sampled[FAILURE])
    plan, base = shared.space.plan_for(sampled), shared.task.recipe
    if shared.start_from and (differing := network_differences(plan, shared.space.plan)):
        raise BadInput(
            f"the sampled {differing[0]} does not fit the model that the search starts from"
        )
    placement = shared.placement.for_trial(number)
    index = placement.first_worker_index
    plan = on_the_jobs_environment(plan, shared.space.plan, base, index)
    recipe = recipe_for(plan, base.root, like=base)
    plan, task = inspect_task(plan, recipe, shared.task.spaces.get(SOLE_POLICY), index)
    if shared.task.log:
        log_of(shared.task, plan.settings)  # which refuses a log that has changed
    task = replace(task, teacher=shared.task.teacher, earlier_logs=shared.task.earlier_logs)
    if not shared.start_from:
        task = with_rule_tried(plan, task, index)
    plan = with_evaluation_share(inspect_passthrough(plan, task), None)
    placement = place_trial(plan, task, placement, this_machine())
    callbacks = Callbacks(hooks_for(plan, "trial", number))
    return Job(shared.root, plan, task, placement, callbacks, shared.start_from)


class TrainingTrial(tune.Trainable):
    """One of Tune's actors. It runs one trial after another, which saves seconds of imports."""

    def setup(self, config: dict[str, Any], shared: WithCode[TrialSetup]) -> None:  # type: ignore[override]
        restore_home()
        fork_server.start()
        self._shared = shared.unpack()
        self._trainer: Trainer | None = None
        with heavy_imports():  # before any trial exists, which could then never be freed
            importlib.import_module("rl_entry.algorithms.policies")
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self._sampled = dict(new_config)
        self._seconds_left = self._sampled.pop(SECONDS_LEFT, math.inf)
        return True

    def cleanup(self) -> None:
        if self._trainer is not None:
            self._trainer.callbacks.emit(JobEnded(None))
            self._trainer.close()
        self._trainer = None
        gc.collect()  # its networks and replay buffer, which refer to each other

    def step(self) -> dict[str, Any]:
        try:
            return self._next_report(self._trainer or self._start())
        except JobFailure as failure:
            return {FAILURE: str(failure), "done": True}
        except Exception as error:
            return {FAILURE: what_raised(error), "done": True}

    def _next_report(self, trainer: Trainer) -> dict[str, Any]:
        """Train until there is an evaluation, a rung or the end to tell Tune of."""
        state, started = trainer.state, time.monotonic()
        ahead = (rung for rung in self._shared.rungs if rung > state.counters.env_steps)
        rung = min(ahead, default=math.inf)
        while True:
            trainer.advance(evaluate_from_env_steps=rung)
            trainer.finish_evaluation()  # a trial has one CPU
            trainer.emit()
            is_evaluated = "evaluation_return_mean" in state.history[-1]
            is_news = is_evaluated or state.counters.env_steps >= rung
            if is_news or trainer.stop_reason or time.monotonic() - started > REPORT_SECONDS:
                break
        if trainer.stop_reason:  # Tune may end the search's last actors without a word
            trainer.callbacks.emit(JobEnded(None))
        value = _value(state, self._shared.space.search.metric)
        constraints = trainer.task.recipe.constraints
        violation = Violation.of(constraints, state.selected_infos)
        return {
            **state.history[-1],
            **({SHORTFALL: violation.shortfall} if constraints else {}),
            **({} if value is None else {VALUE: value}),
            "evaluation_return_mean": _value(state, "evaluation_return_mean"),
            "done": trainer.stop_reason is not None,
            "stop_reason": trainer.stop_reason,
            STATE: StateInTransit(state.without_experience()),
        }

    def _start(self) -> Trainer:
        deadline = time.monotonic() + self._seconds_left
        job = trial_job(self._shared, self._sampled, int(self.trial_name.rpartition("_")[2]))
        assert job.task is not None
        state = TrainingState(job.stored_plan(), job.task.policy_of, job.task.spaces)
        self._trainer = new_trainer(job, state)
        self._trainer.deadline = deadline
        job.callbacks.emit(JobStarted("train", state.job_id, job.published_plan()))
        return self._trainer


def _value(state: TrainingState, metric: str) -> float | None:
    """The trial's latest value of a metric. In evaluation, that of the policy it would export."""
    rows, key = state.history, metric.replace("info.", "info/", 1)
    if metric == "evaluation_return_mean" and state.selected() is state.best:
        return state.best_return
    if "evaluation_" in metric:
        rows = rows[: state.selected().iteration]
    values = (_flattened(row).get(key) for row in reversed(rows))
    return next((value for value in values if value is not None), None)


def _flattened(row: Row) -> dict[str, Any]:
    """A row's values by paths such as `info/fill` and `policies/red/return_mean`."""
    return {"/".join(path): value for path, value in tree.flatten_with_path(row)}
