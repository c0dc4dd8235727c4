"""What Stable-Baselines3, CleanRL and RLlib call our settings and metrics.

These names are never applied, since their meanings differ in detail. They only lead to a hint.
"""

from collections.abc import Collection, Mapping

from rl_entry.config import paths
from rl_entry.core.errors import nearest

_ROLLOUT = "schedule.train_every_env_steps"
_CAPACITY = "algorithm.replay_buffer_config.capacity"


def _by_name(table: Mapping[str, str]) -> dict[str, list[str]]:
    """Invert a table of {our name: "their names"} into {their name: [our names]}."""
    targets: dict[str, list[str]] = {}
    for ours, theirs in table.items():
        for name in theirs.split():
            targets.setdefault(name, []).append(ours)
    return targets


# A name that stands on several lines means the first setting that the algorithm has.
_SETTINGS = _by_name(
    {
        "seed": "random_seed",
        "callbacks": "callback hooks hook callbacks_class",
        "env.id": "env env_id env_name env.name environment gym_id",
        "env.config": "env_config env_kwargs",
        "env.options": "reset_options curriculum env_task_fn domain_randomization",
        "env.max_episode_steps": "horizon time_limit",
        "env.action_repeat": "frame_skip frameskip",
        "env.normalize_observations": "normalize norm_obs normalize_obs observation_filter",
        "env.normalize_rewards": "norm_reward normalize_reward",
        "env.wrappers": "env_wrapper wrapper_class",
        "env.frame_stack": "n_stack num_frames framestack",
        "env.info_metrics": "info_keywords",
        "env.action_mask": "action_mask_fn action_mask_key use_masking",
        "algorithm.name": "algo algorithm",
        "algorithm.gamma": "discount_factor",
        "algorithm.lr": "learning_rate policy_lr q_lr actor_lr critic_lr alpha_lr",
        "algorithm.lr_decay": "anneal_lr lr_schedule",
        "algorithm.minibatch_size": "batch_size sgd_minibatch_size mini_batch_size num_minibatches",
        "algorithm.grad_clip": "max_grad_norm",
        "algorithm.num_envs_per_env_runner": "n_envs num_envs num_envs_per_worker",
        "algorithm.lambda_": "gae_lambda lam",
        "algorithm.num_epochs": "n_epochs update_epochs num_sgd_iter epochs",
        "algorithm.clip_param": "clip_range clip_coef",
        "algorithm.clip_param_final": "clip_range_final clip_range_schedule",
        "algorithm.entropy_coeff": "ent_coef",
        "algorithm.entropy_coeff_final": "entropy_coeff_schedule ent_coef_final",
        "algorithm.vf_loss_coeff": "vf_coef",
        "algorithm.target_kl": "target_kl",
        _CAPACITY: "buffer_size replay_buffer_size",
        "algorithm.num_steps_sampled_before_learning_starts": "learning_starts",
        "algorithm.updates_per_rollout": "gradient_steps training_intensity",
        "algorithm.n_step": "n_steps",
        "algorithm.epsilon_initial": "exploration_initial_eps start_e initial_epsilon",
        "algorithm.epsilon_final": "exploration_final_eps end_e final_epsilon",
        "algorithm.epsilon_fraction": "exploration_fraction",
        "algorithm.initial_alpha": "ent_coef alpha",
        "model.fcnet_hiddens": "net_arch policy_kwargs hiddens hidden_sizes",
        "model.fcnet_activation": "activation_fn activation",
        "model.vf_share_layers": "share_features_extractor",
        "model.orthogonal_init": "ortho_init",
        "model.lstm_cell_size": "lstm_hidden_size",
        "model.encoder": "features_extractor_class custom_model",
        "model.encoder_config": "features_extractor_kwargs custom_model_config",
        _ROLLOUT: "n_steps num_steps train_freq train_frequency rollout_fragment_length",
        "schedule.target_sync_env_steps": (
            "target_update_interval target_network_frequency target_network_update_freq"
        ),
        "schedule.evaluate_every_env_steps": "eval_freq eval_frequency evaluation_interval",
        "evaluation.episodes": "n_eval_episodes eval_episodes evaluation_duration",
        "evaluation.env_config": "eval_env_kwargs evaluation_config",
        "stop.env_steps": (
            "total_timesteps n_timesteps timesteps timesteps_total num_env_steps_sampled_lifetime "
            "stop.steps stop.n_steps stop.num_steps"
        ),
        "stop.episodes": "max_episodes episodes_total num_episodes_lifetime",
        "stop.iterations": "training_iteration num_iterations",
        "stop.seconds": "time_total_s",
        "stop.return_mean": "reward_threshold episode_return_mean episode_reward_mean",
        "resources.env_runners": "num_env_runners num_rollout_workers num_workers",
        "resources.gpus": "num_gpus num_gpus_per_learner cuda device",
        "checkpoint.every_iterations": "checkpoint_freq checkpoint_frequency save_freq",
        "checkpoint.keep": "num_to_keep keep_checkpoints_num",
        "search.trials": "n_trials num_samples",
        "search.space": "param_space",
        "search.max_concurrent": "max_concurrent_trials n_jobs",
        "search.grace_iterations": "grace_period",
        "search.seconds": "time_budget_s",
        "search.mode": "direction",
        "tracking.mlflow_uri": "tracking_uri",
    }
)
# RLlib's batch is a rollout, unless it is drawn from a replay buffer.
_RLLIB_BATCH = ("train_batch_size", "train_batch_size_per_learner")
SETTING_NAMES = (*_SETTINGS, *_RLLIB_BATCH)

