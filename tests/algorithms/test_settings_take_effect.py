"""Walks the schema: every setting of the learning core changes the weights, on each path."""

import re

import numpy as np
import pytest

from rl_entry.config import paths
from rl_entry.config.algorithms import ONLINE
from rl_entry.config.schema import RllibSettings
from support.plans import DQN, SAC, TQC, fitted, network_of, trained

pytestmark = pytest.mark.slow

SHORT = {
    "rl.stop.env_steps": 64,
    "rl.schedule.train_every_env_steps": 32,
    "rl.algorithm.minibatch_size": 16,
    "rl.algorithm.num_envs_per_env_runner": 4,
    "rl.model.fcnet_hiddens": [16],
}
PPO = SHORT | {
    "rl.env.id": "Pendulum-v1",
    "rl.algorithm.use_kl_loss": True,
    "rl.algorithm.lr": 0.01,
    "rl.algorithm.num_epochs": 4,
}
# Huber's gradient is the same for all errors above 1, which would hide a changed target.
SMALL_ERRORS = {
    "rl.env.reward_scale": 0.1,
    "rl.algorithm.lr": 0.02,
    "rl.schedule.target_sync_env_steps": 48,
}
# Double Q-learning differs only where the two networks prefer different actions.
CLOSE_ACTIONS = {"rl.env.id": "Acrobot-v1", "rl.algorithm.updates_per_rollout": 3}
CLIPPED = {"rl.algorithm.grad_clip": 0.01}
BASES = {
    "PPO": PPO,
    "DQN": DQN | CLIPPED | SMALL_ERRORS | CLOSE_ACTIONS,
    "SAC": SAC | CLIPPED,
    "TQC": TQC | CLIPPED,
}

# A value that differs from every base's. A boolean is flipped. Any other new setting must be here.
CHANGES = {
    "seed": 2,
    "algorithm.gamma": 0.5,
    "algorithm.lr": 0.05,
    "algorithm.lr_decay": lambda now: "linear" if now == "none" else "none",
    "algorithm.minibatch_size": 8,
    "algorithm.grad_clip": 1e-7,
    "algorithm.num_envs_per_env_runner": 2,
    "algorithm.lambda_": 0.1,
    "algorithm.num_epochs": 2,
    "algorithm.clip_param": 0.001,
    "algorithm.clip_param_final": 0.001,
    "algorithm.entropy_coeff": 1,
    "algorithm.entropy_coeff_final": 1,
    "algorithm.vf_loss_coeff": 0,
    "algorithm.vf_clip_param": 0.01,
    "algorithm.target_kl": 1e-9,
    "algorithm.kl_coeff": 50,
    "algorithm.kl_target": 99,
    "algorithm.replay_buffer_config.capacity": 40,
    "algorithm.num_steps_sampled_before_learning_starts": 64,
    "algorithm.updates_per_rollout": 2,
    "algorithm.n_step": 2,
    "algorithm.lag_steps": 0,
    "algorithm.tau": 0.5,
    "algorithm.td_error_loss_fn": "mse",
    "algorithm.epsilon_initial": 0,
    "algorithm.epsilon_final": 1,
    "algorithm.epsilon_fraction": 1,
    "algorithm.initial_alpha": 9,
    "algorithm.target_entropy": 9,
    "algorithm.n_critics": 3,
    "algorithm.n_quantiles": 5,
    "algorithm.top_quantiles_to_drop_per_net": 9,
    "model.fcnet_hiddens": [5],
    "model.fcnet_activation": "elu",
    "model.log_std_init": -1,
    "model.log_std_final": -2,
    "env.reward_scale": 0.01,
    "env.observation_offset": 1,
    "env.observation_scale": 3,
    "env.action_repeat": 2,
    "env.frame_stack": 2,
    "env.max_episode_steps": 3,
    "rllib.clip_rewards": 0.1,
    "rllib.explore": False,
    "rllib.grad_clip_by": "value",
    "rllib.batch_mode": "complete_episodes",
    "rllib.shuffle_batch_per_epoch": False,
    "rllib.use_critic": False,
}
# These act outside the update, or need an environment or a network of their own.
TESTED_ELSEWHERE = {
    *("algorithm.name", "algorithm.sample_timeout_s", "algorithm.max_num_env_runner_restarts"),
    "algorithm.keep_update_rate",
    *("model.conv_filters", "model.encoder", "model.encoder_config"),
    *("model.use_lstm", "model.lstm_cell_size", "model.max_seq_len"),
    *("model.lstm_use_prev_action", "model.lstm_use_prev_reward", "model.critic_only"),
    *("env.id", "env.config", "env.wrappers", "env.action_mask", "env.pictures"),
    *("env.adapt_normalizers", "env.unbounded_from", "env.float_pictures"),
    "env.normalize_pictures",
    *("env.options", "env.info_metrics", "rllib.policies_to_train", "rllib.log_level"),
    *("rllib.metrics_num_episodes_for_smoothing", "rllib.torch_skip_nan_gradients"),
}
# The two paths differ only in how they come by the loss's gradient. Other settings act outside it.
IN_THE_LOSS = "gamma|clip_param|entropy|vf_|kl_|double_q|td_error|alpha|top_quantiles|use_critic"


def weights(keys):
    return network_of(trained({"rl.evaluation.episodes": 0} | keys).state.latest["policy"])


def changes_for(algorithm):
    plan, _ = fitted(BASES[algorithm])
    walked = [p for p in paths.fields(algorithm) if paths.is_under(p, "algorithm", "model", "env")]
    walked += ["seed", *(f"rllib.{name}" for name in RllibSettings.model_fields)]
    idle = plan.algorithm.idle_settings(plan)
    for path in sorted(set(walked) - TESTED_ELSEWHERE - idle.keys()):
        now = plan.values.get(path)
        change = not now if isinstance(now, bool) else CHANGES[path]
        yield path, change(now) if callable(change) else change


def without_effect(base, changes):
    usual = weights(base)
    assert np.array_equal(usual, weights(base)), "the same seed must repeat"
    return [p for p, value in changes if np.array_equal(usual, weights(base | {f"rl.{p}": value}))]


@pytest.mark.parametrize("algorithm", ONLINE)
def test_on_the_fast_path(algorithm):
    base = BASES[algorithm] | {"rl.fast_path": True}
    assert without_effect(base, changes_for(algorithm)) == []


@pytest.mark.parametrize("algorithm", ONLINE)
def test_on_the_general_path(algorithm):
    base = BASES[algorithm] | {"rl.fast_path": False}
    changes = [(p, x) for p, x in changes_for(algorithm) if re.search(IN_THE_LOSS, p)]
    assert without_effect(base, changes) == []
