import pytest

from rl_entry.config import paths
from rl_entry.core.errors import BadInput
from rl_entry.old_jobs.translation import OLD_NAMES, translate
from support.plans import notices, planned, refusal, resolved

A, N, C = (
    "rl.agent_params.algorithm.",
    "rl.agent_params.network_wrappers.main.",
    "rl.training.config.",
)
COPY = f"{A}num_steps_between_copying_online_weights_to_target"

PPO_NAMES = [
    ("rl.improve_steps:EnvironmentSteps", 5000, "stop.env_steps"),
    ("rl.improve_steps:TrainingSteps", 5000, "stop.env_steps"),
    ("rl.improve_steps:EnvironmentEpisodes", 50, "stop.episodes"),
    (
        "rl.steps_between_evaluation_periods:EnvironmentSteps",
        77,
        "schedule.evaluate_every_env_steps",
    ),
    (
        "rl.steps_between_evaluation_periods:EnvironmentEpisodes",
        7,
        "schedule.evaluate_every_episodes",
    ),
    (f"{A}num_consecutive_playing_steps:EnvironmentEpisodes", 9, "schedule.train_every_episodes"),
    ("rl.evaluation_steps:EnvironmentEpisodes", 8, "evaluation.episodes"),
    ("rl.evaluation_steps:EnvironmentSteps", 0, "evaluation.episodes"),
    ("rl.env_params.level", "Acrobot-v1", "env.id"),
    ("rl.env_params.additional_simulator_parameters.depth", 3, "env.config.depth"),
    (f"{A}discount", 0.5, "algorithm.gamma"),
    (f"{A}gae_lambda", 0.5, "algorithm.lambda_"),
    (f"{A}num_consecutive_playing_steps:EnvironmentSteps", 999, "schedule.train_every_env_steps"),
    (f"{COPY}:EnvironmentSteps", 999, "schedule.target_sync_env_steps"),
    (f"{A}optimization_epochs", 3, "algorithm.num_epochs"),
    (f"{A}clip_likelihood_ratio_using_epsilon", 0.4, "algorithm.clip_param"),
    (f"{A}beta_entropy", 0.02, "algorithm.entropy_coeff"),
    (f"{N}learning_rate", 0.0001, "algorithm.lr"),
    (f"{N}batch_size", 33, "algorithm.minibatch_size"),
    (f"{N}clip_gradients", 4.0, "algorithm.grad_clip"),
    (f"{N}middleware_parameters.scheme", [9, 9], "model.fcnet_hiddens"),
    (
        f"{N}input_embedders_parameters.observation.activation_function",
        "relu",
        "model.fcnet_activation",
    ),
    ("num_workers", 3, "resources.env_runners"),
    ("rl.training.env", "Acrobot-v1", "env.id"),
    ("rl.training.run", "SAC", "algorithm.name"),
    ("rl.training.stop.training_iteration", 7, "stop.iterations"),
    ("rl.training.stop.time_total_s", 600, "stop.seconds"),
    ("rl.training.stop.timesteps_total", 7000, "stop.env_steps"),
    ("rl.training.stop.episode_reward_mean", 90, "stop.return_mean"),
    ("rl.training.checkpoint_freq", 4, "checkpoint.every_iterations"),
    (f"{C}lr", 0.0001, "algorithm.lr"),
    (f"{C}kl_coeff", 0.73, "algorithm.kl_coeff"),
    (f"{C}lambda", 0.5, "algorithm.lambda_"),
    (f"{C}num_sgd_iter", 7, "algorithm.num_epochs"),
    (f"{C}sgd_minibatch_size", 7, "algorithm.minibatch_size"),
    (f"{C}train_batch_size", 7000, "schedule.train_every_env_steps"),
    (f"{C}num_workers", 23, "resources.env_runners"),
    (f"{C}num_envs_per_worker", 5, "algorithm.num_envs_per_env_runner"),
    (f"{C}num_gpus", 1, "resources.gpus"),
    (f"{C}horizon", 40, "env.max_episode_steps"),
    (f"{C}model.fcnet_hiddens", [5], "model.fcnet_hiddens"),
    (f"{C}env_config.depth", 3, "env.config.depth"),
    (f"{C}clip_rewards", True, "rllib.clip_rewards"),
    (f"{C}batch_mode", "complete_episodes", "rllib.batch_mode"),
]
DQN_NAMES = [
    ("rl.heatup_steps:EnvironmentSteps", 77, "algorithm.num_steps_sampled_before_learning_starts"),
    (f"{A}rate_for_copying_weights_to_target", 0.5, "algorithm.tau"),
    ("rl.agent_params.memory.max_size", 4000, "algorithm.replay_buffer_config.capacity"),
    (f"{C}train_batch_size", 48, "algorithm.minibatch_size"),
    (f"{C}sample_batch_size", 48, "schedule.train_every_env_steps"),
]


