"""What each of Coach's hyperparameters stands for.

The tables give Coach's paths without their leading `rl.`. A path that ends in `.*` covers all that
lies below it.
"""

from typing import Any

from rl_entry.config.decoding import decoded
from rl_entry.config.request import Translation
from rl_entry.core.errors import BadInput
from rl_entry.old_jobs.rules import Rule, by_algorithm, by_value, no_effect, refused, sets

ALGORITHM = "agent_params.algorithm"
NETWORK = "agent_params.network_wrappers.main"
EMBEDDER = f"{NETWORK}.input_embedders_parameters.observation"
TARGET_COPY = f"{ALGORITHM}.num_steps_between_copying_online_weights_to_target"
_PPO_SYNCS = no_effect("PPO renews its reference policy once a rollout")
_ADAM = no_effect("Adam keeps RLlib's own constants")
_PICTURES = no_effect("report.html always shows an episode")
_VALIDATION = no_effect("only Coach's own tests read it")


def _in_steps(name: str, rule: Rule, *, episodes: Rule) -> dict[str, Rule]:
    """The rules for a period, in each unit that Coach lets it have.

    `rule` serves for steps and `episodes` for episodes. In Coach's schedule, TrainingSteps ticks
    with every environment step, so the two are the same unit.
    """
    uncounted = refused(f"Coach never counted this unit; use rl.{name}:EnvironmentSteps")
    return {
        **{name + unit: rule for unit in (":EnvironmentSteps", ":TrainingSteps", "")},
        **{name + unit: uncounted for unit in (":Frames", ":Time")},
        f"{name}:EnvironmentEpisodes": episodes,
    }


def _episode_budget(value: Any, _algorithm: str) -> Translation:
    """Set the budget in episodes, and drop the preset's budget in steps, which could end first."""
    return Translation({"stop.episodes": value, "stop.env_steps": None})


def _capacity(value: Any, _algorithm: str) -> Translation:
    """Set the replay buffer's size, which a preset writes as (MemoryGranularity.Transitions, N)."""
    if isinstance(value, tuple) and len(value) == 2:
        unit, value = value
        if str(unit) != "Transitions":
            raise BadInput("the buffer's size is counted in MemoryGranularity.Transitions")
    return Translation({"algorithm.replay_buffer_config.capacity": value})


def _layers(value: Any, _algorithm: str) -> Translation:
    """Set the widths of the hidden layers from a list."""
    if not isinstance(decoded(value), list):
        raise BadInput("give the widths of all hidden layers as rl.model.fcnet_hiddens=[64,64]")
    return Translation(
        {"model.fcnet_hiddens": value}, "it sets all hidden layers, embedder and middleware alike."
    )


