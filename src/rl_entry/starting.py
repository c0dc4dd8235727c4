"""Train, plan, evaluate and compare: what both the commands and the Python functions call.

Each imports its work when it runs. By then the fork server has been started, whose own imports
thus take no extra time.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform import code_snapshot, fork_server, stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.new_interpreter import call_from_launcher
from rl_entry.platform.supervisor import claim, supervise

if TYPE_CHECKING:
    from rl_entry.config.request import Request
    from rl_entry.jobs.entry import Planned
    from rl_entry.jobs.evaluate import Evaluation
    from rl_entry.jobs.evaluate_on_log import LogEvaluation
    from rl_entry.jobs.sweep import Sweep
    from rl_entry.launcher import Launcher
    from rl_entry.platform.code_snapshot import WithCode
    from rl_entry.platform.inputs import Inputs
    from rl_entry.reporting.comparison import Comparison


def train(root: Root, read_inputs: Callable[[], "Inputs"]) -> int:
    """Run a job under a supervisor, and return its exit status. For a process that is clean."""

    def job() -> None:
        fork_server.start()
        with heavy_imports():
            from rl_entry.jobs import entry
            from rl_entry.launcher import Launcher

        entry.train(read_inputs(), Launcher())

    return supervise(root, job)


def train_from_launcher(
    launcher: "Launcher", root: Root, read_inputs: Callable[[], "Inputs"]
) -> int:
    """Run the job of a launcher that is this process's script, and return its exit status.

    The launcher's methods run here. The job runs in a new interpreter, which can safely fork.
    """
    with stopping.listening():
        lock = claim(root)
        try:
            asked: WithCode[tuple[Request, Inputs]] | JobFailure = _asked(launcher, read_inputs())
        except JobFailure as failure:
            asked = failure  # the job reports it, as it does any other
        finally:
            os.close(lock)
        return call_from_launcher(
            partial(_train_as_asked, root, asked, code_snapshot.import_path())
        )


def _asked(launcher: "Launcher", inputs: "Inputs") -> "WithCode[tuple[Request, Inputs]]":
    from rl_entry.jobs import entry
    from rl_entry.platform.code_snapshot import WithCode

    request = entry.launchers_request(launcher, inputs)
    try:
        return WithCode.of((request, inputs))
    except Exception as error:  # pickling runs the user's code, which may raise anything
        raise BadInput(
            f"the launcher's settings must be plain data: {what_raised(error)}"
        ) from None


def _train_as_asked(
    root: Root, asked: "WithCode[tuple[Request, Inputs]] | JobFailure", import_path: Sequence[str]
) -> int:
    def job() -> None:
        if isinstance(asked, JobFailure):
            raise asked
        fork_server.start()
        with heavy_imports():
            from rl_entry.jobs import entry

        sys.path[:] = import_path
        entry.train_request(*asked.unpack())

    return supervise(root, job)


def plan(inputs: "Inputs", running: "Launcher | None" = None) -> "Planned":
    """Check a job and resolve its settings. `running` is a launcher run as a script."""
    _start_without_traces()
    from rl_entry.jobs import entry
    from rl_entry.launcher import Launcher

    if running:
        return entry.plan_request(entry.launchers_request(running, inputs), inputs)
    return entry.plan(inputs, Launcher())


def evaluate(
    model: Path,
    hyperparameters: Mapping[str, Any],
    words: Sequence[str] = (),
    *,
    record: Path | None = None,
    explore: bool = False,
) -> "Evaluation | LogEvaluation | Sweep":
    _start_without_traces()
    from rl_entry.jobs.evaluate import evaluate
    from rl_entry.jobs.sweep import at_each_value

    return at_each_value(
        lambda read: evaluate(model, read, hyperparameters, words, record=record, explore=explore),
        _plain_request,
        is_recorded=record is not None,
    )


def compare(
    locations: Sequence[Path], episodes: int | None, hyperparameters: Mapping[str, Any]
) -> "Comparison":
    sys.dont_write_bytecode = True
    from rl_entry.jobs.compare import compare

    return compare(locations, _plain_request, episodes, hyperparameters)


def _plain_request(inputs: "Inputs") -> "Request":
    from rl_entry.launcher import Launcher

    return Launcher()._request(inputs)


def _start_without_traces() -> None:
    """Start the fork server, and leave no bytecode in the user's folders."""
    sys.dont_write_bytecode = True
    fork_server.start()
