"""Write rows of cells as text: in columns for a terminal, or as CSV for a spreadsheet."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

from rl_entry.core.errors import one_line

_FIGURE = re.compile(r"[-+]?(\d[\d,.]*(e[-+]?\d+)?%?|inf|nan)|-?")  # or the gap where one lacks
_PLAIN_NUMBER = re.compile(r"[-+]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_FORMULA_STARTS = ("=", "+", "-", "@")


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def aligned(rows: Iterable[Sequence[object]]) -> str:
    """Line the rows up in columns, as plain text with no final line break.

    A column that holds only numbers below its first row is aligned to the right, and any other to
    the left. Cells are shown whole and as they are, except that None is blank and control
    characters are escaped.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    texts = [["" if cell is None else one_line(str(cell)) for cell in row] for row in rows]
    table = Table.grid(padding=(0, 2))
    for column in zip(*texts, strict=True):
        is_numeric = len(column) > 1 and all(map(_FIGURE.fullmatch, column[1:]))
        table.add_column(justify="right" if is_numeric else "left", no_wrap=True)
    for row in texts:
        table.add_row(*map(Text, row))
    console = Console(file=io.StringIO(), width=sys.maxsize, height=1, force_jupyter=False)
    lines = console.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Write the rows as CSV, each ending in a line feed.

    Text that a spreadsheet would run as a formula gets an apostrophe in front, which keeps it
    text. Numbers stay numbers, also where they are given as text, and None is an empty cell.
    """
    lines: list[str] = []
    # The writer quotes only the line breaks that its own line ending has, so it keeps "\r\n".
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerows(map(_without_formula, row) for row in rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _without_formula(cell: object) -> object:
    if cell is None or isinstance(cell, int | float):
        return cell
    text = str(cell)
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) and not _PLAIN_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
