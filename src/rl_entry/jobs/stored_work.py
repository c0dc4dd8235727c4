"""What a job finds when it starts: its own checkpoint, and an earlier job's model."""

from pathlib import Path

from rl_entry.config.imitation import RULE, STARTING_MODEL
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, Problems
from rl_entry.envs.task import SOLE_POLICY
from rl_entry.platform.folders import Root
from rl_entry.policy.archive import opened
from rl_entry.runs.one import OneTraining
from rl_entry.runs.run import Run
from rl_entry.runs.seeds import SeveralSeeds
from rl_entry.spaces.layout import Spaces
from rl_entry.training.checkpoints import Checkpoints, intact_files
from rl_entry.training.resume import continued
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import SEARCH_FILE, read_description
from rl_entry.training.warm_start import stored_state


def _search_class() -> type[Run]:
    """The class of a search. Importing Optuna takes over a second, which other jobs are spared."""
    from rl_entry.runs.search import Search

    return Search


def _kind_of_run(plan: Plan) -> type[Run]:
    if plan.settings.search.trials:
        return _search_class()
    return SeveralSeeds if plan.settings.repeats > 1 else OneTraining


class StoredWork:
    """Reads what is in a job's root. Nothing on disk changes."""

    def __init__(self, root: Root, *, fresh: bool) -> None:
        self.root, self._is_fresh = root, fresh
        self.checkpoints: Checkpoints | None = None
        self.checkpoint: Path | None = None  # the one that the job continues
        self.plan: Plan | None = None  # the settings in it
        self.model: TrainingState | None = None  # in the input channel, if the job needs it
        self._kind: type[Run] = OneTraining  # of the run that left the checkpoint
        self._log_spaces: Spaces | None = None

    def read(self) -> Problems:
        """Read the checkpoint and the model, and return what is wrong with them."""
        problems = Problems()
        with problems.gathered():
            self.read_checkpoint()
            self._read_model()
        return problems

    @property
    def notices(self) -> list[str]:
        return self.checkpoints.notices if self.checkpoints else []

    @property
    def spaces_for_log(self) -> Spaces | None:
        """The spaces of stored weights that learned from a log. The job's log is read into them."""
        if self.model and self.model.log:
            return self.model.spaces[SOLE_POLICY]
        return self._log_spaces

    def read_checkpoint(self) -> None:
        """Find the job's newest usable checkpoint, and read the settings in it."""
        self.checkpoints = None if self._is_fresh else Checkpoints(self.root.checkpoints)
        if not (self.checkpoints and (newest := self.checkpoints.newest)):
            return
        files = intact_files(newest)
        kind: type[Run] = SeveralSeeds if SeveralSeeds.description_file in files else OneTraining
        if SEARCH_FILE in files:
            kind = _search_class()
        description = read_description(newest, kind.description_file)
        # A job that was stopped while it started has no work that new settings could differ from.
        if kind is not OneTraining or description["counters"]["iterations"]:
            self.checkpoint, self._kind = newest, kind
            self.plan = Plan.from_stored(description["plan"])
            if description.get("log"):
                self._log_spaces = Spaces.from_json(description["spaces"][SOLE_POLICY])

    def restore(self, plan: Plan) -> tuple[Plan, Run]:
        """The job's Run, with its checkpoint loaded. Refuses one that another job has left."""
        kind = _kind_of_run(plan)
        run = kind(self.checkpoints)
        if not (self.checkpoint and self.plan):
            return plan, run
        if kind is not self._kind:
            path = "search.trials" if _search_class() in (kind, self._kind) else "repeats"
            raise BadInput(
                f"{plan.described(path)}, but {self.checkpoint} is of {self._kind.noun}. Use "
                "--fresh or another checkpoint location to start over. The checkpoint is untouched"
            )
        plan = continued(plan, self.plan, self.checkpoint)
        return plan.with_notices(run.restore(self.root, plan, self.checkpoint)), run

    def _read_model(self) -> None:
        """Read the model in the input channel, unless the job's own checkpoint has replaced it."""
        has_new_trainings = not self.checkpoint or self._kind is not OneTraining
        is_teacher = bool(self.plan and self.plan.values[RULE] == STARTING_MODEL)
        if (has_new_trainings or is_teacher) and (channel := self.root.model_channel):
            with opened(channel) as folder:
                self.model = stored_state(folder, channel)
