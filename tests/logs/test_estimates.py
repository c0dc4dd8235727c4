"""The estimators, on policies whose worth is known."""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from rl_entry.config.schema import Data
from rl_entry.estimation import regression
from rl_entry.estimation.final_estimate import estimate_model
from rl_entry.estimation.scorer import LogScorer, cross_fitted
from rl_entry.estimation.value import Sides, Value
from rl_entry.logs.opening import log_of
from rl_entry.logs.reading import read_log
from rl_entry.policy.loading import load_model
from support.log_models import linear_model
from support.logs import DAYS, OFFER_COLUMNS, OFFERS, SALES, SEGMENTS, offers, walks, written
from support.plans import planned

pytestmark = pytest.mark.slow
BEST = SALES.max(axis=1).mean()


@pytest.fixture
def of_offers(tmp_path):
    """Gives the estimator of a table, and the best policy."""

    def estimator(columns, **named):
        written(tmp_path / "log.csv", columns)
        data = Data(observation=["segment", "age"], action="offer", reward="sold", **named)
        best = (columns["segment"][:, None] == SEGMENTS) @ SALES.argmax(axis=1)
        log = read_log(tmp_path / "log.csv", data)
        return cross_fitted(log), lambda rows: np.float32(best[rows, None])

    return estimator


def covers(value, truth):
    return value.interval[0] <= truth <= value.interval[1]


@pytest.mark.parametrize("named", [{"probability": "chance"}, {}], ids=["logged", "fitted"])
def test_one_step_values_of_a_policy_the_logger_and_the_best_constant(of_offers, named):
    estimator, best = of_offers(columns := offers(chances=(0.6, 0.3, 0.1)), **named)
    found, baselines = estimator.assess(best), estimator.baselines()
    assert covers(found.value, BEST) and np.ptp(found.value.interval) < 0.15 and not found.doubts
    effective = 4000 / np.mean([1 / 0.6, 1 / 0.3, 10])  # fitted weights vary more
    assert found.effective_rows == pytest.approx(effective, rel=0.15 if named else 0.25)
    assert covers(baselines["logged"].value, SALES.mean(axis=0) @ [0.6, 0.3, 0.1])
    constant = baselines["best_constant"]
    is_that = columns["offer"] == constant.figures["action"]
    by_segment = [columns["sold"][is_that & (columns["segment"] == x)].mean() for x in SEGMENTS]
    assert constant.value.mean == pytest.approx(np.mean(by_segment), abs=0.025)
    assert (found.value - constant.value).outcome() == "better"
    assert estimator.description()["probabilities"] == ("logged" if named else "fitted")


def test_an_interval_holds_where_the_heavy_rows_seldom_turn_up():
    """Half of the value is in rows of weight 200, of which a log has one or none."""
    random, covered, plainly_covered = np.random.default_rng(0), 0, 0
    for _ in range(400):
        scores = np.where(random.random(400) < 1 / 400, 200, 0.5) * (random.random(400) < 0.9)
        covered += covers(Value.of(scores, np.arange(400), Sides(0, 200 / 400)), 0.9)
        plainly_covered += covers(Value.of(scores, np.arange(400), Sides()), 0.9)
    assert covered >= 380 > 300 > plainly_covered


@pytest.mark.parametrize("named", [{"probability": "chance"}, {}], ids=["logged", "fitted"])
def test_a_deterministic_logger_tells_nothing_and_the_interval_allows_for_that(of_offers, named):
    columns = offers()
    is_old = (columns["age"] > 50).astype(int) + (columns["age"] > 70)
    segments = (columns["segment"][:, None] == SEGMENTS).argmax(axis=1)
    sold = np.random.default_rng(0).random(4000) < SALES[segments, is_old]
    columns |= {"offer": OFFERS[is_old], "chance": np.ones(4000), "sold": sold}
    estimator, best = of_offers(columns, **named)
    found = estimator.assess(best)
    assert "deterministic" in found.doubts[0] and "overlap" in found.doubts[1]
    assert covers(found.value, BEST) and np.ptp(found.value.interval) > 0.5


def test_probabilities_that_are_not_the_loggers_are_noticed(of_offers):
    columns = offers()
    estimator, best = of_offers(columns | {"chance": columns["chance"] / 2}, probability="chance")
    assert "do not fit" in estimator.assess(best).doubts[0]


def test_fitted_q_and_importance_sampling_find_the_return_of_a_policy_over_episodes(tmp_path):
    written(tmp_path / "log.csv", walks(episodes=4000))
    named = {"episode": "walk", "terminated": "over", "probability": "chance"}
    data = Data(observation=["place", "day"], action="move", reward="earned", **named)
    log = read_log(tmp_path / "log.csv", data)

    def right_for_two_days(episodes):
        return np.float32(np.tile(np.arange(DAYS) < 2, len(episodes))[:, None])

    truth = (0 + 1 + 2 + 1 + 0 - 1) - 0.5 * (2 - 4)
    found = cross_fitted(log).assess(right_for_two_days)
    assert not found.doubts and covers(found.value, truth)
    assert found.value.mean == pytest.approx(truth, abs=0.4)
    assert found.figures["importance_sampling"] == pytest.approx(truth, abs=1.2)


def test_estimates_take_one_thread_and_give_the_others_back(tmp_path, monkeypatch):
    def threads():
        return {torch.get_num_threads(), *(pool["num_threads"] for pool in threadpool_info())}

    def noting(inputs, rows):
        seen.update(threads())
        return observed(inputs, rows)

    seen, observed, before = set(), regression.NetworkInputs.observed, torch.get_num_threads()
    monkeypatch.setattr(regression.NetworkInputs, "observed", noting)
    file = written(tmp_path / "log.csv", offers(200))
    job = planned(OFFER_COLUMNS | {"rl.data.path": file}, base={})
    log = log_of(job.task, job.plan.settings).log
    model = load_model(linear_model(tmp_path / "model", log.spaces, np.zeros((2, 3))))
    try:
        torch.set_num_threads(2)
        with threadpool_limits(2):
            LogScorer(job.task, job.plan.settings).begin(model.graphs, range(5), [])
            estimate_model(model.actor(None), lambda: cross_fitted(log))
            assert seen == {1} and threads() == {2}
    finally:
        torch.set_num_threads(before)
