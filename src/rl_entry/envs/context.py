"""The dict that an environment's constructor may take, with all that RLlib's EnvContext has."""

import copy
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Position:
    """Which copy of the environment this is, in RLlib's terms.

    No two copies that run at once have the same position, so each can derive a port from it.
    """

    worker_index: int = 0
    vector_index: int = 0
    num_workers: int = 0
    recreated_worker: bool = False


class EnvConfig(dict[str, Any]):
    """`env.config` as a dict, with the fields of a Position as attributes.

    It notes which keys are still `unread`, so that the preflight can point out a misspelt one.
    Going through the whole dict counts as reading every key.
    """

    remote = False

    def __init__(self, values: Mapping[str, Any], position: Position) -> None:
        dict.__init__(self, values)
        vars(self).update(vars(position))
        self.unread = set(values)
        self._position = position

    @staticmethod
    def of(values: Mapping[str, Any], position: Position) -> "EnvConfig":
        """Make one. If the user's code has imported RLlib, it is a real EnvContext as well."""
        if rllib := sys.modules.get("ray.rllib.env.env_context"):
            with_context = type("EnvConfig", (EnvConfig, rllib.EnvContext), {})
            return with_context(values, position)  # type: ignore[no-any-return]
        return EnvConfig(values, position)

    def __reduce__(self) -> Any:
        return EnvConfig, (dict(self.items()), self._position)

    def __getitem__(self, key: str) -> Any:
        self.unread.discard(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def pop(self, key: str, *default: Any) -> Any:
        self.unread.discard(key)
        return super().pop(key, *default)

    def __iter__(self) -> Any:
        self.unread.clear()
        return super().__iter__()

    def items(self) -> Any:
        self.unread.clear()
        return super().items()

    def copy_with_overrides(self, env_config: Any = None, **attributes: Any) -> "EnvConfig":
        values = copy.deepcopy(dict(self.items()) if env_config is None else env_config)
        changed = EnvConfig.of(values, self._position)
        for name, value in attributes.items():
            if value is not None:
                setattr(changed, name, value)
        return changed

    def set_defaults(self, defaults: Mapping[str, Any]) -> None:
        for key, value in defaults.items():
            self.setdefault(key, value)
