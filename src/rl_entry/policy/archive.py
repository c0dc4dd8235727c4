"""Open a model wherever SageMaker leaves one: as a folder, or as model.tar.gz."""

import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rl_entry.core.errors import BadInput, shortened
from rl_entry.core.files import is_stray

MAX_UNPACKED_BYTES = 32 * 2**30
MAX_MEMBERS = 10_000


@contextmanager
def opened(location: Path) -> Iterator[Path]:
    """A folder with the content, in scratch space if `location` is or holds an archive."""
    if not location.exists():
        raise BadInput(f"{location} does not exist")
    if location.is_dir():
        archives = sorted(path for path in location.glob("*.tar.gz") if not is_stray(path.name))
        if not archives or (location / "manifest.json").exists():
            yield location
            return
        named = [path for path in archives if path.name == "model.tar.gz"] or archives
        if len(named) > 1:
            raise BadInput(f"{location} holds several archives, and none is model.tar.gz")
        location = named[0]
    with tempfile.TemporaryDirectory(prefix="rl-entry-model-") as scratch:
        unpack(location, Path(scratch))
        yield _content(Path(scratch))


def _content(folder: Path) -> Path:
    """`tar czf model.tar.gz model` puts everything one folder down, maybe beside other files."""
    if (folder / "manifest.json").exists():
        return folder
    entries = [path for path in folder.iterdir() if not is_stray(path.name)]
    inner = [path for path in entries if (path / "manifest.json").exists()]
    if len(inner) != 1 or any(path.is_dir() for path in entries if path not in inner):
        inner = entries
    return inner[0] if len(inner) == 1 and inner[0].is_dir() else folder


def unpack(archive: Path, folder: Path) -> None:
    size = 0
    try:
        with tarfile.open(archive) as tar:
            for count, member in enumerate(tar, start=1):
                size += member.size
                if size > MAX_UNPACKED_BYTES or count > MAX_MEMBERS:
                    raise BadInput(
                        f"{archive} is beyond the limit of {MAX_UNPACKED_BYTES // 2**30} GiB "
                        f"or {MAX_MEMBERS:,} files"
                    )
                target = (folder / member.name).resolve()
                is_plain = member.isfile() or member.isdir()
                if not (is_plain and target.is_relative_to(folder.resolve())):
                    raise BadInput(
                        f"{archive}: {shortened(member.name)} is a link or lies outside the archive"
                    )
                if not is_stray(target.name) and (source := tar.extractfile(member)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with target.open("wb") as file:
                        shutil.copyfileobj(source, file)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise BadInput(f"{archive} is not a complete tar archive: {shortened(error)}") from None
