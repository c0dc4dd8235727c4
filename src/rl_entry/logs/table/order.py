"""Read the column that orders an episode's rows: steps, real numbers or times."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rl_entry.core.errors import BadInput, shortened
from rl_entry.logs.table.files import Cells
from rl_entry.logs.table.formats import as_numpy, first_true
from rl_entry.logs.table.values import EMPTY, GrowingArray, NotANumber, plain, single_numbers, texts
from rl_entry.spaces.actions import Array

# Whole numbers from here on are times, such as 20240131 or Unix seconds, and not steps.
_SMALLEST_TIME = 10_000_000
_SECONDS_A_DAY = 86_400
# As a spreadsheet saves a time: the day and the month in either order, and then the year.
_YEAR_LAST = (
    r"^\s*(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d{4})"
    r"(?:,?\s+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?"
    r"\s*(?P<half>[AP]M)?)?\s*$"
)
_FORM = "2024-01-31 or 2024-01-31 14:05:00"


class OrderReader:
    """Gathers a number for each row, by which the rows of an episode sort."""

    def __init__(self) -> None:
        self._values = GrowingArray(float)
        self.counts_steps = True  # they are whole numbers, which must follow one another
        self._year_last: str | None = None  # the place and text of the first such time, if any
        self._may_start_with = {"day", "month"}

    def add(self, cells: Cells) -> None:
        array, is_first = plain(cells), not len(self._values.array)
        if is_first and re.match(_YEAR_LAST, text := str(array[0])):
            self._year_last = f"{cells.place(0)}: {text.strip()}"
        if self._year_last:
            self.counts_steps = False
            self._values.add(self._as_if_month_first(cells))
            return
        if not pa.types.is_temporal(array.type):
            try:
                values = single_numbers(cells)
            except NotANumber:
                if not re.search(r"\d[-/.:\s].*[-/.:\s]\d", str(array[0])):
                    raise
                array = _year_first(cells)
            else:
                are_steps = (values == np.rint(values)) & (np.abs(values) < _SMALLEST_TIME)
                self.counts_steps &= bool(are_steps.all())
                self._values.add(values)
                return
        self.counts_steps = False
        if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
            array = array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False)
        whole = pa.int64() if array.type.bit_width == 64 else pa.int32()
        self._values.add(as_numpy(array.view(whole)))

    def _as_if_month_first(self, cells: Cells) -> Array:
        """Seconds, with the date's digits as the number of the day, such as 20240131."""
        parts = pc.extract_regex(texts(cells), _YEAR_LAST)
        if (index := first_true(parts.is_null())) is not None:
            raise _no_time(cells, index)

        def number(name: str) -> Array:
            return as_numpy(pc.utf8_lpad(parts.field(name), 1, "0").cast(pa.float64()))

        def has(name: str, text: str) -> Array:
            return as_numpy(pc.starts_with(parts.field(name), text))

        first, second, hour = number("first"), number("second"), number("hour")
        if (first > 12).any() or has("mark", ".").any():
            self._may_start_with.discard("month")
        if (second > 12).any():
            self._may_start_with.discard("day")
        hour = np.where(
            has("half", "A") | has("half", "P"), hour % 12 + 12 * has("half", "P"), hour
        )
        days = number("year") * 10_000 + first * 100 + second
        seconds = (hour * 60 + number("minute")) * 60 + number("seconds")
        return np.asarray(days * _SECONDS_A_DAY + seconds)

    def finish(self) -> Array:
        """Hand over the numbers. Raises BadInput if no date tells its day from its month."""
        values, self._values = self._values.array, GrowingArray(float)
        if self._year_last and len(self._may_start_with) != 1:
            raise BadInput(
                f"{self._year_last} may start with the day or the month, and the other rows do not "
                f"settle it. Save times as {_FORM}"
            )
        if self._may_start_with == {"day"}:
            day, month = np.divmod((values // _SECONDS_A_DAY % 10_000).astype(np.int32), 100)
            values += (month - day) * 99 * _SECONDS_A_DAY  # which turns DDMM into MMDD
        return values


def _year_first(cells: Cells) -> Any:
    """An Arrow array of times, from text that starts with the year."""
    tidy = pc.replace_substring(pc.utf8_trim_whitespace(texts(cells)), "/", "-")
    tidy = pc.replace_substring_regex(tidy, " UTC$", "Z")
    has_zone = re.search(r":.*(Z|[-+][\d:]+)$", tidy[0].as_py())
    kind = pa.timestamp("ns", "UTC" if has_zone else None)
    try:
        return tidy.cast(kind)
    except pa.ArrowInvalid:
        for index in range(len(tidy)):  # to find the cell at fault
            try:
                tidy[index : index + 1].cast(kind)
            except pa.ArrowInvalid:
                break
    raise _no_time(cells, index)


def _no_time(cells: Cells, index: int) -> BadInput:
    text = str(cells.array[index]).strip()
    cause = (
        f"{shortened(text)} cannot be read as a time. Save all in one form, such as {_FORM}, with "
        "a time zone in every row or in none"
    )
    return cells.fault(index, cause if text else EMPTY)
