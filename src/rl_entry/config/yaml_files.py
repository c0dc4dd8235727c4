"""Read YAML as plain data, in time and memory that are in proportion to the file."""

from pathlib import Path
from typing import Any

import yaml

from rl_entry.config.decoding import (
    MAX_ITEMS,
    decode,
    read_limited,
    too_deep,
    too_many_values,
    unique_keys,
    within_limits,
)
from rl_entry.core.errors import BadInput, shortened

_STANDARD = "tag:yaml.org,2002:"
_SCALAR_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "null": type(None)}
_TAGS = {yaml.ScalarEvent: _SCALAR_TYPES, yaml.SequenceStartEvent: ["seq"]}
_WORDS = {"": "null", "~": "null", ".inf": "inf", "-.inf": "-inf", ".nan": "nan"}
_WORDS |= {"yes": "true", "on": "true", "no": "false", "off": "false"}


def read_yaml(path: Path) -> Any:
    """Read a YAML file into plain text, numbers, lists and mappings, or raise BadInput."""
    try:
        return within_limits(yaml.load(read_limited(path), _Loader))
    except RecursionError:
        raise too_deep() from None
    except yaml.YAMLError as error:
        cause = " ".join(str(_without_snippets(error)).split()).replace('in "<byte string>",', "at")
        raise BadInput(f"not valid YAML: {cause}") from None


def _without_snippets(error: yaml.YAMLError) -> yaml.YAMLError:
    """Keep an error from quoting the file's lines, which may hold a secret. It still names them."""
    for name in ("context_mark", "problem_mark"):
        if mark := getattr(error, name, None):
            mark.buffer = None
    return error


class _Loader(yaml.SafeLoader):
    """A loader that reads unquoted values as hyperparameters are read.

    YAML 1.1's own rules would make 1e-4 text, and 010 eight.
    """

    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self._values = 0
        self._stated_types: dict[yaml.Node, type] = {}

    def _count(self, values: int) -> None:
        """Count values against the limit as they are read. Merges can copy more than a file has."""
        self._values += values
        if self._values > MAX_ITEMS:
            raise too_many_values()

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Parse one node, and refuse any tag but those of plain data."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        tag = (getattr(event, "tag", None) or "").replace(_STANDARD, "!!")
        if tag and tag not in [f"!!{name}" for name in _TAGS.get(type(event), ["map"])]:
            raise BadInput(
                f"not valid YAML for a preset: line {event.start_mark.line + 1} has the tag "
                f"{shortened(tag)}. Write plain text, numbers, lists and mappings"
            )
        is_key = index is None
        self._count(0 if is_key else 1)
        node = super().compose_node(parent, index)
        if tag and isinstance(node, yaml.ScalarNode):
            self._stated_types[node] = _SCALAR_TYPES[tag.removeprefix("!!")]
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if isinstance(node, yaml.ScalarNode) and node not in self.constructed_objects:
            self.constructed_objects[node] = self._scalar(node)
        return super().construct_object(node, deep)

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        """The value of a scalar: text if it is quoted, and otherwise decoded."""
        stated = self._stated_types.get(node)
        if stated is str or (stated is None and node.style is not None):
            return node.value
        value = decode(_WORDS.get(node.value.lower(), str(node.value)))
        if stated is float and type(value) is int:
            return float(str(value))  # by way of text, which cannot overflow
        if stated not in (None, type(value)):
            raise BadInput(
                f"line {node.start_mark.line + 1}: {shortened(node.value)} does not fit its tag"
            )
        return value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Build a mapping over those that `<<` merges into it, and refuse a repeated key."""
        merged = [value for key, value in node.value if key.tag.endswith(":merge")]
        written = [(key, value) for key, value in node.value if not key.tag.endswith(":merge")]
        if any(not isinstance(key, yaml.ScalarNode) for key, _ in written):
            raise BadInput(f"line {node.start_mark.line + 1}: a key must be plain text")
        mapping: dict[str, Any] = {}
        for value in merged:
            bases = self.construct_object(value, deep=True)
            for base in reversed(bases) if isinstance(bases, list) else [bases]:
                if not isinstance(base, dict):
                    raise BadInput(f"line {node.start_mark.line + 1}: `<<` needs a mapping")
                self._count(len(base) + 1)
                mapping |= base
        return mapping | unique_keys(
            (key.value, self.construct_object(value, True)) for key, value in written
        )
