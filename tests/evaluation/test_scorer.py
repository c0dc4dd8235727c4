"""Every contender plays the same episodes, however many copies share them."""

from dataclasses import replace

import pytest

from rl_entry.core.errors import JobFailure
from rl_entry.envs.task import draw_seed
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.final_score import Baselines, score_model
from rl_entry.evaluation.pool import Pool
from rl_entry.evaluation.score import Score
from rl_entry.evaluation.scorer import EpisodeScorer
from support.plans import fitted
from support.rollouts import env, random_score

TICKETS = [draw_seed("final", 1, number) % 1000 for number in range(6)]


def setup_of(keys, purpose="final"):
    plan, task = fitted(keys)
    return EvaluationSetup.of(task, plan.settings, purpose), plan.settings


def returns(scorer, contender, numbers):
    results = []
    scorer.begin(contender, numbers, results)
    scorer.poll(wait=True)
    return Score.of(scorer.setup.task, results).returns_by_number


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(
    "keys",
    [
        env("judged:Table", kept_in="counter", length=400) | {"rl.env.max_episode_steps": 400},
        env("judged:Table", kept_in="iterator", length=400) | {"rl.env.max_episode_steps": 400},
        env("judged:Table", kept_in="elsewhere"),
    ],
)
def test_each_row_of_a_table_is_played_once_and_the_final_ones_choose_nothing(keys, copies):
    setup, settings = setup_of(keys | {"rl.evaluation.final_episodes": 4})
    with Pool(copies) as pool:
        assert returns(EpisodeScorer(setup, pool), "random", range(4)) == [0, 1, 2, 3]
        scorer = EpisodeScorer(EvaluationSetup.of(setup.task, settings, "selection"), pool)
        assert returns(scorer, "random", range(3)) == [4, 5, 6]
        assert returns(scorer, "random", range(3)) == [4, 5, 6]
        assert returns(scorer, "judged:door_1", range(3, 5)) == [7, 8]


def test_a_series_that_goes_on_from_episode_to_episode_is_played_in_turn():
    with Pool(3) as pool:
        scorer = EpisodeScorer(setup_of(env("judged:Series"))[0], pool)
        assert returns(scorer, "random", range(4)) == [0, 1, 2, 3]
        assert returns(scorer, "judged:door_1", range(2, 4)) == [2, 3]


def test_selection_and_the_final_score_share_no_levels_by_remainder():
    levels = [
        [draw_seed(purpose, 1, number) % 2**16 for number in range(50)]
        for purpose in ("selection", "final")
    ]
    assert not set(levels[0]) & set(levels[1])


@pytest.mark.parametrize("copies", [1, 4])
def test_baselines_need_no_model_and_no_two_copies_share_an_index(tmp_path, copies):
    keys = {"rl.evaluation.final_episodes": 6, "rl.evaluation.baselines.one": "judged:door_1"}
    setup, settings = setup_of(env("judged:Lottery", locks=tmp_path) | keys)
    with Pool(copies) as pool:
        baselines = Baselines(setup, settings, pool)
        baselines.begin()
        baselines.finish(6)
        assert baselines.by_name["one"].score.returns == TICKETS
        final = score_model("judged:door_0", setup, settings, pool, baselines=baselines)
    assert final.model.returns == final.baselines["random"]["returns"] == TICKETS
    most_alive = max(map(int, (tmp_path / "alive.log").read_text().split()))
    assert min(copies, 2) <= most_alive <= copies


@pytest.mark.parametrize("copies", [1, 3])
def test_an_episode_that_crashes_is_left_out_and_counted(copies):
    keys = env("judged:Lottery", bad=[TICKETS[1]]) | {"rl.evaluation.final_episodes": 4}
    final = score_model("judged:door_0", *setup_of(keys), Pool(copies))
    assert final.model.returns_by_number == [TICKETS[0], None, *TICKETS[2:4]]
    assert final.to_json()["evaluation"]["episodes_crashed"] == 1
    assert (final.baselines["random"]["model_lead"], final.baselines["random"]["error"]) == (
        0,
        None,
    )


def test_an_environment_that_always_crashes_is_given_up():
    setup, _ = setup_of(env("judged:Lottery", bad=TICKETS))
    with EpisodeScorer(setup) as scorer, pytest.raises(JobFailure, match="5 episodes in a row"):
        returns(scorer, "random", range(1000))
    scorer = EpisodeScorer(replace(setup, survives_crashes=False))
    with scorer, pytest.raises(JobFailure, match="the solver diverged"):
        returns(scorer, "random", range(1))


@pytest.mark.slow
def test_an_episode_without_end_outlasts_those_that_end():
    final = score_model(
        "random",
        *setup_of(
            env("judged:Machine")
            | {"rl.env.max_episode_steps": None, "rl.evaluation.baselines.gentle": "judged:door_0"}
        ),
    )
    assert all(11_000 < total < 13_000 for total in final.model.returns)
    assert final.baselines["gentle"]["returns"] == [2 * max(final.model.returns)] * 2


def test_a_vector_environment_is_scored_over_all_its_copies():
    keys = env("judged:unequal_copies") | {"rl.env.max_episode_steps": None}
    assert random_score(keys).returns == [3, 3]
