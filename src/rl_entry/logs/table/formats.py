"""Read one file of CSV, Parquet or JSON Lines, a batch of rows at a time."""

import io
import json
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rl_entry.core.cells import TOP_LINES, NumberReader, find_headings
from rl_entry.core.errors import BadInput, shortened
from rl_entry.spaces.actions import Array

_BATCH_BYTES = 2**21
_BATCH_VALUES = 2**19

# The number of each row as the user counts it, and an Arrow array for each column.
Rows = tuple[Array, list[Any]]


class TableFile:
    """One file of a table. Making it reads the names of its columns."""

    def __init__(self, path: Path, expected: Collection[str]) -> None:
        self.path = path
        self.numbers = NumberReader(",")  # remembers the file's decimal mark
        self.columns = self._read_columns(expected)

    def _read_columns(self, expected: Collection[str]) -> list[str]:
        raise NotImplementedError

    def batches(self, names: Sequence[str]) -> Iterator[Rows]:
        """The cells of these columns."""
        raise NotImplementedError

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(pa.input_stream(self.path), "utf-8-sig", newline="")


class CsvFile(TableFile):
    """Every cell is given as text. Rows are numbered as a spreadsheet does, from the file's top."""

    def _read_columns(self, expected: Collection[str]) -> list[str]:
        with self._text() as text:
            top = list(islice(text, TOP_LINES))
        if (headings := find_headings(top, expected)) is None:
            return []
        self._headings, self.numbers = headings, NumberReader(headings.delimiter)
        self._has_rows = len(top) > headings.line
        return headings.names

    def batches(self, names: Sequence[str]) -> Iterator[Rows]:
        from pyarrow import csv

        if not self._has_rows:
            return
        misfits: list[Any] = []

        def on_misfit(row: Any) -> str:
            if not row.text.strip(',;|"\t '):
                return "skip"
            misfits.append(row)
            return "error"

        keys = [str(position) for position in range(len(self.columns))]
        wanted = [keys[self.columns.index(name)] for name in names]
        types = {keys[-1]: pa.binary()} | dict.fromkeys(wanted, pa.string())
        line, delimiter = self._headings.line, self._headings.delimiter
        try:
            for batch in csv.open_csv(
                self.path,
                csv.ReadOptions(
                    use_threads=False, block_size=_BATCH_BYTES, skip_rows=line, column_names=keys
                ),
                csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_misfit,
                ),
                csv.ConvertOptions(column_types=types, include_columns=list(types)),
            ):
                numbers = np.arange(line + 1, (line := line + len(batch)) + 1)
                self._check_quotes(batch[keys[-1]], numbers)
                yield _without_empty_rows(numbers, [batch[key] for key in wanted])
        except pa.ArrowInvalid as error:
            if misfits:
                raise self._misfit(misfits[0]) from None
            with self._text() as text:  # which raises, if the fault is in the encoding
                while text.read(_BATCH_BYTES):
                    pass
            raise BadInput(
                f"{self.path} is not valid CSV below row {line}; a quote may not be closed "
                f"({shortened(error)})"
            ) from None

    def _misfit(self, row: Any) -> BadInput:
        advice = "Commas in a cell need quotes, and decimal commas need semicolons between columns"
        if row.actual_columns < row.expected_columns:
            advice = "It may be cut short, or a quote may not be closed"
        return BadInput(
            f"{self.path}, row {row.number}: the headings have {row.expected_columns} columns, and "
            f"this row has {row.actual_columns}. {advice}"
        )

    def _check_quotes(self, last_column: Any, numbers: Array) -> None:
        """Refuse a last cell that has taken in the rows below it, as nothing else would tell."""
        if first_true(pc.match_substring(last_column, "\n")) is None:
            return
        mark, count = re.escape(self._headings.delimiter), min(len(self.columns) - 1, 1000)
        holds_a_row = pc.match_substring_regex(last_column, f"\n([^\n{mark}]*{mark}){{{count}}}")
        if (index := first_true(holds_a_row)) is not None:
            raise BadInput(
                f"{self.path}, row {numbers[index]}: a cell takes in other rows; a quote may not "
                "be closed"
            )


def _without_empty_rows(numbers: Array, columns: list[Any]) -> Rows:
    is_filled = np.zeros(len(numbers), bool)
    for column in columns:
        is_filled |= as_numpy(pc.binary_length(column)) > 0
        if is_filled.all():
            return numbers, columns
    kept = as_arrow(np.flatnonzero(is_filled))
    return numbers[is_filled], [column.take(kept) for column in columns]


