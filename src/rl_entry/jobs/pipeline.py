"""The one way through: resolve, inspect, fit, restore, train or search, export, report."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from rl_entry.config.plan import Plan
from rl_entry.config.request import Request
from rl_entry.core.errors import BadInput, Problems
from rl_entry.core.events import Callbacks
from rl_entry.envs.task import Task
from rl_entry.jobs.base_job import Job
from rl_entry.jobs.early_stop import wind_up_early
from rl_entry.jobs.evaluation_job import EvaluationJob, is_evaluation
from rl_entry.jobs.repeats_job import RepeatsJob, fit_repeats
from rl_entry.jobs.sizing import check_disk, fit
from rl_entry.jobs.stored_work import StoredWork
from rl_entry.jobs.train_job import TrainJob
from rl_entry.old_jobs.metric_lines import OldMetrics, is_old_job
from rl_entry.platform import stopping
from rl_entry.platform.hosts import Hosts
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.machine import Machine, this_machine
from rl_entry.platform.program import run_program
from rl_entry.platform.rendezvous import Rendezvous
from rl_entry.platform.script_mode import local_code, user_code
from rl_entry.preflight.environment import inspect_environment, inspect_name, recipe_for
from rl_entry.reporting.console import Console
from rl_entry.reporting.metrics_file import MetricsFile
from rl_entry.reporting.tensorboard import TensorBoard
from rl_entry.rllib.cluster import Cluster
from rl_entry.rllib.passthrough import inspect_passthrough
from rl_entry.search.space import inspect_search

if TYPE_CHECKING:
    from rl_entry.launcher import Launcher

T = TypeVar("T")


def train(inputs: Inputs, launcher: "Launcher", *, is_running: bool) -> None:
    """Unless the launcher `is_running` as a script, the job's program may bring another."""
    rendezvous = Rendezvous(Hosts.read(inputs.root))
    with rendezvous.held():
        try:
            if is_running:
                _train(launcher, inputs, rendezvous)
            else:
                _train_with_user_code(inputs, launcher, rendezvous)
        except KeyboardInterrupt:
            if rendezvous.hosts.is_head and not stopping.failure():
                wind_up_early(inputs)
            raise


def _train_with_user_code(given: Inputs, plain: "Launcher", rendezvous: Rendezvous) -> None:
    with user_code(given) as (inputs, arguments):
        if inputs.program is None:
            _train(plain, inputs, rendezvous)
            return

        def train_with(launcher: "Launcher") -> None:
            with stopping.deferred():
                _train(launcher, inputs, rendezvous)

        with stopping.interruptible():
            if not run_program(inputs.program, train_with, arguments=arguments, to_its_end=True):
                print(f"notice: {inputs.program.name} ended without calling train_main().")


def _train(launcher: "Launcher", inputs: Inputs, rendezvous: Rendezvous) -> None:
    stopping.listen()  # the program, or a simulator that it imported, may have taken the signals
    request = launcher._request(inputs)
    if is_evaluation(request):
        if rendezvous.hosts.is_head:
            with stopping.interruptible():
                evaluation = EvaluationJob(request, inputs)
            callbacks = _callbacks(evaluation.plan, inputs, prints_old_metrics=True)
            evaluation.run(callbacks, idle_hosts=len(rendezvous.hosts.workers))
        return

    stored = StoredWork(inputs.root, fresh=inputs.fresh)
    plan, problems = stored.resolve(request)
    cluster = Cluster(rendezvous, plan)
    if not rendezvous.hosts.is_head:
        with stopping.interruptible():
            _inspect(plan, problems, inputs)
            cluster.lend_this_host()
        return

    callbacks, is_old = Callbacks(), launcher._prints_old_metrics or is_old_job(request, inputs)
    with problems.gathered():
        callbacks += _callbacks(plan, inputs, prints_old_metrics=is_old)
    job = _kind_of_job(plan)(stored, callbacks)
    if not problems:
        with problems.gathered():
            plan = job.restore(plan)
    with job.saved_whatever_happens(), stopping.interruptible():
        plan, task = _inspect(plan, problems, inputs)
        plan = job.check(plan, task)
        plan = _fit(plan.with_notices(*cluster.notices), task, cluster.others())
        job.run(plan, cluster)


def _callbacks(plan: Plan, inputs: Inputs, *, prints_old_metrics: bool) -> Callbacks:
    """The console comes last, so that a line in the log means that the files have it too."""
    callbacks = Callbacks([MetricsFile(inputs.root), TensorBoard(inputs.root)])
    tracking = plan.settings.tracking
    if tracking.mlflow_uri:
        from rl_entry.reporting.mlflow_tracking import MlflowTracking

        callbacks.append(MlflowTracking(tracking.mlflow_uri, tracking.experiment))
    if prints_old_metrics:
        callbacks.append(OldMetrics(is_tuned=bool(inputs.text("_tuning_objective_metric"))))
    callbacks.append(Console(inputs.root))
    return callbacks


def plan_only(given: Inputs, launcher: "Launcher", *, is_running: bool) -> Plan:
    """The Plan for this machine. Starts no cluster and writes nothing."""
    if is_running:
        return _plan(launcher._request(given), given)
    with local_code(given) as (inputs, arguments, notices):
        plan = with_request(inputs, launcher, lambda request: _plan(request, inputs), arguments)
    return plan.with_notices(*notices)


def _plan(request: Request, inputs: Inputs) -> Plan:
    if is_evaluation(request):
        return EvaluationJob(request, inputs).plan
    plan, task = _inspect(*StoredWork(inputs.root, fresh=inputs.fresh).resolve(request), inputs)
    return _fit(plan, task, [])


def with_request(
    inputs: Inputs, plain: "Launcher", use: Callable[[Request], T], arguments: Sequence[str] = ()
) -> T:
    """Reads the inputs through the job's own launcher, if it has one, without training."""
    if (program := inputs.program) is None:
        return use(plain._request(inputs))
    used: list[T] = []
    run_program(program, lambda own: used.append(use(own._request(inputs))), arguments=arguments)
    if not used:
        raise BadInput(f"{program.name} ended without calling train_main(), so it has no plan")
    return used[0]


def _inspect(plan: Plan, problems: Problems, inputs: Inputs) -> tuple[Plan, Task | None]:
    """Checks what needs the user's code or RLlib, and raises all of the job's problems as one."""
    task = None
    if plan.settings.env.id and not plan.settings.search.objective:
        with problems.gathered():
            if problems:
                inspect_name(plan)
            else:
                plan, task = inspect_environment(plan, recipe_for(plan, inputs.root.path))
                if not plan.settings.search.trials:
                    check_disk(plan, task, inputs.root.checkpoints)
    with problems.gathered():
        plan = inspect_passthrough(plan, task)
    with problems.gathered():
        plan = inspect_search(plan, list(task.spaces) if task else [])
    problems.raise_any()
    return plan, task


def _fit(plan: Plan, task: Task | None, others: Sequence[Machine]) -> Plan:
    if task and plan.settings.repeats > 1:
        return fit_repeats(plan, task, this_machine(), others)
    return fit(plan, task, this_machine(), others)


def _kind_of_job(plan: Plan) -> type[Job]:
    if not plan.settings.search.trials:
        return RepeatsJob if plan.settings.repeats > 1 else TrainJob
    from rl_entry.jobs.search_job import SearchJob  # Optuna is slow to import

    return SearchJob
