"""One training: its task, its trainer, and the run that trains just once."""

import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from rl_entry.config.algorithms.spec import ROLLOUT
from rl_entry.config.plan import Plan
from rl_entry.core.events import JobStarted
from rl_entry.data.logged import LoggedSteps
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.logs.inspection import inspect_log
from rl_entry.logs.opening import log_of
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.machine import Machine
from rl_entry.platform.placement import Placement
from rl_entry.preflight.environment import inspect_environment
from rl_entry.rllib.cluster import Cluster
from rl_entry.rllib.simulators import Simulators
from rl_entry.runs import sizing
from rl_entry.runs.forecast import Forecast, forecast
from rl_entry.runs.run import Candidate, Job, Run
from rl_entry.spaces.layout import Spaces
from rl_entry.training import resume
from rl_entry.training.checkpoints import Checkpoints
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import STATE_FILE, read_replay, read_state, state_files
from rl_entry.training.trainer import Trainer


def inspect_task(
    plan: Plan, recipe: Recipe, log_spaces: Spaces | None = None, worker_index: int = 0
) -> tuple[Plan, Task]:
    """Read a training's log or try its environment, and check its settings against that.

    A log is read into `log_spaces`, if stored weights or the search have settled them already.
    """
    if plan.algorithm.learns_from_log:
        return inspect_log(plan, recipe, log_spaces, worker_index)
    return inspect_environment(plan, recipe, worker_index)


def new_trainer(job: Job, state: TrainingState) -> Trainer:
    """A trainer that learns from the job's environment or its log, and is scored on it."""
    plan, task, placement = job.plan, job.task, job.placement
    assert task is not None
    state.log, state.earlier_logs = task.log, task.earlier_logs
    source = (
        _logged_steps(plan, task)
        if task.log
        else Simulators(plan, task, placement, job.new_restarts())
    )
    setup = EvaluationSetup.of(task, plan.settings, "selection", placement.evaluation_worker_index)
    scorer = job.selection_scorer(setup)
    return Trainer(plan, task, placement, state, source, scorer, job.callbacks, job.start_from)


def _logged_steps(plan: Plan, task: Task) -> LoggedSteps:
    opened, values = log_of(task, plan.settings), plan.values
    n_step = values["algorithm.n_step"] if plan.algorithm.looks_ahead else None
    gamma = values["algorithm.gamma"]
    return LoggedSteps(opened.log, opened.split.training, values[ROLLOUT], n_step, gamma)


class OneTraining(Run):
    description_file, noun = STATE_FILE, "a single job"

    def __init__(self, checkpoints: Checkpoints | None = None) -> None:
        super().__init__(checkpoints)
        self.state = TrainingState(plan={})
        self._restored_from: Path | None = None
        self._resumed_from = 0  # the env steps that earlier starts of the job had done
        self._trainer: Trainer | None = None
        self._saved_version: object = None  # of the state that is on disk
        self._saved_at = time.monotonic()

    def restore(self, root: Root, plan: Plan, checkpoint: Path) -> str:
        state = self.state = read_state(checkpoint, with_replay=False)
        self._restored_from, self._resumed_from = checkpoint, state.counters.env_steps
        self._saved_version = self._version()
        resume.forget_stale_scores(state, plan)
        place = f"{checkpoint.name}, at {state.counters.env_steps} env steps"
        if state.stop_reason(plan.settings):
            return f"The job had finished in {place}, so it trains no further."
        return f"The job continues from {place}."

    def as_trained(self, plan: Plan, task: Task) -> tuple[Plan, Task]:
        return resume.as_trained(plan, task, self.state) if self.state.latest else (plan, task)

    def place(
        self, plan: Plan, task: Task | None, here: Machine, others: Sequence[Machine]
    ) -> Placement:
        assert task is not None
        return sizing.place_training(plan, task, here, others)

    def forecast(self, job: Job) -> Forecast:
        assert job.task is not None
        return forecast(job.plan, job.task, job.placement, self.state.counters.env_steps)

    def begin(self, job: Job) -> JobStarted:
        state, task = self.state, job.task
        assert task is not None
        if self._restored_from:  # only now, as `plan` has no use for gigabytes of replay
            read_replay(self._restored_from, state)
        state.plan, state.policy_of, state.spaces = job.stored_plan(), task.policy_of, task.spaces
        return JobStarted("train", state.job_id, job.published_plan(), state.history)

    def train(self, job: Job, cluster: Cluster | None) -> None:
        state = self.state
        if self.stop_reason(job) and state.is_scored:
            return
        if cluster and job.placement.on_ray:
            cluster.start(job.placement.runners)
        trainer = self._trainer = new_trainer(job, state)
        state.spend("start-up", max(time.time() - psutil.Process().create_time(), 0.0))
        state.restarts += [self._resumed_from] if self._resumed_from else []
        self._saved_at = time.monotonic()
        trainer.finish_evaluation()  # one that the last start left unfinished
        while not trainer.stop_reason:
            trainer.advance()
            with stopping.deferred():
                # The last iteration is saved once, with its score, so that an older one is kept.
                is_saved_later = trainer.stop_reason and not state.is_scored
                if self._is_checkpoint_due(job) and not is_saved_later:
                    self._save_if_changed(job)
                trainer.emit()
        trainer.finish_evaluation()

    def save(self, job: Job) -> None:
        try:
            if self.state.latest or stopping.requested():
                self._save_if_changed(job)
        finally:
            if self._trainer:  # the log tells of an iteration only once it is safe
                self._trainer.emit(even_unscored=True)

    def winner(self, job: Job) -> Candidate | None:
        if not self.state.latest:
            return None
        task = job.task or self.state.task_for(job.plan, job.root.path)
        return Candidate(self.state, job.plan, task, self._resumed_from)

    def close(self) -> None:
        if self._trainer:
            self._trainer.close()

    def stop_reason(self, job: Job) -> str | None:
        return self.state.stop_reason(job.plan.settings)

    def _is_checkpoint_due(self, job: Job) -> bool:
        period, iterations = job.plan.settings.checkpoint, self.state.counters.iterations
        if period.every_iterations and iterations % period.every_iterations == 0:
            return True
        return time.monotonic() - self._saved_at >= (period.every_seconds or float("inf"))

    def _version(self) -> object:
        """Something that changes whenever the state has changed enough to be saved again."""
        state = self.state
        return state.counters.iterations, state.is_scored, state.plan["settings"]

    def _save_if_changed(self, job: Job) -> None:
        started = time.perf_counter()
        if self._saved_version != self._version():
            self._write_checkpoint(job, state_files(self.state))
            self._saved_version, self._saved_at = self._version(), time.monotonic()
            self.state.spend("checkpoints", time.perf_counter() - started)
