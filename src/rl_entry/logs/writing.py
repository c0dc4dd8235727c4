"""Write episodes as a table that `read_log` takes with no column named."""

import csv
import gzip
import io
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from rl_entry.core.errors import BadInput
from rl_entry.core.files import write_atomically
from rl_entry.core.tables import csv_text
from rl_entry.spaces.actions import Array
from rl_entry.spaces.columns import range_column
from rl_entry.spaces.layout import Leaf

Columns = Mapping[str, Array]


def check_destination(path: Path) -> None:
    """Refuse a file that could not be written, before any episode is played."""
    _writer_for(path)
    if path.exists() and not path.is_file():
        raise BadInput(f"--record: {path} is no file")


def write_log(path: Path, episodes: Sequence[Columns], leaves: Sequence[Leaf]) -> int:
    """Write the whole file or nothing, and return the number of rows. Raises BadInput.

    `leaves` are the observation's. Numbers would not show which are discrete, nor their options.
    """
    lengths = [len(episode["step"]) for episode in episodes]
    columns = {"episode": np.arange(len(episodes)).repeat(lengths)}
    for name in ("step", *episodes[0]):
        columns[name] = np.concatenate([episode[name] for episode in episodes])
    for leaf in leaves:
        if leaf.kind == "discrete" and leaf.name in columns:
            ends = np.column_stack([leaf.starts, np.add(leaf.starts, leaf.sizes) - 1])
            cell = ends.reshape(*leaf.shape, 2)
            columns[range_column(leaf.name)] = np.broadcast_to(cell, (sum(lengths), *cell.shape))
    content = _writer_for(path)(columns)
    try:
        write_atomically(
            path, gzip.compress(content, 6, mtime=0) if path.suffix == ".gz" else content
        )
    except OSError as error:
        raise BadInput(f"--record: cannot write {path}: {error.strerror}") from None
    return sum(lengths)


def _writer_for(path: Path) -> Callable[[Columns], bytes]:
    suffix = (path.with_suffix("") if path.suffix == ".gz" else path).suffix.lower()
    if suffix == ".parquet" and path.suffix != ".gz":
        return _as_parquet
    if suffix not in (".csv", ".jsonl", ".ndjson"):
        raise BadInput(f"--record: the name of {path} must end in .csv, .parquet or .jsonl")
    return _as_csv if suffix == ".csv" else _as_json_lines


def _printed(column: Array) -> list[str]:
    """Each cell as JSON, with the fewest digits that give its numbers back."""
    digits = np.where(column, "true", "false") if column.dtype == bool else column.astype(str)
    return [str(cell).replace("'", "") for cell in digits.tolist()]


def _as_csv(columns: Columns) -> bytes:
    text = io.StringIO()
    text.write(csv_text([columns]))
    rows = zip(*map(_printed, columns.values()), strict=True)
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _as_json_lines(columns: Columns) -> bytes:
    keys = [f"{json.dumps(name)}: " for name in columns]
    rows = zip(*map(_printed, columns.values()), strict=True)
    return "".join(f"{{{', '.join(map(str.__add__, keys, row))}}}\n" for row in rows).encode()


def _as_parquet(columns: Columns) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet

    arrays = []
    for column in columns.values():
        flat = column.ravel().view(np.uint8) if column.dtype == bool else column.ravel()
        # From its buffer, because `pa.array` imports pandas.
        array = pa.Array.from_buffers(
            pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)]
        )
        array = array.cast(pa.from_numpy_dtype(column.dtype))
        for size in reversed(column.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        arrays.append(array)
    content = io.BytesIO()
    parquet.write_table(pa.Table.from_arrays(arrays, list(columns)), content, row_group_size=2**17)
    return content.getvalue()
