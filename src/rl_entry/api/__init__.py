"""`rl_entry.train`, `plan`, `evaluate` and `compare`: the commands of those names, for Python.

Each does its work in a new interpreter. So it can be called any number of times, and leaves the
caller's signals, directory, imports and generators alone.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rl_entry import starting
from rl_entry.api.caller import Caller, capture_caller, plain_data, plain_hyperparameters
from rl_entry.config.decoding import MAX_KEYS
from rl_entry.core.errors import BadInput, JobFailure, as_builtin_errors, shortened
from rl_entry.platform import code_snapshot, stopping
from rl_entry.platform.folders import MODEL_CHANNELS, Root, find_root
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.new_interpreter import call_from_python

if TYPE_CHECKING:
    from rl_entry.policy.callable import Policy

Answer = TypeVar("Answer")
Location = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Result:
    """A job that has completed. In a notebook it shows its verdict and its curve."""

    root: Path
    summary: dict[str, Any]  # as in summary.json
    metrics: list[dict[str, Any]]  # a row for each iteration, ready for `pandas.DataFrame`

    @property
    def model(self) -> Path:
        """The folder of the exported model."""
        return Root(self.root).model

    @property
    def report(self) -> Path:
        """The HTML report."""
        return Root(self.root).report_file

    @cached_property
    def policy(self) -> "Policy":
        """The model as a function from observations to actions, as `load_policy` gives it."""
        from rl_entry.policy.callable import load_policy

        return load_policy(self.model)

    def __fspath__(self) -> str:
        return str(self.root)

    def __repr__(self) -> str:
        return f"<Result of {self.root}: {self.summary['verdict']}>"

    def _repr_html_(self) -> str:
        from rl_entry.reporting.report import result_in_brief

        return result_in_brief(self.summary, self.metrics, self.report)


def train(
    hyperparameters: Mapping[str, Any] | None = None,
    root: Location | None = None,
    inputs: Mapping[str, Location] | None = None,
    *,
    fresh: bool = False,
) -> Result:
    """Run a job, or continue the one in `root`, as `rl-entry train` does.

    Where a setting takes `module:callable`, the class or function itself will do. `inputs` maps
    the names of channels to local files or folders; `model` starts from an earlier job's model.

    Raises ValueError for bad input, and RuntimeError if the job fails. On an interrupt the job
    saves and exports its work, and KeyboardInterrupt is raised after that.
    """
    with _public_call():
        given = _inputs(hyperparameters, root, fresh)
        if not isinstance(inputs, Mapping | None):
            raise BadInput("inputs must be a dict from the names of channels to paths")
        channels = {name: _path(path, f"inputs[{name!r}]") for name, path in (inputs or {}).items()}
        models = [channels[name] for name in MODEL_CHANNELS if name in channels]
        models += filter(None, [given.root.model_channel])
        links = [f"{name}={path}" for name, path in channels.items()]
        status = call_from_python(partial(_train, capture_caller(given, *models), given, links))
        if status:
            raise _failure_in(given.root, status)
    from rl_entry.reporting.metrics_file import read_rows

    summary = json.loads(given.root.summary_file.read_bytes())
    return Result(given.root.path, summary, read_rows(given.root.metrics_file))


def plan(
    hyperparameters: Mapping[str, Any] | None = None,
    root: Location | None = None,
    *,
    fresh: bool = False,
) -> dict[str, Any]:
    """Check a job, and return what `rl-entry plan --json` prints. Raises ValueError."""
    with _public_call():
        given = _inputs(hyperparameters, root, fresh)
        caller = capture_caller(given, *filter(None, [given.root.model_channel]))
        return call_from_python(partial(_with_callers_code, caller, partial(_plan, given)))


def evaluate(
    model: Location,
    hyperparameters: Mapping[str, Any] | None = None,
    episodes: int = 20,
    *,
    record: Location | None = None,
    explore: bool = False,
) -> dict[str, Any]:
    """Score a model, and return what `rl-entry evaluate --json` prints.

    `model` is a model folder, a model.tar.gz or a Result. The hyperparameters may name another
    scenario, a baseline or the `seed`. Raises ValueError, or RuntimeError if the environment fails.
    With `record`, the episodes are written to that file as a log. `explore` draws the actions.
    """
    with _public_call():
        location = model.model if isinstance(model, Result) else _path(model, "the model")
        given = _inputs(hyperparameters, None)
        values = {
            "seed": 0,
            "rl.evaluation.final_episodes": plain_data(episodes),
            **given.from_file,
        }
        file = None if record is None else _path(record, "the record")
        work = partial(_evaluate, location, values, record=file, explore=bool(explore))
        return call_from_python(partial(_with_callers_code, capture_caller(given, location), work))


def compare(
    *jobs: Location,
    episodes: int | None = None,
    page: Location = "comparison.html",
    hyperparameters: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Compare Results, job folders or models, and return what `rl-entry compare --json` prints.

    With `episodes`, every model is scored anew on that many. The curves are written to `page`.
    With `hyperparameters`, as `evaluate` takes them, they are scored anew too. Raises ValueError.
    """
    with _public_call():
        locations = [_path(job, "each job") for job in jobs]
        if episodes is not None and not (isinstance(episodes, Integral) and episodes > 0):
            raise BadInput(f"episodes must be a whole number above 0, not {shortened(episodes)}")
        given, page = _inputs(hyperparameters or {}, None), _path(page, "page")
        work = partial(_compare, locations, plain_data(episodes), page, given.from_file)
        return call_from_python(
            partial(_with_callers_code, capture_caller(given, *locations), work)
        )


