"""Run a job in a child process, so that it ends properly however that process does.

There are three processes: the supervisor, which can be PID 1, its keeper, and the job's own. Both
of the first two pass signals on, reap orphans and end whatever is left below them, so that nothing
outlives a SIGKILL to any one of the three. The supervisor also writes the failure file for a job
whose process crashed, ran out of memory, or was made to exit.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import psutil

from rl_entry.core.errors import BadInput, JobFailure, one_line
from rl_entry.core.notices import notice
from rl_entry.core.secrets import scrub
from rl_entry.core.streams import guard_streams
from rl_entry.platform import stopping
from rl_entry.platform.folders import SCRATCH_VARIABLE, Root
from rl_entry.platform.hosts import Hosts
from rl_entry.platform.processes import adopt_orphans, signal_when_parent_dies

STOP_SECONDS = 100  # SageMaker kills a job 120 s after it asked it to stop
MESSENGER_SECONDS = 10
_STOPPED = (128 + signal.SIGTERM, 128 + signal.SIGINT)
_KEPT = "Run the job again to continue from its last checkpoint."


class _Ending(ctypes.Structure):
    """How the job's process ended, in memory that the three processes share.

    An exit code alone proves nothing, as any code can call exit.
    """

    _fields_ = (
        ("exit_code", ctypes.c_int),  # of the job's process, or minus the signal that ended it
        ("is_own_exit", ctypes.c_bool),
        ("is_completed", ctypes.c_bool),
        ("messenger", ctypes.c_int),  # the id of a process that tells others of the job's end
    )


_ending = _Ending()


def note_completed(is_completed: bool) -> None:
    """Record that the job has completed, so that its launcher may end the process as it likes."""
    _ending.is_completed = is_completed


def note_messenger(pid: int) -> None:
    """Give that process a few seconds to tell of the job's end, if the job's own process dies."""
    _ending.messenger = pid


def supervise(root: Root, job: Callable[[], None]) -> int:
    """Run the job below this process, and return its exit status.

    It forks, so this process must not have loaded the user's code, torch or Ray.
    """
    global _ending
    guard_streams()
    lock = claim(root)
    not_ours = psutil.Process().children(recursive=True)
    adopt_orphans(True)
    stopping.listen()
    scratch = _new_scratch_folder()
    _ending = _Ending.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Ending)))
    lifeline, held_end = os.pipe()

    def keep() -> int:
        os.close(lock)
        os.close(held_end)
        return _keep(partial(_run, root, job), scratch, lifeline)

    keeper = _fork(keep)
    try:
        exit_code = _wait(keeper) or _ending.exit_code
        _end_leftovers(not_ours)
        return _explained(root, exit_code)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        for descriptor in (lock, lifeline, held_end):
            os.close(descriptor)
        adopt_orphans(False)


def claim(root: Root) -> int:
    """Lock the root against a second job, until the returned file descriptor is closed."""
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


def _fork(work: Callable[[], int]) -> int:
    """Runs `work` in a child, which exits with what it returns. Returns the child's id."""
    sys.stdout.flush()
    sys.stderr.flush()
    return os.fork() or _exit_after(work)


def _exit_after(work: Callable[[], int]) -> NoReturn:
    status = 1
    try:
        status = work()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        # Not sys.exit: a thread of the user's or Ray's could keep a finished job alive.
        os._exit(status)


def _keep(run: Callable[[], int], scratch: str, lifeline: int) -> int:
    """The keeper: start the job's process, wait for it, and clear up."""
    os.environ[SCRATCH_VARIABLE] = scratch
    adopt_orphans(True)
    child = _fork(run)
    os.setpgid(0, 0)  # so that it can clear up after a SIGKILL to the job's whole process group
    _ending.exit_code = _wait(child, lifeline)
    messengers = [child for child in psutil.Process().children() if child.pid == _ending.messenger]
    psutil.wait_procs(messengers, timeout=MESSENGER_SECONDS)
    _end_leftovers([])
    shutil.rmtree(scratch, ignore_errors=True)
    return 0


def _run(root: Root, job: Callable[[], None]) -> int:
    """The job's own process."""
    signal_when_parent_dies(signal.SIGKILL)
    stopping.keep_from_children()
    job_pid = os.getpid()
    status = _status_of(root, job)
    if os.getpid() == job_pid:  # a process that the user's code forked can return here too
        _ending.is_own_exit = True
    return status


def _status_of(root: Root, job: Callable[[], None]) -> int:
    """Run the job, and turn how it ends into an exit status and, if it failed, a failure file."""
    try:
        root.check_usable(keeps_results=Hosts.read(root).is_head)
        job()
    except KeyboardInterrupt:
        if failure := stopping.failure():
            return _fail(root, str(failure), failure.exit_status)
        if number := stopping.requested():
            return 128 + number
        cause = "the job's code raised KeyboardInterrupt, though nothing asked the job to stop"
        return _fail(root, f"{cause}. {_KEPT}\n\n{traceback.format_exc()}", 1)
    except JobFailure as error:
        return _fail(root, str(error), error.exit_status)
    except BaseException as error:
        cause = one_line(f"{type(error).__name__}: {error}")
        if isinstance(error, OSError):
            return _fail(root, cause, 1)
        return _fail(root, f"{cause}\n\n{traceback.format_exc()}", 1)
    return 0


def _fail(root: Root, message: str, status: int) -> int:
    message = scrub(message)
    print(f"error: {message}", file=sys.stderr, flush=True)
    with contextlib.suppress(OSError):  # the cause may be a full disk
        root.failure.write_text(message + "\n", "utf-8", "backslashreplace")
    return status


def _wait(child: int, *lifeline: int) -> int:
    """Wait for a child, passing on requests to stop. Returns its exit code, or minus a signal.

    A lifeline is a pipe that closes when the supervisor dies. The child is then killed.
    """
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
        if select.select(lifeline, [], [], 0.02)[0]:
            os.kill(child, signal.SIGKILL)
            lifeline = ()


def _end_leftovers(not_ours: list[psutil.Process]) -> None:
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        below = psutil.Process().children(recursive=True)
        left = [process for process in below if process not in not_ours]
        if not left:
            return
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(left, timeout=0.2)


def _explained(root: Root, status: int) -> int:
    """The job's exit status. Writes the failure file where its process ended without doing so."""
    if status < 0:
        name = signal.Signals(-status).name
        cause = "the environment or a library crashed in native code"
        if -status == signal.SIGKILL:
            cause = "it did not stop in time" if stopping.requested() else "memory may have run out"
        return _fail(root, f"training was ended by {name}: {cause}. {_KEPT}", 1)
    if _ending.is_own_exit or (status == 0 and _ending.is_completed):
        return status
    if status in _STOPPED and stopping.requested():
        notice(f"the job's code ended the process while it was being stopped. {_KEPT}")
        return status
    written = root.failure.read_text("utf-8", "replace") if root.failure.is_file() else ""
    if written and status not in (0, *_STOPPED):
        return status
    cause = "the job's code or a library ended the process"
    if status == 1:
        cause += ", or hung in native code; the log shows where"
    when = "" if _ending.is_completed else " before it had completed"
    message = f"training exited with status {status}{when}: {cause}. {_KEPT}\n{written}"
    return _fail(root, message.rstrip(), 1)
