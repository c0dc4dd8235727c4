"""What a single job and a search share: stored work, and outputs that follow whatever happens."""

import contextlib
import json
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.core.files import write_json
from rl_entry.envs.task import Task
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.policy.weights import Arrays
from rl_entry.reporting.plan_view import plan_in_brief
from rl_entry.reporting.reporter import Reporter
from rl_entry.rllib.cluster import Cluster
from rl_entry.training.checkpoints import Checkpoints, set_aside
from rl_entry.training.resume import continued, warm_start
from rl_entry.training.state import STATE_FILE

SEARCH_FILE = "search.json"


class Job(ABC):
    """Its methods are called in the order in which they stand here."""

    def __init__(self, root: Root, reporters: Sequence[Reporter]) -> None:
        self.root, self.reporters = root, list(reporters)
        self.plan: Plan | None = None  # set once the stored work is known to be this job's
        self.task: Task | None = None
        self.start_from: Mapping[str, Arrays] | None = None
        self._has_begun = self._fresh = False

    def restore(self, plan: Plan, *, fresh: bool) -> Plan:
        """Only reads."""
        self._fresh = fresh
        if not fresh:
            self.checkpoints = Checkpoints(self.root.checkpoints)
            plan = plan.with_notices(*self.checkpoints.notices)
            if folder := self.checkpoints.newest:
                plan = self._continue(plan, folder)
        self.plan = plan
        return plan

    @contextlib.contextmanager
    def saved_whatever_happens(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self.plan is not None:
                self._begin()
                self._wind_up(None if stopping.failure() else "interrupted")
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
        if task and channel and self.needs_a_start():
            start = warm_start(channel, plan, task)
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
        """Take up a checkpoint that is whole and of this job."""

    @abstractmethod
    def needs_a_start(self) -> bool: ...

    @abstractmethod
    def train(self, plan: Plan, cluster: Cluster) -> None: ...

    @abstractmethod
    def finish(self, plan: Plan, status: str | None) -> None:
        """Save first, then export and report. A job that failed has no status and no summary."""

    def _continue(self, plan: Plan, folder: Path) -> Plan:
        is_search = (folder / SEARCH_FILE).exists()
        stored: dict[str, Any] = json.loads(
            (folder / (SEARCH_FILE if is_search else STATE_FILE)).read_bytes()
        )
        if not (is_search or stored["counters"]["iterations"]):
            return plan  # it was stopped while starting, so there is no work that could differ
        if is_search != bool(plan.settings.search.trials):
            raise BadInput(
                f"{plan.described('search.trials')}, but {folder} is of "
                f"{'a search' if is_search else 'a single job'}. Use --fresh or another checkpoint "
                "location to start over. The checkpoint is untouched"
            )
        return self.read(continued(plan, stored["plan"], folder), folder)

    def _begin(self) -> None:
        """The first thing that changes the root."""
        if self._has_begun or self.plan is None:
            return
        root, self._has_begun = self.root, True
        if self._fresh:
            if place := set_aside(root.checkpoints, [root.model, root.data, root.tensorboard]):
                self.plan = self.plan.with_notices(f"Earlier work is moved to {place}.")
            self.checkpoints = Checkpoints(root.checkpoints)
        (root.data / "summary.json").unlink(missing_ok=True)
        write_json(root.data / "plan.json", self.plan.to_json())
        print(plan_in_brief(self.plan, root), flush=True)

    def _wind_up(self, status: str | None) -> None:
        assert self.plan is not None
        self.finish(self.plan, status)


def seconds_since_start() -> float:
    return max(time.time() - psutil.Process().create_time(), 0.0)
