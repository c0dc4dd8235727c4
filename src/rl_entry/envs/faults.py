"""Failures of a user's environment, and how many of them a job survives."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rl_entry.core.errors import BadInput, EnvironmentCrash, EnvironmentFault, JobFailure, shortened
from rl_entry.core.notices import notice


def where_defined(env: Any, method: str) -> str:
    """Name a method of the environment for a message, with its file and line if it has them."""
    function = getattr(getattr(env, "unwrapped", env), method, None)
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    return f"{method}() at {code.co_filename}:{code.co_firstlineno}" if code else f"{method}()"


@contextmanager
def naming(env_id: str) -> Iterator[None]:
    """Put the environment's name in front of any fault or bad input that the block raises."""
    try:
        yield
    except EnvironmentFault as fault:
        raise type(fault)(f"environment {shortened(env_id)}: {fault}") from None
    except BadInput as error:
        prefix = f"environment {shortened(env_id)}: "
        raise BadInput(*(prefix + problem for problem in error.problems)) from None


@dataclass
class Restarts:
    """Counts the environment's crashes against one allowance for sampling and evaluation."""

    allowed: int = 0
    notice: Callable[[str], None] = notice
    used: int = 0

    def spend(self, *faults: JobFailure) -> None:
        """Use up one restart for faults that happened together, so that the work can be retried.

        Raises if any of them is more than a crash, or if no restart is left.
        """
        for fault in faults:
            if not isinstance(fault, EnvironmentCrash) or not self.allowed:
                raise fault
        if self.used == self.allowed:
            raise JobFailure(
                f"{fault}. That is after {self.allowed} restarts "
                "(rl.algorithm.max_num_env_runner_restarts)"
            )
        self.used += 1
        self.notice(f"{fault}. Restart {self.used} of {self.allowed}.")
