"""Read the cells of a table from text: numbers, categories, lists, and the row of headings.

A log and a request to its model are both read by these rules, so that they mean the same.
"""

import contextlib
import csv
import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from rl_entry.core.errors import shortened

TOP_LINES = 50  # the headings are looked for in this many
_WORDS = {"true": 1.0, "false": 0.0}
MISSING = re.compile(r"n/?a|null|none|-+|\?|#\S+[!?]|#n/a", re.IGNORECASE)
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# What NumPy prints around the numbers of a list, besides brackets.
NUMPY_WORDS = r"array\(|np\.\w+\(|dtype=\w+|np\."
_LIST_ITEM = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\[\]]|[^\s,()\[\]]+""")
_LIST = re.compile(r"\[.*\]|array\(.*\)|\(.*,.*\)", re.DOTALL)
_DEEPEST_LIST = 8


def number_in(text: str) -> float | None:
    """The value of a cell, with either decimal mark, or None if it is no number."""
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return _WORDS.get(text.lower())


class NumberReader:
    """Reads a file's numbers, with a decimal point or comma. It does not guess what 1,234 means."""

    def __init__(self, delimiter: str) -> None:
        self._usual_mark = "," if delimiter == ";" else "."
        self.are_plain = delimiter == ","  # so far, Python's float() has been enough
        self._first_seen: dict[str, str] = {}  # where each mark was, and in what number
        self._is_mark_decimal = False  # it has stood where no thousands separator could

    def read(self, cell: str, place: str) -> float:
        """The number in a cell. Raises ValueError, which starts with `place`."""
        text = cell.strip()
        if (value := number_in(text)) is None:
            what = f"{shortened(text)} is not a number" if text else "the cell is empty"
            if re.fullmatch(r"[-+]?\d[\d.,'\s]+", text):
                what += "; save it without thousands separators"
            raise ValueError(f"{place}: {what}")
        if mark := "," if "," in text else "." if "." in text else None:
            self.are_plain &= mark == "."
            self._first_seen.setdefault(mark, f"{place} has {shortened(text)}")
            self._is_mark_decimal |= not MAYBE_THOUSANDS.fullmatch(text)
            if len(self._first_seen) > 1:
                raise ValueError(
                    f"{', but '.join(self._first_seen.values())}. Use one decimal mark, and no "
                    "thousands separators"
                )
        return value

    def is_decimal(self, mark: str) -> bool:
        """Whether the file is known by now to have this decimal mark."""
        return self._is_mark_decimal and mark in self._first_seen

    def check_unambiguous(self) -> None:
        """After the last row, refuse an unusual mark that could have separated thousands."""
        for mark, place in self._first_seen.items():
            if mark != self._usual_mark and not self._is_mark_decimal:
                raise ValueError(
                    f"{place}, which may hold a decimal mark or a thousands separator. Save the "
                    "file with commas between columns, decimal points and no thousands separators"
                )


def category_in(text: str) -> str:
    """A cell's text without the spaces around it, and with its accents encoded in one way."""
    stripped = text.strip()
    if text[:1] == " " and len(stripped) > 1 and stripped[0] == stripped[-1] == '"':
        stripped = stripped[1:-1]  # quotes after ", " are still those of the CSV
    return unicodedata.normalize("NFC", stripped)


def list_in(text: str) -> list[Any] | None:
    """The items of a list as JSON, Python or NumPy prints it, each as text. None for no list."""
    if not _LIST.fullmatch(text := text.strip()):
        return None
    text = f"[{text}]" if text[0] == "(" else text
    open_lists: list[list[Any]] = [[]]
    for item in _LIST_ITEM.findall(re.sub(NUMPY_WORDS, " ", text)):
        if item == "[" and len(open_lists) <= _DEEPEST_LIST:
            open_lists.append([])
            open_lists[-2].append(open_lists[-1])
        elif item == "]" and len(open_lists) > 1:
            open_lists.pop()
        elif item in "[]":
            return None
        else:
            open_lists[-1].append(_unquoted(item))
    outermost = open_lists[0]
    is_whole = len(open_lists) == len(outermost) == 1 and isinstance(outermost[0], list)
    return outermost[0] if is_whole else None


def _unquoted(item: str) -> str:
    if len(item) < 2 or item[0] != item[-1] or item[0] not in "'\"":
        return item
    try:
        return str(json.loads(item))
    except ValueError:
        return re.sub(r"\\(.)", r"\1", item[1:-1])


class Headings(NamedTuple):
    """The row of a CSV file that names its columns."""

    names: list[str]
    delimiter: str
    line: int  # on which it ends, counted from 1


def find_headings(top: Sequence[str], expected: Collection[str]) -> Headings | None:
    """Find the headings among a CSV file's first lines, below any title. None if all are empty.

    They are the row, under the delimiter, that has the most of the expected names. If none has
    any, they are the first of the rows with the most words.
    """
    wanted = {name.casefold() for name in expected}
    candidates = []
    for delimiter in ",;\t|":
        reader = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
        with contextlib.suppress(csv.Error):  # under the wrong delimiter, a cell may be too long
            for cells in reader:
                if any(names := [category_in(cell) for cell in cells]):
                    candidates.append(Headings(names, delimiter, reader.line_num))

    def likeness(row: Headings) -> tuple[int, int, int]:
        known = len(wanted & {name.casefold() for name in row.names})
        words = sum(name[:1].isalpha() for name in row.names)
        return known, 0 if known else words, -row.line

    return max(candidates, key=likeness, default=None)
