"""Failures that come with a message for the user instead of a traceback."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rl_entry.core.secrets import scrub

SHOWN_CHARACTERS = 120
SHOWN_PROBLEMS = 50
PROBLEM_CHARACTERS = 2000


class JobFailure(Exception):
    """The job cannot go on, for a known cause."""

    exit_status = 1

    def __init__(self, *messages: object) -> None:
        # Here, as the process that shows the message may not know the secrets.
        super().__init__(*(scrub(text) if isinstance(text, str) else text for text in messages))


class BadInput(JobFailure):
    """What the user gave cannot be run. Holds every problem found, one line each."""

    exit_status = 2

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems: list[str] = list(dict.fromkeys(self.args))

    def __str__(self) -> str:
        lines = [one_line(_without_middle(problem)) for problem in self.problems[:SHOWN_PROBLEMS]]
        if len(lines) == 1:
            return lines[0]
        heading = f"{len(lines)} problems:"
        if len(self.problems) > SHOWN_PROBLEMS:
            heading = f"More than {SHOWN_PROBLEMS} problems, of which these are the first:"
        return "\n".join([heading, *(f"  - {line}" for line in lines)])


class EnvironmentFault(JobFailure):
    """The environment breaks its contract, and would again."""


class EnvironmentCrash(EnvironmentFault):
    """The environment raised, or its process died. A new one may do better."""


class TooSlow(EnvironmentFault):
    """The user's code did not answer within its time limit."""


class Hung(TooSlow):
    """A worker gave no answer in time. A new one may do better."""


class Outgrown(EnvironmentFault):
    """An environment's memory has grown beyond its share. A new one starts small again."""


class Problems(list[str]):
    """Gathers bad input, so that one paid job start reports all of it."""

    @contextmanager
    def gathered(self, prefix: str = "") -> Iterator[None]:
        """Add the block's BadInput to the list, each problem after `prefix`, and carry on.

        Once there are more problems than a message shows, they are raised.
        """
        try:
            yield
        except BadInput as error:
            found = (prefix + problem for problem in error.problems[: SHOWN_PROBLEMS + 1])
            self.extend(found)
            if len(set(self)) > SHOWN_PROBLEMS:
                raise BadInput(*self) from None

    def raise_any(self) -> None:
        if self:
            raise BadInput(*self)


@contextmanager
def as_builtin_errors() -> Iterator[None]:
    """For the Python functions: raise bad input as ValueError, and a failure as RuntimeError."""
    try:
        yield
    except BadInput as error:
        raise ValueError(str(error)) from None
    except JobFailure as error:
        raise RuntimeError(str(error)) from None


def one_line(text: str) -> str:
    """Text that is safe to show: with no secret, and no control character to forge a log line."""
    return "".join(
        char if char.isprintable() else char.encode("unicode_escape").decode()
        for char in scrub(text)
    )


def shortened(value: object) -> str:
    """A value as text for a message: without secrets, and cut off if it is long."""
    text = scrub(str(value))  # first, as a secret that is cut short would not be found
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "..."


def _without_middle(problem: str) -> str:
    """Shorten a long problem in the middle: its start holds the key, and its end the cause."""
    half = PROBLEM_CHARACTERS // 2
    return problem if len(problem) <= 2 * half else f"{problem[:half]} ... {problem[-half:]}"


def did_you_mean(typed: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name that was misspelt, or nothing if none is near."""
    name = nearest(typed, valid)
    return f" Did you mean {name}?" if name else ""


def nearest(typed: str, valid: Iterable[str]) -> str | None:
    """The valid name that differs from the typed one by case, punctuation or a slip of the hand."""
    if len(typed) > PROBLEM_CHARACTERS:
        return None
    words = _words(typed)
    near = [name for name in valid if name != typed and _is_near(words, _words(name))]

    def likeness(name: str) -> float:
        return difflib.SequenceMatcher(None, "".join(words), "".join(_words(name))).ratio()

    return max(near, key=likeness, default=None)


def _words(name: str) -> list[str]:
    return re.sub(r"[-_\s]", "", name.lower()).replace("/", ".").split(".")


def _is_near(typed: list[str], valid: list[str]) -> bool:
    """Whether two names are alike.

    They are compared word by word, so that a long path in common does not count.
    """
    if len(typed) != len(valid):
        return "".join(typed) == "".join(valid)
    for word, other in zip(typed, valid, strict=True):
        length = max(len(word), len(other))
        if not _within_edits(word, other, 0 if length < 3 else 1 if length < 10 else 2):
            return False
    return True


def _within_edits(word: str, other: str, edits: int) -> bool:
    """Whether that many edits turn one word into the other.

    An edit drops, adds or changes a letter, or swaps two neighbours.
    """
    if word == other or edits == 0 or abs(len(word) - len(other)) > edits:
        return word == other
    if word.startswith(other) or other.startswith(word):
        return abs(len(word) - len(other)) == 1  # a longer ending makes another name: clip_range_vf
    first = next(place for place, letter in enumerate(word) if letter != other[place])
    word, other = word[first:], other[first:]
    rests = [(word[1:], other), (word, other[1:]), (word[1:], other[1:])]
    if word[:2] == other[1::-1]:
        rests.append((word[2:], other[2:]))
    return any(_within_edits(*rest, edits - 1) for rest in rests)
