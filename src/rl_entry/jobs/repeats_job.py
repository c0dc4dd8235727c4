"""A job that trains several seeds, scores them all on the same episodes, and exports the best."""

import importlib
import json
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from rl_entry.config import smoke_test
from rl_entry.config.plan import Plan
from rl_entry.core.errors import JobFailure
from rl_entry.core.events import Callbacks, JobStarted, RepeatEnded
from rl_entry.envs.faults import Restarts
from rl_entry.envs.task import Task
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.evaluator import Evaluator
from rl_entry.evaluation.intervals import mean_of, paired_lead, standard_error
from rl_entry.evaluation.score import Score
from rl_entry.jobs.base_job import Job
from rl_entry.jobs.footprint import memory_needs
from rl_entry.jobs.outputs import Outputs
from rl_entry.jobs.repeat import Repeat, RepeatRoot, stop_all
from rl_entry.jobs.sizing import PROCESS_BYTES, fit, is_large
from rl_entry.jobs.stored_work import REPEATS_FILE, StoredWork
from rl_entry.platform import stopping
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.machine import Machine, this_machine
from rl_entry.reporting.summary import bare_summary, conclude
from rl_entry.rllib.cluster import Cluster
from rl_entry.training.budget import Counters, stop_reason
from rl_entry.training.checkpoints import StoredFile
from rl_entry.training.selection import MOST_ROUNDS, graphs_of, seconds_to_spare
from rl_entry.training.state import TrainingState, new_job_id
from rl_entry.training.state_files import state_files
from rl_entry.training.trainer import Placement

_RUNNERS = "resources.env_runners"
_SEEDS = 2**63  # no job has a seed this high, so one beyond it gives episodes that none has seen


