"""Open a model wherever SageMaker leaves one: as a folder, or as model.tar.gz."""

import gzip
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
    """Give the folder that holds the files at `location`.

    If `location` is an archive, or a folder with an archive in place of a model, that is unpacked
    into scratch space, which is removed afterwards.
    """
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
        yield _model_folder(Path(scratch))


def _model_folder(folder: Path) -> Path:
    """Find the model in an unpacked archive.

    It is at the top, or one folder down as `tar czf model.tar.gz model` leaves it, perhaps beside
    loose files such as a README.
    """
    if (folder / "manifest.json").exists():
        return folder
    entries = [path for path in folder.iterdir() if not is_stray(path.name)]
    inner = [path for path in entries if (path / "manifest.json").exists()]
    if len(inner) != 1 or any(path.is_dir() for path in entries if path not in inner):
        inner = entries
    return inner[0] if len(inner) == 1 and inner[0].is_dir() else folder


def unpack(archive: Path, folder: Path) -> None:
    """Write the files of a tar archive into `folder`, leaving out those of file managers.

    Raises BadInput if it is damaged or too large, or holds a link or a path outside itself.
    """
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
                path = Path(member.name)
                # Debian 12's Python, in the image, is too old for tarfile's own filters.
                if (
                    path.is_absolute()
                    or ".." in path.parts
                    or not (member.isfile() or member.isdir())
                ):
                    name = shortened(member.name)
                    raise BadInput(f"{archive}: {name} is a link or lies outside the archive")
                if not is_stray(path.name) and (content := tar.extractfile(member)):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    with content, (folder / path).open("wb") as file:
                        shutil.copyfileobj(content, file)
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BadInput(f"{archive} is not a complete tar archive: {shortened(error)}") from None
    except OSError as error:
        raise BadInput(f"cannot unpack {archive}: {shortened(error.strerror or error)}") from None
