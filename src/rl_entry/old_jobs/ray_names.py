"""What each hyperparameter of the old Ray launcher stands for.

The tables give the paths without their leading `rl.`. A path that ends in `.*` covers all that lies
below it.
"""

import math
from typing import Any

from rl_entry.config.callback_list import IN_PLACE_OF_RLLIBS
from rl_entry.config.decoding import decoded
from rl_entry.config.paths import all_paths, is_under
from rl_entry.config.request import Translation
from rl_entry.core.errors import BadInput
from rl_entry.old_jobs.rules import Rule, by_algorithm, by_value, no_effect, refused, sets

_TORCH = no_effect("torch is the only framework")
_TENSORFLOW = refused(
    "TensorFlow is not supported. Remove this key: torch trains, and ONNX is exported"
)
_FOLDERS = no_effect("results go to the job's own folders")
_FRAGMENT = by_algorithm(
    on_policy=no_effect("each environment takes an equal part of a rollout"),
    replaying="schedule.train_every_env_steps",
)
_SYSTEM = no_effect("it only tuned how the old RLlib used the machine")
_SYSTEM_CONFIG = (
    *("gpu", "gpu_fraction", "use_gpu_for_workers", "memory", "memory_per_worker"),
    *("object_store_memory", "object_store_memory_per_worker", "custom_resources_per_worker"),
    *("tf_session_args", "local_tf_session_args", "local_evaluator_tf_session_args"),
    *("eager_tracing", "no_eager_on_workers", "compress_observations", "sample_async"),
    *("remote_worker_envs", "remote_env_batch_wait_ms", "async_remote_worker_envs"),
    *("collect_metrics_timeout", "log_sys_usage", "synchronize_filters", "straggler_mitigation"),
    "write_logs",
)
_TUNE = no_effect("Tune does not run the job")
_TUNE_KEYS = (
    *("trial_resources", "resources_per_trial", "max_failures", "keep_checkpoints_num"),
    *("checkpoint_score_attr", "export_formats", "loggers", "log_to_file", "trial_name_creator"),
    *("trial_dirname_creator", "sync_function", "sync_to_driver", "sync_on_checkpoint", "verbose"),
    *("queue_trials", "reuse_actors"),
)
REPLACEMENTS = {"A2C": "PPO", "A3C": "PPO", "PG": "PPO", "IMPALA": "PPO", "APPO": "PPO"}
REPLACEMENTS |= {"APEX": "DQN", "APEX_DDPG": "SAC", "DDPG": "SAC", "TD3": "SAC"}


def _whole_gpus(value: Any, _algorithm: str) -> Translation:
    """Round a share of a GPU up to a whole one."""
    share = decoded(value)
    is_fraction = isinstance(share, float) and math.isfinite(share)
    return Translation({"resources.gpus": math.ceil(share) if is_fraction else value})


def _custom_model(value: Any, _algorithm: str) -> Translation:
    """Accept a custom model only if its name says that it applies masks, which are built in."""
    if decoded(value) is None:
        return Translation({"model.encoder": None})
    if "mask" not in str(value).lower():
        raise BadInput("write the model as a torch module, and name it in rl.model.encoder")
    return Translation(
        notice="it is taken for a model that only applies the observation's action_mask. That is "
        "built in, so the usual network is used."
    )


def _callbacks(value: Any, _algorithm: str) -> Translation:
    """Accept only RLlib's default, which was a mapping of each event to None."""
    given = decoded(value)
    if any(given.values()) if isinstance(given, dict) else given:
        raise BadInput(IN_PLACE_OF_RLLIBS)
    return Translation(notice="it has no effect, since it names no callback.")


def _policies_to_train(value: Any, _algorithm: str) -> Translation:
    names = sorted(value, key=str) if isinstance(value, set) else value
    return Translation({"rllib.policies_to_train": names})


def _only(neutral: Any, why: str) -> Rule:
    """A rule for a feature that is not offered, which accepts the value that switches it off."""
    return by_value({neutral: no_effect(why)}, refused(f"{why}; remove it"))


