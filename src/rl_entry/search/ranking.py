"""How sure a trial's value is, and more episodes for the trials that could win."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean

from rl_entry.config.constraints import Constraint
from rl_entry.config.schema import Search, Settings
from rl_entry.envs.episode import Episode
from rl_entry.envs.task import Task
from rl_entry.evaluation.compliance import Violation, is_in_doubt, may_comply
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.final_score import Finalist, cut_alike
from rl_entry.evaluation.intervals import Estimate, paired_lead, unpaired_lead
from rl_entry.evaluation.pool import Pool
from rl_entry.evaluation.race import Race, Racer, seconds_to_spare
from rl_entry.evaluation.scorer import EpisodeScorer
from rl_entry.platform.placement import SEARCH_WORKER_INDEX
from rl_entry.search.records import Record, is_better
from rl_entry.training.selection import graphs_of
from rl_entry.training.state import TrainingState

_RETURN = "evaluation_return_mean"


def measure(
    record: Record, leader: Record | None, state: TrainingState, task: Task, settings: Settings
) -> None:
    """Enter a finished trial's samples. One that could lead plays more, and gets a new value.

    Trials share a seed, so they are evaluated on the same episodes. A leader has played all that it
    will, so its value never falls below that of a trial whose model was dropped.
    """
    metric, episodes = settings.search.metric, settings.evaluation.episodes
    constraints = task.recipe.constraints
    record.note_violation(constraints, state.selected_infos)
    if not metric.startswith("evaluation_"):
        record.samples = _samples(_value(episode, metric) for episode in state.recent_episodes)
        return
    is_known = metric == _RETURN and state.selected() is state.best
    known = list(state.best_returns) if is_known else []
    record.samples = _samples(known)
    if task.is_estimated:  # it has used every row already
        return
    racer = Racer(graphs_of(state.selected()), known, partial(_value, metric=metric))
    racer.constraints, racer.known_infos = constraints, state.best_infos if known else ()
    needs_more = partial(_needs_more, record, leader, settings, racer)
    if episodes < 2 or settings.smoke_test or (known and not needs_more()):
        return
    deadline = time.monotonic() + seconds_to_spare(record.seconds)

    def next_round(racers: Sequence[Racer]) -> Sequence[Racer]:
        if len(racer.values) < episodes or not racer.samples:
            return []
        record.samples, record.value = racer.samples, fmean(racer.samples)
        record.note_violation(constraints, racer.infos)
        has_time = time.monotonic() < deadline
        return racers if has_time and needs_more() else []

    with EpisodeScorer(_setup(state, task, settings)) as scorer:
        Race(scorer, [racer], episodes, next_round, lambda: deadline - time.monotonic()).run()
    if is_known:
        state.best_return, state.best_returns = record.value, racer.values
        state.best_infos = racer.infos


def measure_again(trials: Sequence[tuple[Record, TrainingState, Task, Settings]]) -> None:
    """Give these trials new values, on episodes that are cut alike for all.

    That is due after a restart, as the environment may have changed, and where a trial's episodes
    had no end, as each trial has cut those by itself.
    """
    settings = trials[0][3]
    metric = settings.search.metric
    if not metric.startswith("evaluation_") or settings.smoke_test or trials[0][2].is_estimated:
        return
    episodes = max(settings.evaluation.episodes, *(len(record.samples) for record, *_ in trials))
    with Pool(1, SEARCH_WORKER_INDEX) as pool:
        finalists = [
            Finalist(graphs_of(state.selected()), _setup(state, task, trial_settings), pool)
            for _, state, task, trial_settings in trials
        ]
        for finalist in finalists:
            finalist.begin(episodes)
            finalist.finish()
        cut_alike(finalists)
    for (record, state, task, _), finalist in zip(trials, finalists, strict=True):
        played = finalist.score.episodes
        state.was_cut = any(episode.is_cut for episode in played)
        if samples := _samples(_value(episode, metric) for episode in played):
            record.samples, record.value = samples, fmean(samples)
            record.note_violation(task.recipe.constraints, [episode.info for episode in played])


def within_noise(best: Record, records: Sequence[Record], search: Search) -> list[int] | None:
    """The trials that cannot be told from the best. None if the metric has no known noise."""
    if not best.samples:
        return None
    others = (record for record in records if record is not best and record.samples)
    others = (other for other in others if bool(other.shortfall) == bool(best.shortfall))
    return [
        other.number
        for other in others
        if _lead(best, other, search).outcome() == "unclear"
        # A better value lost to the constraints, by a difference in them that may be luck.
        or (other.violation != best.violation and is_better(other.value, best.value, search.mode))
    ]


def _needs_more(record: Record, leader: Record | None, settings: Settings, racer: Racer) -> bool:
    """Whether the trial could lead, and more episodes would make its value surer."""
    varies = len(set(record.samples)) > 1 or is_in_doubt(racer.constraints, racer.infos)
    episodes = settings.evaluation.episodes
    if not varies or len(record.samples) >= racer.most_rounds(episodes) * episodes:
        return False  # its episodes all end alike, or it has played them all
    if not may_comply(racer.constraints, racer.infos):
        return leader is None or _is_as_close(record, leader, racer.constraints)
    if leader is None or not leader.samples or leader.violation:
        return True
    # The leader's value is of more episodes, so a trial may lead only on those that both played.
    lead, mode = _lead(record, leader, settings.search), settings.search.mode
    is_ahead = is_better(record.value, leader.value, mode) or is_better(lead.mean, 0.0, mode)
    is_tied = bool(racer.constraints) and lead.mean == 0
    return is_ahead or is_tied or lead.is_open


def _is_as_close(record: Record, leader: Record, constraints: Sequence[Constraint]) -> bool:
    """Whether a trial is as close to the bounds as the leader: in all, or on shared episodes."""
    if record.violation <= leader.violation:
        return True
    shared = min(len(record.infos), len(leader.infos))
    trials, leaders = (Violation.of(constraints, each.infos[:shared]) for each in (record, leader))
    return shared > 0 and trials <= leaders


def _lead(record: Record, other: Record, search: Search) -> Estimate:
    lead = paired_lead if search.metric.startswith("evaluation_") else unpaired_lead
    return lead(record.samples, other.samples)


def _setup(state: TrainingState, task: Task, settings: Settings) -> EvaluationSetup:
    """The episodes that the trial was evaluated on."""
    setup = EvaluationSetup.of(task, settings, "selection", SEARCH_WORKER_INDEX)
    return replace(setup, opponent=None) if state.is_team_after_all else setup


def _samples(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _value(episode: Episode, metric: str) -> float | None:
    """The metric's value in one episode. None for a metric that is no mean over episodes."""
    name = metric.removeprefix("evaluation_")
    if name == "return_mean":
        return episode.total
    if name == "episode_len_mean":
        return float(episode.simulator_steps)
    return episode.info.get(name.removeprefix("info.")) if name.startswith("info.") else None
