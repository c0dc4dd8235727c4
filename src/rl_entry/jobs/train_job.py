"""A job that trains once."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rl_entry.config.plan import Plan
from rl_entry.envs.preflight import recipe_for
from rl_entry.envs.task import Task
from rl_entry.jobs.base_job import Job, seconds_since_start
from rl_entry.jobs.outputs import Outputs
from rl_entry.jobs.sizing import is_large, runners_of
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.machine import this_machine
from rl_entry.reporting.progress import progress_reporter
from rl_entry.reporting.reporter import MetricsFile, Reporter
from rl_entry.reporting.tensorboard import TrainingEvents
from rl_entry.rllib.cluster import Cluster
from rl_entry.training.resume import check_same_task
from rl_entry.training.schedules import share_done, stop_reason
from rl_entry.training.state import TrainingState

if TYPE_CHECKING:
    from rl_entry.training.trainer import Run

_JUDGING_PATHS = ("evaluation.episodes", "evaluation.action_repeat")


class TrainJob(Job):
    def __init__(self, root: Root, reporters: Sequence[Reporter]) -> None:
        super().__init__(root, reporters)
        self.state = TrainingState(plan={})
        self._resumed_from = 0
        self._run: Run | None = None
        self._saved: tuple[int, object] | None = None  # the iteration and settings on disk

    def read(self, plan: Plan, folder: Path) -> Plan:
        state = self.state = TrainingState.read(folder)
        self._resumed_from = state.counters.env_steps
        self._saved = state.counters.iterations, state.plan["settings"]
        if any(state.stored(path) != plan.entries[path].value for path in _JUDGING_PATHS):
            state.best_return = None
        if plan.settings.evaluation.episodes == 0:
            state.best = None  # nothing could ever replace it
        at = f"{folder.name}, at {state.counters.env_steps} env steps"
        if stop_reason(plan.settings, state.counters, state.return_mean):
            return plan.with_notices(f"The job had finished in {at}, so it trains no further.")
        return plan.with_notices(f"The job continues from {at}.")

    def needs_a_start(self) -> bool:
        return not self.state.latest

    def check(self, plan: Plan, task: Task | None) -> Plan:
        assert task is not None
        if self.state.latest:
            check_same_task(task, self.state)
        self.state.policy_of, self.state.spaces = task.policy_of, task.spaces
        return super().check(plan, task)

    def train(self, plan: Plan, cluster: Cluster) -> None:
        settings, state, task = plan.settings, self.state, self.task
        assert task is not None
        state.plan = plan.to_json()
        if stop_reason(settings, state.counters, state.return_mean):
            return
        cluster.start(runners_of(settings))
        with heavy_imports():
            from rl_entry.training.trainer import Run
        threads = this_machine().cpus if is_large(settings, task) else 1
        run = self._run = Run(settings, task, state, self.start_from, threads)
        state.spend("start-up", seconds_since_start())
        state.restarts += [self._resumed_from] if self._resumed_from else []
        period, saved_at = settings.checkpoint, time.monotonic()
        with contextlib.ExitStack() as stack:
            reporters = [
                MetricsFile(self.root, state.history),
                TrainingEvents(self.root, state.history),
                progress_reporter(list(task.spaces)),
                *self.reporters,
            ]
            for reporter in reporters:
                stack.callback(reporter.close)
            while not run.stop_reason:
                result = run.advance()
                with stopping.deferred():
                    is_time = (
                        period.every_seconds and time.monotonic() - saved_at >= period.every_seconds
                    )
                    is_turn = (
                        period.every_iterations
                        and state.counters.iterations % period.every_iterations == 0
                    )
                    if is_time or is_turn:
                        self._save(plan)
                        saved_at = time.monotonic()
                    for reporter in reporters:
                        reporter.iteration(result, share_done(settings, state.counters))

    def finish(self, plan: Plan, status: str | None) -> None:
        state = self.state
        state.plan = plan.to_json()
        task = self.task or Task(recipe_for(plan, self.root.path), state.policy_of, state.spaces)
        outputs = Outputs(self.root, plan, task, state, self.reporters)
        try:
            if state.latest or status:
                self._save(plan)
        finally:
            outputs.export()  # its disk may have room where the checkpoints' has none
        if status is None:
            return
        reason = stop_reason(plan.settings, state.counters, state.return_mean)
        if self._run and status == "completed":
            self._run.close()
        outputs.conclude(reason if status == "completed" else None, self._resumed_from)

    def _save(self, plan: Plan) -> None:
        state, started = self.state, time.perf_counter()
        if self._saved != (version := (state.counters.iterations, state.plan["settings"])):
            self.checkpoints.save(state.files(), plan.settings.checkpoint.keep)
            self._saved = version
            state.spend("checkpoints", time.perf_counter() - started)
