"""What starting and ending our own Python processes needs."""

import contextlib
import ctypes
import gc
import io
import sys
import threading
from pathlib import Path

import psutil

from rl_entry.core.secrets import scrub

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LONGEST_LINE = 65_536
_PACKAGE_PARENT = str(Path(__file__).parents[2])


def python_command(module: str, *arguments: object) -> list[str]:
    """The command that runs `main()` of one of our modules in a new interpreter.

    The working directory stays off its path, so no file of the user's can shadow a library.
    """
    find_us = f"{_PACKAGE_PARENT!r} in sys.path or sys.path.insert(0, {_PACKAGE_PARENT!r})"
    source = f"import sys; {find_us}; import {module} as _module; _module.main()"
    return [sys.executable, "-P", "-c", source, *map(str, arguments)]


def signal_when_parent_dies(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def adopt_orphans(adopts: bool) -> None:
    """Make this process, and not PID 1, the parent of descendants whose own parent has ended."""
    _prctl(_PR_SET_CHILD_SUBREAPER, int(adopts))


def kill_marked(variable: str) -> None:
    """End the processes that have inherited this variable, whatever session they have moved to."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if variable in process.environ():
                process.kill()


def relay(pipe: int, stream: str) -> threading.Thread:
    """Copy a pipe to `sys.stdout` or `sys.stderr` in the background, until it closes.

    A line at a time, so that an unfinished one cannot hide the start of a metric line.
    """

    def copy() -> None:
        with open(pipe, errors="replace", newline="\n") as lines:
            while line := scrub(lines.readline(_LONGEST_LINE)):
                with contextlib.suppress(OSError, ValueError):
                    output = getattr(sys, stream)
                    output.write(line if line.endswith("\n") else f"{line}\n")
                    output.flush()

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread


def flush_open_files() -> None:
    """Write out what any file object still buffers, in Python or in C."""
    for candidate in gc.get_objects():
        if issubclass(type(candidate), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with contextlib.suppress(Exception):  # it is closed, or its reader has gone
                candidate.flush()
    ctypes.CDLL(None).fflush(None)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
