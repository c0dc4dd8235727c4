"""What a job writes to its root: the plan, the model, the model's score and the summary."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rl_entry.config.plan import Plan
from rl_entry.config.resolve import resolve_again
from rl_entry.core.events import ArtefactWritten, Callbacks, JobEnded, metrics_line
from rl_entry.core.files import write_atomically, write_json
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.final_score import Baselines, FinalScore, score_model
from rl_entry.evaluation.pool import Pool, StartElsewhere
from rl_entry.jobs.logged_baseline import logged_baseline
from rl_entry.logs.opening import log_of
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.placement import Placement
from rl_entry.policy.loading import load_model
from rl_entry.policy.writing import write_model
from rl_entry.reporting.console import Console
from rl_entry.reporting.hooks import hooks_for
from rl_entry.reporting.metrics_file import MetricsFile
from rl_entry.reporting.plan_view import forecast_lines, plan_in_brief
from rl_entry.reporting.summary import conclude, summary_of
from rl_entry.reporting.tensorboard import TensorBoard
from rl_entry.runs.one import OneTraining
from rl_entry.runs.run import Candidate, Job, Run
from rl_entry.training.checkpoints import set_aside, write_checkpoint
from rl_entry.training.state_files import state_files

if TYPE_CHECKING:
    from rl_entry.estimation.final_estimate import FinalEstimate


def callbacks_for(plan: Plan, root: Root) -> Callbacks:
    """Who hears of the job's events. The console is last, so its lines are in the files too."""
    callbacks = Callbacks([MetricsFile(root), TensorBoard(root)])
    tracking = plan.settings.tracking
    if tracking.mlflow_uri:
        from rl_entry.reporting.mlflow_tracking import MlflowTracking

        callbacks.append(MlflowTracking(tracking.mlflow_uri, tracking.experiment))
    console = Console(root, with_metric_lines=plan.request.prints_metric_lines)
    return Callbacks([*callbacks, *plan.request.callbacks, *hooks_for(plan), console])


@contextlib.contextmanager
def failure_told_to(callbacks: Callbacks) -> Iterator[None]:
    """Tell the callbacks that the job has ended if the block raises, so that they can close."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(Exception):  # a full disk would only repeat itself
            callbacks.emit(JobEnded(None))
        raise


def begin(job: Job, run: Run, *, fresh: bool) -> Job:
    """Set earlier work aside if the job is `fresh`, and announce the job.

    This is the first thing that changes its root.
    """
    root = job.root
    earlier = [root.model, root.data, root.tensorboard, *root.checkpoints.glob("repeats-*")]
    if fresh and (place := set_aside(root.checkpoints, earlier)):
        job = replace(job, plan=job.plan.with_notices(f"Earlier work is moved to {place}."))
    announce(root, job.plan, job.published_plan())
    job.callbacks.emit(run.begin(job))
    return job


def announce(root: Root, plan: Plan, published: Mapping[str, Any]) -> None:
    """Write and print the plan. An earlier start's summary goes, so that it cannot be mistaken."""
    root.summary_file.unlink(missing_ok=True)
    write_json(root.plan_file, published)
    print(plan_in_brief(plan, root), *forecast_lines(published), sep="\n", flush=True)


def new_evaluation_pool(placement: Placement) -> Pool:
    """The pool of environments that the job's scorers share. It may reach over its hosts."""
    is_spread = placement.on_ray and max(placement.scorers, placement.final_scorers) > 1
    elsewhere = _other_hosts() if is_spread else None
    return Pool(placement.scorers, placement.evaluation_worker_index, elsewhere)


def _other_hosts() -> StartElsewhere:
    with heavy_imports():
        from rl_entry.rllib.remote_scorers import OtherHosts

    return OtherHosts()


def begin_baselines(job: Job, run: Run) -> Baselines | None:
    """Let the baselines play while the job trains, if there are copies to spare for them."""
    pool, settings = job.evaluation_pool(), job.plan.settings
    has_room = pool.size > 1 and not job.placement.scorers_wait_for_training
    if not (has_room and job.task and isinstance(run, OneTraining)) or job.task.is_estimated:
        return None
    pool.background_size = pool.size // 2
    baselines = Baselines(EvaluationSetup.of(job.task, settings, "final"), settings, pool)
    baselines.begin()
    return baselines


def without_needless_opponent(winner: Candidate | None) -> Candidate | None:
    """The winner, to be scored as a team if training has shown that its agents are no opponents."""
    if winner is None or not winner.state.is_team_after_all:
        return winner
    return replace(winner, plan=resolve_again(winner.plan, found={"evaluation.opponent": "self"}))


def export(job: Job, winner: Candidate | None) -> None:
    """Write the winner's model, and its rows of metrics."""
    if winner is None:
        return
    root, state = job.root, winner.state
    write_model(state.selected(), winner.task, winner.plan, root.model)
    # Every endpoint downloads this folder, and a new job fills a buffer of its own.
    write_checkpoint(root.model / "checkpoint", state_files(state, with_replay=False))
    job.callbacks.emit(ArtefactWritten("model", root.model))
    write_atomically(root.metrics_file, b"".join(map(metrics_line, state.history)))


def score(
    job: Job, winner: Candidate, baselines: Baselines | None
) -> "FinalScore | FinalEstimate | None":
    """Give the exported model its final score. None if a stop came before an estimate.

    The files are scored, and not the weights in memory, so that the score is true of the files.
    """
    if winner.task.is_estimated:
        return _estimate(job, winner)
    settings = winner.plan.settings
    setup = EvaluationSetup.of(
        winner.task, settings, "final", job.placement.evaluation_worker_index
    )
    setup, pool = replace(setup, cut_at=winner.cut_at), job.evaluation_pool()
    pool.grow_to(job.placement.scorers_after_training)
    if winner.plan is not job.plan:  # so the baselines have begun on other episodes
        baselines = None
        pool.close()
    graphs = load_model(job.root.model).graphs
    final = score_model(graphs, setup, settings, pool, baselines=baselines)
    winner.state.spend("final evaluation", final.seconds)
    if winner.task.log and final.model.episodes and not final.was_interrupted:
        final.baselines |= logged_baseline(log_of(winner.task, settings).log, final.model)
    announce_score(final, job.callbacks)
    return final


def _estimate(job: Job, winner: Candidate) -> "FinalEstimate | None":
    """Estimate the export on the log's reporting rows. A stop leaves it without a score."""
    with contextlib.suppress(KeyboardInterrupt), stopping.interruptible():
        if not stopping.requested():
            final = job.final_estimate(load_model(job.root.model).graphs)
            winner.state.spend("final evaluation", final.seconds)
            job.callbacks.emit(final.event())
            return final
    return None


def announce_score(final: FinalScore, callbacks: Callbacks) -> None:
    callbacks.emit(final.model.event(is_final=True))
    for notice in final.notices:
        callbacks.notice(notice)


def report(
    job: Job,
    winner: Candidate | None,
    final: "FinalScore | FinalEstimate | None",
    stop_reason: str | None,
    results: Mapping[str, Any],
) -> None:
    """Write the summary and the report. A job with no `stop_reason` was interrupted."""
    state, resumed_from = (winner.state, winner.resumed_from) if winner else (None, 0)
    summary = summary_of(stop_reason, state, final, resumed_from) | dict(results)
    conclude(job.root, summary, job.callbacks, final, state)
