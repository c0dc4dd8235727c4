"""The job's handle on a worker: a clean process in which the user's code runs.

There that code may seed global generators, change directory, take signals, print, hang or exit.
The job sees an answer or a fault, and whole lines of output. No exchange waits without a deadline.
"""

import contextlib
import os
import pickle
import secrets
import select
import signal
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from rl_entry.core.errors import EnvironmentCrash, Hung, JobFailure
from rl_entry.core.notices import notice
from rl_entry.platform import stopping
from rl_entry.platform.channel import PENDING, POLL_SECONDS, Channel
from rl_entry.platform.code_snapshot import ProcessContext
from rl_entry.platform.fork_server import CleanProcess
from rl_entry.platform.processes import kill_marked, relay
from rl_entry.platform.worker_process import (
    ABANDON,
    SHOW_STACK,
    Abandoned,
    Notice,
    Progress,
    Question,
)

__all__ = ["PENDING", "POLL_SECONDS", "Progress", "Question", "Worker", "close_all", "wait_for_any"]

CLOSING_SECONDS = 10.0
HURRIED_CLOSING_SECONDS = 1.5  # after a fault, a stop, or a close() that hung

_close_has_hung = False


class Worker:
    """Calls the methods of an object that `make` makes in the process, and ends with its `close`.

    A method that is a generator answers once for each item. Like a generator's caller, the job can
    `reply` to an item that is a `Question`.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        context = ProcessContext.of_this_process()
        self._mark = f"RL_ENTRY_WORKER_{secrets.token_hex(8)}"  # on all that it starts
        context = replace(context, variables={**context.variables, self._mark: ""})
        self._introduction: object = context, context.code.dumps(make)
        our_end, their_end = socket.socketpair()
        (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
        self._relays = [relay(stdout, "stdout"), relay(stderr, "stderr")]
        try:
            self._process = CleanProcess([their_end.fileno(), their_stdout, their_stderr])
        finally:
            their_end.close()
            os.close(their_stdout)
            os.close(their_stderr)
        self._channel = Channel(our_end)
        self.answers_owed: float = 0
        self.is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        close_all([self])

    @property
    def pid(self) -> int:
        return self._process.pid

    def fileno(self) -> int:
        return self._channel.fileno()

    def call(self, method: str, *arguments: Any, limit: float, doing: str) -> Any:
        """Call a method, and wait for its one answer."""
        self.send(method, *arguments, limit=limit, doing=doing)
        return self.wait()

    def send(
        self, method: str, *arguments: Any, limit: float, doing: str, answers: int = 1
    ) -> None:
        """Begin a call. Each answer may take `limit` seconds, and `doing` names the work."""
        self.answers_owed = 0
        self.expect(limit=limit, doing=doing)
        self.post(method, [arguments])
        self.hand_over()
        self.answers_owed = answers

    def post(self, method: str, calls: Sequence[tuple[Any, ...]]) -> None:
        """Queue calls with these arguments, behind any that the worker is busy with.

        Each has one answer. This never waits.
        """
        messages: list[object] = [(method, arguments) for arguments in calls]
        if messages and self._introduction:
            messages.insert(0, self._introduction)
            self._introduction = None
        self.answers_owed += len(calls)
        with contextlib.suppress(OSError):  # `poll` tells of its death
            self._channel.post(*messages)

    def expect(self, *, limit: float, doing: str) -> None:
        """From now, each answer may take `limit` seconds. `doing` names the work."""
        self._limit, self._doing = limit, doing
        self.extend_deadline()

    def hand_over(self) -> None:
        """Wait until the worker has the whole of the oldest call that it has not answered."""
        if self.answers_owed and not self.is_closed:
            with contextlib.suppress(OSError):
                self._channel.flush(self.answers_owed - 1, self._give_up_if_hopeless)

    def reply(self, message: Any) -> None:
        """Send a message. If the worker is dead or stuck, the next `poll` says so."""
        with contextlib.suppress(OSError):
            self._channel.send(message, self._give_up_if_hopeless)

    def poll(self, seconds: float = POLL_SECONDS) -> Any:
        """The next answer, or PENDING. After a fault, which it raises, the worker is closed."""
        try:
            answer = self._next_answer(seconds)
            if isinstance(answer, JobFailure):
                self.answers_owed = 0
                raise answer
        except JobFailure:
            close_all([self], HURRIED_CLOSING_SECONDS)
            raise
        if answer is not PENDING and not isinstance(answer, Question):
            self.answers_owed -= not isinstance(answer, Progress)
            self.extend_deadline()
        return answer

    def wait(self) -> Any:
        """The next answer."""
        while (answer := self.poll()) is PENDING:
            pass
        return answer

    def extend_deadline(self) -> None:
        self._deadline = time.monotonic() + self._limit

    def ask_to_stop(self) -> None:
        """Send SIGTERM, for an object that listens for it."""
        self._process.send_signal(signal.SIGTERM)

    def _give_up_if_hopeless(self) -> None:
        if self._process.exit_code is not None or time.monotonic() > self._deadline:
            raise TimeoutError

    def _receive(self, seconds: float) -> Any:
        """The next message that is no notice, or PENDING."""
        try:
            while isinstance(message := self._channel.receive(seconds), Notice):
                notice(message.text)
        except EOFError:
            time.sleep(0.002)  # its exit code is on its way
            return PENDING
        return message

    def _next_answer(self, seconds: float) -> Any:
        if (answer := self._receive(seconds)) is not PENDING:
            return answer
        # The channel cannot tell: a simulator that the worker forked may hold its other end.
        if (exit_code := self._process.exit_code) is not None:
            if (answer := self._receive(0)) is not PENDING:
                return answer
            raise EnvironmentCrash(_cause_of_death(exit_code))
        if time.monotonic() > self._deadline:
            place = self._where_it_waits()
            raise Hung(f"{self._doing} took longer than {self._limit:g} s. It was waiting{place}")
        return PENDING

    def _where_it_waits(self) -> str:
        self._process.send_signal(ABANDON)
        self.answers_owed = 0
        if isinstance(answer := self._receive(HURRIED_CLOSING_SECONDS), Abandoned):
            return answer.place
        self._process.send_signal(SHOW_STACK)
        return " in native code; the log shows where"

    def _ask_to_close(self) -> None:
        self._deadline = time.monotonic()
        if self._introduction:  # it has run nothing
            self._process.send_signal(signal.SIGKILL)
        elif self.answers_owed:
            self._process.send_signal(ABANDON)
        else:
            self.reply(None)

    def _has_closed(self) -> bool:
        """Whether it has exited. Meanwhile its notices are heard, and its answers dropped."""
        has_exited = self._process.exit_code is not None
        # ABANDON may have cut a message short, and what follows it is then no pickle.
        with contextlib.suppress(pickle.UnpicklingError, MemoryError, OverflowError):
            while self._receive(0) is not PENDING:
                pass
        return has_exited

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)  # and the simulators that it started
        self._process.send_signal(signal.SIGKILL)
        deadline = time.monotonic() + CLOSING_SECONDS
        while self._process.exit_code is None and time.monotonic() < deadline:
            time.sleep(0.002)
        if self._process.exit_code:  # it could not close them, and they may hold a licence
            kill_marked(self._mark)
        self._channel.close()
        for thread in self._relays:
            thread.join(0.5)


def wait_for_any(workers: Iterable[Worker], while_feeding: Iterable[Worker] = ()) -> list[Worker]:
    """Return those that have something to say, or else all of them after POLL_SECONDS.

    Meanwhile the calls that were posted to the workers in `while_feeding` go out.
    """
    awaited = {worker.fileno(): worker for worker in workers}
    fed = {w.fileno(): w for w in while_feeding if w._channel.unsent and not w.is_closed}
    waiting = select.poll()
    for descriptor in awaited | fed:
        events = select.POLLIN * (descriptor in awaited) | select.POLLOUT * (descriptor in fed)
        waiting.register(descriptor, events)
    ready = dict(waiting.poll(1000 * POLL_SECONDS))
    for descriptor in fed.keys() & ready:
        with contextlib.suppress(OSError):
            fed[descriptor]._channel.feed()
    return [worker for descriptor, worker in awaited.items() if descriptor in ready or not ready]


def close_all(workers: Sequence[Worker], seconds: float | None = None) -> None:
    """Give the workers that long to close and exit, side by side, and then kill what is left.

    By default that is less if one of them is busy, as it may be stuck.
    """
    global _close_has_hung
    workers = [worker for worker in workers if not worker.is_closed]
    if _close_has_hung or (seconds is None and any(worker.answers_owed for worker in workers)):
        seconds = HURRIED_CLOSING_SECONDS
    seconds = seconds or CLOSING_SECONDS
    started, closing = time.monotonic(), workers
    try:
        for worker in workers:
            worker.is_closed = True
            worker._ask_to_close()
        while closing := [worker for worker in closing if not worker._has_closed()]:
            limit = min(seconds, HURRIED_CLOSING_SECONDS) if stopping.requested() else seconds
            if time.monotonic() - started > limit:
                if limit > HURRIED_CLOSING_SECONDS:
                    _close_has_hung = True
                    notice(f"the environment's close() was cut off after {limit:g} s.")
                break
            time.sleep(0.002)
    finally:
        for worker in workers:
            worker._kill()


def _cause_of_death(exit_code: int) -> str:
    if exit_code >= 0:
        return f"it ended its process, with status {exit_code}"
    why = "memory may have run out" if -exit_code == signal.SIGKILL else "it may have crashed"
    return f"its process was ended by {signal.Signals(-exit_code).name}: {why}"
