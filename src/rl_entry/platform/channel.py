"""Messages between two processes, over a socket that never blocks either of them for good."""

import pickle
import select
import socket
import struct
from collections.abc import Callable
from typing import Any

POLL_SECONDS = 0.05
PENDING: Any = object()  # in place of a message that has not come yet

_LENGTH = struct.Struct("!Q")


class Channel:
    """One end of the socket. A message is its length, and then its pickle."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self._socket = end
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(end, select.POLLIN)
        self._writable.register(end, select.POLLOUT)
        self._unfilled: memoryview
        self._expect(_LENGTH.size, is_length=True)

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: Any, while_full: Callable[[], None] = lambda: None) -> None:
        """Write a message. While nobody reads it, `while_full` may raise to give up."""
        content = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        unsent = memoryview(_LENGTH.pack(len(content)) + content)
        while unsent:
            try:
                unsent = unsent[self._socket.send(unsent) :]
            except BlockingIOError:
                if not self._writable.poll(1000 * POLL_SECONDS):
                    while_full()

    def receive(self, seconds: float | None = None) -> Any:
        """The next message, or PENDING after that many seconds in which nothing came.

        Half a message is kept for the next call. Raises EOFError once the other end is closed.
        """
        while True:
            wait = seconds
            if seconds is not None and self._is_amid_message:
                wait = max(seconds, POLL_SECONDS)
            if not self._readable.poll(None if wait is None else 1000 * wait):
                return PENDING
            try:
                count = self._socket.recv_into(self._unfilled)
            except ConnectionError:
                count = 0
            if not count:
                raise EOFError
            self._unfilled = self._unfilled[count:]
            if self._unfilled:
                continue
            if self._is_amid_message:
                content = self._buffer
                self._expect(_LENGTH.size, is_length=True)
                return pickle.loads(content)
            self._expect(_LENGTH.unpack(self._buffer)[0], is_length=False)

    def close(self) -> None:
        self._socket.close()

    def _expect(self, size: int, *, is_length: bool) -> None:
        self._buffer, self._is_amid_message = bytearray(size), not is_length
        self._unfilled = memoryview(self._buffer)
