"""Write, verify and prune checkpoints: numbered folders, each with a manifest of checksums.

SageMaker copies them to S3 file by file, in no promised order, and may stop at any point. So a file
counts only if it matches its checksum. What the files hold is the matter of state_files.py.
"""

import contextlib
import hashlib
import json
import re
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.core.files import write_atomically, write_json

FORMAT = 2
MANIFEST = "manifest.json"
FEWEST_KEPT = 2  # a deletion reaches S3 at once, when the newest checkpoint may not have yet
SHARED = "shared"  # the folder of files that never change, which several checkpoints list
REPLAY = "replay"  # how the name of every file of a replay buffer begins
# SageMaker's sync agent marks a file with another beside it, whose name ends in one of these.
_UPLOADING, _UPLOADED = ".sagemaker-uploading", ".sagemaker-uploaded"
_NAME = re.compile(r"checkpoint-(\d+)")
_FRESH_START = "starts-at-"  # then a number: checkpoints below it are of a discarded job
_SHARED_NAME = re.compile(rf"\.\./{SHARED}/[0-9a-f]{{16}}-([\w.-]+)")


@dataclass(frozen=True)
class StoredFile:
    """One file of a checkpoint that is about to be written."""

    name: str
    content: Callable[[], bytes]  # made only when it is written, so that one is held at a time
    is_final: bool = False  # a file of this name will never hold anything else


def write_checkpoint(
    folder: Path, files: Iterable[StoredFile], shared: dict[str, tuple[str, str]] | None = None
) -> None:
    """Write the files, and then the manifest that makes them count.

    With `shared`, final files go to the shared folder, and only once. It maps the name of each that
    is already there to its path and checksum, and new ones are added to it.
    """
    checksums = {}
    for file in files:
        if shared is None or not file.is_final or file.name not in shared:
            content, path = file.content(), file.name
            checksum = hashlib.sha256(content).hexdigest()
            if shared is not None and file.is_final:
                path = f"../{SHARED}/{checksum[:16]}-{file.name}"
                shared[file.name] = path, checksum
            write_atomically(_place(folder, path), content)
        else:
            path, checksum = shared[file.name]
        checksums[path] = checksum
    write_json(folder / MANIFEST, {"format": FORMAT, "sha256": checksums})


def damage(folder: Path, *, own_files_only: bool = False) -> str | None:
    """Say what is wrong with a checkpoint, or return None if it is intact.

    `own_files_only` leaves out what a job can do without: the replay buffer, and the older part of
    the metric history, which checkpoints share.
    """
    return _damage(folder, ignores=_is_dispensable if own_files_only else lambda _: False)


def _damage(folder: Path, ignores: Callable[[str], bool]) -> str | None:
    """Describe the first fault in a checkpoint, apart from files whose paths it `ignores`."""
    try:
        listed = _listed(folder)
    except OSError as error:
        return f"{MANIFEST}: {error.strerror}"
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"{MANIFEST} cannot be read"
    for path, checksum in listed.items():
        if not ignores(path) and (fault := _fault(_place(folder, path), checksum)):
            return fault
    return None if listed else f"{MANIFEST} lists no file"


def intact_files(folder: Path) -> dict[str, Path]:
    """Find the files that match their checksums, by the names that they were stored under."""
    return {name: _place(folder, path) for name, (path, _) in _intact(folder).items()}


