"""Tell the user something in passing, from any depth of the code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rl_entry.core.errors import one_line


def print_notice(text: str) -> None:
    print(one_line(f"notice: {text}"), flush=True)


_listeners: list[Callable[[str], None]] = [print_notice]


def notice(text: str) -> None:
    """Give a notice to the running job's callbacks, or print it if no job is listening."""
    _listeners[-1](text)


@contextmanager
def notices_sent_to(listener: Callable[[str], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()
