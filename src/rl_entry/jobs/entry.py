"""The ways into a job: from the command, from a launcher, and from Python.

Each ends in a Request and a snapshot of the user's code, which `pipeline` then trains or plans.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from rl_entry.config.evaluation_only import is_evaluation
from rl_entry.config.plan import Plan
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput
from rl_entry.core.notices import notice
from rl_entry.jobs import pipeline
from rl_entry.jobs.evaluation_job import EvaluationJob
from rl_entry.jobs.stopped_at_start import report_stop_before_training
from rl_entry.platform import code_snapshot, stopping
from rl_entry.platform.hosts import Hosts
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.launcher_state import snapshot_of_launcher
from rl_entry.platform.program import run_program
from rl_entry.platform.rendezvous import Rendezvous
from rl_entry.platform.script_mode import local_code, user_code

Result = TypeVar("Result")


class RequestReader(Protocol):
    """A Launcher, as far as a job needs to know it."""

    def _request(self, inputs: Inputs) -> Request: ...


@dataclass(frozen=True)
class Planned:
    plan: Plan
    published: dict[str, Any]  # what `plan --json` prints


def train(inputs: Inputs, default_launcher: RequestReader) -> None:
    """Fetch the user's code, and train through its launcher, or else through the default one."""
    with _hosts_joined(inputs) as rendezvous, user_code(inputs) as (inputs, arguments):
        if (program := inputs.program) is None:
            _snapshot_folders(inputs)
            _train(default_launcher._request(inputs), inputs, rendezvous)
            return

        def train_through(launcher: RequestReader) -> None:
            stopping.listen()  # the program, or a simulator that it imported, may have taken them
            request = launchers_request(launcher, inputs)
            with stopping.deferred():
                _train(request, inputs, rendezvous)

        with stopping.interruptible():
            if not run_program(program, train_through, arguments=arguments, to_its_end=True):
                notice(f"{program.name} ended without calling train_main().")


def train_request(request: Request, inputs: Inputs) -> None:
    """Train what a launcher in another process has asked for."""
    with _hosts_joined(inputs) as rendezvous:
        _train(request, inputs, rendezvous)


def plan(inputs: Inputs, default_launcher: RequestReader) -> Planned:
    """Plan a job through its launcher, or else through the default one, with local code only."""
    with local_code(inputs) as (inputs, arguments, notices):
        if inputs.program is None:
            _snapshot_folders(inputs)
            return plan_request(default_launcher._request(inputs), inputs, notices)
        return with_launcher(
            inputs,
            lambda launcher: plan_request(launchers_request(launcher, inputs), inputs, notices),
            arguments,
        )


def plan_request(request: Request, inputs: Inputs, notices: Sequence[str] = ()) -> Planned:
    """Plan the job that a request asks for, be it a training or only an evaluation."""
    if is_evaluation(request):
        resolved = EvaluationJob(request, inputs).plan.with_notices(*notices)
        return Planned(resolved, resolved.to_json())
    job = pipeline.plan_job(request, inputs)
    job = replace(job, plan=job.plan.with_notices(*notices))
    return Planned(job.plan, job.published_plan())


def with_launcher(
    inputs: Inputs, use: Callable[[RequestReader], Result], arguments: Sequence[str] = ()
) -> Result:
    """Run the job's program as far as `train_main()`, and call `use` there in place of training."""
    assert inputs.program is not None
    results: list[Result] = []
    run_program(inputs.program, lambda launcher: results.append(use(launcher)), arguments=arguments)
    if not results:
        name = inputs.program.name
        raise BadInput(f"{name} ended without calling train_main(), so it has no plan")
    return results[0]


def launchers_request(launcher: RequestReader, inputs: Inputs) -> Request:
    """Read the inputs through a launcher that is running, and let workers import what it set up."""
    request = launcher._request(inputs)
    given = [request.overrides, resolve_what_is_valid(request)[0].values]
    snapshot_of_launcher(inputs.code_folders, settings_text=repr(given)).share()
    return request


def _snapshot_folders(inputs: Inputs) -> None:
    code_snapshot.current().with_folders(inputs.code_folders).activate()


def _train(request: Request, inputs: Inputs, rendezvous: Rendezvous) -> None:
    if not is_evaluation(request):
        pipeline.run_job(request, inputs, rendezvous)
    elif rendezvous.hosts.is_head:
        with stopping.interruptible():
            evaluation = EvaluationJob(request, inputs)
        evaluation.run(idle_hosts=len(rendezvous.hosts.workers))


@contextmanager
def _hosts_joined(inputs: Inputs) -> Iterator[Rendezvous]:
    """Keep in touch with the job's other hosts, and leave outputs if it is stopped as it starts."""
    rendezvous = Rendezvous(Hosts.read(inputs.root))
    with rendezvous.held():
        try:
            yield rendezvous
        except KeyboardInterrupt:
            if rendezvous.hosts.is_head and not stopping.failure():
                report_stop_before_training(inputs)
            raise
