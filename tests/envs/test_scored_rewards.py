"""Scores are of the real objective, while learning gets what the wrappers make of it."""

import copy
import json

import pytest

from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.rewards import Meter
from support.jobs import ENVIRONMENTS
from support.plans import fitted, notices
from support.rollouts import env, played, random_score, words

BONUS, ROUNDS = "aids:Bonus", "aids:EndsEachRound"
VECTOR_CLIP = {"gymnasium.wrappers.vector:ClipReward": {"max_reward": 0.5}}


def under(*wrappers):
    return {"rl.env.wrappers": json.dumps(wrappers)}


def stepped(keys, steps):
    """The returns of the episodes that training counts, and each (reward, phase) that it learns."""
    _, task = fitted(keys)
    owner, rows = EnvironmentOwner(), set()
    try:
        simulation, _ = owner.start(task.recipe, 1, Position())
        envs = EnvBatch([simulation], task.policy_of, task.spaces)
        time_steps = envs.reset([0])
        for _ in range(steps):
            time_steps = envs.step({p: [0] * len(step.slots) for p, step in time_steps.items()})
            rows |= {
                row for s in time_steps.values() for row in zip(s.rewards, s.phases, strict=True)
            }
    finally:
        owner.close()
    return [episode.total for episode in envs.tally.finished], rows


@pytest.mark.parametrize(
    ("keys", "total"),
    [
        (env("toys:Counter") | under(BONUS), 5),
        (env("toys:Counter") | under("aids:bonus_in_place"), 5),
        (env("toys:Counter") | under("aids:EveryOther"), 5),
        (env("toys:Counter") | under(BONUS, "gymnasium.wrappers:RecordEpisodeStatistics"), 5),
        (env("toys:Counter") | under(BONUS) | {"rl.agents.count": 2}, 10),
        (env("toys:Counter") | under(BONUS) | {"rl.evaluation.rewards": "wrapped"}, 505),
        (env("toys:Counter") | under(BONUS, BONUS) | {"rl.evaluation.rewards": 1}, 505),
        (env("aids:priced") | under(BONUS), 15),
        (env("aids:Reports"), 42),
        (env("aids:Reports") | under(BONUS), 42),
        (env("aids:Arcade") | under(ROUNDS, BONUS), 30),
        (env("aids:atari"), 30),
        (env("old_arcade:make"), 30),
        (env("aids:atari", monitor="own"), 30),
        (env("aids:atari") | {"rl.env.max_episode_steps": 3}, 15),
        (env("aids:atari") | {"rl.evaluation.rewards": "wrapped"}, 2),
        (env("aids:pool", of="Counter") | under(VECTOR_CLIP), 5),
        (env("aids:pool", of="atari"), 30),
        (env("aids:pool", of="atari", mode="SameStep"), 30),
        (env("aids:pool", of="atari", mode="Disabled"), 30),
        (env("aids:pool", of="atari", kind="AsyncVectorEnv") | under(VECTOR_CLIP), 30),
        *((env("habits:normalised", place=p), 35) for p in ("outside", "clipped", "vector")),
        (env("habits:normalised", place="sub-environments"), 35),
    ],
    ids=str,
)
def test_the_score_is_of_the_real_objective(keys, total):
    assert random_score(keys, 3).returns == [total] * 3


@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        ("pettingzoo.classic.rps_v2:parallel_env", "aids:TeamBonus"),
        ("pettingzoo.classic.tictactoe_v3:env", "aids:TurnBonus"),
    ],
)
def test_several_agents_are_scored_beneath_their_wrappers(name, wrapper):
    plan, task = fitted(env(name) | under(wrapper))
    assert plan.settings.evaluation.opponent == "random"
    returns = played(plan, task, "random", 6).returns
    assert any(returns) and returns == random_score(env(name), 6).returns


@pytest.mark.parametrize("keys", [env("aids:atari"), env("aids:pool", of="atari", mode="SameStep")])
def test_learning_gets_clipped_lives_and_the_curve_shows_whole_games(keys):
    returns, rows = stepped(keys, 12)
    assert set(returns) == {30} and len(returns) in (2, 4)
    assert rows == {(0, 0), (1, 1), (1, 2)}


def test_normalize_reward_acts_on_learning_unless_stored_work_skipped_it():
    keys = env("habits:normalised", place="outside")
    assert 7 not in dict(stepped(keys, 5)[1])
    assert set(dict(stepped(keys | {"rl.env.adapt_normalizers": False}, 5)[1])) == {0, 7}


@pytest.mark.parametrize(
    ("keys", "setting", "total"),
    [
        (env("aids:Physics") | under(BONUS), "wrapped", 500),
        (env("aids:Physics") | under(BONUS, BONUS), 1, 500),
        (env("aids:TwoObjectives") | under("aids:summed", BONUS), 1, 15),
        (env("aids:Sparse") | under(BONUS), "own", 0),
    ],
)
def test_a_wrapper_counts_only_where_the_environment_has_no_reward(keys, setting, total):
    plan, task = fitted(keys)
    assert plan.settings.evaluation.rewards == setting
    assert ("in the rewards of the wrapper aids:" in notices(plan)) == (setting != "own")
    assert played(plan, task, "random", 1).returns == [total]


def test_a_game_that_was_left_unfinished_does_not_spill_into_the_next():
    _, task = fitted(env("aids:atari"))
    simulation, _ = EnvironmentOwner().start(task.recipe, 1, Position())
    envs = EnvBatch([simulation], task.policy_of, task.spaces)
    for steps in (3, 6):
        time_steps = envs.reset([0])
        for _ in range(steps):
            time_steps = envs.step({"policy": [0] * len(time_steps["policy"].slots)}, restart=False)
    assert [(episode.total, episode.simulator_steps) for episode in envs.tally.finished] == [
        (30, 6)
    ]


def test_looking_ahead_on_a_copy_leaves_the_score_alone():
    made = Recipe("aids:Arcade", code_folders=[ENVIRONMENTS], wrappers=[BONUS]).make(Position())
    made.env.reset()
    copy.deepcopy(made.env).step(0)
    assert (made.env.unwrapped.count[0], Meter.of(made.env).tap.total) == (0, 0)


@pytest.mark.slow
def test_a_model_is_scored_again_as_its_job_scored_it(job):
    log = job.train(*words(env("toys:Counter") | under(BONUS)))
    assert job.summary["evaluation"]["return_mean"] == job.rows[-1]["return_mean"] == 5
    assert "own rewards" in log and "own rewards" in job.summary["verdict"]

    def evaluated(*keys):
        output = job.command("evaluate", job.model, "--json", *keys).wait().output
        return json.loads(output[output.index("{\n") :])["return_mean"]

    assert evaluated() == 5
    assert evaluated("rl.evaluation.rewards=wrapped", "rl.env.wrappers.0.amount=1") == 10
    manifest = json.loads((job.model / "manifest.json").read_text())
    del manifest["evaluation"]["rewards"]  # as in a model of an earlier release
    job.write("model/manifest.json", manifest)
    assert evaluated() == 505
