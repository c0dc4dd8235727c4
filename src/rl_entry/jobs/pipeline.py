"""The one way through a job: resolve, inspect, place, run, save, export, score, report."""

from collections.abc import Sequence
from dataclasses import replace

from rl_entry.config.plan import Plan
from rl_entry.config.request import Request
from rl_entry.core.errors import BadInput, Problems
from rl_entry.core.notices import notices_sent_to
from rl_entry.data.rule_trial import with_rule_tried
from rl_entry.envs.task import Task
from rl_entry.evaluation.rule_check import try_rules
from rl_entry.jobs import outputs
from rl_entry.jobs.resolving import resolve_job
from rl_entry.jobs.starting_model import (
    starting_weights,
    with_earlier_logs,
    with_log_columns_checked,
    with_teacher,
)
from rl_entry.jobs.stored_work import StoredWork
from rl_entry.logs.inspection import inspect_overlap
from rl_entry.platform import stopping
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.machine import Machine, this_machine
from rl_entry.platform.rendezvous import Rendezvous
from rl_entry.preflight.environment import (
    inspect_name,
    mask_notices,
    recipe_for,
)
from rl_entry.preflight.hooks import inspect_hooks
from rl_entry.rllib.cluster import Cluster
from rl_entry.rllib.passthrough import inspect_passthrough
from rl_entry.runs.one import inspect_task
from rl_entry.runs.run import Job, Run
from rl_entry.runs.sizing import check_disk
from rl_entry.search.space import inspect_search
from rl_entry.spaces.layout import Spaces
from rl_entry.training.evaluation_schedule import with_evaluation_share


def run_job(request: Request, inputs: Inputs, rendezvous: Rendezvous) -> None:
    """Train a job, or continue it, and write all of its outputs.

    Whatever breaks into training, its work is saved and exported first. Then a failure is raised
    at once, and a stop is raised as KeyboardInterrupt after the score and the report.
    """
    # Resolve the settings, inspect the environment and place the work. Nothing is written yet.
    with stopping.interruptible():
        stored = StoredWork(inputs.root, fresh=inputs.fresh)
        plan, problems = resolve_job(request, stored)
        cluster = Cluster(rendezvous, plan)
        if not rendezvous.hosts.is_head:
            _inspect_settings(plan, problems, inputs)
            cluster.lend_this_host()
            return
        with problems.gathered():
            callbacks = outputs.callbacks_for(plan, inputs.root)
        job, run = inspect(stored, plan.with_notices(*cluster.notices), problems, inputs)
        job = replace(place(job, run, this_machine(), cluster.others()), callbacks=callbacks)
        pool = outputs.new_evaluation_pool(job.placement)
        job = replace(job, pool=pool)

    with notices_sent_to(callbacks.notice), outputs.failure_told_to(callbacks), pool:
        # Run: one training, several seeds or a search.
        job = outputs.begin(job, run, fresh=inputs.fresh)
        baselines = outputs.begin_baselines(job, run)
        ending = run.train_until_ended(job, cluster)
        is_stopped = isinstance(ending, KeyboardInterrupt) and stopping.is_plain_request()
        failure = None if is_stopped else ending

        # Save and export. The model's disk may have room where that of the checkpoints has none.
        try:
            run.save(job)
        except Exception as error:
            failure = failure or error
        try:
            winner = outputs.without_needless_opponent(run.winner(job))
            outputs.export(job, winner)
        except Exception as error:
            failure = failure or error
        run.close()
        if failure:
            raise failure

        # Score the exported files, and report.
        results = run.report(job)
        score = outputs.score(job, winner, baselines) if winner else None
        is_stopped = is_stopped or bool(winner and (score is None or score.was_interrupted))
        outputs.report(job, winner, score, None if is_stopped else run.stop_reason(job), results)
    if is_stopped:
        raise KeyboardInterrupt


def plan_job(
    request: Request, inputs: Inputs, here: Machine | None = None, others: Sequence[Machine] = ()
) -> Job:
    """The first part of `run_job`, for this machine. It starts no cluster and writes nothing."""
    stored = StoredWork(inputs.root, fresh=inputs.fresh)
    try:
        job, run = inspect(stored, *resolve_job(request, stored), inputs)
    except BadInput as refusal:
        if stored.checkpoint is None:
            raise
        # Settings that only clash with the root's checkpoint still have a plan, as a new job.
        job = plan_job(request, replace(inputs, fresh=True), here, others)
        return replace(job, plan=job.plan.with_notices(f"`train` would refuse this: {refusal}"))
    return place(job, run, here or this_machine(), others)


def inspect(stored: StoredWork, plan: Plan, problems: Problems, inputs: Inputs) -> tuple[Job, Run]:
    """Check the job against its checkpoint, its environment and the model that it starts from."""
    if not problems:
        with problems.gathered():
            plan, run = stored.restore(plan)
    plan, task = _inspect_settings(plan, problems, inputs, stored.spaces_for_log)
    if task:
        plan, task = run.as_trained(plan, task)
        plan = try_rules(plan.with_notices(*mask_notices(task)), task)
        task = with_earlier_logs(task, stored)
        plan, task = with_teacher(inspect_overlap(plan, task), task, stored)
        if task.teacher or inputs.root.model_channel is None:  # any other model replaces the rule
            task = with_rule_tried(plan, task)
        plan = with_evaluation_share(plan, None if stored.plan else task.seconds_per_step)
    plan, start_from = starting_weights(plan, task, stored)
    plan = with_log_columns_checked(plan, task) if task else plan
    return Job(inputs.root, plan, task, start_from=start_from), run


def place(job: Job, run: Run, here: Machine, others: Sequence[Machine]) -> Job:
    """Decide how the job uses the machines, and refuse one that they cannot hold."""
    placement = run.place(job.plan, job.task, here, others)
    if job.task:
        check_disk(job.plan, job.task, job.root.checkpoints)
    job = replace(job, plan=job.plan.with_notices(*placement.notices), placement=placement)
    return replace(job, forecast=run.forecast(job))


def _inspect_settings(
    plan: Plan, problems: Problems, inputs: Inputs, log_spaces: Spaces | None = None
) -> tuple[Plan, Task | None]:
    """Check what needs the user's code or RLlib, and raise all of the job's problems as one."""
    task = None
    if not plan.settings.search.objective:
        recipe = recipe_for(plan, inputs.root.path)
        with problems.gathered():
            if not problems:
                plan, task = inspect_task(plan, recipe, log_spaces)
            elif recipe.id:
                inspect_name(plan)
    with problems.gathered():
        plan = inspect_hooks(plan)
    with problems.gathered():
        plan = inspect_passthrough(plan, task)
    with problems.gathered():
        plan = inspect_search(plan, list(task.spaces) if task else [])
    problems.raise_any()
    return plan, task
