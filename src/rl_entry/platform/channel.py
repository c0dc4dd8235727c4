"""Messages between two processes, over a socket that never blocks either of them for good."""

import io
import itertools
import pickle
import select
import socket
import struct
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

POLL_SECONDS = 0.05
PENDING: Any = object()  # in place of a message that has not come yet

_LENGTH = struct.Struct("!Q")
# Many messages go in one write, so that the reader is woken once. The kernel may allow fewer bytes.
_MESSAGES_AT_ONCE, _SOCKET_BYTES = 64, 2**22


class Channel:
    """One end of the socket. A message is its length, and then its pickle."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._socket = end
        self._readable, self._writable = select.poll(), select.poll()
        self._readable.register(end, select.POLLIN)
        self._writable.register(end, select.POLLOUT)
        self._outbox: deque[memoryview] = deque()
        self._unfilled: memoryview
        self._expect(_LENGTH.size, is_length=True)

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def unsent(self) -> int:
        """The messages that have not been written in full."""
        return len(self._outbox)

    def send(self, message: Any, while_full: Callable[[], None] = lambda: None) -> None:
        """Write a message. While nobody reads it, `while_full` may raise to give up."""
        self.post(message)
        self.flush(0, while_full)

    def post(self, *messages: Any) -> None:
        """Write what the socket takes of the messages now, and keep the rest for `feed`."""
        self._outbox.extend([_packed(message) for message in messages])
        self.feed()

    def feed(self) -> None:
        """Write as much of the posted messages as goes without waiting."""
        outbox = self._outbox
        try:
            while outbox:
                written = self._socket.sendmsg(itertools.islice(outbox, _MESSAGES_AT_ONCE))
                while outbox and written >= len(outbox[0]):
                    written -= len(outbox.popleft())
                if written:
                    outbox[0] = outbox[0][written:]
        except BlockingIOError:
            pass
        except BaseException:  # nobody reads them, or it is unknown how much was written
            self._outbox.clear()
            raise

    def flush(self, keep: float, while_full: Callable[[], None]) -> None:
        """Write until at most `keep` messages are unsent."""
        try:
            while self.unsent > keep:
                if not self._writable.poll(1000 * POLL_SECONDS):
                    while_full()
                self.feed()
        except BaseException:
            self._outbox.clear()
            raise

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


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Send a plain array as its shape, type and bytes. NumPy's own way takes twice as long."""
        if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.flags.c_contiguous:
            return np.ndarray, (value.shape, value.dtype.str, pickle.PickleBuffer(value.data))
        return NotImplemented


def _packed(message: Any) -> memoryview:
    """The message's length and its pickle."""
    file = io.BytesIO()
    file.seek(_LENGTH.size)
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(message)
    packed = file.getbuffer()
    _LENGTH.pack_into(packed, 0, len(packed) - _LENGTH.size)
    return packed
