"""Start clean processes in milliseconds, by forking a small server that stays clean.

A fork of the job would inherit the user's open files and generators, and the locks of threads that
torch, CUDA and Ray have started. A new interpreter needs half a second for its imports. So one new
interpreter imports what workers need, runs none of the user's code, and forks on request.
"""

import atexit
import contextlib
import gc
import importlib
import os
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Sequence

import psutil

from rl_entry.core.errors import JobFailure
from rl_entry.platform import stopping
from rl_entry.platform.processes import python_command, signal_when_parent_dies

START_SECONDS = 120.0
# Imported once in the server, only so that no worker has to. None of them loads torch or Ray.
PRELOADED = (
    "rl_entry.data.sampler",
    "rl_entry.evaluation.animation",
    "rl_entry.old_jobs.adapters",
    "rl_entry.preflight.probe",
)

_NUMBER = struct.Struct("i")  # the server tells of each fork: first its id, then its exit code
_MOST_DESCRIPTORS = 8
_OPEN_FILES = 4096  # the job holds four for each worker


class CleanProcess:
    """A fork of the server. It runs `worker_process.serve` on the given file descriptors."""

    def __init__(self, descriptors: Sequence[int]) -> None:
        self._exit_code: int | None = None
        self._status, servers_end = socket.socketpair()
        with servers_end:
            socket.send_fds(start().requests, [b"f"], [servers_end.fileno(), *descriptors])
        self._status.settimeout(START_SECONDS)
        try:
            (pid,) = _NUMBER.unpack(self._status.recv(_NUMBER.size))
        except (OSError, struct.error):
            raise JobFailure("a worker process could not start; memory may have run out") from None
        self.pid: int = pid
        self._status.setblocking(False)

    @property
    def exit_code(self) -> int | None:
        """None while it runs. Minus the signal, if one ended it."""
        if self._exit_code is None:
            with contextlib.suppress(BlockingIOError):
                told = self._status.recv(_NUMBER.size)
                # A server that dies takes its forks along.
                self._exit_code = _NUMBER.unpack(told)[0] if told else -signal.SIGKILL
                self._status.close()
        return self._exit_code

    def send_signal(self, number: int) -> None:
        if self.exit_code is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


class _Server:
    """The job's handle on the server."""

    def __init__(self) -> None:
        self.owner = os.getpid(), sys.executable
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES <= hard:
            resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES, hard))
        self.requests, servers_end = socket.socketpair()
        with servers_end:
            self.process = subprocess.Popen(
                python_command(__name__, servers_end.fileno(), os.getpid()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[servers_end.fileno()],
                start_new_session=True,  # Ctrl-C is for the job, which closes its workers in order
            )


_server: _Server | None = None


def start() -> _Server:
    """Start this process's server unless it runs. Calling it early hides the time of its imports.

    Installing a job's requirements changes the interpreter, and so needs a new server.
    """
    global _server
    is_ours = _server is not None and _server.owner == (os.getpid(), sys.executable)
    if _server is None or not is_ours or _server.process.poll() is not None:
        _server = _Server()
        # One that still has forks ends with this process, and Python need not warn of its socket.
        atexit.register(_server.requests.detach)
        atexit.register(stop)
    return _server


def stop() -> None:
    """End this process's server, if it has one and that has no forks."""
    global _server
    if (
        _server
        and _server.owner[0] == os.getpid()
        and _server.process.poll() is None
        and not psutil.Process(_server.process.pid).children()
    ):
        _server.requests.close()
        _server.process.kill()
        _server.process.wait()
        _server = None


def main() -> None:
    """The server. Only its forks come back from the loop, and each then lives as a worker."""
    requests, job = socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])
    requests.set_inheritable(False)
    for number in stopping.SIGNALS:  # a worker that signals its parent means the job
        signal.signal(number, lambda received, _frame: os.kill(job, received))
    gc.disable()
    from rl_entry.platform import worker_process

    for module in PRELOADED:
        importlib.import_module(module)
    gc.freeze()  # so that no fork's collector touches, and thereby copies, the shared pages
    gc.enable()
    descriptors = _fork_on_request(requests, job)
    signal_when_parent_dies(signal.SIGKILL)
    worker_process.serve(*descriptors)


def _fork_on_request(requests: socket.socket, job: int) -> list[int]:
    """Serve until the job has gone. In each fork, returns the descriptors that were sent for it."""
    statuses: dict[int, socket.socket] = {}  # by process id
    wakeups, waker = socket.socketpair()
    waker.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker.fileno())
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Ray blocks some in its processes
    waiting = select.poll()
    waiting.register(requests, select.POLLIN)
    waiting.register(wakeups, select.POLLIN)
    while os.getppid() == job:
        ready = dict(waiting.poll(500))
        if wakeups.fileno() in ready:
            wakeups.recv(4096)
            _report_exits(statuses)
        if requests.fileno() not in ready:
            continue
        descriptors = socket.recv_fds(requests, 1, _MOST_DESCRIPTORS)[1]
        if not descriptors:
            break
        status = socket.socket(fileno=descriptors.pop(0))
        if (pid := os.fork()) == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for servers_socket in (requests, wakeups, waker, status, *statuses.values()):
                servers_socket.close()
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        statuses[pid] = status
        _tell(status, pid)
    os._exit(0)


def _report_exits(statuses: dict[int, socket.socket]) -> None:
    for pid in list(statuses):
        ended, wait_status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with statuses.pop(pid) as status:
                _tell(status, os.waitstatus_to_exitcode(wait_status))


def _tell(status: socket.socket, number: int) -> None:
    with contextlib.suppress(OSError):  # the job may have lost interest
        status.send(_NUMBER.pack(number))
