"""Merge and read the nested fields of SageMaker's requests."""

from collections.abc import Iterator, Mapping
from typing import Any

Fields = dict[str, Any]

# Lists whose items have names, and so are merged item by item.
_NAMED_BY = {"Tags": "Key", "InputDataConfig": "ChannelName", "MetricDefinitions": "Name"}


def merged(*layers: Mapping[str, Any]) -> Fields:
    """Merge requests deeply, with later layers winning.

    None stands for a field that is not given. It is left out, and so is whatever is then empty,
    since the API refuses some empty fields.
    """
    result: Fields = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                value = merged(result.get(key, {}), value)
            elif isinstance(value, list) and (name := _NAMED_BY.get(key)):
                value = list(
                    {item.get(name): item for item in result.get(key, []) + value}.values()
                )
            if value is not None and value != {} and value != []:
                result[key] = value
    return result


def overridden(lower: Mapping[str, Any], result: Mapping[str, Any]) -> Iterator[str]:
    """The paths in `lower` whose values `result` does not hold."""
    for key, value in merged(lower).items():
        if isinstance(value, Mapping):
            yield from (f"{key}.{path}" for path in overridden(value, result[key]))
        elif isinstance(value, list) and key in _NAMED_BY:
            yield from (
                f"{key}.{item.get(_NAMED_BY[key])}" for item in value if item not in result[key]
            )
        elif value != result[key]:
            yield key


def at(fields: Mapping[str, Any], path: str) -> Any:
    """The value at a dotted path, or None."""
    value: Any = fields
    for key in path.split("."):
        value = (value or {}).get(key)
    return value
