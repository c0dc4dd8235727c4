"""What a job was given: its hyperparameter file, its arguments and its code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from rl_entry.config.decoding import MAX_KEYS, decode, decoded, read_json_object, unquote
from rl_entry.config.request import Override, Rank
from rl_entry.config.secret_settings import hide_hyperparameter
from rl_entry.core.errors import BadInput, Problems, shortened
from rl_entry.core.secrets import hide
from rl_entry.platform.folders import Root

# Where `submit` puts the hyperparameters that hold a secret, as SageMaker shows the others to all.
SECRETS_CHANNEL, SECRETS_FILE = "rl-entry-secrets", "secrets.json"


@dataclass(frozen=True)
class Inputs:
    root: Root
    from_file: Mapping[str, Any] = field(default_factory=dict)
    arguments: Sequence[tuple[str, str]] = ()
    program: Path | None = None
    fresh: bool = False
    problems: Sequence[str] = ()  # reported together with those of the settings
    is_interactive: bool = False  # a person reads its output as it comes, as in a notebook
    submitted_code: Path | None = None  # where script mode found or unpacked it

    def __post_init__(self) -> None:
        for given in self.overrides:  # from here on this process knows the secrets, and shows none
            hide_hyperparameter(given.key, given.value)

    @classmethod
    def read(
        cls,
        root: Root,
        hyperparameters: Path | None = None,
        words: Sequence[str] = (),
        program: Path | None = None,
        fresh: bool = False,
    ) -> Self:
        """Read the hyperparameter file, and the `words` of a command line."""
        problems, from_file = Problems(), {}
        file = hyperparameters or root.config / "hyperparameters.json"
        if hyperparameters or file.exists():
            with problems.gathered():
                from_file = read_json_object(file)
        given = cls.of(root, from_file, words)
        problems += given.problems
        if (sent := root.channel(SECRETS_CHANNEL) / SECRETS_FILE).is_file():
            with problems.gathered():
                given = replace(given, from_file=from_file | read_json_object(sent))
        return replace(
            given, program=program and program.absolute(), fresh=fresh, problems=problems
        )

    @classmethod
    def of(cls, root: Root, hyperparameters: Mapping[str, Any], words: Sequence[str] = ()) -> Self:
        """Build the inputs from these hyperparameters, in place of the root's file."""
        if len(words) > 2 * MAX_KEYS:
            raise BadInput(f"there are more arguments than the limit of {MAX_KEYS:,}")
        arguments = list(_pairs(words, hyperparameters, problems := Problems()))
        return cls(root, hyperparameters, arguments, problems=problems)

    @property
    def overrides(self) -> list[Override]:
        return [
            *(Override(key, value, key) for key, value in self.from_file.items()),
            *(Override(key, value, key, Rank.ARGUMENT) for key, value in self.arguments),
        ]

    def text(self, key: str) -> str | None:
        """One hyperparameter, for what has to be known before the settings are resolved."""
        value = {**self.from_file, **dict(self.arguments)}.get(key)
        return None if value is None else unquote(str(value))

    @property
    def code_folders(self) -> list[Path]:
        """Where the user's modules and presets are looked for, in that order."""
        named = [self.program and self.program.parent, self.submitted_code]
        folders = [*named, self.root.code, self.root.channel("code"), Path.cwd()]
        return [folder for folder in dict.fromkeys(folders) if folder and folder.is_dir()]


def _pairs(
    words: Sequence[str], from_file: Mapping[str, Any], problems: Problems
) -> Iterator[tuple[str, str]]:
    """Reads `key=value`, and the `--key value` that SageMaker's script mode writes."""
    remaining = iter(words)
    for word in remaining:
        key, equals, text = word.removeprefix("--").partition("=")
        value = text if equals else next(remaining, None) if word.startswith("--") else None
        if value is None or not key:
            problems.append(f"the argument {shortened(hide(word))} must have the form KEY=VALUE")
        elif not (word.startswith("--") and key in from_file and _is_echo(value, from_file[key])):
            yield key, value


def _is_echo(argument: str, in_file: Any) -> bool:
    """Whether an argument only repeats a value of the file.

    Script mode repeats them all as arguments, and garbles None and mappings on the way.
    """
    try:
        value = decoded(in_file)
        if isinstance(value, dict) and all(f"{key}=" in argument for key in value):
            return True
        return bool(decode(argument) == value) or (value is None and not argument)
    except BadInput:
        return bool(argument == in_file)
