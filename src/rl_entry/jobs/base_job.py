"""What all jobs that train share: stored work, and outputs that follow whatever happens."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.core.events import Callbacks, CheckpointSaved, JobEnded, JobStarted
from rl_entry.core.files import write_json
from rl_entry.envs.task import Task
from rl_entry.jobs.stored_work import REPEATS_FILE, SEARCH_FILE, StoredWork
from rl_entry.platform import stopping
from rl_entry.policy.weights import Arrays
from rl_entry.reporting.plan_view import plan_in_brief
from rl_entry.rllib.cluster import Cluster
from rl_entry.training.checkpoints import Checkpoints, StoredFile, set_aside
from rl_entry.training.resume import continued, warm_start
from rl_entry.training.state_files import STATE_FILE

_KINDS = {STATE_FILE: "a single job", SEARCH_FILE: "a search", REPEATS_FILE: "a job with repeats"}


class Job(ABC):
    """Its methods are called in the order in which they stand here."""

    kind = STATE_FILE  # as in StoredWork

    def __init__(self, stored: StoredWork, callbacks: Callbacks) -> None:
        self.root, self.callbacks, self._stored = stored.root, callbacks, stored
        self.plan: Plan | None = None  # set once the stored work is known to be this job's
        self.task: Task | None = None
        self.start_from: Mapping[str, Arrays] | None = None
        self._has_begun = False

    def restore(self, plan: Plan) -> Plan:
        """Only reads."""
        stored = self._stored
        if stored.folder and stored.plan:
            if stored.kind != self.kind:
                path = "search.trials" if SEARCH_FILE in (stored.kind, self.kind) else "repeats"
                raise BadInput(
                    f"{plan.described(path)}, but {stored.folder} is of {_KINDS[stored.kind]}. "
                    "Use --fresh or another checkpoint location to start over. The checkpoint is "
                    "untouched"
                )
            plan = self.read(continued(plan, stored.plan, stored.folder), stored.folder)
        self.plan = plan
        return plan

    @contextlib.contextmanager
    def saved_whatever_happens(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self.plan is not None:
                self._begin()
                self._wind_up(
                    "interrupted" if stopping.requested() and not stopping.failure() else None
                )
            raise
        except Exception:
            if self._has_begun:
                # The first failure is the cause, and a full disk would only repeat itself.
                with contextlib.suppress(Exception):
                    self._wind_up(None)
            raise
        self._wind_up("completed")

    def check(self, plan: Plan, task: Task | None) -> Plan:
        """Against the environment, now that it is known. Only reads."""
        channel = self.root.model_channel
        if task and channel and self._stored.model:
            start = warm_start(self._stored.model, channel, plan, task)
            self.start_from, plan = start.policies, plan.with_notices(start.notice)
        elif channel:
            plan = plan.with_notices(f"{channel} is not used: the job's own checkpoint wins.")
        self.task = task
        return plan

    def run(self, plan: Plan, cluster: Cluster) -> None:
        with stopping.deferred():
            self.plan = plan
            self._begin()
        self.train(plan, cluster)

    @abstractmethod
    def read(self, plan: Plan, folder: Path) -> Plan:
        """Take up a checkpoint that is intact and of this job."""

    def introduce(self, plan: Plan) -> None:
        print(plan_in_brief(plan, self.root), flush=True)

    @abstractmethod
    def started(self, plan: Plan) -> JobStarted: ...

    @abstractmethod
    def train(self, plan: Plan, cluster: Cluster) -> None: ...

    @abstractmethod
    def finish(self, plan: Plan, status: str | None) -> None:
        """Save first, then export and report. A job that failed has no status and no summary."""

    def save(self, files: Iterable[StoredFile], plan: Plan) -> None:
        folder = self._checkpoints.save(files, plan.settings.checkpoint.keep)
        self.callbacks.emit(CheckpointSaved(folder))

    def _begin(self) -> None:
        """The first thing that changes the root."""
        if self._has_begun or self.plan is None:
            return
        root, self._has_begun = self.root, True
        outputs = [root.model, root.data, root.tensorboard, *root.checkpoints.glob("repeats-*")]
        if self._stored.fresh and (place := set_aside(root.checkpoints, outputs)):
            self.plan = self.plan.with_notices(f"Earlier work is moved to {place}.")
        self._checkpoints = self._stored.checkpoints or Checkpoints(root.checkpoints)
        (root.data / "summary.json").unlink(missing_ok=True)
        write_json(root.data / "plan.json", self.plan.to_json())
        self.introduce(self.plan)
        self.callbacks.emit(self.started(self.plan))

    def _wind_up(self, status: str | None) -> None:
        assert self.plan is not None
        has_failed = status is None
        try:
            self.finish(self.plan, status)
        except Exception:
            has_failed = True
            raise
        finally:
            if has_failed:
                self.callbacks.emit(JobEnded(None))
