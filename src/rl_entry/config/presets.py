"""Find presets, read their YAML and follow `extends`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rl_entry.config.decoding import decode, read_limited, unique_keys, within_limits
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


def canonical(name: str) -> str:
    """Case, punctuation, the word `preset` and a file ending do not tell presets apart."""
    stem = re.sub(r"\.(py|ya?ml)$", "", name.strip().lower())
    letters = re.sub(r"[\W_]", "", stem)
    return letters.removeprefix("preset").removesuffix("preset") or letters


def shipped() -> list[Path]:
    return _presets_in(SHIPPED)


def _presets_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.suffix.lower() in _SUFFIXES)


def find(name: str, folders: Sequence[Path], *, extended_by: Path | None = None) -> Path:
    """A path wins over a name, and the user's own preset over a shipped one."""
    for base in (*folders, Path()):
        # os.path answers False, where Path raises, for a name too long to be a file's.
        is_file = os.path.isfile(base / name)  # noqa: PTH113
        if name.lower().endswith(_SUFFIXES) and is_file and (base / name).resolve() != extended_by:
            return (base / name).resolve()
    if "/" in name:
        raise BadInput(f"there is no preset file {shortened(name)} (it must end in .yaml or .yml)")
    known = []
    for folder in (*(f / sub for f in folders for sub in ("", "presets")), SHIPPED):
        files = [path for path in _presets_in(folder) if path.resolve() != extended_by]
        matches = [path for path in files if canonical(path.name) == canonical(name)]
        if len(matches) > 1:
            raise BadInput(f"{' and '.join(map(str, matches))} both match; give the path of one")
        if matches:
            return matches[0].resolve()
        known += [path.stem for path in files]
    hint = did_you_mean(name.lower().removeprefix("preset-"), known)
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
            chain.insert(0, Preset(path.stem, content, aliases, links))
            if parent is None:
                return chain
            files.append(_parent(path, parent, folders))
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None
        if files[-1] in files[:-1]:
            raise BadInput(f"`extends` forms a cycle: {' -> '.join(f.stem for f in files)}")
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
    try:
        content = within_limits(yaml.load(read_limited(path), _Loader))
    except RecursionError:
        raise BadInput("it is nested deeper than the limit") from None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split()).replace('in "<byte string>",', "at")
        raise BadInput(f"not valid YAML: {cause}") from None
    if not isinstance(content, dict):
        raise BadInput("must hold a mapping of settings, such as `extends: ppo`")
    return content


class _Loader(yaml.SafeLoader):
    """Reads bare words as hyperparameters are read. YAML 1.1 would make 1e-4 text and 010 eight."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and node.style is None and node.tag in _GUESSED_TAGS:
            return decode(_YAML_WORDS.get(node.value.lower(), str(node.value)))
        return super().construct_object(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        merged = [value for key, value in node.value if key.tag.endswith(":merge")]
        own = [(key, value) for key, value in node.value if not key.tag.endswith(":merge")]
        if any(not isinstance(key, yaml.ScalarNode) for key, _ in own):
            raise BadInput(f"line {node.start_mark.line + 1}: a key must be plain text")
        mapping: dict[str, Any] = {}
        for value in merged:
            bases = self.construct_object(value, deep=True)
            for base in reversed(bases) if isinstance(bases, list) else [bases]:
                if not isinstance(base, dict):
                    raise BadInput(f"line {node.start_mark.line + 1}: `<<` needs a mapping")
                mapping |= base
        return mapping | unique_keys((k.value, self.construct_object(v, True)) for k, v in own)


_GUESSED_TAGS = {
    f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "timestamp")
}
_YAML_WORDS = {"": "null", "~": "null", ".inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_YAML_WORDS |= {"yes": "true", "on": "true", "no": "false", "off": "false"}
