"""One seed of a job with `repeats`: a training job of its own, in a forked process."""

import math
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rl_entry.config.plan import Plan
from rl_entry.core.errors import PROBLEM_CHARACTERS, JobFailure, one_line
from rl_entry.core.events import Callback, Callbacks, IterationEnded, NoticeGiven
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.task import Task
from rl_entry.jobs.stored_work import StoredWork
from rl_entry.jobs.train_job import TrainJob
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.reporting.metric_lines import iteration_line
from rl_entry.reporting.metrics_file import MetricsFile
from rl_entry.reporting.progress import LOG_ROW_SECONDS
from rl_entry.reporting.tensorboard import TensorBoard
from rl_entry.rllib.cluster import Cluster
from rl_entry.training.checkpoints import Checkpoints
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import read_state
from rl_entry.training.trainer import Placement

SAVING_SECONDS = 60.0  # after a request to stop; the job has 100 s in all


@dataclass(frozen=True)
class RepeatRoot(Root):
    """The job's inputs, and a folder of the seed's own in each place that it writes to."""

    job_id: str  # checkpoints of a discarded job may come back from S3, and must not be found
    seed: int

    @property
    def checkpoints(self) -> Path:
        return super().checkpoints / f"repeats-{self.job_id}" / f"seed-{self.seed}"

    @property
    def data(self) -> Path:
        return super().data / "repeats" / f"seed-{self.seed}"

    @property
    def tensorboard(self) -> Path:
        return super().tensorboard / f"seed-{self.seed}"


class Repeat:
    def __init__(self, root: RepeatRoot) -> None:
        self.root, self.seed = root, root.seed
        self.error: str | None = None
        self.deaths = 0  # of its process
        self._process: multiprocessing.process.BaseProcess | None = None

    def start(self, plan: Plan, task: Task, cluster: Cluster, placement: Placement) -> None:
        own = replace(plan, notices=()).with_value("seed", self.seed, "link", "repeats")
        forks = multiprocessing.get_context("fork")
        self._errors, self._their_errors = forks.Pipe(duplex=False)
        self._process = forks.Process(
            target=self._run, args=(own.with_value("repeats", 1), task, cluster, placement)
        )
        self._process.start()

    def has_ended(self) -> bool:
        return self._process is None or self._process.exitcode is not None

    def cause_of_death(self) -> str | None:
        """Once it has ended. None if it ended by itself; `error` then tells of any failure."""
        assert self._process is not None
        if self._errors.poll():
            self.error = self._errors.recv()
            return None
        if (code := self._process.exitcode or 0) < 0:
            return f"its process was ended by {signal.Signals(-code).name}"
        return "its process ended early"

    def state(self) -> TrainingState | None:
        """As its newest checkpoint has it."""
        newest = Checkpoints(self.root.checkpoints).newest
        state = read_state(newest, with_replay=False) if newest else None
        return state if state and state.latest else None

    def _run(self, plan: Plan, task: Task, cluster: Cluster, placement: Placement) -> None:
        log, error = _Log(self.seed), None
        try:
            stored = StoredWork(self.root, fresh=False)
            stored.read()
            callbacks = Callbacks([MetricsFile(self.root), TensorBoard(self.root), log])
            job = _Training(stored, callbacks, placement)
            plan = job.restore(plan.with_notices(*stored.notices))
            for notice in plan.notices:
                callbacks.notice(notice)
            with job.saved_whatever_happens(), stopping.interruptible():
                job.run(job.check(plan, task), cluster)
        except KeyboardInterrupt:
            return
        except JobFailure as failure:
            error = str(failure)
        except Exception as failure:
            error = what_raised(failure)
        self._their_errors.send(error and one_line(error)[:PROBLEM_CHARACTERS])


def stop_all(repeats: Sequence[Repeat]) -> None:
    """Each saves its work first."""
    running = [own._process for own in repeats if own._process and not own.has_ended()]
    deadline = time.monotonic() + SAVING_SECONDS
    for process in running:
        os.kill(process.pid or 0, signal.SIGTERM)
    for process in running:
        while process.exitcode is None and time.monotonic() < deadline:
            time.sleep(0.02)
        process.kill()


class _Training(TrainJob):
    """It only trains and saves. The job that it belongs to scores and exports."""

    def __init__(self, stored: StoredWork, callbacks: Callbacks, placement: Placement) -> None:
        super().__init__(stored, callbacks)
        self._placement = placement

    def introduce(self, plan: Plan) -> None:
        pass

    def train(self, plan: Plan, cluster: Cluster) -> None:
        if not self.has_finished(plan):
            self.iterate(plan, self._placement)

    def finish(self, plan: Plan, status: str | None) -> None:
        self.state.plan = plan.to_json()
        try:
            if self.state.latest:
                self._save(plan)
        finally:
            if self._trainer:
                self._trainer.emit(even_unscored=True)
                self._trainer.close()


class _Log(Callback):
    """Each line names its seed, and is one write, as several processes share the log."""

    def __init__(self, seed: int) -> None:
        self._seed, self._printed_at = seed, -math.inf
        self._period = LOG_ROW_SECONDS if sys.stdout.isatty() else 0.0

    def on_iteration(self, event: IterationEnded) -> None:
        if time.monotonic() - self._printed_at >= self._period:
            self._print(iteration_line(event.row, seed=self._seed))
            self._printed_at = time.monotonic()

    def on_notice(self, event: NoticeGiven) -> None:
        self._print(one_line(f"notice: seed {self._seed}: {event.text}"))

    def _print(self, line: str) -> None:
        print(f"{line}\n", end="", flush=True)
