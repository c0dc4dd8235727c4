"""The entrypoint class: it turns what a job was given into a Request. `pipeline` does the rest."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from rl_entry.config.decoding import decoded_if_possible
from rl_entry.config.evaluation_only import is_evaluation
from rl_entry.config.names import PRESET_KEYS, as_hyperparameter, is_platform_key
from rl_entry.config.preset_files import DEFAULT_PRESET
from rl_entry.config.request import Override, Rank, Request
from rl_entry.core.errors import BadInput, Problems
from rl_entry.core.hook import Callback
from rl_entry.core.tracebacks import what_raised
from rl_entry.old_jobs.adapters import OldJobAdapters
from rl_entry.old_jobs.advice import import_advice
from rl_entry.old_jobs.coach_preset import with_python_preset
from rl_entry.old_jobs.metric_lines import OldMetrics, is_old_job
from rl_entry.old_jobs.stand_ins.missing_imports import missing_import_notices
from rl_entry.old_jobs.translation import OLD_NAMES, translate
from rl_entry.platform import adapters, code_snapshot, program

if TYPE_CHECKING:
    from rl_entry.platform.inputs import Inputs

# Every job passes through a Launcher, so this is where support for old jobs is switched on.
adapters.install(OldJobAdapters())


class Launcher:
    """Subclass it to give a job names of its own, and end the file with `train_main()`."""

    # By hyperparameter: the path that it sets, or None for a key that only your own code reads.
    aliases: ClassVar[Mapping[str, str | None]] = {}
    # By target path: its source path, {"from": path, "times": factor}, or None to drop the link.
    links: ClassVar[Mapping[str, Any]] = {}
    # Subclasses of `rl_entry.Callback`, or objects of them. They join the job's `callbacks`.
    callbacks: Sequence[Any] = ()

    _mapping: tuple[Override, Any] | None = None  # the hyperparameter being mapped, and its value
    _applied: tuple[Override, ...] = ()
    _notices: tuple[str, ...] = ()
    _prints_old_metrics = False

    def default_preset_name(self) -> str:
        """The preset of a job that names none."""
        return DEFAULT_PRESET

    def map_hyperparameter(self, name: str, value: Any) -> None:
        """Called for each hyperparameter, with its value decoded."""
        self.apply_hyperparameter(name, value)

    def apply_hyperparameter(self, path: str, value: Any) -> None:
        """Set a setting, by its path or by any other name that it has."""
        if self._mapping is None:
            applied = Override(as_hyperparameter(path), value, path, Rank.LAUNCHER)
        else:
            given, decoded = self._mapping
            # Passed on untouched, it is read by its setting's type: a name may look like a number.
            value = given.value if value is decoded else value
            name = path if path == given.key else as_hyperparameter(path)
            applied = Override(name, value, given.key, given.rank)
        self._applied += (applied,)

    @classmethod
    def train_main(cls) -> None:
        """Run the job. Returns if it completed, and otherwise exits with its status."""
        code_snapshot.stop_if_importing()
        if program.handover is not None:
            program.handover(cls())
        else:
            from rl_entry.cli import launch

            launch(cls(), sys.argv[1:])

    def _request(self, inputs: "Inputs") -> Request:
        """Map each hyperparameter. What is wrong with them is kept in the Request, not raised."""
        problems = Problems(inputs.problems)
        with problems.gathered():
            self._guarded("reading the hyperparameters", self._map_all, inputs, problems)
        request = self._request_so_far(inputs, problems)
        if not (self._prints_old_metrics or is_old_job(request, inputs) or is_evaluation(request)):
            return request
        is_tuned = bool(inputs.text("_tuning_objective_metric"))
        return replace(request, callbacks=[OldMetrics(is_tuned=is_tuned)])

    def _request_so_far(self, inputs: "Inputs", problems: Problems) -> Request:
        preset = None
        if type(self).default_preset_name is not Launcher.default_preset_name:
            with problems.gathered():
                preset = self._guarded("naming its preset", self.default_preset_name)
        request = Request(
            overrides=self._applied,
            launcher_preset=str(preset) if preset else None,
            aliases=dict(self.aliases),
            links=dict(self.links),
            code_folders=inputs.code_folders,
            hooks=_hook_entries(self.callbacks),
            translate=translate,
            old_names=OLD_NAMES,
            prints_metric_lines=not inputs.is_interactive,
            notices=[*self._notices, *missing_import_notices()],
            problems=problems,
        )
        with problems.gathered():
            return self._with_own_preset(request)
        return request

    def _with_own_preset(self, request: Request) -> Request:
        """Adds a preset that is written in code, if the job has one."""
        return with_python_preset(request)

    def _map_all(self, inputs: "Inputs", problems: Problems) -> None:
        for given in inputs.overrides:
            if given.key in PRESET_KEYS:
                self._applied += (given,)
            elif not is_platform_key(given.key):
                with problems.gathered(f"{given}: "):
                    self._map(given)

    def _map(self, given: Override) -> None:
        value, applied_before = decoded_if_possible(given.value), len(self._applied)
        self._mapping = given, value
        try:
            self._guarded("mapping it", self.map_hyperparameter, given.key, value)
        finally:
            self._mapping = None
        if len(self._applied) == applied_before:
            self._notices += (f"{given.key} was taken by the launcher, and sets no setting.",)

    def _guarded(self, doing: str, method: Any, *arguments: Any) -> Any:
        """Call a method that the user may have overridden. What it raises is bad input."""
        try:
            return method(*arguments)
        except BadInput:
            raise
        except Exception as error:
            cause = what_raised(error) + import_advice(error)
            raise BadInput(f"{doing}, the launcher raised {cause}") from None


def _hook_entries(given: Any) -> list[Any]:
    """A launcher's `callbacks`, as entries of the setting of that name.

    A class or object that no worker could import becomes a global of the launcher's module, and so
    travels with the others. An attribute that holds no list and no callback is the launcher's own.
    """
    if isinstance(given, Callback) or (isinstance(given, type) and issubclass(given, Callback)):
        given = [given]
    entries = []
    for number, hook in enumerate(given if isinstance(given, list | tuple) else ()):
        kind = hook if isinstance(hook, type) else type(hook)
        if isinstance(hook, str | Mapping):
            entries.append(hook)
        elif getattr(sys.modules.get(kind.__module__), kind.__name__, None) is hook:
            entries.append(f"{kind.__module__}:{kind.__name__}")
        else:
            name = f"{kind.__name__}_callback_{number}"
            setattr(sys.modules[code_snapshot.MAIN], name, hook)
            entries.append(f"{code_snapshot.MAIN}:{name}")
    return entries
