"""The choice among policies and trials, with real episodes of a lucky environment."""

from dataclasses import replace

import pytest

from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.race import MOST_ROUNDS
from rl_entry.evaluation.score import Score
from rl_entry.evaluation.scorer import EpisodeScorer
from rl_entry.search.ranking import measure, measure_again, within_noise
from rl_entry.search.records import Record
from rl_entry.training.selection import Selection, graphs_of
from support.plans import trained

pytestmark = pytest.mark.slow

EPISODES = 6
BETS = {"rl.env.id": "bets:Bets", "rl.evaluation.episodes": EPISODES, "rl.env.config.luck": 0}


@pytest.fixture(scope="module")
def runs():
    """Two policies that always differ: one names the sign, and the other its opposite."""
    keys = BETS | {"improve_steps": 1024, "training_learning_rate": 0.01}
    return [trained(keys | {"rl.env.config.stake": stake}) for stake in (1, -1)]


def contest(runs, config):
    """The first run's policy challenges the second's. Returns the state afterwards."""
    settings, task = runs[0].settings, runs[0].task
    task = replace(task, recipe=replace(task.recipe, **config))
    challenger, champion = (run.state.selected() for run in runs)
    state = replace(runs[0].state, best=champion, best_returns=[], candidate=challenger, history=[])
    with EpisodeScorer(EvaluationSetup.of(task, settings, "selection")) as scorer:
        Selection(settings, task, state, scorer).poll(wait=True, is_last=True)
    return state.best is challenger, len(state.best_returns)


@pytest.mark.parametrize("stake", [1, -1])
def test_a_clear_lead_needs_no_more_episodes_however_lucky_they_are(runs, stake):
    assert contest(runs, {"config": {"stake": stake, "luck": 100}}) == (stake > 0, EPISODES)


def test_close_candidates_play_more(runs):
    assert contest(runs, {"id": "bets:Even", "config": {}})[1] > EPISODES


def test_a_table_gives_no_more_rows_than_were_asked_for(runs):
    assert contest(runs, {"id": "bets:InTurn", "config": {}})[1] == EPISODES


def test_only_a_trial_that_could_win_plays_more(runs):
    run = runs[0]

    def finished(number, bonus, leader):
        config = {"luck": 5, "bonus": bonus}
        task = replace(run.task, recipe=replace(run.task.recipe, config=config))
        with EpisodeScorer(EvaluationSetup.of(task, run.settings, "selection")) as scorer:
            score = Score(task)
            scorer.begin(graphs_of(run.state.best), range(EPISODES), score.episodes)
            scorer.poll(wait=True)
        record = Record(number, {}, "completed", score.return_mean)
        measure(record, leader, replace(run.state, best_returns=score.returns), task, run.settings)
        return record

    first = finished(0, 0, None)
    records = [first, finished(1, -1, first), finished(2, 1, first), finished(3, 0, first)]
    assert [len(own.samples) // EPISODES for own in records[:3]] == [MOST_ROUNDS, 1, MOST_ROUNDS]
    assert records[2].value == pytest.approx(first.value + 8)
    assert within_noise(first, records, run.settings.search) == [3]
    assert within_noise(records[2], records, run.settings.search) == []


def test_a_stored_trial_is_measured_on_todays_environment(runs):
    run, record = runs[0], Record(0, {}, "completed", 1000.0)
    measure_again([(record, run.state, run.task, run.settings)])
    assert record.samples == run.state.best_returns[:EPISODES]
    assert record.value <= 8