_CONFIG: dict[str, Rule] = {
    **{
        path.removeprefix("algorithm."): path for path in all_paths() if is_under(path, "algorithm")
    },
    "num_workers": "resources.env_runners",
    "num_envs_per_worker": "algorithm.num_envs_per_env_runner",
    "num_gpus": _whole_gpus,
    "num_sgd_iter": "algorithm.num_epochs",
    "sgd_minibatch_size": "algorithm.minibatch_size",
    "train_batch_size": by_algorithm(
        on_policy="schedule.train_every_env_steps", replaying="algorithm.minibatch_size"
    ),
    "sample_batch_size": _FRAGMENT,
    "rollout_fragment_length": _FRAGMENT,
    "lambda": "algorithm.lambda_",
    "use_gae": by_value(
        {False: sets("algorithm.lambda_", 1.0), True: no_effect("advantages always come from GAE")},
        refused("must be True or False"),
    ),
    "model.custom_model": _custom_model,
    "metrics_smoothing_episodes": "rllib.metrics_num_episodes_for_smoothing",
    "shuffle_sequences": "rllib.shuffle_batch_per_epoch",
    "hiddens": no_effect("model.fcnet_hiddens gives all hidden layers"),
    "num_atoms": by_value({1: no_effect("DQN learns one value")}, "rllib.num_atoms"),
    "noisy": by_value(
        {False: no_effect("DQN explores by epsilon")}, refused("noisy layers are not offered")
    ),
    "exploration_final_eps": "algorithm.epsilon_final",
    "adam_epsilon": no_effect("Adam keeps RLlib's own constants"),
    **dict.fromkeys(
        (
            *("prioritized_replay", "prioritized_replay_alpha", "prioritized_replay_beta"),
            *("prioritized_replay_eps", "final_prioritized_replay_beta", "beta_annealing_fraction"),
        ),
        no_effect("replay is uniform"),
    ),
    **dict.fromkeys(
        ("timesteps_per_iteration", "min_iter_time_s"),
        no_effect("an iteration is one rollout, or 1,000 env steps where there is replay"),
    ),
    **dict.fromkeys(
        ("num_cpus_per_worker", "num_gpus_per_worker", "num_cpus_for_driver"),
        no_effect("each runner takes one CPU"),
    ),
    **dict.fromkeys(("eager", "simple_optimizer"), _TORCH),
    "horizon": "env.max_episode_steps",
    "seed": "seed",
    "env": "env.id",
    "env_config": "env.config",
    "env_config.*": "env.config.*",
    "model.*": "model.*",
    "vf_share_layers": "model.vf_share_layers",
    "buffer_size": "algorithm.replay_buffer_config.capacity",
    "learning_starts": "algorithm.num_steps_sampled_before_learning_starts",
    "target_network_update_freq": "schedule.target_sync_env_steps",
    "observation_filter": by_value(
        {
            "NoFilter": sets("env.normalize_observations", False),
            "MeanStdFilter": sets("env.normalize_observations", True),
            "ConcurrentMeanStdFilter": sets("env.normalize_observations", True),
        },
        refused("must be NoFilter or MeanStdFilter"),
    ),
    "ignore_worker_failures": no_effect(
        "a crashed runner is restarted up to rl.algorithm.max_num_env_runner_restarts times"
    ),
    "framework": by_value({"torch": _TORCH}, _TENSORFLOW),
    "use_pytorch": by_value({True: _TORCH}, _TENSORFLOW),
    "callbacks": _callbacks,
    "callbacks.*": _callbacks,
    "monitor": no_effect("report.html always shows an episode"),
    "multiagent.policies_to_train": _policies_to_train,
    "multiagent.observation_fn": _only(None, "each agent sees only its own observation"),
    "multiagent.replay_mode": _only("independent", "each policy replays its own steps"),
    "multiagent.count_steps_by": _only("env_steps", "budgets count the environment's steps"),
    "multiagent.policy_map_capacity": _SYSTEM,
    "multiagent.policy_map_cache": _SYSTEM,
    "multiagent.*": refused(
        "a launcher's `multiagent` takes policies, policy_mapping_fn and policies_to_train. In "
        "hyperparameters, use rl.agents.policies"
    ),
    **dict.fromkeys(_SYSTEM_CONFIG, _SYSTEM),
    **{f"{name}.*": _SYSTEM for name in _SYSTEM_CONFIG if name.endswith(("_args", "_worker"))},
    "soft_horizon": _only(False, "an episode always ends at its horizon"),
    "no_done_at_end": _only(False, "the environment says how an episode ends"),
    "*": "rllib.*",
}

RAY_PATHS: dict[str, Rule] = {
    "training.run": by_value(
        {old: refused(f"{old} is not offered; use {new}") for old, new in REPLACEMENTS.items()},
        "algorithm.name",
    ),
    "training.env": "env.id",
    "training.stop.training_iteration": "stop.iterations",
    "training.stop.time_total_s": "stop.seconds",
    "training.stop.timesteps_total": "stop.env_steps",
    "training.stop.episodes_total": "stop.episodes",
    "training.stop.episode_reward_mean": "stop.return_mean",
    "training.checkpoint_freq": by_value(
        {0: sets("checkpoint.every_iterations", None)}, "checkpoint.every_iterations"
    ),
    "training.checkpoint_at_end": no_effect("a job always ends with a checkpoint"),
    "training.upload_dir": _FOLDERS,
    "training.local_dir": _FOLDERS,
    **{f"training.{name}": _TUNE for name in _TUNE_KEYS},
    "training.trial_resources.*": _TUNE,
    "training.resources_per_trial.*": _TUNE,
    **{
        f"training.{name}": by_value(
            {1: no_effect("one run is the default")}, refused("for several seeds, set `repeats`")
        )
        for name in ("num_samples", "repeat")
    },
    "training.restore": refused(
        "RLlib's own checkpoints cannot be read. A job continues by itself, and the `model` "
        "channel starts it from an earlier job's model"
    ),
    **{f"training.config.{name}": rule for name, rule in _CONFIG.items()},
}

_TWO_JOBS = refused(
    "two-job clusters are not supported. Give one job several instances or instance groups, and "
    "they form a cluster by themselves"
)
_MEETING_PLACE = no_effect("hosts find each other without S3")

RAY_KEYS: dict[str, Rule] = {
    **dict.fromkeys(("rl_cluster_type", "rl_num_instances_secondary"), _TWO_JOBS),
    **dict.fromkeys(("s3_bucket", "s3_prefix", "aws_region"), _MEETING_PLACE),
}
