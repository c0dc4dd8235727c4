"""The run that searches: it keeps the finished trials and the best one's model."""

import contextlib
import json
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_entry.config import paths
from rl_entry.config.decoding import jsonable
from rl_entry.config.plan import Plan
from rl_entry.core.errors import JobFailure, one_line
from rl_entry.core.events import JobStarted, TrialEnded
from rl_entry.core.secrets import HIDDEN
from rl_entry.envs.task import Task
from rl_entry.platform import stopping
from rl_entry.platform.code_snapshot import WithCode
from rl_entry.platform.folders import Root
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.machine import Machine, this_machine
from rl_entry.platform.placement import SEARCH_WORKER_INDEX, Placement
from rl_entry.preflight.environment import find_task, recipe_for, with_interface
from rl_entry.reporting.metric_lines import metric_line
from rl_entry.reporting.progress import columns
from rl_entry.rllib.cluster import Cluster
from rl_entry.rllib.logs import quieten_ray
from rl_entry.runs import sizing
from rl_entry.runs.forecast import Forecast, forecast
from rl_entry.runs.run import Candidate, Job, Run
from rl_entry.search.common_environment import on_the_jobs_environment
from rl_entry.search.importance import importance_of
from rl_entry.search.ranking import measure, measure_again, within_noise
from rl_entry.search.records import JOURNAL_FILE, Journal, Record, is_better, read_records
from rl_entry.search.reports import FAILURE, SHORTFALL, STATE
from rl_entry.search.results import write_best_preset, write_results
from rl_entry.search.space import SearchSpace
from rl_entry.search.trial_secrets import with_secrets
from rl_entry.training import resume
from rl_entry.training.budget import TIMED_OUT
from rl_entry.training.checkpoints import Checkpoints, StoredFile, intact_files
from rl_entry.training.state import TrainingState, new_job_id
from rl_entry.training.state_files import (
    SEARCH_FILE,
    STATE_FILE,
    borrowed_state_files,
    read_description,
    read_state,
)

if TYPE_CHECKING:
    from rl_entry.search.tuning import Report


