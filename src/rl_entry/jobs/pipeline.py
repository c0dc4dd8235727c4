"""The one way through: resolve, inspect, fit, restore, train or search, export, report."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rl_entry.config.plan import Plan
from rl_entry.config.request import Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput, Problems
from rl_entry.envs.preflight import inspect_environment, inspect_name, recipe_for
from rl_entry.envs.task import Task
from rl_entry.jobs.base_job import Job
from rl_entry.jobs.early_stop import wind_up_early
from rl_entry.jobs.evaluation_job import EvaluationJob
from rl_entry.jobs.evaluation_plan import is_evaluation
from rl_entry.jobs.sizing import fit
from rl_entry.jobs.train_job import TrainJob
from rl_entry.launcher import Launcher
from rl_entry.platform import stopping
from rl_entry.platform.hosts import Hosts
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.machine import this_machine
from rl_entry.platform.program import run_program
from rl_entry.platform.rendezvous import Rendezvous
from rl_entry.platform.script_mode import code_at_hand, user_code
from rl_entry.reporting.old_metric_lines import old_reporters
from rl_entry.rllib.cluster import Cluster
from rl_entry.rllib.passthrough import inspect_passthrough
from rl_entry.search.space import inspect_search

T = TypeVar("T")


def train(inputs: Inputs, launcher: Launcher | None = None) -> None:
    """With no launcher, the job's program brings one, or the plain one serves."""
    rendezvous = Rendezvous(Hosts.read(inputs.root))
    with rendezvous.held():
        try:
            if launcher is not None:
                _train(launcher, inputs, rendezvous)
            else:
                _train_with_user_code(inputs, rendezvous)
        except KeyboardInterrupt:
            if rendezvous.hosts.is_head and not stopping.failure():
                wind_up_early(inputs)
            raise


def _train_with_user_code(given: Inputs, rendezvous: Rendezvous) -> None:
    with user_code(given) as (inputs, arguments):
        if inputs.program is None:
            _train(Launcher(), inputs, rendezvous)
            return

        def train_with(launcher: Launcher) -> None:
            with stopping.deferred():
                _train(launcher, inputs, rendezvous)

        with stopping.interruptible():
            if not run_program(inputs.program, train_with, arguments=arguments, to_its_end=True):
                print(f"notice: {inputs.program.name} ended without calling train_main().")


def _train(launcher: Launcher, inputs: Inputs, rendezvous: Rendezvous) -> None:
    request = launcher._request(inputs)
    if is_evaluation(request):
        if rendezvous.hosts.is_head:
            with stopping.interruptible():
                evaluation = EvaluationJob(request, inputs)
            evaluation.run(idle_hosts=len(rendezvous.hosts.workers))
        return

    plan, problems = resolve_what_is_valid(request)
    cluster = Cluster(rendezvous, plan)
    if not rendezvous.hosts.is_head:
        with stopping.interruptible():
            _inspect(plan, problems, inputs)
            cluster.lend_this_host()
        return

    reporters = old_reporters(plan.request, inputs, is_old_launcher=launcher._prints_old_metrics)
    job = _kind_of_job(plan)(inputs.root, reporters)
    if not problems:
        with problems.gathered():
            plan = job.restore(plan, fresh=inputs.fresh)
    with job.saved_whatever_happens(), stopping.interruptible():
        plan, task = _inspect(plan, problems, inputs)
        plan = job.check(plan, task)
        plan = fit(plan.with_notices(*cluster.notices), task, this_machine(), cluster.others())
        job.run(plan, cluster)


def plan_only(given: Inputs, launcher: Launcher | None = None) -> Plan:
    """The Plan for this machine. Starts no cluster and writes nothing."""
    if launcher is not None:
        return _plan(launcher._request(given), given)
    with code_at_hand(given) as (inputs, arguments, notices):
        plan = with_request(inputs, lambda request: _plan(request, inputs), arguments)
    return plan.with_notices(*notices)


def _plan(request: Request, inputs: Inputs) -> Plan:
    if is_evaluation(request):
        return EvaluationJob(request, inputs).plan
    plan, task = _inspect(*resolve_what_is_valid(request), inputs)
    return fit(plan, task, this_machine(), [])


def with_request(inputs: Inputs, use: Callable[[Request], T], arguments: Sequence[str] = ()) -> T:
    """Reads the inputs through the job's own launcher, if it has one, without training."""
    if (program := inputs.program) is None:
        return use(Launcher()._request(inputs))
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
    with problems.gathered():
        plan = inspect_passthrough(plan, task)
    with problems.gathered():
        plan = inspect_search(plan, list(task.spaces) if task else [])
    problems.raise_any()
    return plan, task


def _kind_of_job(plan: Plan) -> type[Job]:
    if not plan.settings.search.trials:
        return TrainJob
    from rl_entry.jobs.search_job import SearchJob  # Optuna is slow to import

    return SearchJob
