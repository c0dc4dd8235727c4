import json

import pytest

from rl_entry import load_policy
from support.plans import fitted, refusal
from support.rollouts import env, random_score, words

CLIP = {"gymnasium.wrappers:ClipReward": {"max_reward": 1.5}}


@pytest.mark.parametrize(
    ("wrappers", "total"), [(["choices:doubled", CLIP], 7.5), ([CLIP, "choices:doubled"], 10)]
)
def test_wrappers_are_applied_in_order(wrappers, total):
    keys = env("toys:Counter") | {"rl.env.wrappers": json.dumps(wrappers)}
    assert random_score(keys).returns == [total] * 2


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [("choices:dubled", "Did you mean doubled?"), ({"choices:doubled": {"tims": 3}}, "tims")],
)
def test_a_faulty_wrapper_is_named(wrapper, cause):
    assert cause in refusal({"rl.env.wrappers": json.dumps([wrapper])}, step=fitted)


@pytest.mark.slow
def test_the_export_records_its_wrappers_and_takes_what_they_give(job):
    stack = {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 2}}
    wrappers = [stack, {"choices:doubled": {"times": 3}}]
    job.train(*words(env("toys:Counter") | {"rl.env.wrappers": json.dumps(wrappers)}))
    manifest = json.loads((job.model / "manifest.json").read_text())
    assert manifest["environment"]["wrappers"] == wrappers
    assert load_policy(job.model)([[0], [1]]) in (0, 1)
    assert "15.00" in job.command("evaluate", job.model).wait().output


@pytest.mark.slow
def test_a_space_of_the_users_own_class_trains(job):
    job.train(*words(env("styles:OwnSpace")))
    assert job.summary["evaluation"]["return_mean"] == 6
