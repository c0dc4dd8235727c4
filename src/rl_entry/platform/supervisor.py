"""Run a job in a child process, so that it ends properly however that process does.

The parent can be PID 1. It passes signals on, reaps orphans, ends whatever the job left running,
and writes the failure file for a child that crashed in native code or ran out of memory.
"""

import contextlib
import ctypes
import fcntl
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

import psutil

from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.platform import stopping
from rl_entry.platform.folders import SCRATCH_VARIABLE, Root

STOP_SECONDS = 100  # SageMaker kills a job 120 s after it asked it to stop
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def supervise(root: Root, job: Callable[[], None]) -> int:
    """Returns the exit status."""
    try:
        lock = _claim(root)
    except BadInput as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    not_ours = psutil.Process().children(recursive=True)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    handlers = [(number, signal.getsignal(number)) for number in stopping.SIGNALS]
    stopping.listen()
    scratch = _new_scratch_folder()
    sys.stdout.flush()
    sys.stderr.flush()
    if (child := os.fork()) == 0:
        os.close(lock)
        os.environ[SCRATCH_VARIABLE] = scratch
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        _run(root, job)
    try:
        status = _wait(child)
        _end_leftovers(not_ours)
        return _explained(root, status)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os.close(lock)
        _prctl(_PR_SET_CHILD_SUBREAPER, 0)
        for number, handler in handlers:
            signal.signal(number, handler)


def _claim(root: Root) -> int:
    try:
        root.output.mkdir(parents=True, exist_ok=True)
        lock = os.open(root.output, os.O_RDONLY)
        # Some file systems have no locks, and a job on them should still run.
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"another job is running in {root.path}") from None
        except OSError:
            pass
        root.failure.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"cannot write to {error.filename}: {error.strerror}") from None
    return lock


def _new_scratch_folder() -> str:
    # Ray puts its sockets far below this, and a socket's path can only have 107 bytes.
    return tempfile.mkdtemp(prefix="rl-", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _run(root: Root, job: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        status = _status_of(root, job)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        # Not sys.exit: a thread of the user's or Ray's could keep a finished job alive.
        os._exit(status)


def _status_of(root: Root, job: Callable[[], None]) -> int:
    try:
        job()
    except KeyboardInterrupt:
        if failure := stopping.failure():
            return _fail(root, str(failure), failure.exit_status)
        return 128 + (stopping.requested() or signal.SIGINT)
    except JobFailure as error:
        return _fail(root, str(error), error.exit_status)
    except BaseException as error:
        cause = one_line(f"{type(error).__name__}: {error}")
        if isinstance(error, OSError):
            return _fail(root, cause, 1)
        return _fail(root, f"{cause}\n\n{traceback.format_exc()}", 1)
    return 0


def _fail(root: Root, message: str, status: int) -> int:
    print(f"error: {message}", file=sys.stderr, flush=True)
    with contextlib.suppress(OSError):  # the cause may be a full disk
        root.failure.write_text(message + "\n", "utf-8", "backslashreplace")
    return status


def _wait(child: int) -> int:
    """The child's exit code, or minus the signal that ended it."""
    asked_at = repeated_at = None
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return os.waitstatus_to_exitcode(status)
        if pid:
            continue
        now = time.monotonic()
        if (number := stopping.requested()) and (repeated_at is None or now > repeated_at + 1):
            # Again and again, because the user's code may swallow the interrupt.
            asked_at, repeated_at = asked_at or now, now
            os.kill(child, signal.SIGKILL if now > asked_at + STOP_SECONDS else number)
        time.sleep(0.05)


def _end_leftovers(not_ours: list[psutil.Process]) -> None:
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        left = [p for p in psutil.Process().children(recursive=True) if p not in not_ours]
        if not left:
            return
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, timeout=0.2)


def _explained(root: Root, status: int) -> int:
    kept = "Run the job again to continue from its last checkpoint."
    if status < 0:
        name = signal.Signals(-status).name
        cause = "the environment or a library crashed in native code"
        if -status == signal.SIGKILL:
            cause = "it did not stop in time" if stopping.requested() else "memory may have run out"
        return _fail(root, f"training was ended by {name}: {cause}. {kept}", 1)
    if status not in (0, 128 + signal.SIGTERM, 128 + signal.SIGINT) and not root.failure.exists():
        cause = "the environment ended the process, or hung in native code; the log shows where"
        return _fail(root, f"training exited with status {status}: {cause}. {kept}", 1)
    return status
