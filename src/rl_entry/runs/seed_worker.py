"""The seeds of a job with `repeats`, from inside the worker that trains them."""

import gc
import importlib
import math
import pickle
import time
from dataclasses import dataclass, replace
from pathlib import Path

from rl_entry.core.errors import PROBLEM_CHARACTERS, JobFailure, one_line
from rl_entry.core.events import Callback, Callbacks, IterationEnded, JobEnded, NoticeGiven
from rl_entry.core.notices import notice
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform import fork_server, stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.reporting.hooks import hooks_for
from rl_entry.reporting.metric_lines import iteration_line
from rl_entry.reporting.metrics_file import MetricsFile
from rl_entry.reporting.tensorboard import TensorBoard
from rl_entry.runs.one import OneTraining
from rl_entry.runs.run import Job
from rl_entry.training.checkpoints import Checkpoints
from rl_entry.training.state import TrainingState


@dataclass(frozen=True)
class SeedRoot(Root):
    """The job's inputs, and a folder of the seed's own in each place that it writes to."""

    job_id: str  # checkpoints of a discarded job may come back from S3, and must not be found
    seed: int

    @property
    def checkpoints(self) -> Path:
        return super().checkpoints / f"repeats-{self.job_id}" / f"seed-{self.seed}"

    @property
    def data(self) -> Path:
        return Root(self.path).data_of_seed(self.seed)

    @property
    def tensorboard(self) -> Path:
        return super().tensorboard / f"seed-{self.seed}"


@dataclass(frozen=True)
class SeedOutcome:
    state: TrainingState | None  # without its replay buffer; None if it has not trained
    error: str | None


class SeedTrainer:
    """Trains one seed after another, each as a single job would. SIGTERM makes it save."""

    def __init__(self) -> None:
        stopping.listen()
        stopping.keep_from_children()
        fork_server.start()
        with heavy_imports():  # before any seed exists, which could then never be freed
            importlib.import_module("rl_entry.algorithms.policies")

    def train(self, pickled_job: bytes, log_seconds: float) -> SeedOutcome:
        """Train and save. The job that the seed belongs to exports and scores."""
        gc.collect()  # the last seed's networks and buffer
        job: Job = pickle.loads(pickled_job)  # it may hold a launcher's lambda
        root, log = job.root, _SeedLog(job.plan.settings.seed, log_seconds)
        callbacks = [MetricsFile(root), TensorBoard(root), *hooks_for(job.plan, "seed"), log]
        job = replace(job, callbacks=Callbacks(callbacks))
        run = OneTraining(checkpoints := Checkpoints(root.checkpoints))
        ending: BaseException | None = None
        try:
            for text in checkpoints.notices:
                job.callbacks.notice(text)
            if checkpoints.newest:
                job.callbacks.notice(run.restore(root, job.plan, checkpoints.newest))
            job.callbacks.emit(run.begin(job))
            ending = run.train_until_ended(job, None)
            run.save(job)
        except Exception as error:
            ending = ending if isinstance(ending, Exception) else error
        run.close()
        job.callbacks.emit(JobEnded(None))
        state = run.state.without_experience() if run.state.latest else None
        return SeedOutcome(state, _cause(ending))


def _cause(ending: BaseException | None) -> str | None:
    """Why a seed failed, given what ended its training. None if it completed or was stopped."""
    if ending is None or (isinstance(ending, KeyboardInterrupt) and stopping.requested()):
        return None
    text = str(ending) if isinstance(ending, JobFailure) else what_raised(ending)
    return one_line(text)[:PROBLEM_CHARACTERS]


class _SeedLog(Callback):
    """Prints a seed's iterations, at most one in `period` seconds, and passes on its notices."""

    def __init__(self, seed: int, period: float) -> None:
        self._seed, self._period, self._printed_at = seed, period, -math.inf

    def on_iteration(self, event: IterationEnded) -> None:
        if time.monotonic() - self._printed_at >= self._period:
            print(iteration_line(event.row, seed=self._seed), flush=True)
            self._printed_at = time.monotonic()

    def on_notice(self, event: NoticeGiven) -> None:
        notice(f"seed {self._seed}: {event.text}")
