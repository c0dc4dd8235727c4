"""SIGTERM and Ctrl-C: noted at any moment, and acted on only where nothing can be torn.

Inside `interruptible()` a request raises KeyboardInterrupt. Ray lets that through at once, where
it would hold up an exception of ours.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

from rl_entry.core.errors import JobFailure

SIGNALS = (signal.SIGTERM, signal.SIGINT)

_signal: signal.Signals | None = None
_failure: JobFailure | None = None
_is_interruptible = False


def listen() -> None:
    """Take SIGTERM and SIGINT as requests to stop."""
    for number in SIGNALS:
        signal.signal(number, _handle)


@contextmanager
def listening() -> Iterator[None]:
    """Listen while the block runs, and then give the signals back to their earlier handlers."""
    handlers = [(number, signal.getsignal(number)) for number in SIGNALS]
    listen()
    try:
        yield
    finally:
        for number, handler in handlers:
            signal.signal(number, handler)


def keep_from_children() -> None:
    """Give forks of this process the default handlers, so that the user's code can end them."""

    def forget() -> None:
        for number in SIGNALS:
            if signal.getsignal(number) is _handle:
                signal.signal(number, signal.SIG_DFL)

    os.register_at_fork(after_in_child=forget)


def requested() -> signal.Signals | None:
    """The signal that asked the job to stop, if one has."""
    return _signal


def failure() -> JobFailure | None:
    """Why the job stops, if another thread found that it cannot go on."""
    return _failure


def is_plain_request() -> bool:
    """Whether the job has been asked to stop, and not because something has failed."""
    return _signal is not None and _failure is None


def request(cause: JobFailure | None = None) -> None:
    """Stop the job from another thread."""
    global _failure
    if _signal is None:
        _failure = _failure or cause
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def interruptible() -> AbstractContextManager[None]:
    """A block that a request to stop breaks into, with KeyboardInterrupt."""
    return _section(is_interruptible=True)


def deferred() -> AbstractContextManager[None]:
    """A block that runs to its end before a request to stop is acted on."""
    return _section(is_interruptible=False)


@contextmanager
def _section(*, is_interruptible: bool) -> Iterator[None]:
    global _is_interruptible
    outer, _is_interruptible = _is_interruptible, is_interruptible
    try:
        _act()
        yield
    except Exception:
        # A signal to the whole process group also ends Ray, and what follows is no failure.
        _act()
        raise
    finally:
        _is_interruptible = outer
    _act()


def _handle(number: int, _frame: FrameType | None) -> None:
    global _signal
    _signal = _signal or signal.Signals(number)
    _act()


def _act() -> None:
    if _signal and _is_interruptible:
        raise KeyboardInterrupt
