"""The Run: a way to train that ends in one candidate for export.

One training, several seeds and a search are all Runs. The pipeline stops, saves, exports, scores
and reports each of them in the same way.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from rl_entry.config.plan import Plan
from rl_entry.core.events import Callbacks, CheckpointSaved, JobStarted
from rl_entry.envs.faults import Restarts
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.pool import Pool
from rl_entry.evaluation.scorer import EpisodeScorer, Scorer
from rl_entry.logs.opening import log_of
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.machine import Machine
from rl_entry.platform.placement import Placement
from rl_entry.policy.actor import actors_of
from rl_entry.policy.weights import Arrays
from rl_entry.rllib.cluster import Cluster
from rl_entry.runs.forecast import Forecast, forecast
from rl_entry.training.checkpoints import Checkpoints, StoredFile
from rl_entry.training.state import TrainingState

if TYPE_CHECKING:
    from rl_entry.estimation.final_estimate import FinalEstimate


@dataclass(frozen=True)
class Job:
    """What was resolved, inspected and decided before training."""

    root: Root
    plan: Plan
    task: Task | None = None  # None for a search of the user's own function
    placement: Placement = field(default_factory=Placement)
    callbacks: Callbacks = field(default_factory=Callbacks)
    start_from: Mapping[str, Arrays] | None = None  # by policy: an earlier job's weights
    pool: Pool | None = None  # evaluation's copies, where the job's scorers share them
    forecast: Forecast | None = None

    def new_restarts(self) -> Restarts:
        """A new allowance of environment crashes, for one stage of the job to survive."""
        allowed = self.plan.settings.algorithm.max_num_env_runner_restarts
        return Restarts.of(allowed, self.callbacks.notice)

    def evaluation_pool(self) -> Pool:
        """The pool that the job's scorers share, or else a new one for one training."""
        return self.pool or Pool(self.placement.scorers, self.placement.evaluation_worker_index)

    def selection_scorer(self, setup: EvaluationSetup) -> Scorer:
        """What chooses among policies: that setup's episodes, or else the log's selection rows."""
        if not setup.task.is_estimated:
            return EpisodeScorer(setup, self.evaluation_pool())
        with heavy_imports():
            from rl_entry.estimation.scorer import LogScorer

        return LogScorer(setup.task, self.plan.settings)

    def final_estimate(self, graphs: Mapping[str, bytes]) -> "FinalEstimate":
        """Estimate a policy on the log's reporting rows."""
        with heavy_imports():
            from rl_entry.estimation.final_estimate import estimate_model
            from rl_entry.estimation.scorer import held_out

        assert self.task is not None
        opened = log_of(self.task, self.plan.settings)
        actor = actors_of(graphs, self.task.spaces)[SOLE_POLICY]
        return estimate_model(actor, lambda: held_out(opened, "final"))

    def published_plan(self) -> dict[str, Any]:
        """What `plan --json` prints."""
        forecast = {"forecast": self.forecast.to_json()} if self.forecast else {}
        return self.plan.to_json(self._decisions()) | forecast

    def stored_plan(self) -> dict[str, Any]:
        """The plan as checkpoints keep it."""
        return self.plan.to_stored(self._decisions())

    def _decisions(self) -> dict[str, Any]:
        return self.placement.as_settings(is_search=bool(self.plan.settings.search.trials))


@dataclass(frozen=True)
class Candidate:
    """A training whose policy can be exported."""

    state: TrainingState
    plan: Plan  # that it is exported and scored with
    task: Task
    resumed_from: int = 0  # the env steps that earlier starts of the job had done
    cut_at: int | None = None  # where the final episodes of its rivals were cut, if they were


class Run(ABC):
    """A way to train. The pipeline calls its methods in the order in which they stand here."""

    description_file: ClassVar[str]  # in a checkpoint; it tells which kind of run left that
    noun: ClassVar[str]  # for messages

    def __init__(self, checkpoints: Checkpoints | None = None) -> None:
        self._checkpoints = checkpoints

    @abstractmethod
    def restore(self, root: Root, plan: Plan, checkpoint: Path) -> str:
        """Load this job's newest checkpoint, and return a notice of it. Nothing on disk changes."""

    @abstractmethod
    def as_trained(self, plan: Plan, task: Task) -> tuple[Plan, Task]:
        """The task as the restored work knows it. Refuses one with other agents or spaces."""

    @abstractmethod
    def place(
        self, plan: Plan, task: Task | None, here: Machine, others: Sequence[Machine]
    ) -> Placement:
        """Decide how to use the machines. Refuses a job that they cannot hold."""

    def forecast(self, job: Job) -> Forecast | None:
        """How long the rest will take. None for a search of the user's own function."""
        return forecast(job.plan, job.task, job.placement) if job.task else None

    @abstractmethod
    def begin(self, job: Job) -> JobStarted:
        """Get ready to be saved, and describe the job for its callbacks."""

    def train_until_ended(self, job: Job, cluster: Cluster | None) -> BaseException | None:
        """Train, and bring the work to rest. Returns what broke into it: a stop or a failure."""
        try:
            with stopping.interruptible():
                self.train(job, cluster)
        except (KeyboardInterrupt, Exception) as ending:
            return ending
        finally:
            self.halt()
        return None

    @abstractmethod
    def train(self, job: Job, cluster: Cluster | None) -> None:
        """Train to the end of the budget, with checkpoints on the way."""

    def halt(self) -> None:  # noqa: B027
        """Have whatever trains in other processes hand in its work."""

    @abstractmethod
    def save(self, job: Job) -> None:
        """Write a checkpoint of all that has been trained."""

    @abstractmethod
    def winner(self, job: Job) -> Candidate | None:
        """The candidate to export. None if nothing has been trained."""

    def close(self) -> None:  # noqa: B027
        """Close the environments. That can take a while, so it comes after the export."""

    @abstractmethod
    def stop_reason(self, job: Job) -> str | None:
        """The setting that ended a run which has completed."""

    def report(self, job: Job) -> dict[str, Any]:
        """Write the results that only this kind of run has. Returns its part of summary.json."""
        return {}

    def _write_checkpoint(self, job: Job, files: Iterable[StoredFile]) -> None:
        self._checkpoints = self._checkpoints or Checkpoints(job.root.checkpoints)
        folder = self._checkpoints.save(files, job.plan.settings.checkpoint.keep)
        job.callbacks.emit(CheckpointSaved(folder))
