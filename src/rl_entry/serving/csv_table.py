"""Observations from CSV, as programs write it and as spreadsheets save it."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from rl_entry.core.errors import did_you_mean, shortened
from rl_entry.policy.actor import Actor
from rl_entry.serving.rows import Row, flat_leaves, flat_widths

_WORDS = {"true": 1.0, "false": 0.0}
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum")
_MISSING = re.compile(r"n/?a|null|none|-+|\?|#\S+[!?]|#n/a", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z]I[dD]")


class CsvTable:
    """Reads the header at once, and the rows as they are asked for. Raises ValueError."""

    def __init__(self, lines: Iterable[str], actor: Actor, id_column: str | None = None) -> None:
        self._names = _column_names(actor)
        leaves, self._has_mask = actor.spaces.observation.leaves, actor.spaces.has_mask_input
        # A Dict's order is Gymnasium's, usually alphabetical, and a header need not follow it.
        self._needs_names = len(leaves) > 1 and any(
            isinstance(key, str) for leaf in leaves for key in leaf.path
        )
        self.id_name: str | None = None
        self.notice: str | None = None  # what had to be assumed
        self._id_position: int | None = None
        self._positions = list(range(len(self._names)))
        self._columns = len(self._names)
        self._header: list[str] = []
        delimiter, self._records = _records(lines)
        self._numbers = _Numbers(delimiter)
        first = next(self._records, None)
        if first is None:
            raise ValueError("the CSV has no rows")
        if self._is_header(first[1]):
            self._read_header(*first, id_column)
        elif id_column is not None:
            raise ValueError(f"the CSV has no header, so no column is named {shortened(id_column)}")
        else:
            self._records = chain([first], self._records)
            if self._columns > 1 and first[1] == list(map(str, range(self._columns))):
                self.notice = f"row {first[0]} is read as an observation, and not as a header."

    def rows(self) -> Iterator[Row]:
        number = None
        for number, cells in self._records:
            if len(cells) != self._columns:
                self._check_surplus(number, cells)
            row_id = None if self._id_position is None else _id(number, cells[self._id_position])
            yield Row(number, self._values(number, cells), row_id)
        if number is None:
            raise ValueError("the CSV has a header, but no row of numbers")
        self._numbers.check_settled()

    def _is_header(self, cells: list[str]) -> bool:
        named = [cell.strip() for cell in cells if cell.strip()]
        numbered = [str(position) for position in range(len(self._names))]
        if named == numbered:  # as pandas names them, which only its index column gives away
            return not cells[0] and len(cells) > len(numbered)
        if named[1:] == numbered and _ID_NAME.fullmatch(named[0]):
            return True
        return not any(_number(cell) is not None or _MISSING.fullmatch(cell) for cell in named)

    def _read_header(self, number: int, cells: list[str], id_column: str | None) -> None:
        header = self._header = [cell.strip() for cell in cells]
        while not header[-1]:
            header.pop()
        self._columns = len(header)
        self._id_position = self._find_id(id_column)
        if self._id_position is not None:
            self.id_name = header[self._id_position] or "id"
        others = [position for position in range(len(header)) if position != self._id_position]
        by_key: dict[str, list[int]] = {}
        for position in others:
            by_key.setdefault(_key(header[position]), []).append(position)
        found = [
            by_key.get(_key(name)) or by_key.get(_key(f"{name}.0"), []) for name in self._names
        ]
        self._positions = [positions[0] for positions in found if len(positions) == 1]
        if len(set(self._positions)) == len(self._names):
            return
        start = f"row {number} is read as the header, {shortened(', '.join(header))}"
        if self._needs_names:
            raise ValueError(
                f"{start}. For a Dict observation it must name each of "
                f"{shortened(', '.join(self._names))} once, in any order"
            )
        if len(others) != len(self._names):
            raise ValueError(
                f"{start}. It has {len(others)} columns besides an id, but the observation's shape "
                f"needs {len(self._names)}. Remove any title above it and any other column"
            )
        if self._has_mask:  # its columns come last, wherever the file has them
            others.sort(key=lambda position: "mask" in header[position].lower())
        self._positions = others
        if len(others) > 1:
            order = shortened(", ".join(header[position] for position in others))
            self.notice = f"the observation's values have no names, so they are in order: {order}."

    def _find_id(self, id_column: str | None) -> int | None:
        header = self._header
        if id_column is not None:
            if id_column not in header:
                hint = did_you_mean(id_column, header)
                raise ValueError(f"the header has no column {shortened(id_column)}.{hint}")
            return header.index(id_column)
        own = set(map(_key, self._names))
        free = [(position, name) for position, name in enumerate(header) if _key(name) not in own]
        ids = [position for position, name in free if name.lower() == "id"]
        if not ids and len(header) > len(self._names):
            ids = [position for position, name in free if _ID_NAME.fullmatch(name)]
            ids = ids or ([] if header[0] else [0])
        return ids[0] if len(ids) == 1 else None

    def _check_surplus(self, number: int, cells: list[str]) -> None:
        """A spreadsheet pads its rows with empty cells, which are no fault."""
        if len(cells) > self._columns and not "".join(cells[self._columns :]).strip():
            return
        needs = "the header has" if self._header else "the observation's shape needs"
        advice = ""
        if len(cells) > self._columns:
            advice = ". Decimal commas need semicolons between columns, and an id needs a header"
        raise ValueError(
            f"row {number}: it has {len(cells)} columns, but {needs} {self._columns}{advice}"
        )

    def _values(self, number: int, cells: list[str]) -> list[float]:
        if self._numbers.are_plain:
            try:
                return [float(cells[position]) for position in self._positions]
            except ValueError:
                pass
        values = []
        for position in self._positions:
            column = shortened(self._header[position]) if self._header else position + 1
            values.append(self._numbers.read(cells[position], f"row {number}, column {column}"))
        return values


class _Numbers:
    """Reads cells with a decimal point or comma, and does not guess what 1,234 means."""

    def __init__(self, delimiter: str) -> None:
        self._usual_mark = "," if delimiter == ";" else "."
        self.are_plain = delimiter == ","  # so far, Python's own float() is enough
        self._first_with: dict[str, str] = {}  # by mark: where it was first seen
        self._is_settled = False

    def read(self, cell: str, place: str) -> float:
        text = cell.strip()
        if (value := _number(text)) is None:
            what = f"{shortened(text)} is not a number" if text else "the cell is empty"
            if re.fullmatch(r"[-+]?\d[\d.,'\s]+", text):
                what += "; save it without thousands separators"
            raise ValueError(f"{place}: {what}")
        if mark := "," if "," in text else "." if "." in text else None:
            self.are_plain &= mark == "."
            self._first_with.setdefault(mark, f"{place} has {shortened(text)}")
            self._is_settled |= not _MAYBE_THOUSANDS.fullmatch(text)
            if len(self._first_with) > 1:
                raise ValueError(
                    f"{', but '.join(self._first_with.values())}. Use one decimal mark, and no "
                    "thousands separators"
                )
        return value

    def check_settled(self) -> None:
        for mark, place in self._first_with.items():
            if mark != self._usual_mark and not self._is_settled:
                raise ValueError(
                    f"{place}, which may hold a decimal mark or a thousands separator. Save the "
                    "file with commas between columns, decimal points and no thousands separators"
                )


def _id(number: int, cell: str) -> str:
    if "\n" in cell or "\r" in cell:
        raise ValueError(f"row {number}: its id spans lines; a quote may not be closed")
    if (text := cell.strip()).lower().rstrip(":") in _TOTALS:
        raise ValueError(f"row {number}, {text}, looks like a sum. Remove it, or change its id")
    return text


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return _WORDS.get(text.lower())


def _records(lines: Iterable[str]) -> tuple[str, Iterator[tuple[int, list[str]]]]:
    """The delimiter, and each row that is not empty, with its line's number."""
    remaining, skipped, first = iter(lines), 0, ""
    for line in remaining:
        if line.strip(',;"\t\r\n '):
            first = line
            break
        skipped += 1
    if declared := re.fullmatch(r'"?sep=([,;\t|])"?\s*', first):  # Excel's own hint
        return declared[1], _split(remaining, declared[1], skipped + 1)
    unquoted = re.sub(r'"[^"]*"', "", first.rstrip())
    delimiter = next((mark for mark in ";\t|" if mark in unquoted), ",")
    if re.search(r",\s*\t", unquoted) and delimiter == "\t":
        delimiter = ","  # the tabs only line its columns up
    elif delimiter not in unquoted and _number(first.strip('"\r\n ')) is None:
        delimiter = "\t"  # under a header of one column, a comma can only be a decimal mark
    return delimiter, _split(chain([first], remaining), delimiter, skipped)


def _split(lines: Iterable[str], delimiter: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"row {skipped + reader.line_num} is not valid CSV: {error}") from None


def _column_names(actor: Actor) -> list[str]:
    leaves = flat_leaves(actor)
    return [
        (f"{leaf.name}.{index}" if width > 1 else leaf.name).removeprefix(
            "observation." if leaf.path else ""
        )
        for leaf, width in zip(leaves, flat_widths(actor), strict=True)
        for index in range(width)
    ]


def _key(name: str) -> str:
    """`observation.position.0`, `Position[0]` and `position_0` name one column."""
    words = re.findall(r"[^\W\d_]+|\d+", name.lower())
    return ".".join(words[1:] if words[:1] in (["observation"], ["obs"]) else words) or name
