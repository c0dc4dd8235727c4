"""Close every copy of an environment, though some fail, take long or hang."""

import threading
from collections import deque
from collections.abc import Iterable
from typing import Any

from rl_entry.core.notices import notice
from rl_entry.core.tracebacks import what_raised
from rl_entry.platform.user_code import USER_ERRORS

_IN_TURN_SECONDS = 0.5


def close_envs(envs: Iterable[Any]) -> None:
    """Close the copies in turn. A `close` that raises costs a notice.

    A worker has only so long to end, so the copies that are still waiting after half a second are
    each closed by a thread. One that fails there is tried again by the calling thread, since some
    resources belong to the thread that opened them.
    """
    waiting, failed_in_threads = deque(envs), list[Any]()
    threads: list[threading.Thread] = []

    def close_in_thread(env: Any) -> None:
        if _close(env):
            failed_in_threads.append(env)

    def start_threads() -> None:
        for env in _drained(waiting):
            threads.append(threading.Thread(target=close_in_thread, args=[env], daemon=True))
            threads[-1].start()

    timer = threading.Timer(_IN_TURN_SECONDS, start_threads)
    timer.start()
    failures = [_close(env) for env in _drained(waiting)]
    timer.cancel()
    timer.join()
    for thread in threads:
        thread.join()
    failures += [_close(env) for env in failed_in_threads]
    if failure := next(filter(None, failures), None):
        notice(f"the environment's close() raised {failure}")


def _close(env: Any) -> str | None:
    """Close one copy, and return what it raised, if anything."""
    try:
        getattr(env, "close", lambda: None)()
    except USER_ERRORS as error:
        return what_raised(error)
    return None


def _drained(queue: deque[Any]) -> Iterable[Any]:
    """Take items from a queue until it is empty. Another thread may be doing the same."""
    while True:
        try:
            yield queue.popleft()
        except IndexError:
            return
