import json

import pytest

from rl_entry.config.preset_writing import chosen_values
from rl_entry.preflight.environment import inspect_environment, recipe_for
from rl_entry.search.common_environment import on_the_jobs_environment
from rl_entry.search.space import SearchSpace
from support.plans import fitted, notices, refusal
from support.rollouts import env, played, words

REWARD, WIDTH, AMOUNT = "env.config.reward", "env.config.width", "env.wrappers.0.amount"
BONUS = {"rl.env.wrappers": '[{"aids:Bonus": {"amount": 1}}]', "rl.evaluation.rewards": "wrapped"}


def searching(sampled):
    space = {f"rl.search.space.{path}": json.dumps({"choices": [x]}) for path, x in sampled.items()}
    return env("aids:Window") | {"rl.search.trials": 2} | space


@pytest.mark.parametrize(
    ("sampled", "keys", "total"),
    [
        ({REWARD: 9}, {}, 5),
        ({REWARD: 9}, {"rl.evaluation.env_config.reward": 2}, 10),
        ({REWARD: 9, WIDTH: 3}, {}, 5),
        ({AMOUNT: 9}, BONUS, 10),
    ],
)
def test_a_trial_trains_on_its_sample_and_is_scored_on_the_jobs_environment(sampled, keys, total):
    job, task = fitted(searching(sampled) | keys)
    assert "on the job's own environment" in notices(job)
    plan = on_the_jobs_environment(SearchSpace(job).plan_for(sampled), job, task.recipe, 0)
    plan, task = inspect_environment(plan, recipe_for(plan, None))
    assert "9" in str((task.recipe.config, task.recipe.wrappers))
    assert played(plan, task, "random", 1).returns == [total]
    assert chosen_values(plan).keys() & {"evaluation.env_arguments", "evaluation.wrappers"}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (searching({REWARD: 9}) | {"rl.search.metric": "return_mean"}, "cannot be compared"),
        (searching({AMOUNT: 9}), "has no wrapper 0: it is empty"),
    ],
)
def test_a_search_that_could_not_rank_is_refused(keys, cause):
    assert cause in refusal(keys, step=fitted)


@pytest.mark.slow
def test_the_winner_is_scored_and_recorded_on_the_jobs_environment(job):
    secret = {"rl.env.config.password": "not-to-be-stored"}
    job.train(*words(searching({REWARD: 9, AMOUNT: 9}) | BONUS | secret))
    files = [file for folder in (job.model, job.data) for file in folder.rglob("*.*")]
    assert not any(b"not-to-be-stored" in file.read_bytes() for file in files)
    assert job.rows[-1]["return_mean"] == 90
    assert job.summary["search"]["best"]["value"] == job.summary["evaluation"]["return_mean"] == 10
    recorded = json.loads((job.model / "manifest.json").read_text())["environment"]
    assert list(recorded["config"]) == ["password"]
    assert recorded["wrappers"] == [{"aids:Bonus": {"amount": 1}}]
