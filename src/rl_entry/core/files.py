"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import os
from pathlib import Path
from typing import Any

_STRAYS = ("__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir")


def is_stray(name: str) -> bool:
    """Whether a file is one that file managers and editors leave, such as `.DS_Store`."""
    return name in _STRAYS or (name.startswith(".") and name not in (".", ".."))


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.sagemaker-ignore")  # not for the sync agent
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")
