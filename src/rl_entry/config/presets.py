"""Find presets, read their YAML and follow `extends`."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rl_entry.config import paths
from rl_entry.config.algorithms import DEFAULT_ALGORITHM
from rl_entry.config.yaml_files import read_yaml
from rl_entry.core.errors import BadInput, did_you_mean, shortened

DEFAULT_PRESET = "mountaincarcontinuous-clippedppo"
MAX_EXTENDS = 20
_SUFFIXES = (".yaml", ".yml")

_PACKAGE = Path(__file__).parents[1]
# In a wheel the presets lie inside the package; in a checkout, at the top.
SHIPPED = (
    _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parents[1] / "presets"
)


@dataclass(frozen=True)
class Preset:
    name: str
    settings: dict[str, Any]
    aliases: dict[str, Any]
    links: dict[str, Any]
    is_shipped: bool = field(default=False, compare=False)

    def leaves(self) -> Iterator[tuple[str, Any]]:
        """Each of its settings by its dotted path, with the value as it was written."""
        for key, value in self.settings.items():
            for path, item in paths.leaves(key.removeprefix("rl."), value):
                # A section whose lines are all commented out reads as null.
                if item is not None or path in paths.OPEN_SECTIONS or not paths.is_section(path):
                    yield path, item

    @cached_property
    def algorithm(self) -> str | None:
        """The algorithm that it names, if that is a valid one."""
        with contextlib.suppress(BadInput, KeyError):
            written = dict(self.leaves())["algorithm.name"]
            return str(paths.coerce(DEFAULT_ALGORITHM, "algorithm.name", written))
        return None

    @property
    def is_base(self) -> bool:
        """Whether it is an algorithm's shipped preset for any environment."""
        return self.is_shipped and self.name == (self.algorithm or "").lower()


def paths_set_by(chain: Sequence[Preset]) -> set[str]:
    """The settings that any of these presets sets."""
    return {path for preset in chain for path, _ in preset.leaves()}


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


def load(name: str, folders: Sequence[Path] = ()) -> list[Preset]:
    """The named preset and those it extends, the most basic first."""
    files = [find(name, folders)]
    chain: list[Preset] = []
    while True:
        path = files[-1]
        try:
            content = _read(path)
            parent = content.pop("extends", None)
            aliases, links = _mapping(content, "aliases"), _mapping(content, "links")
            is_shipped = path.parent == SHIPPED.resolve()
            chain.insert(0, Preset(path.stem, content, aliases, links, is_shipped))
            if parent is None:
                return chain
            files.append(_parent(path, parent, folders))
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        if files[-1] in files[:-1]:
            raise BadInput(f"`extends` forms a cycle: {' -> '.join(file.stem for file in files)}")
        if len(files) > MAX_EXTENDS:
            raise BadInput(f"`extends` is deeper than the limit of {MAX_EXTENDS} presets")


def _parent(path: Path, name: object, folders: Sequence[Path]) -> Path:
    if not isinstance(name, str):
        raise BadInput("`extends` must be the name of one preset")
    if path.parent == SHIPPED.resolve():
        # A stray ppo.yaml in the user's folder must not change what a shipped preset means.
        return find(name, [SHIPPED])
    try:
        # A user's ppo.yaml may extend the shipped preset of the same name.
        return find(name, [path.parent, *folders], extended_by=path)
    except BadInput:
        return find(name, [path.parent, *folders])


def _mapping(content: dict[str, Any], key: str) -> dict[str, Any]:
    value = content.pop(key, None) or {}
    if not isinstance(value, dict):
        raise BadInput(f"`{key}` must be a mapping")
    return value


def _read(path: Path) -> dict[str, Any]:
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise BadInput("must hold a mapping of settings, such as `extends: ppo`")
    return content
