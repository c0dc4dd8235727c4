"""The run that trains several seeds, scores them all on the same episodes, and exports the best."""

import contextlib
import json
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import psutil

from rl_entry.config import smoke_test
from rl_entry.config.plan import Entry, Plan
from rl_entry.config.resolve import resolve_again
from rl_entry.core.errors import JobFailure
from rl_entry.core.events import Callbacks, JobStarted, RepeatEnded
from rl_entry.envs.task import Task
from rl_entry.evaluation.compliance import Violation
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.final_score import Finalist, common_cut, cut_alike, play_final_episodes
from rl_entry.evaluation.intervals import mean_of, standard_error
from rl_entry.evaluation.race import Race, Racer, leader, seconds_to_spare, undecided
from rl_entry.evaluation.score import Score
from rl_entry.platform import code_snapshot, stopping
from rl_entry.platform.folders import Root
from rl_entry.platform.machine import Machine
from rl_entry.platform.placement import Placement
from rl_entry.platform.worker import PENDING, Worker, close_all, wait_for_any
from rl_entry.reporting.progress import LOG_ROW_SECONDS, is_watched
from rl_entry.rllib.cluster import Cluster
from rl_entry.runs import sizing
from rl_entry.runs.run import Candidate, Job, Run
from rl_entry.runs.seed_worker import SeedOutcome, SeedRoot, SeedTrainer
from rl_entry.training import resume
from rl_entry.training.checkpoints import Checkpoints, StoredFile
from rl_entry.training.selection import graphs_of
from rl_entry.training.state import TrainingState, new_job_id
from rl_entry.training.state_files import borrowed_state_files, read_state

if TYPE_CHECKING:
    from rl_entry.estimation.final_estimate import FinalEstimate

SAVING_SECONDS = 60.0  # for the seeds, after a request to stop; the job has 100 s in all
# A seed that waits for its environment keeps that time limit itself. One that uses no CPU for
# this much longer is stuck.
STUCK_SECONDS = 15.0
_SEED_LIMIT = 2**63  # every job's seed is lower, so one beyond it gives unseen episodes


def _seeds_of(plan: Plan) -> list[int]:
    return [(plan.settings.seed + offset) % _SEED_LIMIT for offset in range(plan.settings.repeats)]


def _setup(
    job: Job, states: Sequence[TrainingState], purpose: Literal["selection", "final"]
) -> EvaluationSetup:
    """The episodes that all seeds play. If any seed has shown a team, they have no opponent."""
    assert job.task is not None
    setup = EvaluationSetup.of(job.task, job.plan.settings, purpose)
    is_team = any(state.is_team_after_all for state in states)
    return replace(setup, opponent=None) if is_team else setup


@dataclass
class _Seed:
    """One of the job's seeds, and what has become of it."""

    root: SeedRoot
    state: TrainingState | None = None
    resumed_from: int = 0
    error: str | None = None
    deaths: int = 0  # of its worker
    score: "Score | FinalEstimate | None" = None  # on the final episodes, or rows

    def read_checkpoint(self) -> None:
        newest = Checkpoints(self.root.checkpoints).newest
        state = read_state(newest, with_replay=False) if newest else None
        self.state = state if state and state.latest else None


class _Lane:
    """One of the places in which seeds train side by side. It keeps its worker for the next."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._cpu_times: object = None  # of its worker. While they grow, that is not stuck
        self.worker: Worker | None = None
        self.seed: _Seed | None = None  # that is training in it

    def start(self, job: Job, seed: _Seed) -> None:
        """Have the worker train this seed, as a single job with the seed's own folders."""
        values = {"seed": seed.root.seed, "repeats": 1}
        fixed = {path: Entry.linked(value, "repeats") for path, value in values.items()}
        plan = replace(resolve_again(job.plan, fixed=fixed), notices=())
        if self.worker is None or self.worker.is_closed:
            self.worker = Worker(SeedTrainer)
        self.seed = seed
        seeds_job = Job(seed.root, plan, job.task, self._placement, Callbacks(), job.start_from)
        prints_every_iteration = plan.request.prints_metric_lines and not is_watched()
        self.worker.send(
            "train",
            code_snapshot.current().dumps(seeds_job),
            0.0 if prints_every_iteration else LOG_ROW_SECONDS,
            limit=plan.settings.algorithm.sample_timeout_s + STUCK_SECONDS,
            doing="standing idle",
        )

    def poll(self) -> JobFailure | None:
        """Take in its seed's outcome, if that has come. Returns what killed the worker, if any."""
        worker, seed = self.worker, self.seed
        if worker is None or seed is None:
            return None
        with contextlib.suppress(psutil.Error):
            if (cpu_times := psutil.Process(worker.pid).cpu_times()[:2]) != self._cpu_times:
                self._cpu_times = cpu_times
                worker.extend_deadline()
        try:
            outcome: SeedOutcome = worker.poll(0)
        except JobFailure as death:
            self.seed = None
            seed.read_checkpoint()
            return death
        if outcome is not PENDING:
            self.seed, seed.state, seed.error = None, outcome.state or seed.state, outcome.error
        return None


