"""Run Ray Tune in the background, and hear from it what each trial does.

Tune's own stored state is pickled and loses ASHA's rungs, so none of it is used. A search that
continues starts a new Tuner, whose searcher and scheduler are first told of the finished trials.
"""

import itertools
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import AsyncHyperBandScheduler
from ray.tune.search import ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch
from ray.util.queue import Queue

from rl_entry.config.cadence import Cadence
from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.secrets import hide
from rl_entry.platform.code_snapshot import WithCode
from rl_entry.platform.folders import scratch_folder
from rl_entry.platform.placement import Placement
from rl_entry.rllib.cluster import CLIENT_SCHEME
from rl_entry.search.limits import Limits
from rl_entry.search.objective import run_objective
from rl_entry.search.records import STUDY_NAME, Record, new_study
from rl_entry.search.reports import FAILURE, SECONDS_LEFT, SHORTFALL, STATE, VALUE, StateInTransit
from rl_entry.search.space import SearchSpace
from rl_entry.training.budget import TIMED_OUT

NO_LIMIT = 10**16  # ASHA's own default would end every trial at 100
TABLE_SECONDS = 15
BEYOND_ANY_VALUE = 1e100


@dataclass(frozen=True)
class Report:
    """One result of a running trial, as Tune has passed it on."""

    number: int
    result: dict[str, Any]  # flattened; empty if the trial's process died
    is_last: bool


class Began:
    """The first trial has begun to run, and with it the search's time."""


Event = Began | Record | Report

_events_here: "queue.SimpleQueue[Event | BaseException | None]" = queue.SimpleQueue()
_defining_since: list[float] = []  # while Tune's thread is in the user's `search.define`


def _send(outbox: Queue | None, event: Event) -> None:
    """Pass an event on to the job. With Ray Client, Tune runs on the cluster and has an outbox."""
    (_events_here if outbox is None else outbox).put(event)


def ranking_keys(settings: Settings) -> tuple[str, str]:
    """The keys of a result that tell how far the trial has come, and its value.

    Env steps compare fairly, whatever size of rollout was sampled.
    """
    search = settings.search
    return ("training_iteration", search.metric) if search.objective else ("env_steps", VALUE)


def rungs(settings: Settings, copies: int) -> list[float]:
    """The progress at which ASHA judges a trial that has that many copies of its environment."""
    search, stop, cadence = settings.search, settings.stop, Cadence.of(settings, copies)
    unit = 1 if search.objective else cadence.iteration_steps
    budget = min(stop.env_steps or math.inf, (stop.iterations or math.inf) * unit)
    if isinstance(search.grace_iterations, int):
        grace = search.grace_iterations
    elif search.objective:
        grace = 1
    elif math.isinf(budget):
        grace = cadence.iterations_per_evaluation
    else:  # two rungs before the budget ends
        grace = math.ceil(budget / unit / search.reduction_factor**2)
    steps = (grace * unit * search.reduction_factor**k for k in range(1000))
    return list(itertools.takewhile(lambda rung: rung < NO_LIMIT, steps))


