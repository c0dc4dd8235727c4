"""For jobs written against AWS's Coach and Ray images."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rl_entry.legacy.launchers.coach import SageMakerCoachPresetLauncher

__all__ = ["SageMakerCoachPresetLauncher"]


def __getattr__(name: str) -> Any:
    # On demand, because it extends the Launcher, which itself reads this package's tables.
    if name not in __all__:
        raise AttributeError(f"module 'rl_entry.legacy' has no attribute {name!r}")
    from rl_entry.legacy.launchers import coach

    return getattr(coach, name)
