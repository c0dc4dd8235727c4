"""Import the user's modules, and bound the time that their code takes in this process."""

import importlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from rl_entry.core.errors import BadInput, did_you_mean, shortened
from rl_entry.core.tracebacks import what_raised, where_raised
from rl_entry.platform import adapters

# A simulator may call sys.exit, or raise an interrupt of its own.
USER_ERRORS = (Exception, SystemExit)

_code_folders: list[str] = []


class Expired(BaseException):
    """Raised in code whose time is up. The user's own `except Exception` lets it through."""


def raise_expired(_signal: int, _frame: FrameType | None) -> None:
    raise Expired


def use_code_folders(folders: Sequence[Path]) -> None:
    """Let this process import the user's modules from these folders."""
    _code_folders[:] = map(str, folders)
    adapters.installed().offer_modules()
    sys.path[:0] = [str(folder) for folder in folders if str(folder) not in sys.path]


def import_user_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except USER_ERRORS as error:
        hint = adapters.installed().import_advice(error) or _where_looked_for(name, error)
        raise BadInput(f"importing {shortened(name)} raised {what_raised(error)}{hint}") from None


def _where_looked_for(name: str, error: BaseException) -> str:
    is_itself = isinstance(error, ModuleNotFoundError) and error.name == name.partition(".")[0]
    places = " and ".join(_code_folders)
    return f". Modules are looked for in {places}" if is_itself and places else ""


def import_user_callable(reference: str) -> Callable[..., Any]:
    """The function or class that `module:name` refers to."""
    module_name, _, name = reference.partition(":")
    module = import_user_module(module_name)
    found = callable_in(module, name)
    if found is None:
        raise BadInput(f"{module_name} has no function {name}.{did_you_mean(name, dir(module))}")
    return found


def callable_in(owner: Any, dotted: str) -> Callable[..., Any] | None:
    """What a dotted name refers to in a module, if that can be called."""
    for name in dotted.split("."):
        owner = getattr(owner, name, None)
    return owner if callable(owner) else None


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise BadInput if the user's code in the block takes longer than that.

    Afterwards it puts back the handlers of the stop signals, if that code has replaced them.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT)
    handlers = [(number, signal.getsignal(number)) for number in numbers]
    signal.signal(signal.SIGALRM, raise_expired)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1.0)  # again, if the first is swallowed
    try:
        yield
    except Expired as expired:
        raise BadInput(
            f"it took longer than {seconds:g} s (rl.algorithm.sample_timeout_s). It was "
            f"waiting{where_raised(expired)}"
        ) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in handlers:
            if handler is not None and signal.getsignal(number) is not handler:
                signal.signal(number, handler)
