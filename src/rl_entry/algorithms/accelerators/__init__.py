"""Faster ways to the gradient of RLlib's loss. Each says what it supports, and is optional.

Choosing one imports neither torch nor Ray.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from rl_entry.config import paths
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.envs.features import FeatureLayout
from rl_entry.envs.task import Task

ANY: Any = None

# What the hand-derived gradient implements, or what acts outside a gradient. Any other setting
# under these sections must have its default, so a new one can never be ignored there.
_SECTIONS = ("algorithm", "model", "rllib")
_NUMPY_PPO: dict[str, Any] = {
    "algorithm.name": ("PPO",),
    "model.fcnet_activation": ("tanh", "relu", "elu", "linear"),
    "rllib.use_critic": (True,),
    **{
        f"{section}.{name}": ANY
        for section, names in {
            "algorithm": "gamma lambda_ lr lr_decay minibatch_size num_epochs grad_clip "
            "separate_grad_clip clip_param clip_param_final entropy_coeff entropy_coeff_final "
            "vf_loss_coeff vf_clip_param use_kl_loss kl_coeff kl_target target_kl "
            "num_envs_per_env_runner sample_timeout_s max_num_env_runner_restarts",
            "model": "fcnet_hiddens vf_share_layers orthogonal_init free_log_std log_std_init "
            "log_std_final",
            "rllib": "batch_mode clip_rewards explore grad_clip_by log_level policies_to_train "
            "metrics_num_episodes_for_smoothing shuffle_batch_per_epoch torch_skip_nan_gradients",
        }.items()
        for name in names.split()
    },
}


def _numpy_obstacles(plan: Plan, task: Task) -> Iterator[str]:
    defaults = paths.defaults(plan.settings.algorithm.name)
    for path, value in plan.values.items():
        supported = _NUMPY_PPO.get(path, (defaults.get(path),))
        is_inert = path.startswith("rllib.") and not hasattr(plan.settings.passthrough, path[6:])
        if paths.is_under(path, *_SECTIONS) and not (
            supported is ANY or is_inert or value in supported
        ):
            yield plan.described(path)
    for spaces in task.spaces.values():
        if spaces.action.sizes and spaces.action.values:
            yield "discrete and continuous actions together"
    yield from _tracing_obstacles(plan, task)


def _tracing_obstacles(plan: Plan, task: Task) -> Iterator[str]:
    """A trace records whatever a setting does to the loss. It needs fixed shapes and no modes."""
    for path in ("model.use_lstm", "model.encoder", "resources.gpus"):
        if plan.values[path]:
            yield plan.described(path)
    # TorchScript cannot record a convolution's gradient.
    if any(FeatureLayout.of(spaces, plan.settings).pictures for spaces in task.spaces.values()):
        yield "pictures"


@dataclass(frozen=True)
class Accelerator:
    module: str  # its `accelerate` takes an Algorithm, and returns what replaces its `gradients`
    obstacles: Callable[[Plan, Task], Iterator[str]]


ACCELERATORS = (  # the fastest first
    Accelerator(f"{__name__}.numpy_ppo.gradient", _numpy_obstacles),
    Accelerator(f"{__name__}.tracing", _tracing_obstacles),
)


def choose_accelerator(plan: Plan, task: Task) -> Accelerator | None:
    usable = (own for own in ACCELERATORS if not any(own.obstacles(plan, task)))
    return None if plan.settings.fast_path == "false" else next(usable, None)


def with_fast_path(plan: Plan, task: Task) -> Plan:
    """Settles `auto`, and refuses a `true` that no accelerator can honour."""
    wanted, chosen = plan.settings.fast_path, choose_accelerator(plan, task)
    if wanted == "true" and chosen is None:
        obstacles = " or ".join(ACCELERATORS[-1].obstacles(plan, task))
        raise BadInput(f"{plan.described('fast_path')}, but no accelerator supports {obstacles}")
    return plan.with_value("fast_path", str(bool(chosen)).lower()) if wanted == "auto" else plan


def accelerate(algorithm: Any, accelerator: Accelerator) -> None:
    algorithm.gradients = import_module(accelerator.module).accelerate(algorithm)
