import copy
import json

import gymnasium as gym
import pytest

from rl_entry import load_policy
from rl_entry.envs.wrappers import watch_observations
from support.plans import fitted, refusal, resolved
from support.rollouts import env, random_score, words

CLIP = {"gymnasium.wrappers:ClipReward": {"max_reward": 1.5}}
WRAPPED = {"rl.evaluation.rewards": "wrapped"}


@pytest.mark.parametrize(
    ("wrappers", "total"), [(["choices:doubled", CLIP], 7.5), ([CLIP, "choices:doubled"], 10)]
)
def test_wrappers_are_applied_in_order(wrappers, total):
    keys = env("toys:Counter") | {"rl.env.wrappers": json.dumps(wrappers)} | WRAPPED
    assert random_score(keys).returns == [total] * 2


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [("choices:dubled", "Did you mean doubled?"), ({"choices:doubled": {"tims": 3}}, "tims")],
)
def test_a_faulty_wrapper_is_named(wrapper, cause):
    assert cause in refusal({"rl.env.wrappers": json.dumps([wrapper])}, step=fitted)


def test_one_argument_of_a_wrapper_has_a_path():
    keys = {"rl.env.wrappers": json.dumps(["choices:doubled", CLIP]), "rl.env.wrappers.0.times": 3}
    assert resolved(keys | {"rl.env.wrappers.1.min_reward": -1}).settings.env.wrappers == [
        {"choices:doubled": {"times": 3}},
        {"gymnasium.wrappers:ClipReward": {"max_reward": 1.5, "min_reward": -1}},
    ]
    assert "no wrapper 2: 0 is choices:doubled" in refusal(keys | {"rl.env.wrappers.2.times": 1})


@pytest.mark.parametrize(
    ("name", "wrapper", "observing", "acting"),
    [
        ("toys:Counter", "aids:Halved", ("Halved",), ()),
        ("toys:Counter", "aids:EveryOther", (), ("EveryOther",)),
        ("toys:Counter", "aids:Bonus", (), ()),
        ("Pendulum-v1", "gymnasium.wrappers:ClipAction", (), ("ClipAction",)),
        ("pettingzoo.classic.tictactoe_v3:env", "aids:TurnBonus", (), ()),
    ],
)
def test_what_a_wrapper_changes_is_found(name, wrapper, observing, acting):
    found = fitted(env(name) | {"rl.env.wrappers": json.dumps([wrapper])})[1].recipe.interface
    assert (found.observation_wrappers, found.action_wrappers) == (observing, acting)


@pytest.mark.slow
def test_the_export_records_its_wrappers_and_takes_what_they_give(job):
    stack = {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 2}}
    wrappers = [stack, {"choices:doubled": {"times": 3}}]
    job.train(*words(env("toys:Counter") | {"rl.env.wrappers": json.dumps(wrappers)} | WRAPPED))
    manifest = json.loads((job.model / "manifest.json").read_text())
    assert manifest["environment"]["wrappers"] == wrappers
    assert load_policy(job.model)([[0], [1]]) in (0, 1)
    assert "15.00" in job.command("evaluate", job.model).wait().output
    expects = "expects observations as they are after the wrapper FrameStackObservation"
    assert expects in job.summary["verdict"]
    rows = job.write("rows.jsonl", "[[0], [1]]\n")
    assert expects in job.command("predict", job.model, rows).wait().output
    assert (
        expects in job.command("serve", "--root", job.root, "--port", 0).wait_for("Serving").output
    )


@pytest.mark.slow
def test_a_space_of_the_users_own_class_trains(job):
    job.train(*words(env("styles:OwnSpace")))
    assert job.summary["evaluation"]["return_mean"] == 6


def test_a_copy_of_a_layer_whose_mask_is_watched_steps_by_itself():
    layer = gym.make("CartPole-v1").unwrapped
    latest_observation = watch_observations(layer)
    observation, _ = layer.reset(seed=0)
    state = layer.state.copy()
    copy.deepcopy(layer).step(0)  # as a rule does that looks ahead
    assert latest_observation() is observation
    assert (layer.state == state).all()
