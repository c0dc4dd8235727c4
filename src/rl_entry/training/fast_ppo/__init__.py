"""PPO for small networks without RLlib's bookkeeping: the same arithmetic, on plain arrays."""

from collections.abc import Iterator

from rl_entry.config.plan import Plan
from rl_entry.rllib.passthrough import APPLIED

ACTIVATIONS = ("tanh", "relu", "elu", "linear")

# Applied outside the sampler and the update, or implemented here.
_IMPLEMENTED = (
    "clip_rewards",
    "log_level",
    "metrics_num_episodes_for_smoothing",
    "policies_to_train",
)
_AS_BUILT = {
    "batch_mode": "truncate_episodes",
    "explore": True,
    "grad_clip_by": "global_norm",
    "shuffle_batch_per_epoch": True,
    "torch_skip_nan_gradients": False,
    "use_critic": True,
}


def obstacles(plan: Plan) -> Iterator[str]:
    """The job's settings that this path would otherwise have to ignore."""
    settings = plan.settings
    if settings.model.conv_filters:
        yield plan.described("model.conv_filters")
    if settings.model.fcnet_activation not in ACTIVATIONS:
        yield plan.described("model.fcnet_activation")
    if settings.resources.gpus:
        yield plan.described("resources.gpus")
    for name, value in settings.rllib.items():
        if name in APPLIED and name not in _IMPLEMENTED and _AS_BUILT.get(name) != value:
            yield plan.described(f"rllib.{name}")
