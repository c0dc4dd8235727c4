"""What a job finds when it starts: its own checkpoint, and an earlier job's model."""

import json
from pathlib import Path

from rl_entry.config.inheritance import fine_tuning, restarting, stored_plan
from rl_entry.config.plan import Plan
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import Problems
from rl_entry.platform.folders import Root
from rl_entry.policy.archive import opened
from rl_entry.training.checkpoints import Checkpoints
from rl_entry.training.resume import stored_state
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import STATE_FILE

SEARCH_FILE, REPEATS_FILE = "search.json", "repeats.json"


class StoredWork:
    """Only reads."""

    def __init__(self, root: Root, *, fresh: bool) -> None:
        self.root, self.fresh = root, fresh
        self.checkpoints: Checkpoints | None = None
        self.folder: Path | None = None  # the checkpoint that the job continues
        self.plan: Plan | None = None  # and its settings
        self.model: TrainingState | None = None  # what the job starts from

    @property
    def kind(self) -> str:
        """The file that describes the checkpoint, which tells what kind of job left it."""
        folder, files = self.folder, (SEARCH_FILE, REPEATS_FILE)
        return next((name for name in files if folder and (folder / name).exists()), STATE_FILE)

    @property
    def notices(self) -> list[str]:
        return self.checkpoints.notices if self.checkpoints else []

    def resolve(self, request: Request) -> tuple[Plan, Problems]:
        """The job's Plan, with what it keeps of the stored settings."""
        unreadable = Problems()
        with unreadable.gathered():
            self.read()
        if self.plan:
            request = restarting(request, self.plan)
        elif self.model:
            request = fine_tuning(request, self.model.stored_plan())
        plan, problems = resolve_what_is_valid(request)
        return plan.with_notices(*self.notices), Problems([*problems, *unreadable])

    def read(self) -> None:
        if not self.fresh:
            self.checkpoints = Checkpoints(self.root.checkpoints)
            self.folder = self.checkpoints.newest
        if self.folder:
            stored = json.loads((self.folder / self.kind).read_bytes())
            if self.kind != STATE_FILE or stored["counters"]["iterations"]:
                self.plan = stored_plan(stored["plan"])
            else:  # it was stopped while starting, so there is no work that could differ
                self.folder = None
        # Each trial or seed starts from the model anew.
        if (channel := self.root.model_channel) and (self.kind != STATE_FILE or not self.folder):
            with opened(channel) as folder:
                self.model = stored_state(folder, channel)
