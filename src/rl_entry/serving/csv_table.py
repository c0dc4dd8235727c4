"""Read observations from CSV, as programs write it and as spreadsheets save it.

The standard library splits the cells. pyarrow and pandas pay for each column, and a picture has
tens of thousands: one such row would cost them hundreds of megabytes, or a second.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from rl_entry.core.cells import MISSING, NumberReader, number_in
from rl_entry.core.errors import shortened
from rl_entry.policy.actor import Actor
from rl_entry.serving.csv_columns import (
    Assumption,
    Columns,
    match_columns,
    may_name_an_id,
    names_every_value,
)
from rl_entry.serving.queries import Query, flat_inputs, flat_width
from rl_entry.spaces.layout import BadObservation

_SAMPLE_ROWS = 30  # the delimiter and the header are looked for in this many at the top
_SPARE_COLUMNS = 16_384  # beside the observation's: as many as a spreadsheet has
_TOTALS = ("total", "totals", "grand total", "subtotal", "sum")
_SAY_WHETHER_HEADER = (
    "Say which it is with --header or --no-header, or to an endpoint with the content type "
    "`text/csv; header=present` or `header=absent`"
)


class _Record(NamedTuple):
    """A row of the file that is not empty."""

    number: int  # of the line on which it ends
    cells: list[str]

    @property
    def filled(self) -> dict[int, str]:
        """The cells that are not empty, by position."""
        return {
            position: text for position, cell in enumerate(self.cells) if (text := cell.strip())
        }

    @property
    def numbers(self) -> list[str]:
        """The cells that hold a number."""
        return [text for text in self.filled.values() if number_in(text) is not None]


class CsvTable:
    """A CSV file of observations. Its top is read at once, and its rows as they are asked for.

    `has_header` settles whether the first row is a header, where the user has said so. Failing
    that, `doubts_lone_zero` refuses a `0` above whole numbers, as a saved frame starts so. Raises
    ValueError, with the row and the cause, for a file that does not fit.
    """

    to_inputs = staticmethod(flat_inputs)

    def __init__(
        self,
        lines: Iterable[str],
        actor: Actor,
        id_column: str | None = None,
        *,
        has_header: bool | None = None,
        doubts_lone_zero: bool = False,
    ) -> None:
        self._doubts_lone_zero = doubts_lone_zero
        self._actor, self._id_column, self._width = actor, id_column, flat_width(actor)
        self._delimiter, records = _records(lines, self._width)
        self._numbers = NumberReader(self._delimiter)
        self.assumptions: list[Assumption] = []
        self._header: dict[int, str] = {}
        self._columns = Columns(range(self._width))
        if not (sample := list(islice(records, _SAMPLE_ROWS))):
            raise ValueError("the CSV has no rows")
        index = None if has_header is False else self._find_header(sample, has_header)
        if index is not None:
            header, sample = sample[index], sample[index + 1 :]
            self._read_header(header, sample)
        elif id_column is not None:
            raise ValueError(f"the CSV has no header, so no column is named {shortened(id_column)}")
        self._records = chain(sample, records)

    @property
    def id_name(self) -> str | None:
        """What to call the id column in the output, or None if there is none."""
        position = self._columns.id_position
        return None if position is None else self._header[position] or "id"

    @property
    def is_reordered(self) -> bool:
        """Whether the rows would be read otherwise without their header."""
        return list(self._columns.positions) != list(range(self._width))

    def queries(self) -> Iterator[Query]:
        """A query for each row below the header, with a flat row of numbers as its observation."""
        length = max(self._header, default=self._width - 1) + 1
        gaps = [position for position in range(length) if position not in self._header]
        id_position, record = self._columns.id_position, None
        for record in self._records:
            if len(record.cells) != length or (self._header and gaps):
                self._check_cells(record, length, gaps if self._header else ())
            row_id = None if id_position is None else id_in(record, id_position)
            yield Query(record.number, self._values(record), row_id)
        if record is None:
            raise ValueError("the CSV has a header, but no row of numbers")
        self._numbers.check_unambiguous()

    def _find_header(self, sample: Sequence[_Record], has_header: bool | None) -> int | None:
        """The index of the header among the first rows, if any. Those above it are a title.

        Only rows above the first one with enough numbers for an observation can be a title. That
        row itself is the header if it merely numbers the columns, as pandas does by default.
        """
        top = list(takewhile(lambda record: len(record.numbers) < self._width, sample))
        header: int | None = None
        is_assumed = False
        for index, record in enumerate(top):
            if record.numbers or any(map(MISSING.fullmatch, record.filled.values())):
                continue
            if len(record.filled) >= self._width and names_every_value(record.filled, self._actor):
                return index
            if all(_is_narrower(title, record) for title in top[:index]):
                header, is_assumed = index, False
            elif record.number > top[index - 1].number + 1:  # an empty row sets it apart
                header, is_assumed = index, True
        if len(top) < len(sample) and all(len(record.filled) < self._width for record in top):
            first, below = sample[len(top)], sample[len(top) + 1 :]
            if self._is_numbered_header(first, below, is_expected=bool(top or has_header)):
                return len(top)
        if header is not None and is_assumed:
            what = f"row {top[header].number} is the header, and what is above it a title"
            self.assumptions.append(Assumption(what, "Remove the title"))
        return 0 if header is None and has_header else header

    def _is_numbered_header(
        self, record: _Record, below: Sequence[_Record], *, is_expected: bool
    ) -> bool:
        """Whether a row is pandas' `0,1,2`, and not an observation that holds those numbers."""
        count = len(record.numbers)
        if count != self._width or record.numbers != list(map(str, range(count))):
            return False
        cells = [cell.strip() for cell in record.cells[: max(record.filled) + 1]]
        if others := [cell for cell in cells if number_in(cell) is None]:
            return all(may_name_an_id(name) or name == self._id_column for name in others)
        if not below:
            return False
        if is_expected or not self._is_observation(range(count)):
            return True
        # pandas writes every continuous value with a decimal mark, and this row has none.
        are_decimal = [bool(re.search("[.,eE]", text)) for row in below for text in row.numbers]
        if count == 1 and not (all(are_decimal) or self._doubts_lone_zero):
            return False  # in a request, a lone 0 is the commonest observation of all
        if count > 1 and (all if count == 2 else any)(are_decimal):
            what = f"row {record.number} is a header that numbers the columns, as pandas' does"
            self.assumptions.append(Assumption(what, _SAY_WHETHER_HEADER))
            return True
        raise ValueError(
            f"row {record.number}, {shortened(', '.join(cells))}, may be an observation or pandas' "
            f"default header. {_SAY_WHETHER_HEADER}"
        )

    def _is_observation(self, values: Sequence[int]) -> bool:
        try:
            flat_inputs(self._actor, [values])
        except BadObservation:
            return False
        return True

    def _read_header(self, header: _Record, below: Sequence[_Record]) -> None:
        """Match the columns. One with no name counts only if it is filled, as an index is."""
        names = header.filled
        in_use = {position for record in below for position in record.filled}
        self._header = {
            position: names.get(position, "")
            for position in range(max(names) + 1)
            if position in names or position in in_use
        }
        try:
            self._columns = match_columns(
                self._header, self._actor, self._id_column, _text_positions(below)
            )
        except ValueError as error:
            shown = shortened(", ".join(self._header.values()))
            advice = ". A title needs a header below it" if len(names) == 1 else ""
            raise ValueError(
                f"row {header.number} is read as the header, {shown}. It {error}{advice}"
            ) from None
        self.assumptions += self._columns.assumptions

    def _check_cells(self, record: _Record, length: int, gaps: Sequence[int]) -> None:
        """Refuse a row that is too short, or has something outside the columns.

        Empty cells there are no fault, since a spreadsheet pads its rows.
        """
        cells = record.cells
        if len(cells) < length or "".join(cells[length:]).strip():
            needs = "the header has" if self._header else "the observation's shape needs"
            advice = ". Decimal commas need semicolons between columns, and an id needs a header"
            raise ValueError(
                f"row {record.number}: it has {len(cells)} columns, but {needs} {length}"
                f"{advice if len(cells) > length else ''}"
            )
        for position in gaps:
            if cells[position].strip():
                raise ValueError(f"row {record.number}: column {position + 1} has no name")

    def _values(self, record: _Record) -> list[float]:
        """The row's numbers in the order of a flat row. Raises ValueError, naming the cell."""
        positions = self._columns.positions
        if self._numbers.are_plain:
            try:
                return [float(record.cells[position]) for position in positions]
            except ValueError:
                pass
        values = []
        for position in positions:
            column = shortened(self._header.get(position) or position + 1)
            place = f"row {record.number}, column {column}"
            values.append(self._numbers.read(record.cells[position], place))
        return values