class Searcher(OptunaSearch):
    """Optuna's sampler, which also passes each trial and result on to the job.

    It tells each training trial how many of the search's `seconds` are left.
    """

    def __init__(
        self, space: SearchSpace, finished: Sequence[Record], seconds: float, outbox: Queue | None
    ) -> None:
        settings, storage = space.plan.settings, optuna.storages.InMemoryStorage()
        new_study(settings.search.mode, finished, storage)
        # A search that continues must not draw its first samples again.
        seed = (settings.seed + len(finished)) % 2**32
        super().__init__(
            self._define,
            metric=ranking_keys(settings)[1],
            mode=settings.search.mode,
            sampler=optuna.samplers.TPESampler(seed=seed),
            study_name=STUDY_NAME,
            storage=storage,
        )
        self.space, self.outbox = space, outbox
        self.numbers: dict[str, int] = {}
        self._set_constraint: dict[int, Callable[[str, float], None]] = {}  # by running trial
        self.taken = {record.number for record in finished}
        self._seconds, self._began_at = seconds, math.inf

    def suggest(self, trial_id: str) -> Any:
        seconds_left = self._seconds - max(time.monotonic() - self._began_at, 0)
        if seconds_left <= 0:
            return self.FINISHED
        super().suggest(trial_id)
        self.numbers[trial_id] = self._record.number
        _send(self.outbox, self._record)
        is_training = not self.space.search.objective
        return self._record.params | ({SECONDS_LEFT: seconds_left} if is_training else {})

    def name_of(self, trial: Any) -> str:
        return f"trial_{self.numbers[trial.trial_id]}"

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._report(trial_id, result, is_last=False)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        result = result or {}
        is_valid = FAILURE not in result and as_number(result.get(self.metric)) is not None
        set_constraint = self._set_constraint.pop(self.numbers[trial_id])
        if SHORTFALL in result:
            set_constraint("shortfall", result[SHORTFALL])
        super().on_trial_complete(trial_id, result if is_valid else None, error=not is_valid)
        self._report(trial_id, result, is_last=True)

    def save(self, checkpoint_path: str) -> None:
        """Save nothing: a search that continues starts a new searcher."""

    def _define(self, trial: Any) -> None:
        number = next(n for n in itertools.count() if n not in self.taken)
        self.taken.add(number)
        self._set_constraint[number] = trial.set_constraint
        _defining_since.append(time.monotonic())
        try:
            sampled = self.space.sample(trial)
        except BadInput as error:
            sampled = {FAILURE: str(error)}
        _defining_since.clear()
        self._record = Record(
            number, sampled, suggested=trial.params, distributions=trial.distributions
        )

    def _report(self, trial_id: str, result: dict[str, Any], *, is_last: bool) -> None:
        result = dict(result)
        self._began_at = min(self._began_at, time.monotonic() - result.get("time_total_s", 0))
        if result.get("stop_reason") == TIMED_OUT:  # by its clock, which may be a little ahead
            self._seconds = 0
        if kept_by_tune := result.get(STATE):
            result[STATE], kept_by_tune.state = StateInTransit(kept_by_tune.state), None
        _send(self.outbox, Report(self.numbers[trial_id], result, is_last))


class Scheduler(AsyncHyperBandScheduler):
    """ASHA, told of the trials that earlier starts of the job have finished."""

    def __init__(self, settings: Settings, copies: int, finished: Sequence[Record]) -> None:
        self._progress_key, self._value_key = ranking_keys(settings)
        super().__init__(
            time_attr=self._progress_key,
            metric=self._value_key,
            mode=settings.search.mode,
            max_t=NO_LIMIT,
            grace_period=rungs(settings, copies)[0],  # type: ignore[arg-type]
            reduction_factor=settings.search.reduction_factor,
        )
        self._worst = -BEYOND_ANY_VALUE if settings.search.mode == "max" else BEYOND_ANY_VALUE
        nobody: Any = None
        for record in finished:
            trial: Any = SimpleNamespace(trial_id=f"finished-{record.number}")
            self.on_trial_add(nobody, trial)
            for progress, value in sorted(record.curve.items()):
                result = {self._progress_key: progress, self._value_key: value}
                result[SHORTFALL] = record.shortfall_curve.get(str(progress), 0.0)
                self.on_trial_result(nobody, trial, result)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if as_number(result.get(self._value_key)) is None:  # NaN would poison the rung
            return self.CONTINUE
        if shortfall := result.get(SHORTFALL):  # it ranks after every trial inside the constraints
            result = result | {self._value_key: self._worst * shortfall}
        return super().on_trial_result(tune_controller, trial, result)

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        """Do nothing. ASHA would enter the last result at a rung that the trial never reached."""


