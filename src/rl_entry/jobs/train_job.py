"""A job that trains once."""

import time
from pathlib import Path

import psutil

from rl_entry.config.plan import Plan
from rl_entry.config.schema import Checkpoint
from rl_entry.core.events import Callbacks, JobStarted
from rl_entry.envs.task import Task
from rl_entry.jobs.base_job import Job
from rl_entry.jobs.outputs import Outputs
from rl_entry.jobs.sizing import is_large, needs_ray
from rl_entry.jobs.stored_work import StoredWork
from rl_entry.platform import stopping
from rl_entry.platform.machine import this_machine
from rl_entry.rllib.cluster import Cluster
from rl_entry.training.budget import stop_reason
from rl_entry.training.resume import as_trained
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import read_state, state_files
from rl_entry.training.trainer import Placement, Trainer


class TrainJob(Job):
    def __init__(self, stored: StoredWork, callbacks: Callbacks) -> None:
        super().__init__(stored, callbacks)
        self.state = TrainingState(plan={})
        self._resumed_from = 0
        self._trainer: Trainer | None = None
        self._outputs: Outputs | None = None
        self._saved: object = None  # the version of the state that is on disk

    def read(self, plan: Plan, folder: Path) -> Plan:
        state = self.state = read_state(folder)
        self._resumed_from, self._saved = state.counters.env_steps, self._version()
        before = state.stored_plan()
        scoring = {*plan.paths_where("evaluates"), *before.paths_where("evaluates")}
        changed = {path for path in scoring if before.values.get(path) != plan.values.get(path)}
        changed = {path for path in changed if not plan.facts(path).final_only}
        if any(path.startswith("evaluation.") for path in changed):
            state.best_returns = []
        if plan.settings.evaluation.episodes == 0:
            state.best = state.candidate = None  # nothing could ever replace it
            state.awaits_evaluation = False
        at = f"{folder.name}, at {state.counters.env_steps} env steps"
        if stop_reason(plan.settings, state.counters, state.return_mean):
            return plan.with_notices(f"The job had finished in {at}, so it trains no further.")
        return plan.with_notices(f"The job continues from {at}.")

    def check(self, plan: Plan, task: Task | None) -> Plan:
        assert task is not None
        if self.state.latest:
            plan, task = as_trained(plan, task, self.state)
        self.state.policy_of, self.state.spaces = task.policy_of, task.spaces
        return super().check(plan, task)

    def started(self, plan: Plan) -> JobStarted:
        state = self.state
        return JobStarted("train", state.job_id, plan.to_json(), list(state.spaces), state.history)

    def train(self, plan: Plan, cluster: Cluster) -> None:
        settings, state, task = plan.settings, self.state, self.task
        assert task is not None
        self._outputs = Outputs(self.root, plan, task, state, self.callbacks)
        if self.has_finished(plan):
            return
        if on_ray := needs_ray(plan):
            cluster.start(int(settings.resources.env_runners))
        self.iterate(plan, Placement(on_ray, this_machine().cpus if is_large(plan, task) else 1))

    def has_finished(self, plan: Plan) -> bool:
        state = self.state
        return (
            bool(stop_reason(plan.settings, state.counters, state.return_mean)) and state.is_scored
        )

    def iterate(self, plan: Plan, placement: Placement) -> None:
        settings, state, task = plan.settings, self.state, self.task
        assert task is not None
        state.plan = plan.to_json()
        trainer = self._trainer = Trainer(
            plan, task, state, self.callbacks, self.start_from, placement
        )
        state.spend("start-up", max(time.time() - psutil.Process().create_time(), 0.0))
        state.restarts += [self._resumed_from] if self._resumed_from else []
        self._saved_at = time.monotonic()
        trainer.finish_evaluation()  # one that the last run left unfinished
        while not trainer.stop_reason:
            trainer.advance()
            with stopping.deferred():
                # The last iteration is saved once, with its score, so that an older one is kept.
                is_saved_later = trainer.stop_reason and not state.is_scored
                if self._is_checkpoint_due(settings.checkpoint) and not is_saved_later:
                    self._save(plan)
                trainer.emit()
        trainer.finish_evaluation()

    def finish(self, plan: Plan, status: str | None) -> None:
        state = self.state
        state.plan = plan.to_json()
        task = self.task or state.task_for(plan, self.root.path)
        outputs = self._outputs or Outputs(self.root, plan, task, state, self.callbacks)
        try:
            if state.latest or status:
                self._save(plan)
        finally:
            if self._trainer:
                self._trainer.emit(even_unscored=True)
            outputs.export()  # its disk may have room where the checkpoints' has none
        if self._trainer:
            self._trainer.close()
        if status is not None:
            reason = stop_reason(plan.settings, state.counters, state.return_mean)
            outputs.conclude(reason if status == "completed" else None, self._resumed_from)

    def _is_checkpoint_due(self, period: Checkpoint) -> bool:
        iterations = self.state.counters.iterations
        if period.every_iterations and iterations % period.every_iterations == 0:
            return True
        return time.monotonic() - self._saved_at >= (period.every_seconds or float("inf"))

    def _version(self) -> object:
        state = self.state
        return state.counters.iterations, state.is_scored, state.plan["settings"]

    def _save(self, plan: Plan) -> None:
        started = time.perf_counter()
        if self._saved != self._version():
            self.save(state_files(self.state), plan)
            self._saved, self._saved_at = self._version(), time.monotonic()
            self.state.spend("checkpoints", time.perf_counter() - started)
