"""The inside of a worker: set up the process, answer the job's calls, and end as a program does."""

import atexit
import contextlib
import faulthandler
import gc
import io
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rl_entry.core.errors import EnvironmentCrash, JobFailure
from rl_entry.core.notices import notices_sent_to
from rl_entry.core.streams import guard_streams
from rl_entry.core.tracebacks import where_raised
from rl_entry.platform import stopping
from rl_entry.platform.channel import Channel
from rl_entry.platform.code_snapshot import ProcessContext
from rl_entry.platform.processes import flush_open_files
from rl_entry.platform.user_code import Expired, raise_expired

ABANDON, SHOW_STACK = signal.SIGUSR2, signal.SIGUSR1
THREAD_SECONDS = 0.7  # that the user's threads get to end, once the worker is done


class Question:
    """What a method yields to get a value from the job."""

    def __init__(self, *content: Any) -> None:
        self.content = content


class Progress:
    """What a method yields to show that it is at work. The time limit then starts again."""


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Abandoned:
    """The answer to ABANDON."""

    place: str  # the line that the worker was waiting in


def serve(channel_descriptor: int, stdout: int, stderr: int) -> None:
    """Make the object that the job sends, call its methods until told to end, and close it."""
    _detach(stdout, stderr)
    os.set_inheritable(channel_descriptor, False)
    channel, guest = Channel(socket.socket(fileno=channel_descriptor)), None
    atexit.register(flush_open_files)  # registered first, so it runs after the user's hooks

    def send(message: object) -> None:
        with contextlib.suppress(OSError):  # the job has closed its end
            channel.send(message)

    with notices_sent_to(lambda text: send(Notice(text))):
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [ABANDON])
            context: ProcessContext
            context, pickled_maker = channel.receive()
            with _failures_sent(send):  # after one, the calls that are queued behind it are dropped
                while call := _next_call(channel):
                    if guest is None:
                        context.adopt()
                        guest = pickle.loads(pickled_maker)()
                    _answer(getattr(guest, call[0]), call[1], channel)
        except Expired as expired:
            send(Abandoned(where_raised(expired) or " in rl-entry"))
        except (EOFError, ConnectionError):
            pass
        finally:
            signal.signal(ABANDON, signal.SIG_IGN)
            getattr(guest, "close", lambda: None)()
            guest = None
            _prepare_to_exit()


def _detach(stdout: int, stderr: int) -> None:
    """Take a session, signals and output streams of this process's own."""
    for number in stopping.SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, [ABANDON])  # until `serve` can answer it
    signal.signal(ABANDON, raise_expired)
    os.setsid()  # so that the simulators which it starts can be ended with it
    for descriptor, pipe, stream in ((1, stdout, "stdout"), (2, stderr, "stderr")):
        os.dup2(pipe, descriptor)
        os.close(pipe)
        raw = io.FileIO(descriptor, "w", closefd=False)
        setattr(sys, stream, io.TextIOWrapper(raw, errors="backslashreplace", write_through=True))
    guard_streams()
    faulthandler.register(SHOW_STACK, 2, all_threads=False)


def _next_call(channel: Channel) -> Any:
    """A method's name and arguments, or None once the job has no more."""
    with contextlib.suppress(EOFError):
        return channel.receive()


def _answer(method: Callable[..., Any], arguments: Sequence[Any], channel: Channel) -> None:
    result = method(*arguments)
    if not isinstance(result, Generator):
        channel.send(result)
        return
    reply = None
    with contextlib.suppress(StopIteration):
        while True:
            channel.send(item := result.send(reply))
            reply = channel.receive() if isinstance(item, Question) else None


@contextlib.contextmanager
def _failures_sent(send: Callable[[object], None]) -> Iterator[None]:
    try:
        yield
    except JobFailure as failure:
        send(failure)
    except KeyboardInterrupt as error:
        send(EnvironmentCrash(f"it raised KeyboardInterrupt{where_raised(error)}"))
    except Exception:
        send(JobFailure(f"a worker failed: {traceback.format_exc()}"))


def _prepare_to_exit() -> None:
    """Python waits for every thread before it runs `atexit`, and a simulator's may never end.

    So a watchdog runs the hooks and ends the process if the interpreter does not get that far.
    """
    flush_open_files()  # before the collector, which may close a file ahead of its buffer
    gc.collect()
    has_reached_hooks = threading.Event()
    atexit.register(has_reached_hooks.set)

    def end_without_the_threads() -> None:
        time.sleep(THREAD_SECONDS)
        if not has_reached_hooks.is_set():
            atexit._run_exitfuncs()
            os._exit(0)

    threading.Thread(target=end_without_the_threads, daemon=True).start()
