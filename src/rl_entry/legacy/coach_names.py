"""Coach's paths, after `rl.`. One that ends in `.*` covers all that lies below it."""

from typing import Any

from rl_entry.config.request import Translation
from rl_entry.core.errors import BadInput
from rl_entry.legacy.rules import Rule, by_algorithm, by_value, decoded, no_effect, refused, sets

_ALGORITHM = "agent_params.algorithm"
_NETWORK = "agent_params.network_wrappers.main"
_EMBEDDER = f"{_NETWORK}.input_embedders_parameters.observation"
_TARGET_COPY = f"{_ALGORITHM}.num_steps_between_copying_online_weights_to_target"
_PPO_SYNCS = no_effect("PPO renews its reference policy once a rollout")
_ADAM = no_effect("Adam keeps RLlib's own constants")


def _in_steps(name: str, rule: Rule, *, episodes: Rule) -> dict[str, Rule]:
    """In Coach's schedule, TrainingSteps ticks with every environment step."""
    uncounted = refused(f"Coach never counted this unit; use rl.{name}:EnvironmentSteps")
    return {
        **{name + unit: rule for unit in (":EnvironmentSteps", ":TrainingSteps", "")},
        **{name + unit: uncounted for unit in (":Frames", ":Time")},
        f"{name}:EnvironmentEpisodes": episodes,
    }


def _episode_budget(value: Any, _algorithm: str) -> Translation:
    """It is the whole budget, so the preset's count of steps must not end the job first."""
    return Translation({"stop.episodes": value, "stop.env_steps": None})


def _layers(value: Any, _algorithm: str) -> Translation:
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
        episodes=no_effect("this period is counted in steps; set evaluation_freq_env_steps"),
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
    "visualization_parameters.dump_gifs": no_effect("report.html always shows an episode"),
    "visualization_parameters.dump_mp4": no_effect("report.html always shows an episode"),
    f"{_ALGORITHM}.discount": "algorithm.gamma",
    f"{_ALGORITHM}.gae_lambda": "algorithm.lambda_",
    **_in_steps(
        f"{_ALGORITHM}.num_consecutive_playing_steps",
        "schedule.train_every_env_steps",
        episodes=refused("a rollout is counted in steps; set training_freq_env_steps"),
    ),
    **_in_steps(
        _TARGET_COPY,
        "schedule.target_sync_env_steps",
        episodes=by_algorithm(
            on_policy=_PPO_SYNCS, replaying=refused("set rl.schedule.target_sync_env_steps")
        ),
    ),
    f"{_TARGET_COPY}:TrainingSteps": by_algorithm(
        on_policy=_PPO_SYNCS,
        replaying=refused(
            "this counted gradient updates. Multiply it by the env steps for each update (4 in "
            "Coach) and set rl.schedule.target_sync_env_steps"
        ),
    ),
    f"{_ALGORITHM}.rate_for_copying_weights_to_target": "algorithm.tau",
    f"{_ALGORITHM}.optimization_epochs": "algorithm.num_epochs",
    f"{_ALGORITHM}.clip_likelihood_ratio_using_epsilon": "algorithm.clip_param",
    f"{_ALGORITHM}.clipping_decay_schedule": no_effect("the clipping range is constant"),
    f"{_ALGORITHM}.beta_entropy": "algorithm.entropy_coeff",
    f"{_ALGORITHM}.estimate_state_value_using_gae": no_effect("value targets always come from GAE"),
    f"{_NETWORK}.learning_rate": "algorithm.lr",
    f"{_NETWORK}.clip_gradients": by_value(
        {0: sets("algorithm.grad_clip", None)}, "algorithm.grad_clip"
    ),
    f"{_NETWORK}.batch_size": "algorithm.minibatch_size",
    f"{_EMBEDDER}.scheme": _layers,
    f"{_EMBEDDER}.activation_function": "model.fcnet_activation",
    f"{_NETWORK}.middleware_parameters.scheme": _layers,
    f"{_NETWORK}.middleware_parameters.activation_function": "model.fcnet_activation",
    f"{_NETWORK}.replace_mse_with_huber_loss": by_value(
        {
            True: sets("algorithm.td_error_loss_fn", "huber"),
            False: sets("algorithm.td_error_loss_fn", "mse"),
        },
        refused("must be True or False"),
    ),
    f"{_NETWORK}.optimizer_epsilon": _ADAM,
    f"{_NETWORK}.adam_optimizer_beta1": _ADAM,
    f"{_NETWORK}.adam_optimizer_beta2": _ADAM,
    "agent_params.memory.max_size": "algorithm.replay_buffer_config.capacity",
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
