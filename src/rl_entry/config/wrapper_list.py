"""The entries of `env.wrappers`, and the paths `env.wrappers.<index>.<argument>` into them."""

import copy
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.core.errors import BadInput

_PATH = "env.wrappers"
_ARGUMENT = re.compile(r"env\.wrappers\.(0|[1-9][0-9]{0,8})\.(.+)")


def name_and_arguments(wrapper: str | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Read an entry: a `module:callable`, or a mapping of that to its arguments."""
    if isinstance(wrapper, str):
        return wrapper, {}
    ((name, arguments),) = wrapper.items()
    return name, arguments or {}


def is_argument(path: str) -> bool:
    return _ARGUMENT.fullmatch(path) is not None


def check_index(path: str, wrappers: Sequence[Any]) -> None:
    """Raise BadInput if an argument's path names none of the wrappers."""
    index = int(path.split(".")[2])
    if index >= len(wrappers):
        listing = ", ".join(
            f"{number} is {name_and_arguments(wrapper)[0]}"
            for number, wrapper in enumerate(wrappers)
        )
        raise BadInput(f"rl.{_PATH} has no wrapper {index}: {listing or 'it is empty'}")


def with_arguments_applied(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """The values by path, with each wrapper's single arguments moved into the list."""
    found = [match for path in values if (match := _ARGUMENT.fullmatch(path))]
    if not found:
        return values
    wrappers = copy.deepcopy(list(values.get(_PATH, ())))
    for match in sorted(found, key=lambda match: match[0].count(".")):
        if (index := int(match[1])) < len(wrappers):  # resolving reports the others
            name, arguments = name_and_arguments(wrappers[index])
            wrappers[index] = {name: _with_value(arguments, match[2].split("."), values[match[0]])}
    others = {path: value for path, value in values.items() if not is_argument(path)}
    return others | {_PATH: wrappers}


def _with_value(mapping: Any, keys: Sequence[str], value: Any) -> Any:
    if not keys:
        return value
    mapping = mapping if isinstance(mapping, dict) else {}
    return mapping | {keys[0]: _with_value(mapping.get(keys[0]), keys[1:], value)}
