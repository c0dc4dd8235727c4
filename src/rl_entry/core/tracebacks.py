"""Point at the user's line behind an exception."""

import importlib
import sysconfig
import traceback
from pathlib import Path

from rl_entry.core.errors import one_line
from rl_entry.core.secrets import scrub

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_OWN_FOLDER = str(Path(__file__).parents[1])
# Lines that tell a user nothing: ours, those of Python's importer, and those with no source.
_NEVER_SHOWN = (_OWN_FOLDER, importlib.__file__, "<frozen", "<string>")


def is_users(filename: str) -> bool:
    """Whether a source file is the user's: not Python's, an installed library's or ours."""
    return not filename.startswith((*_LIBRARY_FOLDERS, _OWN_FOLDER, "<"))


def where_raised(error: BaseException) -> str:
    """The deepest line in the user's own files, or failing that in a library's."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" at {error.filename}:{error.lineno}"
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(_NEVER_SHOWN)
    ]
    users_frames = [frame for frame in frames if is_users(frame.filename)]
    if not frames:
        return ""
    frame = (users_frames or frames)[-1]
    return f" at {frame.filename}:{frame.lineno}, in {frame.name}: `{frame.line}`"


def what_raised(error: BaseException) -> str:
    """An exception as one line: its type, its message, and the user's line behind it."""
    return one_line(f"{type(error).__name__}: {scrub(str(error))[:500]}{where_raised(error)}")