# Where the same number would mean something else here. By their name and our setting's last word.
_CAUTIONS = {
    (theirs, ours): caution
    for (names, ours), caution in {
        ("n_steps num_steps train_freq rollout_fragment_length", "train_every_env_steps"): (
            "It counts the steps of all environments together."
        ),
        ("num_minibatches", "minibatch_size"): "It is the size of one, not their number.",
        ("evaluation_interval", "evaluate_every_env_steps"): "It counts env steps.",
        ("save_freq", "every_iterations"): "It counts iterations.",
        ("training_intensity", "updates_per_rollout"): "It counts gradient steps.",
        ("ent_coef alpha", "initial_alpha"): "The weight is learned from there.",
        ("anneal_lr lr_schedule", "lr_decay"): "It is none or linear.",
        ("cuda device", "gpus"): "It is a count, or auto.",
    }.items()
    for theirs in names.split()
}

_METRICS = _by_name(
    {
        "evaluation_return_mean": (
            "mean_reward best_mean_reward eval/episodic_return final_return_mean"
        ),
        "return_mean": (
            "ep_rew_mean episodic_return episode_return_mean episode_reward_mean reward_mean"
        ),
        "return_min": "episode_return_min episode_reward_min",
        "return_max": "episode_return_max episode_reward_max",
        "episode_len_mean": "ep_len_mean episodic_length episode_len_mean",
        "env_steps": "total_timesteps timesteps_total global_step num_env_steps_sampled_lifetime",
        "episodes": "episodes episodes_total num_episodes_lifetime",
        "seconds": "time_elapsed time_total_s",
    }
)
_POLICY_RETURNS = ("module_episode_returns_mean", "policy_reward_mean", "return_mean")


def counterparts(name: str, algorithm: str) -> list[str]:
    """The settings that another library's name may stand for, whether or not they exist here."""
    if name in _RLLIB_BATCH:
        return ["algorithm.minibatch_size" if _CAPACITY in paths.fields(algorithm) else _ROLLOUT]
    return _SETTINGS.get(name, [])


def caution(name: str, path: str) -> str:
    """A sentence on how our setting `path` differs from another library's `name`, or ""."""
    text = _CAUTIONS.get((name, path.rpartition(".")[2]))
    return f" {text}" if text else ""


def metric_hint(typed: str, accepted: Collection[str]) -> str:
    """A sentence that offers the accepted metric that was meant, or nothing."""
    *groups, word = typed.split("/")
    if groups and groups[-1] in _POLICY_RETURNS:
        meant: str | None = f"policies/{word}/return_mean"
    elif known := _METRICS.get(typed) or _METRICS.get(word):
        meant = known[0]
    else:
        meant = nearest(typed, accepted)
    if meant and groups and groups[0] in ("eval", "evaluation") and "evaluation_" not in meant:
        # What was asked for is of an evaluation, so a metric of training would not be true.
        group, slash, name = meant.rpartition("/")
        meant = f"{group}{slash}evaluation_{name}"
    return f" Did you mean {meant}?" if meant in accepted else ""