COACH_PATHS: dict[str, Rule] = {
    **_in_steps("improve_steps", "stop.env_steps", episodes=_episode_budget),
    "improve_steps:Time": refused("Coach never counted this unit; use rl.stop.seconds"),
    **_in_steps(
        "steps_between_evaluation_periods",
        "schedule.evaluate_every_env_steps",
        episodes="schedule.evaluate_every_episodes",
    ),
    **_in_steps(
        "evaluation_steps",
        by_value(
            {0: "evaluation.episodes"},
            no_effect("an evaluation is counted in episodes; set evaluation_episodes"),
        ),
        episodes="evaluation.episodes",
    ),
    **_in_steps(
        "heatup_steps",
        "algorithm.num_steps_sampled_before_learning_starts",
        episodes=by_algorithm(
            on_policy=no_effect("PPO needs no heat-up"),
            replaying=refused("heat-up is counted in steps; use rl.heatup_steps:EnvironmentSteps"),
        ),
    ),
    "env_params.level": "env.id",
    "env_params.additional_simulator_parameters": "env.config",
    "env_params.additional_simulator_parameters.*": "env.config.*",
    "env_params.frame_skip": no_effect("Coach skipped frames only in Atari games"),
    "env_params.seed": "seed",
    "env_params.observation_space_type": no_effect(
        "the observation's space decides how it is read"
    ),
    "env_params.custom_reward_threshold": _VALIDATION,
    "env_params.target_success_rate": _VALIDATION,
    "preset_validation_params.*": _VALIDATION,
    "name": no_effect("a preset takes the name of its file"),
    "visualization_parameters.dump_gifs": _PICTURES,
    "visualization_parameters.dump_mp4": _PICTURES,
    "visualization_parameters.*": _PICTURES,
    f"{ALGORITHM}.distributed_coach_synchronization_type": no_effect("runners always keep in step"),
    f"{ALGORITHM}.num_episodes_in_experience_replay": no_effect("PPO learns from one rollout"),
    f"{ALGORITHM}.num_consecutive_training_steps": "algorithm.updates_per_rollout",
    f"{ALGORITHM}.use_kl_regularization": "algorithm.use_kl_loss",
    f"{ALGORITHM}.act_for_full_episodes": no_effect("rl.rllib.batch_mode decides that"),
    f"{NETWORK}.async_training": no_effect("runners always keep in step"),
    f"{NETWORK}.optimizer_type": by_value({"Adam": _ADAM}, refused("Adam is the only optimiser")),
    f"{NETWORK}.l2_regularization": by_value(
        {0: no_effect("there is no weight decay")}, refused("there is no weight decay")
    ),
    f"{ALGORITHM}.discount": "algorithm.gamma",
    f"{ALGORITHM}.gae_lambda": "algorithm.lambda_",
    **_in_steps(
        f"{ALGORITHM}.num_consecutive_playing_steps",
        "schedule.train_every_env_steps",
        episodes=by_algorithm(
            on_policy="schedule.train_every_episodes",
            replaying=refused("a rollout is counted in steps; set training_freq_env_steps"),
        ),
    ),
    **_in_steps(
        TARGET_COPY,
        "schedule.target_sync_env_steps",
        episodes=by_algorithm(
            on_policy=_PPO_SYNCS, replaying=refused("set rl.schedule.target_sync_env_steps")
        ),
    ),
    f"{TARGET_COPY}:TrainingSteps": by_algorithm(
        on_policy=_PPO_SYNCS,
        replaying=refused(
            "this counted gradient updates. Multiply it by the env steps for each update (4 in "
            "Coach) and set rl.schedule.target_sync_env_steps"
        ),
    ),
    f"{ALGORITHM}.rate_for_copying_weights_to_target": "algorithm.tau",
    f"{ALGORITHM}.optimization_epochs": "algorithm.num_epochs",
    f"{ALGORITHM}.clip_likelihood_ratio_using_epsilon": "algorithm.clip_param",
    f"{ALGORITHM}.clipping_decay_schedule": no_effect("the clipping range is constant"),
    f"{ALGORITHM}.beta_entropy": "algorithm.entropy_coeff",
    f"{ALGORITHM}.estimate_state_value_using_gae": no_effect("value targets always come from GAE"),
    f"{NETWORK}.learning_rate": "algorithm.lr",
    f"{NETWORK}.clip_gradients": by_value(
        {0: sets("algorithm.grad_clip", None)}, "algorithm.grad_clip"
    ),
    f"{NETWORK}.batch_size": "algorithm.minibatch_size",
    f"{EMBEDDER}.scheme": _layers,
    f"{EMBEDDER}.activation_function": "model.fcnet_activation",
    f"{NETWORK}.middleware_parameters.scheme": _layers,
    f"{NETWORK}.middleware_parameters.activation_function": "model.fcnet_activation",
    f"{NETWORK}.replace_mse_with_huber_loss": by_value(
        {
            True: sets("algorithm.td_error_loss_fn", "huber"),
            False: sets("algorithm.td_error_loss_fn", "mse"),
        },
        refused("must be True or False"),
    ),
    f"{NETWORK}.optimizer_epsilon": _ADAM,
    f"{NETWORK}.adam_optimizer_beta1": _ADAM,
    f"{NETWORK}.adam_optimizer_beta2": _ADAM,
    "agent_params.memory.max_size": _capacity,
    "agent_params.exploration.epsilon_schedule": refused(
        "set rl.algorithm.epsilon_initial, epsilon_final and epsilon_fraction"
    ),
    "agent_params.exploration.evaluation_epsilon": no_effect("evaluation is always deterministic"),
    "agent_params.pre_network_filter": refused("set rl.env.normalize_observations"),
}

COACH_KEYS: dict[str, Rule] = {
    "save_model": no_effect("the model is always saved"),
    "num_workers": by_value({1: no_effect("one worker is the default")}, "resources.env_runners"),
}
