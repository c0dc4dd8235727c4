"""The fast path: the gradient of RLlib's own loss, recorded once and then run by ONNX Runtime.

This file says which jobs can take it, and imports neither torch nor Ray.
"""

from collections.abc import Iterator

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.envs.task import Task
from rl_entry.spaces.features import FeatureLayout


def with_fast_path(plan: Plan, task: Task) -> Plan:
    """Settles `auto`, and refuses a `true` that cannot be honoured."""
    wanted, obstacles = plan.settings.fast_path, " or ".join(_obstacles(plan, task))
    if wanted == "true" and obstacles:
        raise BadInput(f"{plan.described('fast_path')}, but it does not support {obstacles}")
    return plan.with_value("fast_path", str(not obstacles).lower()) if wanted == "auto" else plan


def _obstacles(plan: Plan, task: Task) -> Iterator[str]:
    """A trace records whatever a setting does to the loss. It needs fixed shapes and no modes."""
    for path in ("model.use_lstm", "model.encoder", "resources.gpus"):
        if plan.values[path]:
            yield plan.described(path)
    # ONNX has no operator for a convolution's gradient.
    if any(FeatureLayout.of(spaces, plan.settings).pictures for spaces in task.spaces.values()):
        yield "pictures"