class SeveralSeeds(Run):
    description_file, noun = "repeats.json", "a job with repeats"

    def __init__(self, checkpoints: Checkpoints | None = None) -> None:
        super().__init__(checkpoints)
        self._job_id = new_job_id()
        self._seeds: list[_Seed] = []
        self._lanes: list[_Lane] = []
        self._race_winner: _Seed | None = None
        self._cut_at: int | None = None  # of the seeds' final episodes

    def restore(self, root: Root, plan: Plan, checkpoint: Path) -> str:
        self._job_id = json.loads((checkpoint / self.description_file).read_bytes())["job_id"]
        self._seeds = self._new_seeds(root, plan)
        for seed in self._seeds:
            seed.read_checkpoint()
            seed.resumed_from = seed.state.counters.env_steps if seed.state else 0
        return "The job continues: each seed from its own checkpoint."

    def as_trained(self, plan: Plan, task: Task) -> tuple[Plan, Task]:
        state = next((seed.state for seed in self._seeds if seed.state), None)  # all are alike
        return resume.as_trained(plan, task, state) if state else (plan, task)

    def place(
        self, plan: Plan, task: Task | None, here: Machine, others: Sequence[Machine]
    ) -> Placement:
        assert task is not None
        placement, seeds = sizing.place_seeds(plan, task, here, others), _seeds_of(plan)
        notice = f"The job trains seeds {seeds[0]} to {seeds[-1]}, {placement.at_once} at a time."
        return replace(placement, notices=(*placement.notices, notice))

    def begin(self, job: Job) -> JobStarted:
        self._seeds = self._seeds or self._new_seeds(job.root, job.plan)
        return JobStarted("train", self._job_id, job.published_plan())

    def train(self, job: Job, cluster: Cluster | None) -> None:
        with stopping.deferred():
            self.save(job)  # so that a restart finds the seeds' folders
        self._train_all(job)
        self.close()
        if all(seed.error for seed in self._seeds):
            first = self._seeds[0]
            raise JobFailure(f"every seed failed; seed {first.root.seed}: {first.error}")
        finished = [seed for seed in self._seeds if seed.state and not seed.error]
        job.evaluation_pool().grow_to(job.placement.scorers_after_training)
        self._choose(job, finished)
        self._score(job, finished)

    def halt(self) -> None:
        for worker in self._busy_workers():
            worker.ask_to_stop()
        deadline = time.monotonic() + SAVING_SECONDS
        while self._busy_workers() and time.monotonic() < deadline:
            wait_for_any(self._busy_workers())
            for lane in self._lanes:
                lane.poll()
        for lane in self._lanes:
            if lane.seed:
                lane.seed.read_checkpoint()

    def save(self, job: Job) -> None:
        description = {"plan": job.stored_plan(), "job_id": self._job_id}
        files = [StoredFile(self.description_file, json.dumps(description).encode)]
        if (best := self._best()) and best.state:  # so that another job can start from this folder
            files += borrowed_state_files(best.state)
        self._write_checkpoint(job, files)

    def winner(self, job: Job) -> Candidate | None:
        if not ((best := self._best()) and best.state):
            return None
        task = job.task or best.state.task_for(job.plan, job.root.path)
        return Candidate(best.state, job.plan, task, best.resumed_from, self._cut_at)

    def close(self) -> None:
        close_all([lane.worker for lane in self._lanes if lane.worker])

    def stop_reason(self, job: Job) -> str | None:
        state = best.state if (best := self._best()) else None
        return state.stop_reason(job.plan.settings) if state else None

    def report(self, job: Job) -> dict[str, Any]:
        unscored = {"return_mean": None, "return_stderr": None, "episodes": 0}
        repeats = [
            {
                "seed": seed.root.seed,
                **(seed.score.overall() if seed.score else unscored),
                "env_steps": seed.state.counters.env_steps if seed.state else 0,
                "stop_reason": seed.state and seed.state.stop_reason(job.plan.settings),
                "error": seed.error,
            }
            for seed in self._seeds
        ]
        means = [row["return_mean"] for row in repeats if row["return_mean"] is not None]
        if not (means and (best := self._best())):
            return {"repeats": repeats, "over_repeats": None}
        overall = mean_of(means)
        return {
            "repeats": repeats,
            "over_repeats": {
                "return_mean": overall.mean,
                "return_stderr": standard_error(means),
                "return_interval": overall.interval,
                "seeds": overall.count,
                "best_seed": best.root.seed,
            },
        }

    def _new_seeds(self, root: Root, plan: Plan) -> list[_Seed]:
        return [_Seed(SeedRoot(root.path, self._job_id, seed)) for seed in _seeds_of(plan)]

    def _busy_workers(self) -> list[Worker]:
        return [lane.worker for lane in self._lanes if lane.worker and lane.seed]

    def _train_all(self, job: Job) -> None:
        """Train each seed in the next free lane, until all have ended."""
        indices_each = job.placement.evaluation_worker_index + job.placement.scorers
        self._lanes = [
            _Lane(replace(job.placement, first_worker_index=number * indices_each))
            for number in range(job.placement.at_once)
        ]
        waiting = deque(self._seeds)
        while waiting or self._busy_workers():
            with stopping.deferred():
                for lane in self._lanes:
                    if seed := lane.seed:
                        if (death := lane.poll()) and self._may_start_again(job, seed, death):
                            waiting.appendleft(seed)
                        elif lane.seed is None and seed.error:
                            job.callbacks.notice(f"seed {seed.root.seed} failed: {seed.error}")
                    if lane.seed is None and waiting and not stopping.requested():
                        lane.start(job, waiting.popleft())
            wait_for_any(self._busy_workers())

    def _may_start_again(self, job: Job, seed: _Seed, death: JobFailure) -> bool:
        """Count the death of a seed's worker, and return whether the seed gets another try."""
        seed.deaths += 1
        if seed.deaths > job.new_restarts().allowed:
            seed.error = f"{death}, {seed.deaths} times"
            return False
        job.callbacks.notice(f"seed {seed.root.seed}: {death}. It starts again.")
        return True

    def _choose(self, job: Job, seeds: Sequence[_Seed]) -> None:
        """Race the seeds for the export.

        They play other episodes than the final ones, since the winner's score on those would be
        flattered.
        """
        settings, states = job.plan.settings, [seed.state for seed in seeds if seed.state]
        seed_of = {
            Racer(graphs_of(state.selected()), constraints=state.constraints): seed
            for seed, state in zip(seeds, states, strict=True)
        }
        setup = _setup(job, states, "selection")
        training_seconds = sum(state.counters.seconds for state in states)
        spare = 0 if settings.smoke_test else seconds_to_spare(training_seconds)
        deadline = time.monotonic() + spare
        with job.selection_scorer(replace(setup, seed=setup.seed + _SEED_LIMIT)) as scorer:
            race = Race(
                scorer,
                list(seed_of),
                settings.evaluation.final_episodes,
                lambda racers: undecided(racers) if time.monotonic() < deadline else [],
                lambda: smoke_test.EVALUATION_SECONDS / 4 if settings.smoke_test else math.inf,
            )
            race.run()
        self._race_winner = seed_of[first] if (first := leader(race.racers)) else None

    def _score(self, job: Job, seeds: Sequence[_Seed]) -> None:
        """Give every seed its final score, all on the same episodes or rows."""
        states = [seed.state for seed in seeds if seed.state]
        if job.task and job.task.is_estimated:
            for seed, state in zip(seeds, states, strict=True):
                seed.score = score = job.final_estimate(graphs_of(state.selected()))
                job.callbacks.emit(RepeatEnded(seed.root.seed, score.return_mean, state.history))
            return
        setup, finalists = _setup(job, states, "final"), list[Finalist]()
        with job.evaluation_pool() as pool:
            for seed, state in zip(seeds, states, strict=True):
                finalists.append(finalist := Finalist(graphs_of(state.selected()), setup, pool))
                play_final_episodes(finalist, job.plan.settings)
                seed.score = finalist.score
            cut_alike(finalists)
        self._cut_at = common_cut(finalists)
        for seed, state, finalist in zip(seeds, states, finalists, strict=True):
            seed.score = finalist.score
            job.callbacks.emit(RepeatEnded(seed.root.seed, seed.score.return_mean, state.history))

    def _best(self) -> _Seed | None:
        """The winner of the race. Before that has been run, the best by what training knows."""

        def known_returns(seed: _Seed) -> list[float]:
            assert seed.state is not None
            returns = seed.state.best_return, seed.state.return_mean
            return [-math.inf if value is None else value for value in returns]

        def violation(seed: _Seed) -> Violation:
            assert seed.state is not None
            return Violation.of(seed.state.constraints, seed.state.selected_infos)

        trained = (seed for seed in self._seeds if seed.state)
        by_return = sorted(trained, key=known_returns, reverse=True)
        return self._race_winner or min(by_return, key=violation, default=None)