@pytest.mark.parametrize(
    ("preset", "name", "value", "path"),
    [("cartpole-clippedppo", *row) for row in PPO_NAMES]
    + [("cartpole-dqn", *row) for row in DQN_NAMES],
)
def test_an_old_name_sets_its_setting_and_shows_in_the_plan(preset, name, value, path):
    entry = resolved({"preset": preset, name: str(value)}).to_json()["settings"][path]
    assert entry == {"value": value, "source": "hyperparameter", "from": name}


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC"])
def test_every_old_name_is_translated_noted_or_refused(algorithm):
    for name in OLD_NAMES:
        try:
            translation = translate(name, "2", algorithm)
        except BadInput as error:
            assert str(error)
            continue
        assert translation.settings or translation.notice, name
        assert all(paths.algorithms_with(path) for path in translation.settings), name


@pytest.mark.parametrize(
    ("name", "value", "path", "expected"),
    [
        (f"{C}observation_filter", "MeanStdFilter", "env.normalize_observations", True),
        (f"{C}use_gae", "False", "algorithm.lambda_", 1),
        (f"{C}num_gpus", "0.5", "resources.gpus", 1),
        ("rl.training.checkpoint_freq", "0", "checkpoint.every_iterations", None),
        ("rl.improve_steps:EnvironmentEpisodes", "9", "stop.env_steps", None),
        (
            "rl.training.config",
            "{'lr': 0.5, 'model': {'fcnet_hiddens': [3]}}",
            "model.fcnet_hiddens",
            [3],
        ),
    ],
)
def test_a_value_is_converted_where_its_meaning_differs(name, value, path, expected):
    assert resolved({name: value}).values[path] == expected


@pytest.mark.parametrize(
    "keys",
    [
        {"save_model": "1"},
        {"num_workers": "1"},
        {"rl.heatup_steps:EnvironmentSteps": "10"},
        {f"{N}optimizer_epsilon": "1e-5"},
        {"rl.visualization_parameters.dump_gifs": "True"},
        {f"{C}use_pytorch": "True"},
        {f"{C}monitor": "True"},
    ],
)
def test_a_name_that_no_longer_matters_draws_a_notice(keys):
    (notice,) = resolved(keys).notices
    assert notice.startswith(next(iter(keys))) and "no effect" in notice


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ({f"{C}framework": "tf"}, "TensorFlow is not supported"),
        ({f"{C}use_pytorch": "False"}, "TensorFlow is not supported"),
        ({"rl.training.run": "APEX"}, "use DQN"),
        ({"rl_cluster_type": "primary"}, "several instances"),
        ({"rl.improve_steps:Frames": "5"}, ":EnvironmentSteps"),
        ({"preset": "cartpole-dqn", f"{COPY}:TrainingSteps": "5"}, "gradient updates"),
        ({f"{A}discont": "0.5"}, f"Did you mean {A}discount?"),
    ],
)
def test_what_cannot_be_done_is_refused_with_advice(keys, advice):
    assert advice in refusal(keys)


def test_too_many_workers_are_lowered():
    job = planned({f"{C}num_workers": 23})
    assert job.placement.runners == 0
    assert "num_workers=23 is lowered to 0" in notices(job.plan)
