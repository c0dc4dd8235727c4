"""The fast path: the gradient of RLlib's own loss, recorded once and then run by ONNX Runtime.

This file says which jobs can take it, and imports neither torch nor Ray.
"""

from collections.abc import Iterator

from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.envs.task import Task
from rl_entry.spaces.features import has_pictures


def takes_fast_path(plan: Plan, task: Task, *, on_gpu: bool) -> bool:
    """Settle the setting `fast_path`. Refuses a `true` that cannot be honoured."""
    wanted, obstacles = plan.settings.fast_path, " or ".join(_obstacles(plan, task, on_gpu))
    if wanted == "true" and obstacles:
        raise BadInput(f"{plan.described('fast_path')}, but it does not support {obstacles}")
    return wanted != "false" and not obstacles


def _obstacles(plan: Plan, task: Task, on_gpu: bool) -> Iterator[str]:
    """What keeps the job from being traced. A trace needs fixed shapes, no modes, and the CPU."""
    for path in ("model.use_lstm", "model.encoder"):
        if plan.values[path]:
            yield plan.described(path)
    if on_gpu:
        yield "a GPU (rl.resources.gpus)"
    # ONNX has no operator for a convolution's gradient.
    if any(has_pictures(spaces, plan.settings) for spaces in task.spaces.values()):
        yield "pictures"
