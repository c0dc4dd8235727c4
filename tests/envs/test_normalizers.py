"""A model that was trained under NormalizeObservation takes raw observations, or is refused."""

import json

import pytest

from rl_entry import load_policy
from support.plans import fitted, notices, refusal
from support.rollouts import env, words

NORMALIZE = "gymnasium.wrappers:NormalizeObservation"


def under(*wrappers):
    return {"rl.env.wrappers": json.dumps(wrappers)}


@pytest.mark.parametrize(
    "keys",
    [
        env("aids:Level") | under(NORMALIZE, "gymnasium.wrappers:FlattenObservation"),
        env("aids:normalized"),
        env("aids:as_cleanrl"),
        env("aids:NormalizedLevel-v0"),
        env("aids:normalized_pool"),
        env("aids:pool", of="as_cleanrl"),
        env("aids:pool", of="as_cleanrl", kind="AsyncVectorEnv"),
    ],
    ids=str,
)
def test_the_model_takes_the_place_of_the_wrapper(keys):
    plan, task = fitted(keys)
    assert plan.settings.env.normalize_observations
    assert "The model does the work of NormalizeObservation" in notices(plan)
    assert set(task.recipe.interface.observation_wrappers) <= {"FlattenObservation"}
    assert task.samples["policy"]["observation"][:8] == pytest.approx(1000, abs=10)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (env("aids:normalized") | under("aids:Halved"), "Halved works on what NormalizeObs"),
        (env("habits:normalised", place="attribute"), "cannot be put into the exported model"),
    ],
)
def test_statistics_that_cannot_be_exported_are_refused(keys, cause):
    assert cause in refusal(keys, step=fitted)


def test_stored_work_keeps_its_wrapper_and_is_said_to_need_it():
    plan, _ = fitted(env("aids:normalized") | {"rl.env.adapt_normalizers": False})
    assert "as they are after the wrapper NormalizeObservation" in notices(plan)


@pytest.mark.slow
def test_the_export_is_right_on_raw_observations(job):
    job.train(*words(env("aids:normalized") | {"rl.stop.env_steps": 2048}))
    assert load_policy(job.model)([[991], [994], [1006], [1009]]).tolist() == [0, 0, 1, 1]
    assert "expects observations" not in job.summary["verdict"]