class Table(tune.CLIReporter):
    """Tune's table of trials. It sees them all the time, so it also notices when none can start."""

    def __init__(self, settings: Settings, columns: Mapping[str, str] | None) -> None:
        metric = settings.search.metric
        of_objective = {
            "training_iteration": "iter",
            "time_total_s": "total time (s)",
            metric: metric,
        }
        super().__init__(
            metric_columns=dict(columns or of_objective),
            max_report_frequency=TABLE_SECONDS,
            max_column_length=24,
            print_intermediate_tables=True,
        )
        self._wait_seconds = settings.resources.host_wait_seconds
        self._busy_at: float | None = None

    def should_report(self, trials: list[Any], done: bool = False) -> bool:
        if self._busy_at is None or any(trial.status == "RUNNING" for trial in trials):
            self._busy_at = time.monotonic()
        elif not done and time.monotonic() - self._busy_at > self._wait_seconds:
            raise JobFailure(f"no trial could start within {self._wait_seconds:g} s")
        return bool(trials) and bool(super().should_report(trials, done))

    def report(self, trials: list[Any], done: bool, *sys_info: str) -> None:
        shown: list[Any] = [_ShownTrial(trial) for trial in trials]
        super().report(shown, done)  # without Tune's lines on its own scratch folder


class _ShownTrial:
    """Tune's trial without its secrets. The table would cut them short, past recognition."""

    def __init__(self, trial: Any) -> None:
        self._trial, self.config = trial, hide(trial.config)
        self.evaluated_params = dict(trial.evaluated_params)  # which become the table's columns
        self.evaluated_params.pop(SECONDS_LEFT, None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._trial, name)

    def __str__(self) -> str:
        return str(self._trial)


def as_number(value: Any) -> float | None:
    """A reported value as a float, or None if it is no finite number."""
    try:
        number = float(value) if not isinstance(value, str) else math.nan
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


@dataclass(frozen=True)
class Training:
    """What a trial runs, where that is not a function of the user's."""

    trainable: Any
    columns: Mapping[str, str]  # of the table


def search(
    space: SearchSpace,
    placement: Placement,
    training: Training | None,
    finished: Sequence[Record],
    seconds: float,
) -> Iterator[Event]:
    """Run the trials that are still owed. Yields a Record as each starts, and then its Reports."""
    settings = space.plan.settings
    is_client = (settings.resources.server_address or "").startswith(CLIENT_SCHEME)
    outbox = Queue(actor_options={"num_cpus": 0}) if is_client else None
    inbox: Any = _events_here if outbox is None else outbox
    searcher = Searcher(space, finished, seconds, outbox)
    tuner = _tuner(space, placement, training, searcher, finished, seconds)

    def fit() -> None:
        try:
            tuner.fit()
            inbox.put(None)
        except BaseException as error:
            _events_here.put(error)

    threading.Thread(target=fit, daemon=True).start()
    while True:
        try:
            event = (inbox if _events_here.empty() else _events_here).get(timeout=0.5)
        except queue.Empty:
            if any(
                time.monotonic() - at > settings.algorithm.sample_timeout_s
                for at in _defining_since
            ):
                raise JobFailure(
                    f"{settings.search.define} took longer than rl.algorithm.sample_timeout_s"
                ) from None
            continue
        if event is None:
            return
        if isinstance(event, BaseException):
            raise JobFailure(one_line(f"the search failed: {event.__cause__ or event}"))
        yield event


def _tuner(
    space: SearchSpace,
    placement: Placement,
    training: Training | None,
    searcher: Searcher,
    finished: Sequence[Record],
    seconds: float,
) -> tune.Tuner:
    settings = space.plan.settings
    if training is None:
        trainable: Any = tune.with_parameters(run_objective, carried=WithCode.of(space.plan))
        bounds = {
            "training_iteration": settings.stop.iterations,
            "time_total_s": settings.stop.seconds,
        }
    else:
        trainable, bounds = training.trainable, {}  # a training keeps to its bounds by itself
    limits = Limits(
        {key: bound for key, bound in bounds.items() if bound},
        seconds,
        partial(_send, searcher.outbox, Began()),
        trials_end_themselves=training is not None,
    )
    return tune.Tuner(
        tune.with_resources(trainable, {"cpu": 1, "gpu": placement.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=ConcurrencyLimiter(searcher, placement.at_once),
            scheduler=Scheduler(settings, placement.copies, finished),
            num_samples=settings.search.trials - len(finished),
            reuse_actors=True,
            trial_name_creator=searcher.name_of,
            trial_dirname_creator=searcher.name_of,
        ),
        run_config=tune.RunConfig(
            name="search",
            storage_path=str(scratch_folder() / "tune"),
            stop=limits,
            callbacks=[limits],
            progress_reporter=Table(settings, training.columns if training else None),
            verbose=1,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
