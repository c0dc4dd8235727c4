"""Read a preset's YAML, and follow its `extends`."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from rl_entry.config import paths
from rl_entry.config.algorithms import DEFAULT_ALGORITHM
from rl_entry.config.preset_files import SHIPPED, find
from rl_entry.config.yaml_files import read_yaml
from rl_entry.core.errors import BadInput

MAX_EXTENDS = 20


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
