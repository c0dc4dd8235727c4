"""Failures that come with a message for the user instead of a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

SHOWN_CHARACTERS = 120


class JobFailure(Exception):
    """The job cannot go on, for a known cause."""

    exit_status = 1


class BadInput(JobFailure):
    """What the user gave cannot be run. Holds every problem found, one line each."""

    exit_status = 2

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = list(dict.fromkeys(problems))

    def __str__(self) -> str:
        lines = [one_line(problem) for problem in self.problems]
        if len(lines) == 1:
            return lines[0]
        return "\n".join([f"{len(lines)} problems:", *(f"  - {line}" for line in lines)])


class Problems(list[str]):
    """Gathers bad input, so that one paid job start reports all of it."""

    @contextmanager
    def gathered(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except BadInput as error:
            self.extend(prefix + problem for problem in error.problems)

    def raise_any(self) -> None:
        if self:
            raise BadInput(*self)


def one_line(text: str) -> str:
    """Escape control characters, so that a user's text cannot forge a log line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shortened(value: object) -> str:
    text = str(value)
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "..."


def did_you_mean(typed: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or nothing if none is near."""
    spelling = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(shortened(typed).lower(), spelling, n=1, cutoff=0.5)
    return f" Did you mean {spelling[nearest[0]]}?" if nearest else ""
