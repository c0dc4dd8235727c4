"""Find the options that an environment copies along with all the others, and then ignores.

A copy is a plain dict, so nothing shows which of its keys are read. In a trial the option's value
is therefore a stand-in, which notes any use that is made of it. An episode need not come to every
use, so an option also counts as used if the environment's code has its name.
"""

import contextlib
import gc
import inspect
import re
import sys
import time
from collections.abc import Collection, Iterator
from typing import Any, NoReturn, Self

import gymnasium
import numpy as np

from rl_entry.core.errors import JobFailure
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner, random_actions
from rl_entry.envs.task import Task
from rl_entry.envs.wrappers import wrapper_chain
from rl_entry.platform.code_snapshot import users_modules

MOST_STEPS, SECONDS = 1000, 0.3  # of the trial's one episode
# The special methods, which Python looks up on the class and not through `__getattribute__`.
_ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or")
_OTHER_USES = (
    *("eq", "ne", "lt", "le", "gt", "ge", "hash", "bool", "repr", "str", "format", "fspath"),
    *("int", "float", "index", "round", "neg", "abs", "len", "iter", "contains", "getitem"),
)


class OptionTrial(EnvironmentOwner):
    """Plays an episode of a new copy for each option in question."""

    def __init__(self, task: Task, action_repeat: int, position: Position, seed: int) -> None:
        super().__init__()
        self._task, self._action_repeat, self._position = task, action_repeat, position
        self._seed = seed

    def ignored(self, names: Collection[str]) -> set[str]:
        """Those of the options that the environment has no use for."""
        return set(filter(self._is_ignored, sorted(names)))

    def _is_ignored(self, name: str) -> bool:
        uses: list[None] = []
        try:
            simulation, made = self.start(self._task.recipe, self._action_repeat, self._position)
            assert made.options
            made.options.stand_in(name, stand_in := _stand_in(uses))
            self._play(EnvBatch([simulation], self._task.policy_of, self._task.spaces))
            if uses:
                return False
            around = r"\b" if _is_an_attribute(stand_in) else "['\"]"
            mention = re.compile(around + re.escape(name) + around)
            return not any(map(mention.search, _code_of(made.env)))
        except (JobFailure, _StandInUsed):
            return False
        finally:
            self.close()

    def _play(self, envs: EnvBatch) -> None:
        random, deadline = np.random.default_rng(self._seed), time.monotonic() + SECONDS
        spaces, steps = self._task.spaces, envs.reset([self._seed])
        for _ in range(MOST_STEPS):
            if envs.tally.finished or time.monotonic() > deadline:
                break
            actions = {
                policy: random_actions(spaces[policy].action, step, random)
                for policy, step in steps.items()
            }
            steps = envs.step(actions)


class _StandInUsed(ValueError):
    """Ends the trial, so that nothing is done with a value that is none."""


def _stand_in(uses: list[None]) -> object:
    """An object that can only be passed on and copied. Anything else adds to `uses`, and raises."""

    def use(*_: Any) -> NoReturn:
        uses.append(None)
        raise _StandInUsed

    class StandIn:
        def __getattribute__(self, name: str) -> Any:
            return object.__getattribute__(self, name) if name == "__deepcopy__" else use()

        def __deepcopy__(self, memo: object) -> Self:
            return self

    for method in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHER_USES):
        setattr(StandIn, f"__{method}__", use)
    return StandIn()


def _code_of(env: Any) -> Iterator[str]:
    """The text of the user's modules and of the environment's, without other environments."""
    classes = {parent for layer in wrapper_chain(env) for parent in type(layer).__mro__}
    modules = {*users_modules().values(), *(sys.modules.get(each.__module__) for each in classes)}
    for module in filter(None, modules):
        if module.__name__.partition(".")[0] in ("gymnasium", "rl_entry"):
            continue
        with contextlib.suppress(OSError, TypeError):  # it has no source
            code = inspect.getsource(module)
            for _, other in inspect.getmembers(module, inspect.isclass):
                is_other_env = issubclass(other, gymnasium.Env) and other not in classes
                if is_other_env and other.__module__ == module.__name__:
                    code = code.replace(inspect.getsource(other), "")
            yield code


def _is_an_attribute(value: object) -> bool:
    """Whether anything but a plain dict holds it, so that code could read it without quotes."""
    return any(
        not isinstance(holder, dict)
        or any(getattr(owner, "__dict__", None) is holder for owner in gc.get_referrers(holder))
        for holder in gc.get_referrers(value)
    )