def fit_repeats(plan: Plan, task: Task, here: Machine, others: Sequence[Machine]) -> Plan:
    """Each seed is sized for its share of this machine."""
    if others:
        plan = plan.with_notices("The seeds all train on this host, so the others stay idle.")
    if plan.settings.resources.env_runners not in ("auto", 0):
        notice = f"{plan.described(_RUNNERS)} is taken as auto: the CPUs go to the seeds first."
        plan = plan.with_value(_RUNNERS, "auto").with_notices(notice)
    at_once = _at_once(fit(plan, task, here, []), task, here)
    share = replace(here, cpus=here.cpus // at_once, memory=here.memory // at_once)
    seeds = _seeds(plan)
    return fit(plan, task, share, []).with_notices(
        f"The job trains seeds {seeds[0]} to {seeds[-1]}, {at_once} at a time."
    )


def _at_once(plan: Plan, task: Task, here: Machine) -> int:
    if plan.settings.resources.gpus:
        return 1
    room = (here.memory - 2 * PROCESS_BYTES) // (memory_needs(plan, task).total() + PROCESS_BYTES)
    return max(min(plan.settings.repeats, here.cpus, room), 1)


def _seeds(plan: Plan) -> list[int]:
    return [(plan.settings.seed + offset) % _SEEDS for offset in range(plan.settings.repeats)]


class RepeatsJob(Job):
    kind = REPEATS_FILE

    def __init__(self, stored: StoredWork, callbacks: Callbacks) -> None:
        super().__init__(stored, callbacks)
        self._job_id = new_job_id()
        self._repeats: list[Repeat] = []
        self._scores: dict[int, Score] = {}  # by seed, on the final episodes
        self._chosen: int | None = None
        self._resumed_from: dict[int, int] = {}

    def read(self, plan: Plan, folder: Path) -> Plan:
        self._job_id = json.loads((folder / REPEATS_FILE).read_bytes())["job_id"]
        return plan.with_notices("The job continues: each seed from its own checkpoint.")

    def started(self, plan: Plan) -> JobStarted:
        roots = (RepeatRoot(self.root.path, self._job_id, seed) for seed in _seeds(plan))
        self._repeats = list(map(Repeat, roots))
        self._resumed_from = {s: own.counters.env_steps for s, own in self._states().items()}
        policies = list(self.task.spaces) if self.task else []
        return JobStarted("train", self._job_id, plan.to_json(), policies)

    def train(self, plan: Plan, cluster: Cluster) -> None:
        with stopping.deferred():
            self.save(self._files(plan, None), plan)
        with heavy_imports():  # once, for all the forks
            importlib.import_module("rl_entry.algorithms.policies")
        self._train_all(plan, cluster)
        if all(own.error for own in self._repeats):
            first = self._repeats[0]
            raise JobFailure(f"every seed failed; seed {first.seed}: {first.error}")
        self._score_all(plan)

    def finish(self, plan: Plan, status: str | None) -> None:
        stop_all(self._repeats)
        states = self._states()
        best = max(states, key=lambda seed: self._rank(seed, states[seed]), default=None)
        summary = self._summary(states, best)
        if best is None:
            if status:
                conclude(self.root, bare_summary(None, Counters()) | summary, self.callbacks)
            return
        state = states[best]
        task = self.task or state.task_for(plan, self.root.path)
        outputs = Outputs(self.root, plan, task, state, self.callbacks)
        try:
            self.save(self._files(plan, state), plan)
        finally:
            outputs.export()
        if status is not None:
            reason = stop_reason(plan.settings, state.counters, state.return_mean)
            resumed_from = self._resumed_from.get(best, 0)
            outputs.conclude(reason if status == "completed" else None, resumed_from, summary)

    def _train_all(self, plan: Plan, cluster: Cluster) -> None:
        assert self.task is not None
        here, runners = this_machine(), int(plan.settings.resources.env_runners)
        at_once = _at_once(plan, self.task, here)
        threads = here.cpus // at_once if is_large(plan, self.task) else 1
        waiting, running = deque(self._repeats), dict[int, Repeat]()
        while waiting or running:
            with stopping.deferred():
                for place in range(at_once):
                    if place in running and running[place].has_ended():
                        ended = running.pop(place)
                        waiting.extendleft([ended] if self._needs_restart(plan, ended) else [])
                    if place not in running and waiting and not stopping.requested():
                        running[place] = waiting.popleft()
                        # No two environments that run at once have the same worker_index.
                        placement = Placement(False, threads, place * (runners + 2))
                        running[place].start(plan, self.task, cluster, placement)
            time.sleep(0.05)

    def _needs_restart(self, plan: Plan, repeat: Repeat) -> bool:
        if (death := repeat.cause_of_death()) and not stopping.requested():
            repeat.deaths += 1
            if repeat.deaths <= plan.settings.algorithm.max_num_env_runner_restarts:
                self.callbacks.notice(f"seed {repeat.seed}: {death}. It starts again.")
                return True
            repeat.error = f"{death} {repeat.deaths} times; memory may have run out"
        if repeat.error:
            self.callbacks.notice(f"seed {repeat.seed} failed: {repeat.error}")
        return False

    def _score_all(self, plan: Plan) -> None:
        """The best is chosen on other episodes than the final ones, or its score would flatter."""
        assert self.task is not None
        settings, failed = plan.settings, {own.seed for own in self._repeats if own.error}
        states = {seed: state for seed, state in self._states().items() if seed not in failed}
        graphs = {seed: graphs_of(state.selected()) for seed, state in states.items()}
        episodes = settings.evaluation.final_episodes
        final = EvaluationSetup.of(self.task, settings, "final")
        seconds = smoke_test.EVALUATION_SECONDS / 4 if settings.smoke_test else math.inf
        restarts = Restarts(settings.algorithm.max_num_env_runner_restarts, self.callbacks.notice)
        spare = seconds_to_spare(sum(state.counters.seconds for state in states.values()))
        deadline, racing = time.monotonic() + spare, {seed: Score(final.task) for seed in states}
        with Evaluator(
            replace(final, purpose="selection", seed=final.seed + _SEEDS), restarts
        ) as own:
            for rounds in range(1, MOST_ROUNDS + 1):
                for seed, score in racing.items():
                    own.play(graphs[seed], score, rounds * episodes, seconds)
                racing = _leading(racing)
                self._chosen = next(iter(racing), None)
                if len(racing) < 2 or time.monotonic() > deadline or settings.smoke_test:
                    break
        for seed, state in states.items():
            with Evaluator(final, restarts) as evaluator:
                evaluator.play(graphs[seed], score := Score(final.task), episodes, seconds)
            self._scores[seed] = score
            self.callbacks.emit(RepeatEnded(seed, score.return_mean, state.history))

    def _states(self) -> dict[int, TrainingState]:
        return {own.seed: state for own in self._repeats if (state := own.state())}

    def _rank(self, seed: int, state: TrainingState) -> tuple[float, ...]:
        """A job that was stopped goes by what training knows."""
        known = seed == self._chosen, state.best_return, state.return_mean
        return tuple(-math.inf if value is None else value for value in known)

    def _files(self, plan: Plan, best: TrainingState | None) -> Iterator[StoredFile]:
        stored = {"plan": plan.to_json(), "job_id": self._job_id}
        yield StoredFile(REPEATS_FILE, json.dumps(stored).encode)
        # So that another job can start from this folder. Another seed's files have the same names.
        yield from (replace(file, is_final=False) for file in (state_files(best) if best else ()))

    def _summary(self, states: dict[int, TrainingState], best: int | None) -> dict[str, Any]:
        unscored = {"return_mean": None, "return_stderr": None, "episodes": 0}
        repeats = [
            {
                "seed": own.seed,
                **(self._scores[own.seed].overall() if own.seed in self._scores else unscored),
                "env_steps": states[own.seed].counters.env_steps if own.seed in states else 0,
                "error": own.error,
            }
            for own in self._repeats
        ]
        means = [x.return_mean for x in self._scores.values() if x.return_mean is not None]
        if not means:
            return {"repeats": repeats, "over_repeats": None}
        overall = mean_of(means)
        return {
            "repeats": repeats,
            "over_repeats": {
                "return_mean": overall.mean,
                "return_stderr": standard_error(means),
                "return_interval": overall.interval,
                "seeds": overall.count,
                "best_seed": best,
            },
        }


def _leading(scores: dict[int, Score]) -> dict[int, Score]:
    """The best, and then those that more episodes might put in front of it."""
    played = [seed for seed, score in scores.items() if score.episodes]
    ranked = sorted(played, key=lambda seed: -fmean(scores[seed].returns))
    return {
        seed: scores[seed]
        for seed in ranked
        if seed == ranked[0] or paired_lead(scores[ranked[0]].returns, scores[seed].returns).is_open
    }
