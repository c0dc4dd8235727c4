"""Import large libraries safely and sooner."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rl_entry.platform import stopping


@contextmanager
def heavy_imports() -> Iterator[None]:
    """A block that imports torch, Ray or the like.

    A stop waits for its end, because a half-imported library cannot be used again. The garbage
    collector waits too, and ignores the million objects that they make from then on.
    """
    modules_before = len(sys.modules)
    with stopping.deferred():
        gc.disable()
        try:
            yield
        finally:
            # Freezing takes in every object that is alive, and a cycle among those is never freed.
            if len(sys.modules) > modules_before:
                gc.freeze()
            gc.enable()
