"""A job that searches: it keeps the finished trials and the best model, and exports that."""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_entry.config.decoding import jsonable
from rl_entry.config.plan import Plan
from rl_entry.core.errors import JobFailure, one_line
from rl_entry.core.events import Callbacks, JobStarted, TrialEnded
from rl_entry.envs.task import Task
from rl_entry.jobs.base_job import Job
from rl_entry.jobs.outputs import Outputs
from rl_entry.jobs.stored_work import SEARCH_FILE, StoredWork
from rl_entry.platform import stopping
from rl_entry.platform.folders import scratch_folder
from rl_entry.platform.imports import heavy_imports
from rl_entry.preflight.environment import recipe_for
from rl_entry.reporting.metric_lines import metric_line
from rl_entry.reporting.progress import columns
from rl_entry.reporting.summary import bare_summary, conclude
from rl_entry.rllib.cluster import Cluster
from rl_entry.rllib.logs import quieten_ray
from rl_entry.search.importance import importance_of
from rl_entry.search.ranking import measure, within_noise
from rl_entry.search.records import (
    JOURNAL_FILE,
    Record,
    is_better,
    journal_storage,
    new_study,
    read_records,
)
from rl_entry.search.reports import FAILURE, PARCEL
from rl_entry.search.results import write_best_preset, write_results
from rl_entry.search.space import SearchSpace
from rl_entry.training.budget import Counters
from rl_entry.training.checkpoints import StoredFile
from rl_entry.training.state import TrainingState, new_job_id
from rl_entry.training.state_files import STATE_FILE, read_state, state_files

if TYPE_CHECKING:
    from rl_entry.search.tuning import Report


