"""The code that goes to an existing Ray cluster: this package, and the user's folders."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from rl_entry.config.preset_files import shipped
from rl_entry.platform.code_files import code_files
from rl_entry.platform.folders import scratch_folder

MAX_MIB = 100
_PACKAGE = Path(__file__).parents[1]


def code_to_ship(code_folders: Sequence[Path]) -> Path:
    """One folder that holds it all, with earlier folders winning as they do on import."""
    target, remedy = scratch_folder() / "shipped", "Start the job from a folder of code alone"
    places = [(folder, target) for folder in reversed(code_folders)]
    files = {
        place / name: folder / name
        for folder, place in [*places, (_PACKAGE, target / _PACKAGE.name)]
        for name in code_files(folder, MAX_MIB, _is_data, remedy)
    }
    files |= {target / _PACKAGE.name / "presets" / file.name: file for file in shipped()}
    for copy, file in files.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return target


def _is_data(folder: Path) -> bool:
    is_named_so = folder.name in ("node_modules", "runs", "checkpoints")
    return folder.is_symlink() or (is_named_so and not (folder / "__init__.py").exists())
