"""Find a preset's file by its name, among the user's and the shipped ones."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from rl_entry.core.errors import BadInput, did_you_mean, shortened

DEFAULT_PRESET = "mountaincarcontinuous-clippedppo"
_SUFFIXES = (".yaml", ".yml")

_PACKAGE = Path(__file__).parents[1]
# In a wheel the presets lie inside the package; in a checkout, at the top.
SHIPPED = (
    _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parents[1] / "presets"
)


def canonical(name: str) -> str:
    """A preset's name as it is compared: without case, punctuation, `preset` or a file ending."""
    stem = re.sub(r"\.(py|ya?ml)$", "", name.strip().lower())
    letters = re.sub(r"[\W_]", "", stem)
    return letters.removeprefix("preset").removesuffix("preset") or letters


def shipped() -> list[Path]:
    return _presets_in(SHIPPED)


def _presets_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.suffix.lower() in _SUFFIXES)


def find(name: str, folders: Sequence[Path], *, extended_by: Path | None = None) -> Path:
    """Find a preset's file. A path wins over a name, and the user's preset over a shipped one."""
    for base in (*folders, Path()):
        # os.path answers False, where Path raises, for a name too long to be a file's.
        is_file = os.path.isfile(base / name)  # noqa: PTH113
        if name.lower().endswith(_SUFFIXES) and is_file and (base / name).resolve() != extended_by:
            return (base / name).resolve()
    if "/" in name:
        raise BadInput(f"there is no preset file {shortened(name)} (it must end in .yaml or .yml)")
    known = []
    users_folders = (place for folder in folders for place in (folder, folder / "presets"))
    for folder in (*users_folders, SHIPPED):
        files = [path for path in _presets_in(folder) if path.resolve() != extended_by]
        matches = [path for path in files if canonical(path.name) == canonical(name)]
        if len(matches) > 1:
            raise BadInput(f"{' and '.join(map(str, matches))} both match; give the path of one")
        if matches:
            return matches[0].resolve()
        known += [path.stem for path in files]
    stem = re.sub(r"^preset[-_]|\.(py|ya?ml)$", "", name.lower())
    hint = did_you_mean(stem, known)
    raise BadInput(f"there is no preset {shortened(name)}.{hint} `rl-entry presets` lists them")
