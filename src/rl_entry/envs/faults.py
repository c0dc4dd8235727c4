"""Failures of a user's environment, and how many of them a job survives."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from rl_entry.core.errors import (
    BadInput,
    EnvironmentCrash,
    EnvironmentFault,
    Hung,
    JobFailure,
    shortened,
)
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
    """Counts the environment's crashes in training against an allowance.

    An allowance that `grows` does so with the episodes that end well. So a long job survives a
    crash now and then, and an environment that has broken for good soon ends it.
    """

    AT_FIRST: ClassVar = 3
    EPISODES_FOR_ONE: ClassVar = 20
    MOST_SAVED_UP: ClassVar = 10

    allowed: float = 0
    notice: Callable[[str], None] = notice
    used: int = 0
    grows: bool = False

    @classmethod
    def of(cls, setting: int | str, tell: Callable[[str], None] = notice) -> Self:
        """From `algorithm.max_num_env_runner_restarts`, which is a number or `auto`."""
        return (
            cls(setting, tell) if isinstance(setting, int) else cls(cls.AT_FIRST, tell, grows=True)
        )

    def earn(self, episodes: int) -> None:
        if self.grows:
            earned = self.allowed + episodes / self.EPISODES_FOR_ONE
            self.allowed = min(earned, self.used + self.MOST_SAVED_UP)

    def spend(self, fault: JobFailure) -> None:
        """Use up one restart, so that the work can be tried again.

        Raises if the fault is more than a crash or a hang, or if no restart is left.
        """
        if not isinstance(fault, EnvironmentCrash | Hung) or not self.allowed:
            raise fault
        if self.used + 1 > self.allowed:
            raise JobFailure(
                f"{fault}. That is after {self.used} restarts "
                "(rl.algorithm.max_num_env_runner_restarts)"
            )
        self.used += 1
        self.notice(f"{fault}. Restart {self.used} of {int(self.allowed)}.")
