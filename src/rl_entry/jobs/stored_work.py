"""What a job finds when it starts: its own checkpoint, and an earlier job's model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from rl_entry.config.imitation import RULE, STARTING_MODEL
from rl_entry.config.inheritance import fine_tuning, on_a_simulator, restarting
from rl_entry.config.names import PRESET_KEYS
from rl_entry.config.plan import Plan
from rl_entry.config.presets import DEFAULT_PRESET
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput, Problems
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.logs.identity import would_flatter
from rl_entry.logs.inspection import fitting_algorithm
from rl_entry.logs.opening import CHANNEL, log_of, open_log
from rl_entry.platform.folders import Root
from rl_entry.policy.actor import Actor
from rl_entry.policy.archive import opened
from rl_entry.policy.on_simulator import SimulatorActor
from rl_entry.policy.weights import Arrays
from rl_entry.preflight.named_code import refused_code
from rl_entry.runs.one import OneTraining
from rl_entry.runs.run import Run
from rl_entry.runs.seeds import SeveralSeeds
from rl_entry.spaces.layout import Spaces
from rl_entry.training.checkpoints import Checkpoints, intact_files
from rl_entry.training.resume import continued, stored_state, warm_start
from rl_entry.training.selection import graphs_of
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import SEARCH_FILE, read_description


def _search() -> type[Run]:
    """The class of a search. Importing Optuna takes over a second, which other jobs are spared."""
    from rl_entry.runs.search import Search

    return Search


def kind_of_run(plan: Plan) -> type[Run]:
    if plan.settings.search.trials:
        return _search()
    return SeveralSeeds if plan.settings.repeats > 1 else OneTraining


class StoredWork:
    """Reads what is in a job's root. Nothing on disk changes."""

    def __init__(self, root: Root, *, fresh: bool) -> None:
        self.root, self._is_fresh = root, fresh
        self.checkpoints: Checkpoints | None = None
        self.checkpoint: Path | None = None  # the one that the job continues
        self.plan: Plan | None = None  # the settings in it
        self._kind: type[Run] = OneTraining  # that left it
        self._log_spaces: Spaces | None = None
        self._model: TrainingState | None = None  # that the job starts from

    def resolve(self, request: Request) -> tuple[Plan, Problems]:
        """The job's Plan, with what it keeps of the stored settings, and its problems so far."""
        unreadable = Problems()
        with unreadable.gathered():
            self.read_checkpoint()
            self._read_model()
        if self.plan and self.plan.algorithm.learns_from_log:
            algorithm = self.plan.settings.algorithm.name
            request = replace(request, fitting_algorithm=algorithm, has_log=True)
        elif not (self.plan or self._model) and self.root.channel(CHANNEL).exists():
            request = self._with_unnamed_log(request)
        plan, problems = resolve_what_is_valid(self._with_what_is_kept(request))
        if refusals := refused_code(plan, self.root.model_channel):
            raise BadInput(*refusals, *problems, *unreadable)  # before anything imports it
        if plan.request.fitting_algorithm and not request.fitting_algorithm:
            try:
                fitting = fitting_algorithm(plan, self.root.path)
            except BadInput as refusal:
                raise BadInput(*problems, *refusal.problems, *unreadable) from None
            request = replace(request, fitting_algorithm=fitting)
            plan, problems = resolve_what_is_valid(self._with_what_is_kept(request))
        notices = self.checkpoints.notices if self.checkpoints else []
        return plan.with_notices(*notices), Problems([*problems, *unreadable])

    @property
    def spaces_for_log(self) -> Spaces | None:
        """Those of the stored weights, if they are from a log: the job's log is read into them."""
        if self._model and self._model.log:
            return self._model.spaces[SOLE_POLICY]
        return self._log_spaces

    def _with_unnamed_log(self, request: Request) -> Request:
        """Let a job that names no task learn from its channel, if that holds a recorded log."""
        plan, _ = resolve_what_is_valid(request)
        names_preset = request.launcher_preset or any(
            x.name in PRESET_KEYS for x in request.overrides
        )
        if names_preset or plan.preset != DEFAULT_PRESET or plan.set_by_job("algorithm.name"):
            return request
        with_log = replace(request, has_log=True)
        try:
            open_log(resolve_what_is_valid(with_log)[0].settings, self.root.path)
        except BadInput:
            hint = f"To learn from a table in the channel `{CHANNEL}`, name its columns in rl.data."
            return replace(request, notices=[*request.notices, hint])
        return with_log

    def _with_what_is_kept(self, request: Request) -> Request:
        if self.plan:
            return restarting(request, self.plan)
        if self._model is None:
            return request
        goes_on_simulator = self._model.log and not self._has_a_log(request)
        return (on_a_simulator if goes_on_simulator else fine_tuning)(
            request, self._model.stored_plan()
        )

    def _has_a_log(self, request: Request) -> bool:
        """Whether the job names a log, or has the channel for one and names no simulator."""
        plan, _ = resolve_what_is_valid(request)
        names_simulator = plan.set_by_user("env.id")
        return plan.algorithm.learns_from_log or (
            self.root.channel(CHANNEL).exists() and not names_simulator
        )

    def with_earlier_logs(self, plan: Plan, task: Task) -> Task:
        """The task with the logs that its starting model has seen. Refuses a score on those."""
        if (model := self._model) is None:
            return task
        seen = [*model.earlier_logs, *filter(None, [model.log])]
        if task.is_estimated:
            opened = log_of(task, plan.settings)
            if would_flatter(opened.log, opened.record, seen):
                raise BadInput(
                    "the log holds rows that the starting model was trained on, which would "
                    "flatter its score. Give only new rows, or train on them all without the model"
                )
        return replace(task, earlier_logs=seen)

    def with_teacher(self, plan: Plan, task: Task) -> tuple[Plan, Task]:
        """The task with the model of a log, where the job starts as its copy."""
        if plan.settings.imitation.rule != STARTING_MODEL:
            return plan, task
        channel, model = self.root.model_channel, self._model
        if not (channel and model and model.log):
            raise BadInput(
                f"{plan.described(RULE)} needs the model of a log, in the channel `model`"
            )
        teacher = graphs_of(model.selected())[SOLE_POLICY], model.spaces[SOLE_POLICY]
        with (problems := Problems()).gathered(f"the model in {channel} does not fit this job: "):
            for spaces in task.spaces.values():
                SimulatorActor(Actor(*teacher), spaces)
        problems.raise_any()
        notice = f"The model in {channel} learned from a log, so training starts by copying it."
        return plan.with_notices(notice), replace(task, teacher=teacher)

    def read_checkpoint(self) -> None:
        self.checkpoints = None if self._is_fresh else Checkpoints(self.root.checkpoints)
        if not (self.checkpoints and (newest := self.checkpoints.newest)):
            return
        files = intact_files(newest)
        kind: type[Run] = SeveralSeeds if SeveralSeeds.description_file in files else OneTraining
        if SEARCH_FILE in files:
            kind = _search()
        description = read_description(newest, kind.description_file)
        # A job that was stopped while it started has no work that new settings could differ from.
        if kind is not OneTraining or description["counters"]["iterations"]:
            self.checkpoint, self._kind = newest, kind
            self.plan = Plan.from_stored(description["plan"])
            if description.get("log"):
                self._log_spaces = Spaces.from_json(description["spaces"][SOLE_POLICY])

    def restore(self, plan: Plan) -> tuple[Plan, Run]:
        """The job's Run, with its checkpoint loaded. Refuses one that another job has left."""
        kind = kind_of_run(plan)
        run = kind(self.checkpoints)
        if not (self.checkpoint and self.plan):
            return plan, run
        if kind is not self._kind:
            path = "search.trials" if _search() in (kind, self._kind) else "repeats"
            raise BadInput(
                f"{plan.described(path)}, but {self.checkpoint} is of {self._kind.noun}. Use "
                "--fresh or another checkpoint location to start over. The checkpoint is untouched"
            )
        plan = continued(plan, self.plan, self.checkpoint)
        return plan.with_notices(run.restore(self.root, plan, self.checkpoint)), run

    def starting_weights(
        self, plan: Plan, task: Task | None
    ) -> tuple[Plan, Mapping[str, Arrays] | None]:
        """By policy: the weights of the model in the job's input channel, if it starts from one."""
        if (channel := self.root.model_channel) is None or (task and task.teacher):
            return plan, None
        if not (task and self._model):
            return plan.with_notices(f"{channel} is not used: the job's own checkpoint wins."), None
        start = warm_start(self._model, channel, plan, task)
        if plan.settings.imitation.rule:
            plan = plan.with_notices(
                f"{plan.described('imitation.rule')} is only a baseline: a copy of it would "
                "replace the starting model. Leave the model out to start from the rule."
            )
        return plan.with_notices(start.notice), start.policies

    def _read_model(self) -> None:
        # Each further trial or seed starts from the model anew.
        is_needed = not self.checkpoint or self._kind is not OneTraining
        is_needed = is_needed or bool(self.plan and self.plan.values[RULE] == STARTING_MODEL)
        if is_needed and (channel := self.root.model_channel):
            with opened(channel) as folder:
                self._model = stored_state(folder, channel)