class SearchJob(Job):
    kind = SEARCH_FILE

    def __init__(self, stored: StoredWork, callbacks: Callbacks) -> None:
        super().__init__(stored, callbacks)
        self._job_id = new_job_id()
        self._heard_at: dict[int, float] = {}  # by running trial
        self.finished: list[Record] = []
        self.running: dict[int, Record] = {}
        self.states: dict[int, TrainingState] = {}  # of the best trial, and of those that run
        self._seconds_before = 0.0
        self._started: float | None = None
        self._resumed_from = 0
        self._journal: Any = None

    def read(self, plan: Plan, folder: Path) -> Plan:
        self.finished = read_records(folder / JOURNAL_FILE, scratch_folder())
        stored = json.loads((folder / SEARCH_FILE).read_bytes())
        self._seconds_before, self._job_id = stored["seconds"], stored.get("job_id", self._job_id)
        self._resumed_from = sum(record.env_steps for record in self.finished)
        if (folder / STATE_FILE).exists():
            self.states[stored["best"]] = read_state(folder, with_replay=False)
        return plan.with_notices(
            f"The search continues from {folder.name}, with {len(self.finished)} trials finished."
        )

    def started(self, plan: Plan) -> JobStarted:
        policies, trials = list(self.task.spaces) if self.task else [], self.finished
        return JobStarted(
            "search", self._job_id, plan.to_json(), policies, trials=[r.to_json() for r in trials]
        )

    def train(self, plan: Plan, cluster: Cluster) -> None:
        search = plan.settings.search
        seconds = search.seconds and search.seconds - self._seconds_before
        if len(self.finished) < search.trials and (seconds is None or seconds > 0):
            cluster.start(int(search.max_concurrent), on_gpus=bool(plan.settings.resources.gpus))
            self._run_trials(plan, seconds)
        if self._best(plan) is None:
            write_results(self.root, plan, self.finished)
            causes = [f"the first failed: {r.error}" for r in self._in_order() if r.error]
            cause = (
                causes[0] if causes else f"none had a value by {plan.described('search.seconds')}"
            )
            raise JobFailure(f"no trial succeeded; {cause}")

    def finish(self, plan: Plan, status: str | None) -> None:
        try:
            if status == "interrupted":
                self._save(plan)
        finally:
            best = self._best(plan) or self._best(plan, list(self.running.values()))
            outputs = self._outputs(plan, best) if best and best.number in self.states else None
            if outputs:
                outputs.export()
        if status is None:
            return
        write_results(self.root, plan, self._in_order())
        if best:
            write_best_preset(
                self.root, plan, best, outputs.state.plan["settings"] if outputs else {}
            )
        has_all = len(self.finished) >= plan.settings.search.trials
        reason = ("trials" if has_all else "seconds") if status == "completed" else None
        summary = {"search": self._summary(plan, best)}
        if outputs:
            outputs.conclude(reason, self._resumed_from, summary)
        else:
            print(metric_line({"best_value": best and best.value}))
            summary |= bare_summary(reason, Counters(seconds=self._seconds()))
            conclude(self.root, summary, self.callbacks)

    def _run_trials(self, plan: Plan, seconds: float | None) -> None:
        with heavy_imports():
            from ray import tune

            from rl_entry.jobs.trial import Brief, TrainingTrial
            from rl_entry.search import tuning

        quieten_ray(plan.settings.rllib_settings.log_level)
        space, training, self._started = SearchSpace(plan), None, time.monotonic()
        if self.task:
            brief = Brief(space, self.task, tuning.rungs(plan.settings), self.start_from)
            trainable = tune.with_parameters(TrainingTrial, brief=brief)
            training = tuning.Training(trainable, columns(list(self.task.spaces)))
        for event in tuning.search(space, training, self.finished, seconds):
            with stopping.deferred():
                if isinstance(event, Record):
                    self.running[event.number] = event
                else:
                    self._hear(plan, event)
                self._heard_at[event.number] = time.monotonic()
        with stopping.deferred():
            for record in [r for r in self.running.values() if r.value is not None]:
                record.status = "timed out"
                self._close(plan, record)
            self._save(plan)

    def _hear(self, plan: Plan, report: "Report") -> None:
        from rl_entry.search.objective import longest_silence
        from rl_entry.search.tuning import as_number, ranking_keys

        record, result = self.running[report.number], report.result
        progress_key, value_key = ranking_keys(plan.settings)
        # A function that returns ends with its last result again; a pruned one, with a new one.
        was_heard = result.get(progress_key) in record.curve
        if value_key in result:
            record.value = as_number(result[value_key])
            if record.value is not None:
                record.curve[result[progress_key]] = record.value
        if result and FAILURE not in result:
            record.iterations = result["iteration" if self.task else "training_iteration"]
            record.env_steps = result["env_steps"] if self.task else 0
            record.seconds = round(result["seconds" if self.task else "time_total_s"], 3)
        if (parcel := result.get(PARCEL)) and parcel.state:
            self.states[record.number] = parcel.state
        if not report.is_last:
            return
        metric, stop = plan.settings.search.metric, plan.settings.stop
        limit = longest_silence(plan.settings, record.seconds)
        if not result:
            record.error = "its process died"
            if not self.task and time.monotonic() - self._heard_at[record.number] > limit:
                record.error += (
                    f", or was ended after {limit:g} s without a report (rl.stop.seconds, "
                    "rl.algorithm.sample_timeout_s)"
                )
        elif FAILURE in result:
            record.error = one_line(result[FAILURE])
        elif record.value is None:
            record.error = (
                f"its {metric} is {result[value_key]}"
                if value_key in result
                else f"it reported no {metric}"
            )
        ran_out = was_heard or result.get("stop_reason") or record.iterations == stop.iterations
        record.status = "failed" if record.error else "completed" if ran_out else "cut"
        self._close(plan, record)
        self._save(plan)

    def _close(self, plan: Plan, record: Record) -> None:
        record.value = None if record.error else record.value
        if record.value is not None and record.number in self.states:
            self._measure(plan, record)
        record.ended_at_seconds = round(self._seconds(), 3)
        self.finished.append(self.running.pop(record.number))
        best, state = self._best(plan), self.states.get(record.number)
        kept = {*self.running, best.number if best else None}
        self.states = {number: own for number, own in self.states.items() if number in kept}
        history = state.history if state else []
        self.callbacks.emit(TrialEnded(record.to_json(), best.value if best else None, history))

    def _measure(self, plan: Plan, record: Record) -> None:
        own, task = self._plan_and_task(plan, record)
        try:
            # The request to stop is acted on once the trial is saved.
            with contextlib.suppress(KeyboardInterrupt), stopping.interruptible():
                measure(record, self._best(plan), self.states[record.number], task, own.settings)
        except JobFailure as failure:
            self.callbacks.notice(f"trial {record.number} plays no more episodes: {failure}.")

    def _best(self, plan: Plan, records: Sequence[Record] | None = None) -> Record | None:
        best = None
        for record in self.finished if records is None else records:
            if is_better(record.value, best.value if best else None, plan.settings.search.mode):
                best = record
        return best

    def _in_order(self) -> list[Record]:
        return sorted(self.finished, key=lambda record: record.number)

    def _seconds(self) -> float:
        return self._seconds_before + (time.monotonic() - self._started if self._started else 0)

    def _save(self, plan: Plan) -> None:
        self.save(self._files(plan), plan)

    def _files(self, plan: Plan) -> Iterator[StoredFile]:
        journal, best = scratch_folder() / JOURNAL_FILE, self._best(plan)
        if self._journal is None:
            self._journal = new_study(plan.settings.search.mode, [], journal_storage(journal))
            self._journalled = 0
        self._journal.add_trials(record.frozen() for record in self.finished[self._journalled :])
        self._journalled = len(self.finished)
        stored = {"plan": plan.to_json(), "seconds": self._seconds(), "best": best and best.number}
        yield StoredFile(SEARCH_FILE, json.dumps(stored | {"job_id": self._job_id}).encode)
        yield StoredFile(JOURNAL_FILE, journal.read_bytes)
        if best and best.number in self.states:  # another trial's files have the same names
            yield from (
                replace(file, is_final=False) for file in state_files(self.states[best.number])
            )

    def _outputs(self, plan: Plan, best: Record) -> Outputs:
        own, task = self._plan_and_task(plan, best)
        return Outputs(self.root, own, task, self.states[best.number], self.callbacks)

    def _plan_and_task(self, plan: Plan, record: Record) -> tuple[Plan, Task]:
        state, own = self.states[record.number], SearchSpace(plan).plan_for(record.params)
        own = own.with_value("evaluation.opponent", state.stored("evaluation.opponent"))
        recipe = recipe_for(own, self.root.path, like=self.task.recipe if self.task else None)
        return own, Task(recipe, state.policy_of, state.spaces)

    def _summary(self, plan: Plan, best: Record | None) -> Any:
        search = plan.settings.search
        return jsonable(
            {
                "metric": search.metric,
                "mode": search.mode,
                "seconds": round(self._seconds(), 3),
                "env_steps": sum(record.env_steps for record in self.finished),
                "trials": [record.to_json() for record in self._in_order()],
                "best": best and best.to_json(),
                "within_noise": best and within_noise(best, self._in_order(), search),
                "importance": importance_of(self.finished, search.mode),
            }
        )
