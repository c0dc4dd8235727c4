"""Standard streams that show no secret, and whose reader may go away without ending the work."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from rl_entry.core.secrets import scrub


class _Guarded:
    """Stands in for a text stream. What cannot be written to it is dropped."""

    def __init__(self, stream: TextIO, scrubs: bool) -> None:
        self._stream, self._scrubs = stream, scrubs

    def write(self, text: str) -> int:
        with self._surviving():
            self._stream.write(scrub(text) if self._scrubs and isinstance(text, str) else text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        with self._surviving():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # The pipe or terminal is gone for good. Native code and new processes must not meet it.
            if error.errno in (errno.EPIPE, errno.EIO):
                with contextlib.suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                    os.dup2(nowhere.fileno(), self._stream.fileno())


def guard_streams(*, prints_result: bool = False) -> None:
    """Guard `sys.stdout` and `sys.stderr` for the rest of this process.

    With `prints_result`, standard output holds data such as JSON, whose text is left as it is.
    """
    for name, scrubs in (("stdout", not prints_result), ("stderr", True)):
        if (stream := getattr(sys, name)) and not isinstance(stream, _Guarded):
            setattr(sys, name, _Guarded(stream, scrubs))
