"""Tell the user's callbacks of a job's events. Each runs in a worker, where it can do no harm."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from rl_entry.config.callback_list import identity_of
from rl_entry.config.plan import Plan, SetBy
from rl_entry.config.wrapper_list import name_and_arguments
from rl_entry.core import events
from rl_entry.core.errors import BadInput, JobFailure, TooSlow
from rl_entry.core.hook import EVENTS, Callback, Event
from rl_entry.core.notices import notice
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform import stopping
from rl_entry.platform.user_code import USER_ERRORS, use_code_folders
from rl_entry.platform.worker import PENDING, Worker, close_all
from rl_entry.preflight.hooks import find_hook

Scope = Literal["job", "seed", "trial"]

CALL_SECONDS = 30.0  # unless the user has set the time limit for their code
STOPPED_JOB_SECONDS = 5.0  # for a call, once the job has been asked to stop
_LIMIT = "algorithm.sample_timeout_s"


def hooks_for(plan: Plan, scope: Scope = "job", trial: int | None = None) -> list["Hook"]:
    """A Hook for each of the plan's `callbacks`. Each starts its worker at `JobStarted`."""
    return [Hook(entry, plan, scope, trial) for entry in plan.settings.callbacks]


class Hook(events.Callback):
    """Stands for one of the user's callbacks among the job's own.

    No fault of the callback ends the job. One that raises is still told of later events. One that
    hangs or ends its process hears no more.
    """

    def __init__(
        self, entry: str | Mapping[str, Any], plan: Plan, scope: Scope, trial: int | None
    ) -> None:
        self._entry, self._code_folders = entry, plan.request.code_folders
        self._scope_fields = {"scope": scope, "seed": plan.settings.seed, "trial": trial}
        self._label = f"the callback {name_and_arguments(entry)[0]}"
        if scope != "job":
            self._label += f" of {scope} {self._scope_fields[scope]}"
        self._start_seconds = limit = plan.settings.algorithm.sample_timeout_s
        is_users = plan.set_by(_LIMIT) in (SetBy.HYPERPARAMETER, SetBy.USER_PRESET, SetBy.LINK)
        self._call_seconds = limit if is_users else min(limit, CALL_SECONDS)
        self._worker: Worker | None = None
        self._overridden: Sequence[str] = ()  # its events; none once its process has ended
        self._failures: dict[str, str] = {}  # by what it was doing: the first failure
        self._last_iteration = 0  # that it was told of
        self._model: str | None = None  # the folder, once it is exported

    @property
    def may_end_training(self) -> bool:
        return "on_iteration" in self._overridden

    @property
    def failures(self) -> list[str]:
        return list(self._failures.values())

    def ends_training(self, event: events.IterationEnded) -> str | None:
        """Call the callback's `on_iteration`, once for each. Returns its name if it said True."""
        if event.row["iteration"] <= self._last_iteration:
            return None
        self._last_iteration = event.row["iteration"]
        fields = {"row": event.row, "returns": list(event.returns), "share_done": event.share_done}
        return identity_of(self._entry) if self._tell("on_iteration", **fields) else None

    def on_start(self, event: events.JobStarted) -> None:
        self._worker = Worker(partial(_HookInWorker, self._code_folders))
        self._overridden = self._ask("its start", self._start_seconds, "start", self._entry) or ()
        self._tell(
            "on_start",
            kind=event.kind,
            job_id=event.job_id,
            settings={path: entry["value"] for path, entry in event.plan["settings"].items()},
            history=list(event.history),
        )

    def on_iteration(self, event: events.IterationEnded) -> None:
        self.ends_training(event)  # the trainer has asked that already, unless the job was stopped

    def on_evaluation(self, event: events.PolicyScored) -> None:
        self._tell(
            "on_evaluation",
            return_mean=fmean(event.returns) if event.returns else None,
            returns=list(event.returns),
            info=dict(event.info),
            is_final=event.is_final,
        )

    def on_checkpoint(self, event: events.CheckpointSaved) -> None:
        self._tell("on_checkpoint", folder=str(event.folder.absolute()))

    def on_trial(self, event: events.TrialEnded) -> None:
        self._tell("on_trial", result=dict(event.trial), best_value=event.best_value)

    def on_artefact(self, event: events.ArtefactWritten) -> None:
        if event.kind == "model":
            self._model = str(event.path.absolute())

    def on_end(self, event: events.JobEnded) -> None:
        try:
            self._tell("on_end", summary=event.summary, model=self._model)
        finally:
            self._overridden = ()
            close_all([self._worker] if self._worker else [])

    def _tell(self, event_name: str, **fields: Any) -> bool:
        """Call one of the callback's methods, if it has it. Returns whether that returned True."""
        if event_name not in self._overridden:
            return False
        arguments = event_name, self._scope_fields | fields
        return bool(self._ask(f"its {event_name}", self._call_seconds, "call", *arguments))

    def _ask(self, doing: str, limit: float, method: str, *arguments: Any) -> Any:
        """The answer of the worker's method, or None after a fault, which is noted."""
        assert self._worker is not None
        worker, is_hurried = self._worker, False
        with stopping.deferred():  # an answer that was left unread would be taken for the next
            try:
                worker.send(method, *arguments, limit=limit, doing=doing)
                while (answer := worker.poll()) is PENDING:
                    if stopping.requested() and not is_hurried:
                        worker.expect(limit=min(limit, STOPPED_JOB_SECONDS), doing=doing)
                        is_hurried = True
            except TooSlow as fault:
                remedy = "" if is_hurried else f" rl.{_LIMIT} sets that limit."
                self._fail(doing, f"{fault}.{remedy}")
                return None
            except JobFailure as fault:
                self._fail(doing, f"in {doing}, {fault}.")
                return None
            result, exception = answer
            if exception:
                self._fail(doing, f"{doing} raised {exception}.")
        return result

    def _fail(self, doing: str, cause: str) -> None:
        """Give a notice of a fault, unless the same method has raised before."""
        is_over = bool(self._worker and self._worker.is_closed)
        if is_over:
            self._overridden = ()
        if is_over or doing not in self._failures:
            self._failures[doing] = f"{self._label} failed: {cause}"
            sequel = "The job goes on without it." if is_over else "The job goes on."
            notice(f"{self._failures[doing]} {sequel}")


class _HookInWorker:
    """Holds the user's callback, inside the worker.

    Each method returns its result, and a description of what the user's code raised, if anything.
    """

    def __init__(self, code_folders: Sequence[Path]) -> None:
        use_code_folders(code_folders)

    def start(self, entry: str | Mapping[str, Any]) -> tuple[list[str], None]:
        """Make the callback. The result is the events that it overrides."""
        reference, arguments = name_and_arguments(entry)
        found = find_hook(reference)
        try:
            self._callback = found(**arguments) if isinstance(found, type) else found
        except USER_ERRORS as error:
            raise BadInput(f"its constructor raised {what_raised(error)}") from None
        methods = {name: inspect.getattr_static(self._callback, name) for name in EVENTS}
        return [name for name in EVENTS if methods[name] is not vars(Callback)[name]], None

    def call(self, event_name: str, fields: Mapping[str, Any]) -> tuple[bool, str | None]:
        """Call a method. The result is whether it returned True, be that NumPy's or torch's."""
        try:
            returned = getattr(self._callback, event_name)(Event(**fields))
            is_scalar = getattr(returned, "shape", None) == ()
            return (returned.item() if is_scalar else returned) is True, None
        except (*USER_ERRORS, KeyboardInterrupt) as error:
            return False, what_raised(error)