def _text_positions(records: Sequence[_Record]) -> set[int]:
    """The columns in which these rows have some words, and no number."""
    with_words, with_numbers = set(), set()
    for record in records:
        for position, text in record.filled.items():
            if number_in(text) is not None:
                with_numbers.add(position)
            elif not MISSING.fullmatch(text):
                with_words.add(position)
    return with_words - with_numbers


def _is_narrower(title: _Record, header: _Record) -> bool:
    """Whether a row ends before the header does, or fills at least two cells fewer."""
    return max(title.filled) < max(header.filled) or len(title.filled) < len(header.filled) - 1


def id_in(record: _Record, position: int) -> str:
    """A row's id as it was typed. Raises ValueError for one that marks a sum or a broken row."""
    text = record.cells[position].strip()
    if "\n" in text or "\r" in text:
        raise ValueError(f"row {record.number}: its id spans lines; a quote may not be closed")
    if text.lower().rstrip(":") in _TOTALS:
        raise ValueError(
            f"row {record.number}, {text}, looks like a sum. Remove it, or change its id"
        )
    return text


def _records(lines: Iterable[str], width: int) -> tuple[str, Iterator[_Record]]:
    """The file's delimiter, and its rows. An observation takes `width` of their cells."""
    remaining, skipped, top = iter(lines), 0, []
    for line in remaining:
        if line.strip(',;"\t\r\n '):
            top = [line, *islice(remaining, _SAMPLE_ROWS)]
            break
        skipped += 1
    if top and (declared := re.fullmatch(r'"?sep=([,;\t|])"?\s*', top[0])):  # Excel's own hint
        return declared[1], split_records(
            chain(top[1:], remaining), declared[1], skipped + 1, width
        )
    delimiter = _delimiter(top, width, skipped)
    return delimiter, split_records(chain(top, remaining), delimiter, skipped, width)


