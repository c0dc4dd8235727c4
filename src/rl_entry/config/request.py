"""What a job asks for, before any of it has been interpreted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_entry.config.presets import Preset
from rl_entry.config.secret_settings import hide_hyperparameter
from rl_entry.core.errors import shortened
from rl_entry.core.events import Callback

if TYPE_CHECKING:
    from rl_entry.config.plan import Entry


class Rank(IntEnum):
    """A higher rank wins. Within one rank, two values for one setting are an error."""

    FILE = 0
    ARGUMENT = 1
    LAUNCHER = 2  # what a launcher writes after reading the hyperparameters


@dataclass(frozen=True)
class Override:
    """One hyperparameter."""

    name: str  # an alias, `rl.<path>` or an old name
    value: Any  # text is decoded by the setting's type; anything else is taken as it is
    key: str  # as the user typed it, which differs from `name` where a launcher mapped it
    rank: Rank = Rank.FILE

    def __str__(self) -> str:
        return f"{shortened(self.key)}={shortened(hide_hyperparameter(self.key, self.value))}"


@dataclass(frozen=True)
class Translation:
    """What an old name stands for. With no settings, the notice says why it has no effect."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # by path; text is decoded
    notice: str | None = None
    inner_keys: Mapping[str, str] = field(default_factory=dict)  # by path, if it was a mapping


# Takes a name, its value and the job's algorithm. None: not an old name. Refuses with BadInput.
Translator = Callable[[str, Any, str], Translation | None]


@dataclass(frozen=True)
class Request:
    """All that resolving needs. It can be pickled, and resolves the same in any process."""

    overrides: Sequence[Override] = ()
    launcher_preset: str | None = None
    presets: Sequence[Preset] = ()  # once they are read, so that a trial on any host needs no file
    aliases: Mapping[str, str | None] = field(default_factory=dict)
    links: Mapping[str, Any] = field(default_factory=dict)
    code_folders: Sequence[Path] = ()
    translate: Translator | None = None
    old_names: Sequence[str] = ()  # offered as the nearest valid name
    # Stored settings that take the place of the presets' own. None: it was not set.
    inherited: Mapping[str, "Entry | None"] = field(default_factory=dict)
    # Values that take the place of defaults, because of what the environment turned out to be.
    found: Mapping[str, Any] = field(default_factory=dict)
    # Entries that win over all else, such as the seed of one of several.
    fixed: Mapping[str, "Entry"] = field(default_factory=dict)
    # For a job that has a log and names no algorithm: the one that fits, as far as is known.
    fitting_algorithm: str | None = None
    has_log: bool = False  # though no setting says so: its channel holds one that needs no names
    drawn_seed: int | None = None  # for a job that sets none, so that resolving again keeps it
    trains: bool = True  # if not, only the settings that change a score can be set
    callbacks: Sequence[Callback] = ()  # that the launcher adds to the job's own
    hooks: Sequence[Any] = ()  # entries that the launcher adds to the setting `callbacks`
    prints_metric_lines: bool = True  # for SageMaker, which reads them from the log
    notices: Sequence[str] = ()
    problems: Sequence[str] = ()  # found while reading, and reported with the rest

    @property
    def declared_aliases(self) -> dict[str, str | None]:
        """Those of its presets, and over them the launcher's."""
        declarations = (*(preset.aliases for preset in self.presets), self.aliases)
        return {name: target for declared in declarations for name, target in declared.items()}
