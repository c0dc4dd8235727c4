"""Run the user's environment in a forked process, which is the only place where it runs.

There it may seed global generators, change directory, take signals, print, hang or exit. The job
sees an answer or a fault, and whole lines of output.
"""

import contextlib
import ctypes
import faulthandler
import io
import os
import pickle
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, NoReturn, Self

from rl_entry.core.errors import EnvironmentCrash, JobFailure, TooSlow
from rl_entry.core.tracebacks import where_raised
from rl_entry.platform import stopping
from rl_entry.platform.user_code import Expired, raise_expired

CLOSING_SECONDS = 10.0
HURRIED_CLOSING_SECONDS = 1.5  # after a fault, a stop, or a close() that hung
POLL_SECONDS = 0.05
PENDING: Any = object()

_LONGEST_LINE = 65_536
_ABANDON, _SHOW_STACK = signal.SIGUSR2, signal.SIGUSR1
_PR_SET_PDEATHSIG = 1

_writing = threading.Lock()  # a fork in mid-line would find the streams locked for ever
_close_has_hung = False


class Worker:
    """Calls the methods of an object that lives in the process, and ends with its `close`.

    A method that is a generator answers once for each item. Like a generator's caller, the job can
    `reply` to an item that is a `Question`.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        self._connection, theirs = Pipe()
        pipes = [os.pipe(), os.pipe()]
        with _writing:
            for output in (sys.stdout, sys.stderr):
                with contextlib.suppress(OSError, ValueError):
                    output.flush()  # or the fork could write it again
            self._pid = os.fork()
        if self._pid == 0:
            self._connection.close()
            _serve(make, theirs, [writing for _, writing in pipes])
        theirs.close()
        self._relays = []
        for (reading, writing), stream in zip(pipes, ("stdout", "stderr"), strict=True):
            os.close(writing)
            self._relays.append(
                threading.Thread(target=_relay, args=(reading, stream), daemon=True)
            )
            self._relays[-1].start()
        self._answers = select.poll()
        self._answers.register(self._connection, select.POLLIN)
        self._exit_code: int | None = None
        self._owed = 0
        self.is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        close_all([self])

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(
        self, method: str, *arguments: Any, limit: float, doing: str, answers: int = 1
    ) -> None:
        """`limit` is the seconds that each answer may take, and `doing` names the work."""
        self._limit, self._doing, self._owed = limit, doing, answers
        self._deadline = time.monotonic() + limit
        self.reply((method, arguments))

    def reply(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # `poll` tells how it died
            self._connection.send_bytes(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))

    def poll(self, seconds: float = POLL_SECONDS) -> Any:
        """The next answer, or PENDING. After a fault, which it raises, the worker is closed."""
        try:
            answer = self._next_answer(seconds)
            if isinstance(answer, JobFailure):
                self._owed = 0
                raise answer
        except JobFailure:
            close_all([self], HURRIED_CLOSING_SECONDS)
            raise
        if answer is not PENDING and not isinstance(answer, Question):
            self._owed, self._deadline = self._owed - 1, time.monotonic() + self._limit
        return answer

    def call(self, method: str, *arguments: Any, limit: float, doing: str) -> Any:
        self.send(method, *arguments, limit=limit, doing=doing)
        while (answer := self.poll()) is PENDING:
            pass
        return answer

    def _next_answer(self, seconds: float) -> Any:
        if self._answers.poll(1000 * seconds):
            with contextlib.suppress(EOFError, OSError):
                return pickle.loads(self._connection.recv_bytes())
            time.sleep(POLL_SECONDS)
        if self._has_exited():
            raise EnvironmentCrash(_cause_of_death(self._exit_code or 0))
        if time.monotonic() > self._deadline:
            raise TooSlow(
                f"{self._doing} took longer than {self._limit:g} s. It was waiting{self._place()}"
            )
        return PENDING

    def _place(self) -> str:
        self._signal(_ABANDON)
        self._owed = 0
        if self._answers.poll(1000 * HURRIED_CLOSING_SECONDS):
            with contextlib.suppress(EOFError, OSError):
                return str(getattr(pickle.loads(self._connection.recv_bytes()), "text", ""))
        self._signal(_SHOW_STACK)
        return " in native code; the log shows where"

    def _has_exited(self) -> bool:
        if self._exit_code is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            self._exit_code = os.waitstatus_to_exitcode(status) if pid else None
        return self._exit_code is not None

    def _signal(self, number: int) -> None:
        if not self._has_exited():
            os.kill(self._pid, number)

    def _ask_to_close(self) -> None:
        if self._owed:
            self._signal(_ABANDON)
        else:
            self.reply(None)
        self._connection.close()

    def _end(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)  # and the simulators that it started
        self._signal(signal.SIGKILL)
        while not self._has_exited():
            time.sleep(0.002)
        for relay in self._relays:
            relay.join(0.5)


class Question:
    """What a method yields to get a value from the job."""

    def __init__(self, *content: Any) -> None:
        self.content = content


def close_all(workers: Sequence[Worker], seconds: float = CLOSING_SECONDS) -> None:
    """Gives their environments a moment to close. Whatever those do, it never fails."""
    global _close_has_hung
    workers = [worker for worker in workers if not worker.is_closed]
    seconds = min(seconds, HURRIED_CLOSING_SECONDS) if _close_has_hung else seconds
    started = time.monotonic()
    try:
        for worker in workers:
            worker.is_closed = True
            seconds = min(seconds, HURRIED_CLOSING_SECONDS) if worker._owed else seconds
            worker._ask_to_close()
        while not all(worker._has_exited() for worker in workers):
            limit = min(seconds, HURRIED_CLOSING_SECONDS) if stopping.requested() else seconds
            if time.monotonic() - started > limit:
                if limit > HURRIED_CLOSING_SECONDS:
                    _close_has_hung = True
                    print(f"notice: the environment's close() was cut off after {limit:g} s.")
                break
            time.sleep(0.002)
    finally:
        for worker in workers:
            worker._end()


def _cause_of_death(exit_code: int) -> str:
    if exit_code >= 0:
        return f"it ended its process, with status {exit_code}"
    why = "memory may have run out" if -exit_code == signal.SIGKILL else "it may have crashed"
    return f"its process was ended by {signal.Signals(-exit_code).name}: {why}"


def _relay(reading: int, stream: str) -> None:
    """A line at a time, so that an unfinished one cannot hide the start of a metric line."""
    with open(reading, errors="replace", newline="\n") as lines:
        while line := lines.readline(_LONGEST_LINE):
            with _writing, contextlib.suppress(OSError, ValueError):
                output = getattr(sys, stream)
                output.write(line if line.endswith("\n") else f"{line}\n")
                output.flush()


class _Place:
    """Where the process was when it was told to give up."""

    def __init__(self, text: str) -> None:
        self.text = text


def _serve(make: Callable[[], Any], connection: Connection, outputs: Sequence[int]) -> NoReturn:
    guest = None
    try:
        _detach(outputs)
        guest = make()
        while call := connection.recv():
            _answer(getattr(guest, call[0]), call[1], connection)
    except Expired as expired:
        with contextlib.suppress(OSError):
            connection.send(_Place(where_raised(expired) or " in rl-entry"))
    finally:
        try:
            signal.signal(_ABANDON, signal.SIG_IGN)
            getattr(guest, "close", lambda: None)()
            sys.stdout.flush()
            ctypes.CDLL(None).fflush(None)
        finally:
            os._exit(0)


def _detach(outputs: Sequence[int]) -> None:
    for number in stopping.SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(_ABANDON, raise_expired)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Ray blocks some in its processes
    os.setsid()  # Ctrl-C is for the job, which then closes this process in good order
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    for descriptor, writing, stream in zip((1, 2), outputs, ("stdout", "stderr"), strict=True):
        os.dup2(writing, descriptor)
        os.close(writing)
        raw = io.FileIO(descriptor, "w", closefd=False)
        setattr(sys, stream, io.TextIOWrapper(raw, errors="backslashreplace", write_through=True))
    faulthandler.register(_SHOW_STACK, 2, all_threads=False)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its pool of threads did not come along


def _answer(method: Callable[..., Any], arguments: Sequence[Any], connection: Connection) -> None:
    def send(answer: Any) -> None:
        connection.send_bytes(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))

    try:
        result = method(*arguments)
        if not isinstance(result, Generator):
            send(result)
            return
        reply = None
        with contextlib.suppress(StopIteration):
            while True:
                send(item := result.send(reply))
                reply = connection.recv() if isinstance(item, Question) else None
    except JobFailure as failure:
        send(failure)
    except KeyboardInterrupt as error:
        send(EnvironmentCrash(f"it raised KeyboardInterrupt{where_raised(error)}"))
    except Exception:
        send(JobFailure(f"a worker failed: {traceback.format_exc()}"))
