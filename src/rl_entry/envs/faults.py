"""Failures of a user's environment, and how many of them a job survives."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from rl_entry.core.errors import BadInput, EnvironmentCrash, EnvironmentFault, JobFailure, shortened


def where_defined(env: Any, method: str) -> str:
    function = getattr(getattr(env, "unwrapped", env), method, None)
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    return f"{method}() at {code.co_filename}:{code.co_firstlineno}" if code else f"{method}()"


@contextmanager
def naming(env_id: str) -> Iterator[None]:
    """Puts the environment's name in front of what goes wrong with it."""
    try:
        yield
    except EnvironmentFault as fault:
        raise type(fault)(f"environment {shortened(env_id)}: {fault}") from None
    except BadInput as error:
        prefix = f"environment {shortened(env_id)}: "
        raise BadInput(*(prefix + problem for problem in error.problems)) from None


@dataclass
class Restarts:
    """The crashes that one run of a job survives, in sampling and evaluation together."""

    allowed: int = 0
    notice: Callable[[str], None] = print
    used: int = 0

    def spend(self, *faults: JobFailure) -> None:
        """Returns if the work may be tried again, and otherwise raises."""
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
