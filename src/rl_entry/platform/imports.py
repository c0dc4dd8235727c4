"""Import large libraries safely and sooner."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from rl_entry.platform import stopping


@contextmanager
def heavy_imports() -> Iterator[None]:
    """A half-imported library cannot be used again, so a stop waits for them.

    They make a million objects that all stay, and collecting among those only costs time.
    """
    with stopping.deferred():
        gc.disable()
        try:
            yield
        finally:
            gc.freeze()
            gc.enable()
