"""The finished trials of a search, kept in Optuna's own storage."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from rl_entry.config.constraints import Constraint
from rl_entry.core.secrets import HIDDEN, hide, scrub
from rl_entry.evaluation.compliance import Info, Violation
from rl_entry.evaluation.intervals import standard_error
from rl_entry.platform.folders import scratch_folder
from rl_entry.training.migrations import upgraded_trial

if TYPE_CHECKING:
    from rl_entry.training.state import TrainingState

STUDY_NAME = "rl-entry"
JOURNAL_FILE = "study.journal"  # text, which a new Optuna reads with no schema to migrate

Status = Literal["running", "completed", "pruned", "timed out", "failed"]


@dataclass
class Record:
    """What is known of one trial."""

    number: int
    params: dict[str, Any]  # what was sampled, with any constants
    status: Status = "running"
    value: float | None = None
    iterations: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    ended_at_seconds: float = 0.0  # of the whole search
    error: str | None = None
    samples: list[float] = field(default_factory=list)  # the episodes that its value is the mean of
    figures: dict[str, float] = field(default_factory=dict)  # the user's own, by a metric's name
    # With constraints, the parts of its policy's Violation:
    shortfall: float | None = None
    is_tight: bool = False
    infos: list[Info] = field(default_factory=list)  # the bounded figures of each episode
    # For Optuna and ASHA:
    suggested: dict[str, Any] = field(default_factory=dict)
    distributions: dict[str, Any] = field(default_factory=dict)
    curve: dict[int, float] = field(default_factory=dict)
    shortfall_curve: dict[str, float] = field(default_factory=dict)  # by the curve's keys, as text

    @property
    def violation(self) -> Violation:
        return Violation(self.shortfall or 0.0, self.is_tight)

    def note_violation(self, constraints: Sequence[Constraint], infos: Sequence[Info]) -> None:
        """Enter how the trial's policy stands against the job's constraints, if it has any."""
        if constraints:
            self.shortfall, self.is_tight = astuple(Violation.of(constraints, infos))
            keys = {constraint.key for constraint in constraints}
            self.infos = [{key: info[key] for key in info if key in keys} for info in infos]

    def note_figures(self, state: "TrainingState") -> None:
        """Enter the trial's `env.info_metrics`: of its last episodes, and of its best policy."""
        chosen = state.selected().iteration
        evaluated = [row for row in state.history if row["iteration"] == chosen]
        self.figures = {
            f"{section}.{key}": value
            for section, rows in {"evaluation_info": evaluated, "info": state.history[-1:]}.items()
            for row in rows
            for key, value in row.get(section, {}).items()
        }

    def to_json(self) -> dict[str, Any]:
        shown = self.without_secrets()._without("samples", "infos", "shortfall_curve")
        return shown | {"value_stderr": standard_error(self.samples)}

    def without_secrets(self) -> Self:
        """The record as it may be shown or stored. A choice that is hidden keeps its position."""
        suggested, distributions = dict(self.suggested), dict(self.distributions)
        for name, distribution in self.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                labels = [_label(name, *choice) for choice in enumerate(distribution.choices)]
                distributions[name] = CategoricalDistribution(labels)
                suggested[name] = labels[distribution.choices.index(suggested[name])]
        return replace(
            self,
            params=hide(self.params),
            error=self.error and scrub(self.error),
            suggested=suggested,
            distributions=distributions,
        )

    def frozen(self) -> FrozenTrial:
        """The record as Optuna's trial.

        A pruned one is complete there, so that Optuna and the job agree on the winner.
        """
        return optuna.trial.create_trial(
            state=TrialState.FAIL if self.value is None else TrialState.COMPLETE,
            value=self.value,
            params=self.suggested,
            distributions=self.distributions,
            intermediate_values=self.curve,
            user_attrs=self._without(),
            constraints=None if self.shortfall is None else {"shortfall": self.shortfall},
        )

    def _without(self, *names: str) -> dict[str, Any]:
        """The record's fields as JSON, without Optuna's own and without those named."""
        left_out = ("suggested", "distributions", "curve", *names)
        if self.shortfall is None:
            left_out += ("shortfall", "is_tight", "infos", "shortfall_curve")
        return {name: value for name, value in asdict(self).items() if name not in left_out}


def _label(name: str, position: int, choice: Any) -> Any:
    return f"{HIDDEN} {position}" if HIDDEN in str(hide(choice, name)) else choice


def is_better(value: float | None, than: float | None, mode: str) -> bool:
    """Whether `value` beats `than`. Any finite value beats None, and no other beats anything."""
    if value is None or not math.isfinite(value):
        return False
    return than is None or (value > than if mode == "max" else value < than)


def new_study(mode: str, records: Sequence[Record], storage: Any = None) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    direction: Any = "maximize" if mode == "max" else "minimize"
    study = optuna.create_study(study_name=STUDY_NAME, storage=storage, direction=direction)
    study.add_trials(record.frozen() for record in records)
    return study


class Journal:
    """The finished trials in Optuna's journal format, in a scratch file that grows with them."""

    def __init__(self, mode: str) -> None:
        self._file, self._count = scratch_folder() / JOURNAL_FILE, 0
        self._study = new_study(mode, [], _journal_storage(self._file))

    def with_trials(self, records: Sequence[Record]) -> Path:
        """Append those of the records that are new, and return the file."""
        self._study.add_trials(
            record.without_secrets().frozen() for record in records[self._count :]
        )
        self._count = len(records)
        return self._file


def read_records(journal: Path) -> list[Record]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copyfile(journal, Path(scratch, JOURNAL_FILE)))  # opening it may write
        study = optuna.load_study(study_name=STUDY_NAME, storage=_journal_storage(copy))
        return [
            Record(
                **upgraded_trial(trial.user_attrs),
                suggested=trial.params,
                distributions=trial.distributions,
                curve=trial.intermediate_values,
            )
            for trial in study.trials
        ]


def _journal_storage(file: Path) -> JournalStorage:
    return JournalStorage(JournalFileBackend(str(file)))
