"""Which of the user's files count as code, for sending to another machine."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from rl_entry.core.errors import BadInput

MAX_FILES = 20_000


def code_files(
    folder: Path, max_mib: int, is_skipped: Callable[[Path], bool], remedy: str
) -> Iterator[Path]:
    """Yield the files to send, relative to `folder`. Too many or too large ones are refused.

    Hidden files stay behind, as they often hold secrets. So do virtual environments, caches, and
    the folders that `is_skipped` picks. `remedy` ends the refusal.
    """
    count = size = 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        below = (Path(parent, name) for name in folders)
        folders[:] = [path.name for path in below if _is_code(path) and not is_skipped(path)]
        for file in filter(Path.is_file, (Path(parent, name) for name in names if name[0] != ".")):
            count, size = count + 1, size + file.stat().st_size
            if size > max_mib * 2**20 or count > MAX_FILES:
                limit = f"{max_mib} MiB or {MAX_FILES:,} files"
                raise BadInput(f"the code in {folder} passes the limit of {limit}. {remedy}")
            yield file.relative_to(folder)


def _is_code(folder: Path) -> bool:
    """Whether to enter a folder: not if it is hidden, generated, or a link to a parent."""
    is_loop = folder.parent.resolve().is_relative_to(folder.resolve())
    is_generated = folder.name == "__pycache__" or (folder / "pyvenv.cfg").exists()
    return not (is_loop or is_generated or folder.name[0] == ".")
