import re

import pytest

from rl_entry.config import hints, paths
from rl_entry.core.errors import did_you_mean
from rl_entry.search.space import inspect_search
from support.plans import refusal, resolved

ROLLOUT = "rl.schedule.train_every_env_steps"


def offered(message):
    found = re.search(r"Did you mean (\S+)\?", message)
    return found and found[1]


def job(algorithm):
    return {"rl.env.id": "Pendulum-v1", "rl.algorithm.name": algorithm}


def searched(keys):
    return inspect_search(resolved({"rl.search.trials": 4} | keys), ["red"])


@pytest.mark.parametrize(
    ("algorithm", "typed", "meant"),
    [
        ("PPO", "max_grad_norm", "rl.algorithm.grad_clip"),
        ("PPO", "n_steps", ROLLOUT),
        ("PPO", "rl.algorithm.n_steps", ROLLOUT),
        ("DQN", "n_steps", "rl.algorithm.n_step"),
        ("PPO", "rl.stop.n_steps", "rl.stop.env_steps"),
        ("PPO", "ent_coef", "rl.algorithm.entropy_coeff"),
        ("SAC", "ent_coef", "rl.algorithm.initial_alpha"),
        ("DQN", "ent_coef", None),
        ("PPO", "train_batch_size_per_learner", ROLLOUT),
        ("SAC", "train_batch_size_per_learner", "rl.algorithm.minibatch_size"),
        ("PPO", "total-timesteps", "rl.stop.env_steps"),
        ("PPO", "learning_rte", "rl.algorithm.lr"),
        ("PPO", "rl.env.name", "rl.env.id"),
        ("PPO", "algorithm.gamma", "rl.algorithm.gamma"),
        ("PPO", "rl.model.gamma", "rl.algorithm.gamma"),
        ("PPO", "rl.algoritm.lr", "rl.algorithm.lr"),
        ("PPO", "rl.discount", "discount"),
        ("PPO", "lambda", "rl.algorithm.lambda_"),
        ("PPO", "prest", "preset"),
        ("DQN", "gae_lamda", None),
        ("PPO", "rl.algorithm.tua", None),
        ("PPO", "rl.evaluation.seconds", None),
        ("PPO", "rl.training.restor", None),
        ("PPO", "use_sde", None),
        ("PPO", "clip_range_vf", None),
        ("PPO", "bag_capacity", None),
    ],
)
def test_a_hyperparameters_hint_is_true(algorithm, typed, meant):
    assert offered(refusal(job(algorithm) | {typed: "1"})) == meant


def test_a_hint_warns_where_the_unit_differs():
    assert "all environments together" in refusal({"n_steps": "128"})


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC"])
def test_every_offer_from_the_table_is_a_setting_of_the_algorithm(algorithm):
    names = [f"rl.other.{name}" for name in hints.SETTING_NAMES]
    batches = [dict.fromkeys(names[start : start + 40], 1) for start in range(0, len(names), 40)]
    message = "".join(refusal(job(algorithm) | batch) for batch in batches)
    offers = re.findall(r"Did you mean rl\.(\S+)\?", message)
    assert len(offers) > 80 and set(offers) <= set(paths.fields(algorithm))


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("gae_lambda: 0.9", "rl.algorithm.lambda_"),
        ("discont: 0.9", "rl.algorithm.gamma"),
        ("algorithm: {discount: 0.9}", "rl.algorithm.gamma"),
        ("n_timesteps: !!float 1e5", "rl.stop.env_steps"),
        ("rl.training.config.num_sgd_iter: 3", "rl.algorithm.num_epochs"),
        ("link: {}", "links"),
    ],
)
def test_a_preset_is_offered_only_what_a_preset_takes(tmp_path, line, meant):
    (tmp_path / "own.yaml").write_text(f"extends: cartpole-clippedppo\n{line}")
    assert offered(refusal({"preset": "own"}, code=tmp_path)) == meant


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("clip_range", "rl.algorithm.clip_param"), ("num_gpus", None), ("prest", None)],
)
def test_a_search_is_offered_only_what_can_be_searched(typed, meant):
    keys = {f"rl.search.space.{typed}": {"choices": [1]}}
    assert offered(refusal(keys, step=searched)) == meant


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("rollout/ep_rew_mean", "return_mean"),
        ("eval/mean_reward", "evaluation_return_mean"),
        ("charts/episodic_length", "episode_len_mean"),
        ("env_runners/episode_return_mean", "return_mean"),
        ("evaluation/env_runners/episode_return_mean", "evaluation_return_mean"),
        ("evaluation/env_runners/episode_len_mean", None),
        ("env_runners/module_episode_returns_mean/red", "policies/red/return_mean"),
        ("policy_reward_mean/blue", None),
        ("train/loss", None),
    ],
)
def test_a_metrics_hint_is_true(typed, meant):
    assert offered(refusal({"rl.search.metric": typed}, step=searched)) == meant


def test_a_job_that_never_evaluates_is_not_offered_the_evaluations_metric():
    keys = {"rl.search.metric": "eval/mean_reward", "evaluation_episodes": 0}
    assert "evaluation_return_mean" not in refusal(keys, step=searched)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("widht", "width"), ("WIDTH", "width"), ("width", None), ("depth", None), ("lx", None)],
)
def test_spelling_corrects_only_a_near_miss(typed, meant):
    assert offered(did_you_mean(typed, ["width", "lr"])) == meant


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"rl.algorithm": {"lr": 0.1, "gamma": 7}}, "rl.algorithm.gamma=7: must be less"),
        ({"rl.training": {"config": {"num_sgd_iter": 0}}}, "config.num_sgd_iter=0: must be"),
        ({"rl.training.config": {"lr": 0.1, "framework": "tf"}}, "in framework, TensorFlow"),
        ({"rl.training.stop": {"time_total": 1}}, "stop.time_total=1: no such setting. Did"),
        ({"rl.agents.policies": {"a": "ok", "b": "no way"}}, "in b, must name policies"),
        ({"rl.algorithm": {"minibatch_size": 10**6}}, "rl.algorithm.minibatch_size=1000000 is"),
    ],
)
def test_an_error_in_a_mapping_names_the_inner_key(keys, cause):
    assert cause in refusal(keys)


def test_the_plan_still_gives_the_hyperparameter_as_typed():
    settings = resolved({"rl.algorithm": {"gamma": 0.5}}).to_json()["settings"]
    assert settings["algorithm.gamma"]["from"] == "rl.algorithm"


@pytest.mark.parametrize("section", ["rl.algorithm", "rl.training.stop"])
def test_a_flood_of_unknown_keys_gets_a_short_message(section):
    message = refusal({section: {f"key{i}": 1 for i in range(20_000)}})
    assert message.startswith("More than 50 problems") and len(message.splitlines()) == 51
