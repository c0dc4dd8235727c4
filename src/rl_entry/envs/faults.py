"""Failures of a user's environment, and how to point at the line behind one."""

import faulthandler
import inspect
import signal
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from rl_entry.core.errors import JobFailure, one_line

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    "<frozen",
)
_OWN_FOLDER = str(Path(__file__).parents[1])
PACE_CHECK_SECONDS = 60.0
NATIVE_HANG_SECONDS = 20.0


class EnvironmentFault(JobFailure):
    """The environment breaks its contract, and would again."""


class EnvironmentCrash(EnvironmentFault):
    """The environment raised, or its process died. A new one may do better."""


class TooSlow(EnvironmentFault):
    pass


def where_raised(error: BaseException) -> str:
    """The deepest line in the user's own files, or failing that in a library's."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" at {error.filename}:{error.lineno}"
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_OWN_FOLDER, "<frozen"))
    ]
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARY_FOLDERS)]
    if not frames:
        return ""
    frame = (own or frames)[-1]
    return f" at {frame.filename}:{frame.lineno}, in {frame.name}: `{frame.line}`"


def what_raised(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {str(error)[:500]}{where_raised(error)}")


def where_defined(env: Any, method: str) -> str:
    function = getattr(getattr(env, "unwrapped", env), method, None)
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    return f"{method}() at {code.co_filename}:{code.co_firstlineno}" if code else f"{method}()"


class _Expired(BaseException):
    """Not an Exception, so that an environment's own `except Exception` lets it through."""


@contextmanager
def time_limit(
    seconds: float, what: str, share_done: Callable[[], float] = lambda: 1.0
) -> Iterator[None]:
    """Breaks into work that passes its limit, or whose pace shows that it will by far."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    started = time.monotonic()

    def check(_signal: int, _frame: FrameType | None) -> None:
        elapsed, share = time.monotonic() - started, share_done()
        if elapsed >= seconds:
            raise _Expired(f"{what} took longer than {seconds:g} s")
        if share and elapsed / share > 2 * seconds:
            raise _Expired(
                f"{what} would take about {elapsed / share:.0f} s, and the limit is {seconds:g} s"
            )
        signal.setitimer(signal.ITIMER_REAL, min(PACE_CHECK_SECONDS, seconds - elapsed), 1.0)

    previous = signal.signal(signal.SIGALRM, check)
    # It repeats, in case the environment swallows the first exception.
    signal.setitimer(signal.ITIMER_REAL, min(PACE_CHECK_SECONDS, seconds), 1.0)
    # Native code that never returns runs no handler. This shows where it is, and ends the process.
    faulthandler.dump_traceback_later(seconds + NATIVE_HANG_SECONDS, exit=True, file=2)
    try:
        yield
    except _Expired as expired:
        raise TooSlow(
            f"{expired}. It was waiting{where_raised(expired) or ' in rl-entry'}"
        ) from None
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
