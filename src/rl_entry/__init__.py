"""Reinforcement learning on Amazon SageMaker: hyperparameters in, a trained policy out."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rl_entry.api import Result, compare, evaluate, plan, train
    from rl_entry.aws.notebook import submit
    from rl_entry.core.hook import Callback
    from rl_entry.launcher import Launcher
    from rl_entry.policy.callable import load_policy

__all__ = [
    "Callback",
    "Launcher",
    "Result",
    "compare",
    "evaluate",
    "load_policy",
    "plan",
    "submit",
    "train",
]

_FIRST_FOLDER = os.path.realpath(".")  # of a launcher, which may leave it before its job
_HOMES = {
    **dict.fromkeys(("Result", "compare", "evaluate", "plan", "train"), "rl_entry.api"),
    "Callback": "rl_entry.core.hook",
    "Launcher": "rl_entry.launcher",
    "load_policy": "rl_entry.policy.callable",
    "submit": "rl_entry.aws.notebook",
}


def __getattr__(name: str) -> Any:
    # On demand, so that serving does not load the trainer and `--help` loads neither.
    if name not in _HOMES:
        raise AttributeError(f"module 'rl_entry' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