class Search(Run):
    description_file, noun = SEARCH_FILE, "a search"

    def __init__(self, checkpoints: Checkpoints | None = None) -> None:
        super().__init__(checkpoints)
        self._job_id = new_job_id()
        self._finished: list[Record] = []  # in the order in which they ended
        self._running: dict[int, Record] = {}  # by number, as are the next two
        self._heard_at: dict[int, float] = {}
        self._states: dict[int, TrainingState] = {}  # of the best trial, and of those that run
        self._journal: Journal | None = None
        self._seconds_before = 0.0  # of earlier starts
        self._started_at: float | None = None
        self._resumed_from = 0

    def restore(self, root: Root, plan: Plan, checkpoint: Path) -> str:
        self._finished = read_records(checkpoint / JOURNAL_FILE)
        description = read_description(checkpoint, self.description_file)
        self._seconds_before, self._job_id = description["seconds"], description["job_id"]
        self._resumed_from = sum(record.env_steps for record in self._finished)
        if STATE_FILE in intact_files(checkpoint):
            self._states[description["best"]] = read_state(checkpoint, with_replay=False)
        finished = f"{len(self._finished)} trials finished"
        return f"The search continues from {checkpoint.name}, with {finished}."

    def as_trained(self, plan: Plan, task: Task) -> tuple[Plan, Task]:
        """Check the best trial's environment, which its sampled settings may have changed."""
        self._restore_secrets(plan)
        for record in self._finished:
            if state := self._states.get(record.number):
                trial_plan, trial_task = SearchSpace(plan).plan_for(record.params), task
                if _environment_of(trial_plan) != _environment_of(plan) and not task.log:
                    recipe = recipe_for(trial_plan, task.recipe.root, like=task.recipe)
                    trial_task = find_task(trial_plan, recipe)
                resume.as_trained(trial_plan, trial_task, state)
        return plan, task

    def place(
        self, plan: Plan, task: Task | None, here: Machine, others: Sequence[Machine]
    ) -> Placement:
        return sizing.place_search(plan, task, here, others)

    def forecast(self, job: Job) -> Forecast | None:
        if job.task is None:
            return None
        placement = sizing.place_trial(job.plan, job.task, job.placement, this_machine())
        return forecast(job.plan, job.task, placement)

    def begin(self, job: Job) -> JobStarted:
        trials = [record.to_json() for record in self._finished]
        return JobStarted("search", self._job_id, job.published_plan(), trials=trials)

    def train(self, job: Job, cluster: Cluster | None) -> None:
        assert cluster is not None
        search = job.plan.settings.search
        seconds = (search.seconds or math.inf) - self._seconds_before
        if len(self._finished) < search.trials and seconds > 0:
            self._measure_again(job, [self._leader(job.plan)])
            cluster.start(job.placement.at_once, on_gpus=bool(job.placement.gpus))
            try:
                self._run_trials(job, seconds)
            finally:  # scoring the winner is no part of the search's time
                self._seconds_before, self._started_at = self._seconds(), None
        if self._leader(job.plan) is None:
            write_results(job.root, job.plan, self._finished)
            errors = [record.error for record in self._by_number() if record.error]
            too_late = f"none had a value by {job.plan.described('search.seconds')}. Raise it"
            cause = f"the first failed: {errors[0]}" if errors else too_late
            raise JobFailure(f"no trial succeeded; {cause}")

    def save(self, job: Job) -> None:
        if not (self._finished or stopping.requested()):
            return
        self._journal = self._journal or Journal(job.plan.settings.search.mode)
        best = self._leader(job.plan)
        description = {
            "plan": job.stored_plan(),
            "job_id": self._job_id,
            "seconds": self._seconds(),
            "best": best and best.number,
        }
        files = [
            StoredFile(self.description_file, json.dumps(description).encode),
            StoredFile(JOURNAL_FILE, self._journal.with_trials(self._finished).read_bytes),
        ]
        if best and best.number in self._states:
            files += borrowed_state_files(self._states[best.number])
        self._write_checkpoint(job, files)

    def winner(self, job: Job) -> Candidate | None:
        best = self._best_so_far(job.plan)
        if not (best and best.number in self._states):
            return None
        winner = self._candidate(job, best)
        if job.task and winner.task.recipe.wrappers != job.task.recipe.wrappers:
            winner = replace(winner, task=with_interface(winner.plan, winner.task))
        return winner

    def stop_reason(self, job: Job) -> str | None:
        has_all_trials = len(self._finished) >= job.plan.settings.search.trials
        return "trials" if has_all_trials and self._finished[-1].status != TIMED_OUT else "seconds"

    def report(self, job: Job) -> dict[str, Any]:
        search, records = job.plan.settings.search, self._by_number()
        best = self._best_so_far(job.plan)
        state = self._states.get(best.number) if best else None
        write_results(job.root, job.plan, records)
        if best:
            write_best_preset(job.root, job.plan, best, state.stored_plan() if state else None)
        results = {
            "metric": search.metric,
            "mode": search.mode,
            "seconds": round(self._seconds(), 3),
            "env_steps": sum(record.env_steps for record in records),
            "trials": [record.to_json() for record in records],
            "best": best and best.to_json(),
            "within_noise": best and within_noise(best, records, search),
            "importance": importance_of(self._finished, search.mode),
        }
        if state:
            return {"search": jsonable(results)}
        print(metric_line({"best_value": best and best.value}))
        return {"search": jsonable(results), "seconds": self._seconds()}

    def _restore_secrets(self, plan: Plan) -> None:
        """Put back into the finished trials' values the secrets that were not stored."""
        space = SearchSpace(plan)
        self._finished = [with_secrets(record, space) for record in self._finished]

    def _run_trials(self, job: Job, seconds: float) -> None:
        """Have Tune run the trials that are still owed, and keep their records up to date."""
        with heavy_imports():
            from ray import tune

            from rl_entry.runs.trial import TrainingTrial, TrialSetup
            from rl_entry.search import tuning

        self._restore_secrets(job.plan)
        quieten_ray(job.plan.settings.rllib_settings.log_level)
        space, training = SearchSpace(job.plan), None
        if job.task:
            rungs = tuning.rungs(job.plan.settings, job.placement.copies)
            setup = TrialSetup(job.root, space, job.task, job.placement, rungs, job.start_from)
            trainable = tune.with_parameters(TrainingTrial, shared=WithCode.of(setup))
            training = tuning.Training(trainable, columns(list(job.task.spaces)))
        for event in tuning.search(space, job.placement, training, self._finished, seconds):
            if isinstance(event, tuning.Began):
                self._started_at = time.monotonic()
                continue
            with stopping.deferred():
                if isinstance(event, Record):
                    self._running[event.number] = event
                else:
                    self._take_report(job, event)
                self._heard_at[event.number] = time.monotonic()
        with stopping.deferred():
            for record in list(self._running.values()):
                self._time_out(job, record)

    def _take_report(self, job: Job, report: "Report") -> None:
        """Enter what a trial has reported in its record. After its last report, save."""
        from rl_entry.search.tuning import as_number, ranking_keys

        record, result, settings = self._running[report.number], report.result, job.plan.settings
        progress_key, value_key = ranking_keys(settings)
        # A function that returns ends with its last result again; a pruned one, with a new one.
        is_repeated = result.get(progress_key) in record.curve
        if value_key in result:
            record.value = as_number(result[value_key])
            if record.value is not None:
                record.curve[result[progress_key]] = record.value
        if SHORTFALL in result:
            record.shortfall = record.shortfall_curve[str(result[progress_key])] = result[SHORTFALL]
        if result and FAILURE not in result:
            record.iterations = result["iteration" if job.task else "training_iteration"]
            record.env_steps = result["env_steps"] if job.task else 0
            record.seconds = round(result["seconds" if job.task else "time_total_s"], 3)
        if (in_transit := result.get(STATE)) and in_transit.state:
            self._states[record.number] = in_transit.state
        if report.is_last and result.get("stop_reason") == TIMED_OUT:
            self._time_out(job, record)
            self.save(job)
        elif report.is_last:
            record.error = self._error_of(job, record, result)
            is_at_bound = result.get("stop_reason") or record.iterations == settings.stop.iterations
            ending = "completed" if is_repeated or is_at_bound else "pruned"
            record.status = "failed" if record.error else ending  # type: ignore[assignment]
            self._end_trial(job, record)
            self.save(job)

    def _time_out(self, job: Job, record: Record) -> None:
        """End a trial that the time limit cut short. One with no value yet does not count."""
        if record.value is None:
            del self._running[record.number]
        else:
            record.status = "timed out"
            self._end_trial(job, record)

    def _error_of(self, job: Job, record: Record, result: dict[str, Any]) -> str | None:
        """Why a trial failed, given its last result. None if it did not."""
        from rl_entry.search.objective import longest_silence
        from rl_entry.search.tuning import ranking_keys

        settings = job.plan.settings
        if not result:
            limit = longest_silence(settings, record.seconds)
            if job.task or time.monotonic() - self._heard_at[record.number] <= limit:
                return "its process died"
            return (
                f"its process died, or was ended after {limit:g} s without a report "
                "(rl.stop.seconds, rl.algorithm.sample_timeout_s)"
            )
        if FAILURE in result:
            return one_line(result[FAILURE])
        if record.value is not None:
            return None
        metric, value_key = settings.search.metric, ranking_keys(settings)[1]
        if value_key in result:
            return f"its {metric} is {result[value_key]}"
        return f"it reported no {metric}"

    def _end_trial(self, job: Job, record: Record) -> None:
        """Settle a trial's value, and drop the model of whichever trial can no longer win."""
        record.value = None if record.error else record.value
        if record.value is not None and record.number in self._states:
            record.note_figures(self._states[record.number])
            self._measure(job, record)
        record.ended_at_seconds = round(self._seconds(), 3)
        self._finished.append(self._running.pop(record.number))
        best, state = self._leader(job.plan), self._states.get(record.number)
        kept = {*self._running, best.number if best else None}
        self._states = {number: self._states[number] for number in self._states if number in kept}
        history = state.history if state else []
        job.callbacks.emit(TrialEnded(record.to_json(), best.value if best else None, history))

    def _measure(self, job: Job, record: Record) -> None:
        """Make a finished trial's value sure enough to be compared with the leader's."""
        trial, best = self._candidate(job, record), self._leader(job.plan)
        try:
            # A request to stop ends this, and is acted on once the trial is saved.
            with contextlib.suppress(KeyboardInterrupt), stopping.interruptible():
                best_state = self._states.get(best.number) if best else None
                if best_state and (best_state.was_cut or trial.state.was_cut):
                    self._measure_again(job, [best, record])
                else:
                    measure(record, best, trial.state, trial.task, trial.plan.settings)
        except JobFailure as failure:
            job.callbacks.notice(f"trial {record.number} plays no more episodes: {failure}.")

    def _candidate(self, job: Job, record: Record) -> Candidate:
        """A trial whose model is kept, with the plan and the task that it is scored with."""
        state = self._states[record.number]
        if job.task is None:  # the job was stopped before it could read its own request
            plan = state.stored_plan()
            return Candidate(state, plan, state.task_for(plan, job.root.path), self._resumed_from)
        stored = state.stored_plan().found
        found = {path: value for path, value in stored.items() if HIDDEN not in str(value)}
        plan = SearchSpace(job.plan).plan_for(record.params, found)
        if found != stored:  # the environment that it is scored on has a secret
            plan = on_the_jobs_environment(plan, job.plan, job.task.recipe, SEARCH_WORKER_INDEX)
        recipe = recipe_for(plan, job.root.path, like=job.task.recipe)
        recipe = replace(recipe, interface=job.task.recipe.interface)
        task = replace(state.task_for(plan, job.root.path), recipe=recipe)
        return Candidate(state, plan, task, self._resumed_from)

    def _measure_again(self, job: Job, records: Sequence[Record | None]) -> None:
        """Give new values to those of these trials whose models are kept."""
        trials = []
        for record in records:
            if record and record.number in self._states:
                trial = self._candidate(job, record)
                trials.append((record, trial.state, trial.task, trial.plan.settings))
        if trials:
            measure_again(trials)

    def _leader(self, plan: Plan) -> Record | None:
        """The best finished trial, among those whose model is kept if any is.

        So one whose model was dropped does not lead again if the best is later scored lower.
        """
        with_models = (record for record in self._finished if record.number in self._states)
        return _best_of(with_models, plan) or _best_of(self._finished, plan)

    def _best_so_far(self, plan: Plan) -> Record | None:
        """The best finished trial. If none has finished, the best of those that were running."""
        return self._leader(plan) or _best_of(self._running.values(), plan)

    def _by_number(self) -> list[Record]:
        return sorted(self._finished, key=lambda record: record.number)

    def _seconds(self) -> float:
        since_start = time.monotonic() - self._started_at if self._started_at else 0
        return self._seconds_before + since_start


def _best_of(records: Iterable[Record], plan: Plan) -> Record | None:
    """The one with the best value, among those with the least violation of any constraints."""
    valued = [record for record in records if record.value is not None]
    best, least = None, min((record.violation for record in valued), default=None)
    for record in (record for record in valued if record.violation == least):
        if is_better(record.value, best.value if best else None, plan.settings.search.mode):
            best = record
    return best


def _environment_of(plan: Plan) -> dict[str, Any]:
    values = plan.values
    return {path: values[path] for path in values if paths.is_under(path, "env", "agents")}
