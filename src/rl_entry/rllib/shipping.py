"""The code that goes to an existing Ray cluster: this package, and the user's folders."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from rl_entry.config.presets import shipped
from rl_entry.core.errors import BadInput
from rl_entry.platform.folders import scratch_folder

MAX_SHIPPED_BYTES = 100 * 2**20
MAX_SHIPPED_FILES = 20_000
_PACKAGE = Path(__file__).parents[1]
_NOT_CODE = ("__pycache__", "node_modules", "runs", "checkpoints")


def code_to_ship(code_folders: Sequence[Path]) -> Path:
    """One folder that holds it all, with earlier folders winning as they do on import."""
    target, size = scratch_folder() / "shipped", 0
    files = {name: file for folder in reversed(code_folders) for name, file in _files(folder)}
    files |= {_PACKAGE.name / name: file for name, file in _files(_PACKAGE)}
    files |= {Path(_PACKAGE.name, "presets", file.name): file for file in shipped()}
    for name, file in files.items():
        if (size := size + file.stat().st_size) > MAX_SHIPPED_BYTES:
            raise _too_much(file.parent)
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target / name)
    return target


def _files(folder: Path) -> Iterator[tuple[Path, Path]]:
    count = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _is_code(Path(parent, name))]
        for file in (Path(parent, name) for name in names if not name.startswith(".")):
            if (count := count + 1) > MAX_SHIPPED_FILES:
                raise _too_much(folder)
            if file.is_file():
                yield file.relative_to(folder), file


def _is_code(folder: Path) -> bool:
    is_hidden, is_venv = folder.name.startswith("."), (folder / "pyvenv.cfg").exists()
    return not (is_hidden or is_venv or folder.name in _NOT_CODE)


def _too_much(folder: Path) -> BadInput:
    return BadInput(
        f"the code for the cluster passes the limit of {MAX_SHIPPED_BYTES // 2**20} MiB or "
        f"{MAX_SHIPPED_FILES:,} files in {folder}. Start the job from a folder that holds only code"
    )
