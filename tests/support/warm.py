"""What the tests' fork server loads once, so that no job that is forked from it has to."""

import gc
import importlib

from rl_entry.reporting.pages import templates

MODULES = (
    "rl_entry.cli",
    "rl_entry.starting",
    "rl_entry.jobs.entry",
    "rl_entry.jobs.local_channels",
    "rl_entry.launcher",
    "rl_entry.algorithms.policies",
    "rl_entry.algorithms.ppo",
    "rl_entry.algorithms.dqn",
    "rl_entry.algorithms.tqc",
    "rl_entry.algorithms.accelerators.traced_gradient",
    "rl_entry.reporting.report",
    "rl_entry.runs.search",
    "ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module",
    "ray.rllib.algorithms.ppo.torch.ppo_torch_learner",
    "ray.rllib.core.models.torch.encoder",
    "ray.rllib.core.models.torch.heads",
    *("optuna.storages._rdb.storage", "alembic.command", "alembic.config", "aiohttp"),
    *("tensorboardX", "torch.onnx", "PIL.Image"),
)

gc.disable()
for module in MODULES:
    importlib.import_module(module)
for template in templates().list_templates(["jinja"]):
    templates().get_template(template)
gc.freeze()  # so that no job's collector walks, and thereby copies, all of this
gc.enable()
