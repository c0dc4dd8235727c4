"""`rllib.<setting>`: checked against RLlib, which by itself accepts anything and ignores much."""

from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from rl_entry.config.plan import Plan
from rl_entry.config.value_types import Count, Positive, one_of
from rl_entry.core.errors import BadInput, Problems, did_you_mean
from rl_entry.envs.task import Task

# Those that act on a job of ours, with the values that they take.
APPLIED: dict[str, Any] = {
    "batch_mode": Annotated[str, one_of("truncate_episodes", "complete_episodes")],
    "clip_rewards": bool | Positive | None,
    "explore": bool,
    "grad_clip_by": Annotated[str, one_of("global_norm", "norm", "value")],
    "log_level": Annotated[str, one_of("DEBUG", "INFO", "WARN", "ERROR")],
    "metrics_num_episodes_for_smoothing": Annotated[Count, Field(le=100_000)],
    "policies_to_train": Annotated[list[str], Field(min_length=1)],
    "shuffle_batch_per_epoch": bool,
    "torch_skip_nan_gradients": bool,
    "use_critic": bool,
}
_PPO_ONLY = ("batch_mode", "shuffle_batch_per_epoch", "use_critic")

HOMES = {
    name: home
    for home, names in {
        "env.id": "env",
        "env.config": "env_config",
        "seed": "seed",
        "model.<setting>": "model model_config _model_config hiddens",
        "algorithm.lr": "actor_lr critic_lr alpha_lr",
        "algorithm.lr_decay": "lr_schedule",
        "algorithm.lambda_": "lambda",
        "algorithm.num_epochs": "num_sgd_iter",
        "algorithm.minibatch_size": "sgd_minibatch_size",
        "algorithm.epsilon_initial": "epsilon",
        "algorithm.updates_per_stage": "training_intensity",
        "algorithm.replay_buffer_config.capacity": "replay_buffer_config",
        "algorithm.max_num_env_runner_restarts": (
            "restart_failed_env_runners restart_failed_sub_environments ignore_env_runner_failures"
        ),
        "env.normalize_observations": "observation_filter",
        "schedule.train_every_env_steps": (
            "train_batch_size train_batch_size_per_learner rollout_fragment_length"
        ),
        "schedule.target_sync_env_steps": "target_network_update_freq",
        "schedule.evaluate_every_env_steps": "evaluation_interval",
        "evaluation.episodes": "evaluation_duration evaluation_duration_unit",
        "resources.env_runners": "num_env_runners num_workers",
        "resources.gpus": "num_gpus num_gpus_per_learner num_learners",
        "agents.policies": "policies policy_mapping_fn",
    }.items()
    for name in names.split()
}

# A job that went on without one of these would train something other than what was asked for.
_REFUSED = {
    name: why
    for why, names in {
        "only torch on RLlib's current API stack is supported": (
            "framework framework_str "
            "enable_rl_module_and_learner enable_env_runner_and_connector_v2"
        ),
        "hyperparameters are data, and this would need code": (
            "callbacks_class env_runner_cls learner_class rl_module_spec"
        ),
        "offline data is not supported": "input_ output",
        "the export could not follow it": (
            "num_atoms observation_space action_space normalize_actions clip_actions"
        ),
    }.items()
    for name in names.split()
}


def inspect_passthrough(plan: Plan, task: Task | None) -> Plan:
    problems = Problems()
    for path in [path for path in plan.entries if path.startswith("rllib.")]:
        with problems.gathered(f"{plan.described(path)}: "):
            plan = _inspected(plan, path, task)
    problems.raise_any()
    return plan


def _inspected(plan: Plan, path: str, task: Task | None) -> Plan:
    name, entry = path.split(".")[1], plan.entries[path]
    algorithm = plan.settings.algorithm.name
    if home := HOMES.get(name) or (f"algorithm.{name}" in plan.entries and f"algorithm.{name}"):
        raise BadInput(f"set rl.{home} instead")
    if name in _REFUSED:
        raise BadInput(_REFUSED[name])
    if name in APPLIED and (algorithm == "PPO" or name not in _PPO_ONLY):
        value = _checked(name, plan.settings.rllib[name], task)
        return plan.with_value(path, value, entry.source, entry.origin)
    known = _settings_of_rllib(algorithm)
    if name not in known:
        raise BadInput(f"RLlib's {algorithm} has no such setting.{did_you_mean(name, known)}")
    return plan.with_notices(
        f"{plan.described(path)} has no effect: nothing that this job runs reads it."
    )


def _checked(name: str, value: Any, task: Task | None) -> Any:
    try:
        value = TypeAdapter(APPLIED[name]).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[-1]["msg"]
        raise BadInput(
            reason.removeprefix("Value error, ").replace("Input should", "must")
        ) from None
    if name == "policies_to_train" and task and not set(value) <= set(task.spaces):
        raise BadInput(f"the job's policies are {', '.join(task.spaces)}")
    return value


def _settings_of_rllib(algorithm: str) -> list[str]:
    from ray.tune.registry import get_trainable_cls

    return list(vars(get_trainable_cls(algorithm).get_default_config()))
