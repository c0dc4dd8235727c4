"""What the tests' fork server loads once, so that no job that is forked from it has to."""

import importlib

from rl_entry.reporting.pages import templates

MODULES = (
    "rl_entry.cli",
    "rl_entry.starting",
    "rl_entry.jobs.entry",
    "rl_entry.launcher",
    "rl_entry.algorithms.policies",
    "rl_entry.algorithms.ppo",
    "rl_entry.algorithms.dqn",
    "rl_entry.algorithms.tqc",
    "rl_entry.algorithms.accelerators.traced_gradient",
    "rl_entry.reporting.report",
    "rl_entry.runs.search",
    *("optuna.storages._rdb.storage", "alembic.command", "alembic.config", "aiohttp"),
    *("tensorboardX", "torch.onnx", "PIL.Image"),
)

for module in MODULES:
    importlib.import_module(module)
for template in templates().list_templates(["jinja"]):
    templates().get_template(template)