def _delimiter(lines: Sequence[str], width: int, skipped: int) -> str:
    """The delimiter that splits most of these lines into enough numbers.

    A tie goes against the comma, which may be a decimal mark.
    """

    def full_rows(delimiter: str) -> int:
        records = split_records(lines, delimiter, skipped, width, checks_quotes=False)
        return sum(len(record.cells) > 1 and len(record.numbers) >= width for record in records)

    unquoted = re.sub(r'"[^"]*"', "", "\n".join(line.rstrip() for line in lines))
    candidates = [mark for mark in ";\t|," if mark in unquoted] or [","]
    if "\t" in candidates and re.search(r", *\t", unquoted):
        candidates.sort(key=lambda mark: mark == "\t")  # the tabs may only line the columns up
    delimiter = max(candidates, key=full_rows) if len(candidates) > 1 else candidates[0]
    if width == 1:
        top = list(
            takewhile(
                lambda record: not record.numbers, split_records(lines, delimiter, skipped, width)
            )
        )
        if top and len(top[-1].cells) == 1 and (delimiter == "," or not full_rows(delimiter)):
            return "\t"  # under a header of one column, a comma can only be a decimal mark
    return delimiter


def split_records(
    lines: Iterable[str], delimiter: str, skipped: int, width: int, *, checks_quotes: bool = True
) -> Iterator[_Record]:
    """The rows that are not empty, numbered from `skipped` + 1."""
    reader, end = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), skipped
    try:
        for cells in reader:
            start, end = end + 1, skipped + reader.line_num
            if len(cells) > width + _SPARE_COLUMNS:
                raise ValueError(
                    f"row {start}: it has {len(cells)} columns, but the observation's shape "
                    f"needs {width}"
                )
            if checks_quotes and end > start and _holds_a_row(cells, delimiter):
                raise ValueError(
                    f"row {start}: a cell takes in other rows; a quote may not be closed"
                )
            if "".join(cells).strip():
                yield _Record(end, cells)
    except csv.Error as error:
        raise ValueError(f"row {skipped + reader.line_num} is not valid CSV: {error}") from None


def _holds_a_row(cells: Sequence[str], delimiter: str) -> bool:
    """Whether a cell of several lines has one that looks like a row of the table."""
    inner = (line.split(delimiter) for cell in cells for line in cell.splitlines()[1:])
    return any(
        len(parts) >= max(len(cells), 2) and any(number_in(part) is not None for part in parts)
        for parts in inner
    )
