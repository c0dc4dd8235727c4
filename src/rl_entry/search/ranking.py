"""How sure a trial's value is, and more episodes for the trials that could win."""

import time
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from rl_entry.config.schema import Search, Settings
from rl_entry.envs.episode import Episode
from rl_entry.envs.task import Task
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.intervals import Estimate, paired_lead, unpaired_lead
from rl_entry.evaluation.race import MOST_ROUNDS, Race, Racer, seconds_to_spare
from rl_entry.evaluation.scorer import EpisodeScorer
from rl_entry.search.records import Record, is_better
from rl_entry.training.selection import graphs_of
from rl_entry.training.state import TrainingState

_RETURN = "evaluation_return_mean"
SPARE_WORKER_INDEX = 129  # beyond those of the trials, which go on meanwhile


def measure(
    record: Record, leader: Record | None, state: TrainingState, task: Task, settings: Settings
) -> None:
    """Gives a finished trial its samples. One that could lead plays more, and gets a new value.

    Trials share a seed, so they are evaluated on the same episodes. A leader has played all that
    it will, so its value never falls below that of a trial whose model was dropped.
    """
    metric, episodes = settings.search.metric, settings.evaluation.episodes
    if not metric.startswith("evaluation_"):
        record.samples = _values(state.recent_episodes, metric)
        return
    is_known = metric == _RETURN and state.selected() is state.best
    known = record.samples = list(state.best_returns) if is_known else []
    if episodes < 2 or settings.smoke_test or (known and not _needs_more(record, leader, settings)):
        return
    racer = Racer(graphs_of(state.selected()), known, partial(_values, metric=metric))
    deadline = time.monotonic() + seconds_to_spare(record.seconds)

    def next_round(racers: Sequence[Racer]) -> Sequence[Racer]:
        if len(racer.values) < episodes:
            return []
        record.samples, record.value = racer.values, fmean(racer.values)
        has_time = time.monotonic() < deadline
        return racers if has_time and _needs_more(record, leader, settings) else []

    with EpisodeScorer(
        EvaluationSetup.of(task, settings, "selection", SPARE_WORKER_INDEX)
    ) as scorer:
        Race(scorer, [racer], episodes, next_round, lambda: deadline - time.monotonic()).run()
    if is_known:
        state.best_return, state.best_returns = record.value, record.samples


def within_noise(best: Record, records: Sequence[Record], search: Search) -> list[int] | None:
    """The trials that cannot be told from the best. None if the metric has no known noise."""
    if not best.samples:
        return None
    others = (record for record in records if record is not best and record.samples)
    return [other.number for other in others if _lead(best, other, search).outcome() == "unclear"]


def _needs_more(record: Record, leader: Record | None, settings: Settings) -> bool:
    """Whether the trial could lead, and more episodes would make its value surer."""
    if len(set(record.samples)) < 2 or len(record.samples) >= (
        MOST_ROUNDS * settings.evaluation.episodes
    ):
        return False  # its episodes all end alike, or it has played them all
    if leader is None or not leader.samples:
        return True
    is_ahead = is_better(record.value, leader.value, settings.search.mode)
    return is_ahead or _lead(record, leader, settings.search).is_open


def _lead(record: Record, other: Record, search: Search) -> Estimate:
    lead = paired_lead if search.metric.startswith("evaluation_") else unpaired_lead
    return lead(record.samples, other.samples)


def _values(episodes: Sequence[Episode], metric: str) -> list[float]:
    """The metric's value in each episode. Empty for a metric that is no mean over episodes."""
    name = metric.removeprefix("evaluation_")
    if name == "return_mean":
        return [episode.total for episode in episodes]
    if name == "episode_len_mean":
        return [float(episode.simulator_steps) for episode in episodes]
    key = name.removeprefix("info.")
    return [episode.info[key] for episode in episodes if key != name and key in episode.info]