class Checkpoints:
    """The numbered checkpoints in one folder. It never deletes one that is damaged."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        marks = (re.fullmatch(rf"{_FRESH_START}(\d+)", path.name) for path in folder.glob("*"))
        self._first = max((int(mark[1]) for mark in marks if mark), default=1)
        current = [path for path in _numbered(folder) if _number(path) >= self._first]
        self.damaged = {path: why for path in current if (why := damage(path))}
        self.intact = [path for path in current if path not in self.damaged]
        # A lost file of replay costs only its rows, and never newer weights. Lost history is
        # accepted only if every checkpoint has lost some.
        usable = [path for path in current if not _damage(path, ignores=_is_replay)]
        usable = usable or [path for path in current if not damage(path, own_files_only=True)]
        self.newest = usable[-1] if usable else None
        listed = _intact(self.newest) if self.newest else {}
        self._shared = {
            name: (path, checksum)
            for name, (path, checksum) in listed.items()
            if _SHARED_NAME.fullmatch(path)
        }

    @property
    def notices(self) -> list[str]:
        """What the user should hear about damage that affects where the job continues."""
        notices = [
            f"{path.name} is damaged and is passed over: {why}."
            for path, why in self.damaged.items()
            if not self.newest or _number(path) > _number(self.newest)
        ]
        if self.newest in self.damaged:
            notices.append(
                f"{self.newest.name} lacks part of its replay buffer or metric history, and the "
                f"job goes on without that: {self.damaged[self.newest]}."
            )
        elif self.damaged and not self.newest:
            notices.append(
                f"WARNING: NO CHECKPOINT IN {self.folder} IS INTACT, so the job starts from the "
                "beginning. None of them is deleted."
            )
        return notices

    def save(self, files: Iterable[StoredFile], keep: int) -> Path:
        """Write the next checkpoint, and then delete intact ones beyond the newest `keep`."""
        number = max([self._first - 1, *map(_number, _numbered(self.folder))]) + 1
        folder, shared = self.folder / f"checkpoint-{number:06d}", dict(self._shared)
        try:
            write_checkpoint(folder, files, shared)
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            intact = f"; {self.newest} is intact" if self.newest else ""
            raise JobFailure(f"cannot write {folder}: {error.strerror}{intact}") from None
        self.intact.append(folder)
        self.newest, self._shared = folder, shared
        for old in self.intact[: -max(keep, FEWEST_KEPT)]:
            if not any(map(_is_uploading, old.glob("*"))):
                shutil.rmtree(old, ignore_errors=True)
                self.intact.remove(old)
        self._remove_unlisted()
        return folder

    def _remove_unlisted(self) -> None:
        """Delete the shared files that no checkpoint lists any more, with SageMaker's marks."""
        listed: set[str] = set()
        for folder in _numbered(self.folder):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError, BadInput):
                listed |= {Path(path).name for path in _listed(folder)}
        for file in (self.folder / SHARED).glob("*"):
            is_ours = _SHARED_NAME.fullmatch(f"../{SHARED}/{file.name}")
            owner = file.name.removesuffix(_UPLOADED).removesuffix(_UPLOADING)
            if is_ours and owner not in listed and not _is_uploading(file.with_name(owner)):
                file.unlink(missing_ok=True)


def set_aside(checkpoints: Path, outputs: Iterable[Path]) -> Path | None:
    """Move a job's checkpoints and outputs out of the way. Return where to, if there were any.

    They go into the checkpoints folder, since whatever leaves that folder is deleted from S3. The
    old checkpoints may still come back from there, so a mark says where the new ones start.
    """
    target = checkpoints / f"set-aside-{time.strftime('%Y%m%d-%H%M%S')}"
    while target.exists():
        target = target.with_name(f"{target.name}-again")
    if numbered := _numbered(checkpoints):
        write_atomically(checkpoints / f"{_FRESH_START}{_number(numbered[-1]) + 1:06d}", b"\n")
    moves = {path: target / path.name for path in (*numbered, *checkpoints.glob(SHARED))}
    moves |= {
        path: target / output.name / path.name for output in outputs for path in output.glob("*")
    }
    for source, destination in moves.items():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, destination)
    return target if moves else None


def _listed(folder: Path) -> Mapping[str, str]:
    """Read a checkpoint's manifest: the checksum of each file, by its path."""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format"] > FORMAT:
        raise BadInput(
            f"{folder} has format {manifest['format']}, and this release reads up to {FORMAT}. "
            "Use the release that wrote it, or --fresh"
        )
    return dict(manifest["sha256"].items())


def _intact(folder: Path) -> dict[str, tuple[str, str]]:
    """Return the path and checksum of each intact file, by the name that it was stored under."""
    return {
        _stored_name(path): (path, checksum)
        for path, checksum in _listed(folder).items()
        if not _fault(_place(folder, path), checksum)
    }


def _stored_name(path: str) -> str:
    """Take the folder and the checksum off a shared file's path."""
    return match[1] if (match := _SHARED_NAME.fullmatch(path)) else path


def _is_replay(path: str) -> bool:
    return _stored_name(path).startswith(REPLAY)


def _is_dispensable(path: str) -> bool:
    return _is_replay(path) or bool(_SHARED_NAME.fullmatch(path))


def _place(folder: Path, path: str) -> Path:
    """Locate a file that a checkpoint's manifest lists."""
    is_shared = _SHARED_NAME.fullmatch(path)
    return folder.parent / SHARED / Path(path).name if is_shared else folder / path


def _fault(file: Path, checksum: str) -> str | None:
    """Say why a file does not match its checksum, or return None if it does."""
    try:
        status = file.stat()
        digest = _digest(file, status.st_size, status.st_ctime_ns)
    except OSError as error:
        return f"{file.name}: {error.strerror}"
    return None if digest == checksum else f"{file.name} does not match its checksum"


@lru_cache(maxsize=4096)
def _digest(file: Path, _size: int, _changed_at: int) -> str:
    """Hash a file, once while it is unchanged: all checkpoints list the same gigabytes."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _is_uploading(file: Path) -> bool:
    """Whether SageMaker's sync agent has marked the file as begun, and not yet as done."""
    started, done = (file.with_name(file.name + mark) for mark in (_UPLOADING, _UPLOADED))
    return started.exists() and not done.exists()


def _numbered(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("*") if _NAME.fullmatch(path.name)), key=_number)


def _number(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])
