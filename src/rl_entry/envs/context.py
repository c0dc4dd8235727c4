"""The argument of a constructor that takes one dict, as RLlib's users know it."""

import copy
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Position:
    """Which copy of the environment this is. No two that run at once have the same."""

    worker_index: int = 0
    vector_index: int = 0
    num_workers: int = 0
    recreated_worker: bool = False


class EnvConfig(dict[str, Any]):
    """It has what RLlib's EnvContext has, and remembers which keys were read."""

    remote = False

    def __init__(self, values: Mapping[str, Any], position: Position) -> None:
        dict.__init__(self, values)
        vars(self).update(vars(position), unread=set(values), _position=position)

    @staticmethod
    def of(values: Mapping[str, Any], position: Position) -> "EnvConfig":
        """A real EnvContext too, where the user's code has imported RLlib and so may ask."""
        if rllib := sys.modules.get("ray.rllib.env.env_context"):
            return type("EnvConfig", (EnvConfig, rllib.EnvContext), {})(values, position)  # type: ignore[no-any-return]
        return EnvConfig(values, position)

    def __reduce__(self) -> Any:
        return EnvConfig, (dict(self.items()), vars(self)["_position"])

    def __getitem__(self, key: str) -> Any:
        vars(self)["unread"].discard(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        vars(self)["unread"].discard(key)
        return super().pop(key, *default)

    def __iter__(self) -> Any:
        vars(self)["unread"].clear()
        return super().__iter__()

    def items(self) -> Any:
        vars(self)["unread"].clear()
        return super().items()

    def copy_with_overrides(self, env_config: Any = None, **attributes: Any) -> "EnvConfig":
        values = copy.deepcopy(dict(self.items()) if env_config is None else env_config)
        changed = EnvConfig.of(values, vars(self)["_position"])
        vars(changed).update({name: x for name, x in attributes.items() if x is not None})
        return changed

    def set_defaults(self, defaults: Mapping[str, Any]) -> None:
        for key, value in defaults.items():
            self.setdefault(key, value)
