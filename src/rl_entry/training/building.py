"""From fitted settings to an RLlib AlgorithmConfig, and the Algorithm that it builds."""

import math
from typing import Any

import ray
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.policy.policy import PolicySpec

from rl_entry.config import schema
from rl_entry.config.cadence import Cadence
from rl_entry.config.schema import Settings
from rl_entry.envs.layout import Spaces
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.jobs.sizing import runners_of
from rl_entry.rllib import compat, learner
from rl_entry.rllib.passthrough import APPLIED
from rl_entry.training import algorithms, paths
from rl_entry.training.adapters import MultiAgentAdapter, SingleAgentAdapter, network_spaces
from rl_entry.training.runners import MultiAgentRunner, SingleAgentRunner

ALGORITHMS: dict[str, Any] = {"PPO": algorithms.PPO, "DQN": algorithms.DQN, "SAC": algorithms.SAC}
_LEARNERS = {"PPO": learner.PPOLearner, "DQN": learner.DQNLearner, "SAC": learner.SACLearner}

# Settings that the rollouts apply themselves, or that RLlib has under another name.
NOT_COPIED = (
    *("name", "lr_decay", "updates_per_stage", "replay_buffer_config"),
    *("epsilon_initial", "epsilon_final", "epsilon_fraction"),
)


def build_algorithm(settings: Settings, task: Task) -> algorithms.Staged:
    if not ray.is_initialized():
        if runners_of(settings):  # RLlib would start a Ray of its own, which calls out
            raise RuntimeError("remote runners need Cluster.start first")
        compat.stay_on_loopback()
    with (
        compat.without_needless_puts(has_remote_runners=runners_of(settings) > 0),
        compat.without_asking_for_gpus(),
    ):
        return ALGORITHMS[settings.algorithm.name](algorithm_config(settings, task))  # type: ignore[no-any-return]


def algorithm_config(settings: Settings, task: Task) -> Any:
    name, is_fast = settings.algorithm.name, settings.fast_path == "true"
    runner = paths.fast_runner() if is_fast else SingleAgentRunner
    config = (
        ALGORITHMS[name]
        .get_default_config()
        .environment(
            MultiAgentAdapter if task.is_multi_agent else SingleAgentAdapter,
            env_config={"settings": settings, "task": task},
            normalize_actions=False,  # the adapters scale them, exactly as the export does
            disable_env_checking=True,
        )
        .env_runners(
            env_runner_cls=MultiAgentRunner if task.is_multi_agent else runner,
            num_env_runners=runners_of(settings),
            create_env_on_local_worker=True,  # adapters only, which cost nothing
            episodes_to_numpy=True,
        )
        .learners(
            learner_class=paths.fast_learner() if is_fast else _LEARNERS[name],
            num_gpus_per_learner=settings.resources.gpus,
        )
        .fault_tolerance(delay_between_env_runner_restarts_s=0)
        .reporting(
            min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=0, log_gradients=False
        )
        .debugging(log_sys_usage=False)
    )
    config.log_level = None
    passed_through = {key: value for key, value in settings.rllib.items() if key in APPLIED}
    _with_policies(config, settings, task)
    for key, value in (_training(settings, task) | passed_through).items():
        if hasattr(config, key) and key not in ("clip_rewards", "policies_to_train"):
            setattr(config, key, value)
    return config


def _training(settings: Settings, task: Task) -> dict[str, Any]:
    algorithm, cadence = settings.algorithm, Cadence.of(settings)
    values = algorithm.model_dump(exclude=set(NOT_COPIED)) | {"grad_clip_by": "global_norm"}
    if isinstance(algorithm, schema.PPO):
        return values | {
            "train_batch_size_per_learner": cadence.rollout_steps,
            "vf_clip_param": algorithm.vf_clip_param or math.inf,
        }
    assert isinstance(algorithm, schema.OffPolicy)
    values |= {
        "train_batch_size_per_learner": values.pop("minibatch_size"),
        "target_network_update_freq": cadence.target_sync_steps,
        # RLlib insists on a buffer of its own, which stays empty.
        "replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 1},
    }
    if isinstance(algorithm, schema.SAC):
        values |= dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), algorithm.lr) | {"lr": None}
    return values


def _with_policies(config: Any, settings: Settings, task: Task) -> None:
    if not task.is_multi_agent:
        config.rl_module(model_config=_model(settings, task.spaces[SOLE_POLICY]))
        return
    policy_by_number = list(task.policy_of.values())
    specs = {}
    for policy, spaces in task.spaces.items():
        observation, action = network_spaces(spaces, settings)
        specs[policy] = RLModuleSpec(
            observation_space=observation,
            action_space=action,
            model_config=_model(settings, spaces),
        )
    config.multi_agent(
        policies={policy: PolicySpec() for policy in task.spaces},  # a set would vary in order
        policy_mapping_fn=lambda agent, *_, **__: policy_by_number[agent],
        policies_to_train=settings.rllib.get("policies_to_train"),
    )
    config.rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))


def _model(settings: Settings, spaces: Spaces) -> dict[str, Any]:
    model, algorithm = settings.model, settings.algorithm
    hiddens, activation = list(model.fcnet_hiddens), model.fcnet_activation
    values = vars(DefaultModelConfig()) | {
        "fcnet_hiddens": hiddens,
        "conv_filters": model.conv_filters,
        "head_fcnet_hiddens": hiddens if model.conv_filters else [],
        # SAC's critics join what they made of the observation and the action in one more layer.
        "fusionnet_hiddens": hiddens[-1:],
    }
    for part in ("fcnet", "conv", "head_fcnet", "fusionnet"):
        values[f"{part}_activation"] = activation
    if isinstance(model, schema.PPOModel):
        values["vf_share_layers"] = model.vf_share_layers
        values["free_log_std"] = model.free_log_std and spaces.action.kind == "box"
    if isinstance(algorithm, schema.DQN):
        values |= {"double_q": algorithm.double_q, "dueling": algorithm.dueling}
        values |= {"epsilon": algorithm.epsilon_initial, "num_atoms": 1}
    if isinstance(algorithm, schema.SAC):
        values["twin_q"] = algorithm.twin_q
    return values