@contextlib.contextmanager
def _public_call() -> Iterator[None]:
    """Raise Python's own errors. A worker that is importing the caller's script stops here."""
    code_snapshot.stop_if_importing()
    with as_builtin_errors():
        yield


def _failure_in(root: Root, status: int) -> JobFailure:
    if not root.failure.is_file():
        return JobFailure(f"the job was stopped. Call train() with root='{root.path}' to continue")
    message = root.failure.read_text("utf-8").rstrip()
    return _Refusal(message) if status == BadInput.exit_status else JobFailure(message)


class _Refusal(BadInput):
    """Bad input whose message the job has laid out already."""

    def __str__(self) -> str:
        return self.problems[0]


def _path(location: object, what: str) -> Path:
    if not isinstance(location, str | os.PathLike):
        raise BadInput(f"{what} must be a path, not {shortened(repr(location))}")
    return Path(location)


def _inputs(
    hyperparameters: Mapping[str, Any] | None, root: Location | None, fresh: bool = False
) -> Inputs:
    if not isinstance(hyperparameters, Mapping | None):
        raise BadInput(
            f"the hyperparameters must be a dict, not {shortened(repr(hyperparameters))}"
        )
    if len(hyperparameters or {}) > MAX_KEYS:
        raise BadInput(f"there are more hyperparameters than the limit of {MAX_KEYS:,}")
    job_root = find_root(None if root is None else _path(root, "root").expanduser())
    if hyperparameters is None:
        return Inputs.read(job_root, fresh=fresh)
    return replace(Inputs.of(job_root, plain_hyperparameters(hyperparameters)), fresh=fresh)


# The rest runs in the new interpreter.


def _train(caller: Caller, given: Inputs, links: list[str]) -> int:
    def read_inputs() -> Inputs:
        from rl_entry.jobs.local_channels import link_channels

        link_channels(given.root, links)
        caller.adopt()
        return replace(given, is_interactive=True)

    return starting.train(given.root, read_inputs)


def _with_callers_code(caller: Caller, work: Callable[[], Answer]) -> Answer:
    with stopping.interruptible():
        caller.adopt()
        return work()


def _plan(given: Inputs) -> dict[str, Any]:
    return starting.plan(given).published


def _evaluate(model: Path, hyperparameters: Mapping[str, Any], **options: Any) -> dict[str, Any]:
    return starting.evaluate(model, hyperparameters, **options).to_json()


def _compare(
    locations: list[Path], episodes: int | None, page: Path, hyperparameters: Mapping[str, Any]
) -> dict[str, Any]:
    from rl_entry.jobs.compare import write_page

    comparison = starting.compare(locations, episodes, hyperparameters)
    write_page(comparison, page)
    return comparison.to_json(page)
