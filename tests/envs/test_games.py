import pytest

from rl_entry import load_policy
from support.jobs import RATES
from support.plans import fitted, notices, refusal, trained
from support.rollouts import batches, env, final_score, played, transitions, words

NIM = env("choices:Nim") | {"rl.agents.policies": "shared"}


@pytest.mark.slow
def test_a_move_is_credited_with_what_follows_until_the_agents_next_turn():
    moves = transitions(batches(NIM)["shared"])
    assert {(reward, ended) for _, reward, ended, _ in moves} == {(0, False), (1, True), (-1, True)}
    assert all(stones <= 3 for stones, reward, _, _ in moves if reward == 1)
    assert all(2 <= stones - later <= 6 for stones, _, ended, later in moves if not ended)


@pytest.mark.parametrize(
    ("keys", "opponent"),
    [
        (NIM, "random"),
        (env("choices:Nim", prizes=[1, 0]), "random"),
        (env("pettingzoo.classic.tictactoe_v3:env"), "random"),
        (NIM | {"rl.evaluation.opponent": "self"}, "self"),
        (env("choices:DoorTeam"), None),
        (env("teams:Zoo"), None),
    ],
)
def test_a_constant_sum_is_scored_against_random_play(keys, opponent):
    plan, _ = fitted(keys)
    assert plan.settings.evaluation.opponent == opponent
    assert ("against random play" in notices(plan)) == (opponent == "random")
    assert plan.settings.algorithm.entropy_coeff == (0.25 if opponent == "random" else 0)


def test_a_games_own_entropy_bonus_is_kept():
    assert fitted(NIM | {"rl.algorithm.entropy_coeff": 0})[0].settings.algorithm.entropy_coeff == 0


def test_a_contender_takes_every_seat_against_the_named_opponent():
    plan, task = fitted(NIM | {"rl.evaluation.opponent": "choices:perfect"})
    score = played(plan, task, "random", 40)
    assert [seat for e in score.episodes for seat in e.returns] == ["first", "second"] * 20
    assert score.return_mean < -0.5


def test_an_opponent_needs_a_game():
    assert "several agents" in refusal({"rl.evaluation.opponent": "random"}, step=fitted)


@pytest.mark.slow
def test_a_search_ranks_its_trials_against_the_opponent(job):
    job.train(*words(NIM), "rl.search.trials=1", RATES)
    # One episode: a win or a loss, where the sum of both seats would be 0.
    assert abs(job.summary["search"]["best"]["value"]) == 1
    assert set(job.summary["evaluation"]["returns"]) <= {1, -1}
    assert load_policy(job.model)(1, mask=[1, 0, 0]) == 1


@pytest.mark.slow
def test_self_play_learns_to_beat_random_play():
    keys = {"rl.stop.env_steps": 8192, "rl.schedule.train_every_env_steps": 512}
    run = trained(NIM | keys | {"rl.algorithm.lr": 0.003, "rl.evaluation.episodes": 0})
    assert final_score(run, 200).return_mean > 0.6
