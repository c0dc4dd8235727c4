"""Call one of our functions in a new Python process, from a launcher or a notebook.

Such a caller has loaded the user's modules, and perhaps torch, CUDA or Ray. So it cannot fork a
job's processes, and a job must not change its signals, directory or imports either.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from rl_entry.core.errors import JobFailure
from rl_entry.core.streams import guard_streams
from rl_entry.platform import stopping
from rl_entry.platform.channel import PENDING, POLL_SECONDS, Channel
from rl_entry.platform.processes import python_command, relay, signal_when_parent_dies

Result = TypeVar("Result")


def call_from_launcher(function: Callable[[], Result]) -> Result:
    """Call a function in a new process, on behalf of a launcher that runs as a script.

    The new process shares this one's terminal, gets its requests to stop, and dies with it.
    """
    call = _Call(function, when_orphaned=signal.SIGKILL)
    has_passed_on = False
    while (answer := call.poll()) is PENDING:
        if (number := stopping.requested()) and not has_passed_on:
            call.process.send_signal(number)
            has_passed_on = True
    return cast(Result, _returned(answer))


def call_from_python(function: Callable[[], Result]) -> Result:
    """Call a function in a new process, on behalf of a notebook or another Python program.

    The new process writes to this one's `sys.stdout` and `sys.stderr`. No signal handler is set
    here. An interrupt is passed on, and raised once that process has ended in good order. If this
    process dies, that one is asked to stop.
    """
    (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
    relays = [relay(stdout, "stdout"), relay(stderr, "stderr")]
    streams = {"stdin": subprocess.DEVNULL, "stdout": their_stdout, "stderr": their_stderr}
    try:
        call = _Call(function, signal.SIGTERM, start_new_session=True, **streams)
    finally:
        os.close(their_stdout)
        os.close(their_stderr)
    answer, interrupt = PENDING, None
    while answer is PENDING:
        try:
            while (answer := call.poll()) is PENDING:
                pass
        except BaseException as error:  # the caller's own signal handlers may raise anything
            interrupt = interrupt or error
            call.process.send_signal(signal.SIGINT)
    for thread in relays:
        thread.join(2)
    if interrupt:
        raise interrupt
    return cast(Result, _returned(answer))


def _returned(answer: Any) -> Any:
    if isinstance(answer, JobFailure):
        raise answer
    return answer


class _Call:
    def __init__(self, function: Callable[[], object], when_orphaned: int, **options: Any) -> None:
        our_end, their_end = socket.socketpair()
        command = python_command(__name__, their_end.fileno(), int(when_orphaned))
        # It inherits this mask, so a request to stop waits until it can be heard.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
        try:
            with their_end:
                self.process = subprocess.Popen(command, pass_fds=[their_end.fileno()], **options)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._channel, self._answer = Channel(our_end), PENDING
        with contextlib.suppress(OSError):  # `poll` tells that it died
            self._channel.send(function)

    def poll(self) -> Any:
        """The function's result or failure once the process has ended, and until then PENDING."""
        has_ended = self.process.poll() is not None
        if self._answer is PENDING:
            with contextlib.suppress(EOFError):
                self._answer = self._channel.receive(POLL_SECONDS)
        if not has_ended:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(POLL_SECONDS)
            return PENDING
        self._channel.close()
        if self._answer is PENDING:
            return JobFailure(f"rl-entry's process ended with status {self.process.returncode}")
        return self._answer


def main() -> None:
    """The new process."""
    end = socket.socket(fileno=int(sys.argv[1]))
    end.set_inheritable(False)
    signal_when_parent_dies(int(sys.argv[2]))
    stopping.listen()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stopping.SIGNALS)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    guard_streams()
    channel, answer = Channel(end), None
    try:
        answer = channel.receive()()
    except JobFailure as failure:
        answer = failure
    except (KeyboardInterrupt, EOFError):
        return
    with contextlib.suppress(OSError):  # the caller has gone
        channel.send(answer)
