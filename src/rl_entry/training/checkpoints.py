"""Folders that count only when their own manifest of checksums holds.

SageMaker copies them to S3 file by file, in no promised order, and may stop at any point.
"""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.core.files import write_atomically, write_json

FORMAT = 1
MANIFEST = "manifest.json"
FEWEST_KEPT = 2  # deleting reaches S3 at once, and the newest may not have yet
_NAME = re.compile(r"checkpoint-(\d+)")


def write_checkpoint(folder: Path, files: Iterable[tuple[str, bytes]]) -> None:
    checksums = {}
    for name, content in files:
        write_atomically(folder / name, content)
        checksums[name] = hashlib.sha256(content).hexdigest()
    write_json(folder / MANIFEST, {"format": FORMAT, "sha256": checksums})


def damage(folder: Path) -> str | None:
    """What is wrong with a checkpoint, or None if it is whole."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise BadInput(
                f"{folder} has format {manifest['format']}, and this release reads up to {FORMAT}. "
                "Use the release that wrote it, or --fresh"
            )
        for name, checksum in manifest["sha256"].items():
            with (folder / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                    return f"{name} does not match its checksum"
    except OSError as error:
        return f"{Path(error.filename or '').name}: {error.strerror}"
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"{MANIFEST} cannot be read"
    return None if manifest["sha256"] else f"{MANIFEST} lists no file"


class Checkpoints:
    """The numbered checkpoints in one folder. It never deletes one that is not whole."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged = {path: why for path in self._numbered() if (why := damage(path))}
        self.whole = [path for path in self._numbered() if path not in self.damaged]

    @property
    def newest(self) -> Path | None:
        return self.whole[-1] if self.whole else None

    @property
    def notices(self) -> list[str]:
        newer = [p for p in self.damaged if not self.newest or _number(p) > _number(self.newest)]
        notices = [f"{p.name} is not whole and is passed over: {self.damaged[p]}." for p in newer]
        if self.damaged and not self.whole:
            notices.append(
                f"WARNING: NO CHECKPOINT IN {self.folder} IS WHOLE, so the job starts from the "
                "beginning. None of them is deleted."
            )
        return notices

    def save(self, files: Iterable[tuple[str, bytes]], keep: int) -> None:
        number = max(map(_number, self._numbered()), default=0) + 1
        folder = self.folder / f"checkpoint-{number:06d}"
        try:
            write_checkpoint(folder, files)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            intact = f"; {self.newest} is intact" if self.newest else ""
            raise JobFailure(f"cannot write {folder}: {error.strerror}{intact}") from None
        self.whole.append(folder)
        while len(self.whole) > max(keep, FEWEST_KEPT):
            shutil.rmtree(self.whole.pop(0), ignore_errors=True)

    def _numbered(self) -> list[Path]:
        return sorted((p for p in self.folder.glob("*") if _NAME.fullmatch(p.name)), key=_number)


def set_aside(checkpoints: Path, outputs: Iterable[Path]) -> Path | None:
    """Into the checkpoints folder, since whatever leaves that folder is deleted from S3."""
    target = checkpoints / f"set-aside-{time.strftime('%Y%m%d-%H%M%S')}"
    moves = {path: target / path.name for path in checkpoints.glob("checkpoint-*")}
    moves |= {path: target / f.name / path.name for f in outputs for path in f.glob("*")}
    for source, destination in moves.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, destination)
    return target if moves else None


def _number(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])