class ParquetFile(TableFile):
    def _read_columns(self, expected: Collection[str]) -> list[str]:
        with self._open() as file:
            return list(file.schema_arrow.names)

    def _open(self) -> Any:
        from pyarrow import parquet

        return parquet.ParquetFile(self.path, buffer_size=2**18, pre_buffer=False)

    def batches(self, names: Sequence[str]) -> Iterator[Rows]:
        with self._open() as file:
            if not file.metadata.num_rows:
                return
            group, row = file.metadata.row_group(0), 0
            values = sum(group.column(index).num_values for index in range(group.num_columns))
            size = max(_BATCH_VALUES * group.num_rows // max(values, 1), 64)
            for batch in file.iter_batches(size, columns=list(names), use_threads=False):
                numbers = np.arange(row + 1, (row := row + len(batch)) + 1)
                yield numbers, [batch[name] for name in names]


class JsonLinesFile(TableFile):
    """Arrow reads a batch whose types are all those of its first line, and Python any other."""

    def _read_columns(self, expected: Collection[str]) -> list[str]:
        with self._text() as text:
            lines = islice((pair for pair in enumerate(text, 1) if pair[1].strip()), TOP_LINES)
            return list({key: None for pair in lines for key in self._object(*pair)})

    def batches(self, names: Sequence[str]) -> Iterator[Rows]:
        row = 0
        with self._text() as text:
            while lines := text.readlines(_BATCH_BYTES):
                numbers = np.arange(row + 1, (row := row + len(lines)) + 1)
                numbers = numbers[[not line.isspace() for line in lines]]
                if lines := [line for line in lines if not line.isspace()]:
                    first = self._object(numbers[0], lines[0])
                    schema = pa.schema([(name, _type_of(first.get(name))) for name in names])
                    columns = _typed_columns(lines, schema)
                    if columns is None:
                        objects = list(map(self._object, numbers.tolist(), lines))
                        columns = [self._as_text(name, objects, numbers) for name in names]
                    yield numbers, columns

    def _as_text(self, name: str, objects: Sequence[dict[str, Any]], numbers: Array) -> Any:
        """The values of a key as CSV would hold them."""
        cells = []
        for number, value in zip(numbers, (each.get(name) for each in objects), strict=True):
            if isinstance(value, dict):
                raise BadInput(
                    f"{self.path}, row {number}, column {shortened(name)}: it holds an object. "
                    "Give each of its values a key of the row"
                )
            text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
            cells.append(text.encode(errors="replace"))
        # From buffers, because `pa.array` imports pandas.
        offsets = np.cumsum([0, *map(len, cells)], dtype=np.int32)
        return pa.StringArray.from_buffers(
            len(cells), pa.py_buffer(offsets), pa.py_buffer(b"".join(cells))
        )

    def _object(self, number: int, line: str) -> dict[str, Any]:
        try:
            if isinstance(value := json.loads(line), dict):
                return value
            cause = "it is no object"
        except (ValueError, RecursionError) as error:
            cause = f"it is not valid JSON ({getattr(error, 'msg', error)})"
        raise BadInput(
            f"{self.path}, row {number}: {cause}. JSON Lines has one whole object on each line"
        )


def _typed_columns(lines: Sequence[str], schema: Any) -> list[Any] | None:
    """The columns of lines that each hold an object of these types, or else None."""
    from pyarrow import json as arrow_json

    content = "".join(lines).encode()
    try:
        table = arrow_json.read_json(
            pa.BufferReader(content),
            arrow_json.ReadOptions(use_threads=False, block_size=len(content) + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowException:
        return None
    return [column.combine_chunks() for column in table] if len(table) == len(lines) else None


def _type_of(value: Any) -> Any:
    """The Arrow type for a JSON value. A whole number stays one if it is as long as an id."""
    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else 0))
    if isinstance(value, bool):
        return pa.bool_()
    if isinstance(value, int) and abs(value) >= 10**9:
        return pa.int64()
    return pa.float64() if isinstance(value, int | float) else pa.string()


def as_numpy(array: Any) -> Array:
    """An Arrow array of numbers or booleans, with no nulls."""
    if pa.types.is_boolean(array.type):
        return np.from_dlpack(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array)


def as_arrow(indices: Array) -> Any:
    return pa.Array.from_buffers(pa.int64(), len(indices), [None, pa.py_buffer(indices)])


def first_true(flags: Any) -> int | None:
    """The index of the first true value of an Arrow or NumPy array, if it has one."""
    flags = flags if isinstance(flags, np.ndarray) else as_numpy(flags)
    return int(flags.argmax()) if flags.any() else None
