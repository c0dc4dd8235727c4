"""The places where support for AWS's old jobs plugs into code that knows nothing of them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gymnasium.envs.registration import EnvSpec


class Adapters:
    """Each method is one such place. As they stand here, they change nothing."""

    def offer_modules(self) -> None:
        """Make more modules importable for the user's code."""

    def launcher_globals(self, source: bytes) -> dict[str, Any]:
        """The global names that the launcher with this source starts with."""
        return {}

    def import_advice(self, error: BaseException) -> str:
        """A sentence to append to a failed import, or nothing."""
        return ""

    def registrations(self) -> "dict[str, EnvSpec]":
        """By id: the environments that this process has registered elsewhere than in Gymnasium."""
        return {}

    def registered_first(self, env_id: str, carried: "EnvSpec | None") -> "EnvSpec | None":
        """A registration that wins over Gymnasium's. `carried` was found by another process."""
        return None

    def registered_last(self, name: str) -> "EnvSpec | None":
        """A registration for a name that Gymnasium does not know."""
        return None

    def as_gymnasium(self, env: Any) -> Any:
        """The environment, with Gymnasium's API."""
        return env

    def policy_mapping(self, env: Any) -> dict[str, str]:
        """The policy of each agent, if the environment came with them."""
        return {}

    def environment_notices(self, env: Any) -> Iterable[str]:
        """What the user should know about how `as_gymnasium` converted it."""
        return ()


_installed = Adapters()


def install(adapters: Adapters) -> None:
    global _installed
    _installed = adapters


def installed() -> Adapters:
    return _installed
