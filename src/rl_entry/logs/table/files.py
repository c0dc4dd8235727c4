"""A table as one file or a folder of them, and the way from a cell back to its file and row."""

import bisect
import os
import re
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from rl_entry.core.errors import BadInput, Problems, did_you_mean, shortened
from rl_entry.core.files import is_stray
from rl_entry.logs.table.formats import CsvFile, JsonLinesFile, ParquetFile, TableFile
from rl_entry.spaces.actions import Array

_FORMATS: dict[str, type[TableFile]] = {
    **dict.fromkeys((".csv", ".tsv"), CsvFile),
    **dict.fromkeys((".parquet", ".pq"), ParquetFile),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonLinesFile),
}
_COMPRESSED = (".gz", ".bz2", ".zst")
_KINDS = "CSV (.csv, .tsv), Parquet (.parquet) or JSON Lines (.jsonl)"
_LISTED_COLUMNS = 60


@dataclass(frozen=True)
class Cells:
    """One column of one batch of rows."""

    name: str
    array: Any  # of Arrow
    file: TableFile
    numbers: Array  # of its rows in the file

    def place(self, index: int) -> str:
        return f"{self.file.path}, row {self.numbers[index]}, column {shortened(self.name)}"

    def fault(self, index: int, cause: str) -> BadInput:
        return BadInput(f"{self.place(index)}: {cause}")


class Table:
    """The files of a log. Its rows are counted from 0, through all of them in order.

    `expected` are names that its columns may have, by which a CSV file's headings are found.
    """

    def __init__(self, path: Path, expected: Collection[str]) -> None:
        self.path = path
        self.notices: list[str] = []
        self.files: list[TableFile] = []
        for file_path in self._paths():
            with _as_bad_input(file_path):
                file = (_format_of(file_path) or CsvFile)(file_path, expected)
            if file.columns:
                self.files.append(file)
        if not self.files:
            raise BadInput(f"the log {path} is empty")
        self.columns = list(dict.fromkeys(name for file in self.files for name in file.columns))
        self.file_starts: list[int] = []  # the first row of each file, once they have been read

    def _paths(self) -> list[Path]:
        with _as_bad_input(self.path):
            mode = self.path.stat().st_mode
            if stat.S_ISREG(mode):
                if not _format_of(self.path) and _suffix(self.path) not in ("", ".txt"):
                    raise BadInput(f"the log {self.path} must be {_KINDS}")
                return [self.path]
            if not stat.S_ISDIR(mode):
                raise BadInput(f"the log {self.path} must be a file or a folder")
            found = sorted(_files_under(self.path), key=_natural_order)
        if not (paths := [path for path in found if _format_of(path)]):
            raise BadInput(f"the folder {self.path} has no file of {_KINDS}")
        if others := [path.name for path in found if not _format_of(path)]:
            self.notices.append(
                f"These files of the log are left out, as their names are not those of {_KINDS}: "
                f"{shortened(', '.join(others))}."
            )
        return paths

    @property
    def listing(self) -> str:
        """A sentence that lists its columns."""
        return _listing(self.columns)

    def require(self, settings: dict[str, str]) -> None:
        """Refuse files that lack a column or have it twice. `settings` holds what named each."""
        problems = Problems()
        for name, setting in settings.items():
            for file in self.files:
                if (count := file.columns.count(name)) != 1:
                    hint = did_you_mean(name, file.columns) or f" {_listing(file.columns)}"
                    problems.append(
                        f"{setting}: {file.path} has {count} columns named {shortened(name)}"
                        if count
                        else f"{setting}: {file.path} has no column {shortened(name)}.{hint}"
                    )
                    break
        problems.raise_any()

    def batches(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        """The cells of these columns, by name. The first reading settles how rows are counted."""
        self._names = list(dict.fromkeys(names))
        starts, row = [], 0
        for file in self.files:
            starts.append(row)
            for batch in self._batches_of(file):
                row += len(batch[names[0]].numbers)
                yield batch
        if not row:
            raise BadInput(f"the log {self.path} has no rows")
        self.file_starts = starts

    def _batches_of(self, file: TableFile) -> Iterator[dict[str, Cells]]:
        with _as_bad_input(file.path):
            for numbers, arrays in file.batches(self._names):
                if len(numbers):
                    pairs = zip(self._names, arrays, strict=True)
                    yield {name: Cells(name, array, file, numbers) for name, array in pairs}

    def file_of(self, row: int) -> int:
        return bisect.bisect_right(self.file_starts, row) - 1

    def cell(self, row: int, name: str) -> tuple[str, str]:
        """Read a cell again for a message, and return its place and its content."""
        position = self.file_of(row)
        index = row - self.file_starts[position]
        for batch in self._batches_of(self.files[position]):
            if index < len((cells := batch[name]).numbers):
                return cells.place(index), shortened(cells.array[index].as_py())
            index -= len(cells.numbers)
        raise BadInput(f"{self.files[position].path} changed while it was read")

    def check_decimal_marks(self) -> None:
        """After the last row, refuse a file whose decimal marks could have separated thousands."""
        for file in self.files:
            try:
                file.numbers.check_unambiguous()
            except ValueError as error:
                raise BadInput(str(error)) from None


def _listing(columns: Sequence[str]) -> str:
    names = [shortened(name) for name in columns if name]
    more = ", ..." if len(names) > _LISTED_COLUMNS else ""
    return f"Its columns are {', '.join(names[:_LISTED_COLUMNS])}{more}"


def _suffix(path: Path) -> str:
    """The suffix that tells the format, which is the one before that of any compression."""
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix.lower()


def _format_of(path: Path) -> type[TableFile] | None:
    return _FORMATS.get(_suffix(path))


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Its files at any depth, but for hidden ones and those that Spark or Office leave."""
    if (real := folder.resolve()) not in above:  # a link may lead back up
        for path in folder.iterdir():
            if is_stray(path.name) or path.name.startswith(("_", "~$")):
                continue
            yield from _files_under(path, (*above, real)) if path.is_dir() else [path]


def _natural_order(path: Path) -> tuple[list[list[Any]], Path]:
    """A key that puts part-2 before part-10."""
    pieces = (re.split(r"([0-9]+)", part) for part in path.parts)
    return [[int(text) if i % 2 else text for i, text in enumerate(each)] for each in pieces], path


@contextmanager
def _as_bad_input(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as CSV UTF-8") from None
    except MemoryError:
        raise
    except (OSError, pa.ArrowException) as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if number else shortened(error)
        raise BadInput(f"cannot read the log {path}: {cause}") from None
