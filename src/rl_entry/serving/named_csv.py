"""Read CSV that has the columns of a model's log, for `predict` and `serve`."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from rl_entry.core.cells import TOP_LINES, Headings, NumberReader, find_headings
from rl_entry.core.errors import nearest, shortened
from rl_entry.policy.actor import Actor, is_mask_name
from rl_entry.policy.named_columns import NamedColumns
from rl_entry.serving.csv_columns import Assumption, find_id
from rl_entry.serving.csv_table import CsvTable, id_in, split_records
from rl_entry.serving.queries import Query, nested_inputs


class NamedCsv:
    """As a `CsvTable`, but each observation is a dict of columns. Other columns are left out.

    With no headings, the columns are the model's in order, and then any mask.
    """

    to_inputs = staticmethod(nested_inputs)

    def __init__(
        self,
        lines: Iterator[str],
        actor: Actor,
        named: NamedColumns,
        headings: Headings,
        id_column: str | None,
    ) -> None:
        self.assumptions: list[Assumption] = []
        self._headings, self._named = headings, named
        self._numbers = NumberReader(headings.delimiter)
        self._names = _needed(named)
        self._records = split_records(
            islice(lines, headings.line, None),
            headings.delimiter,
            headings.line,
            len(headings.names),
        )
        for name in self._names:
            if (count := headings.names.count(name)) != 1:
                near = nearest(name, headings.names)
                fault = f"{count} columns named" if count else "no column"
                hint = f". Is {shortened(near)} meant for it?" if near and not count else ""
                raise ValueError(f"the CSV has {fault} {shortened(name)}{hint}")
        if masks := [
            name for name in headings.names if is_mask_name(name) and name not in self._names
        ]:
            raise ValueError(f"the CSV has the column {shortened(masks[0])}, but {actor.mask_use}")
        try:
            self._id_position = find_id(dict(enumerate(headings.names)), self._names, id_column)
        except ValueError as error:
            raise ValueError(f"the CSV {error}") from None

    @property
    def id_name(self) -> str | None:
        """What to call the id column in the output, or None if there is none."""
        position = self._id_position
        return None if position is None else self._headings.names[position] or "id"

    @property
    def is_reordered(self) -> bool:
        """Whether the rows would be read otherwise without their headings."""
        return self._headings.names != self._names

    def queries(self) -> Iterator[Query]:
        names, record = self._headings.names, None
        length = max(position for position, name in enumerate(names) if name) + 1
        positions = {name: names.index(name) for name in self._names}
        numeric = [each.name for each in self._named.columns if not (each.categories or each.shape)]
        for record in self._records:
            cells = record.cells
            if len(cells) < length or "".join(cells[length:]).strip():
                raise ValueError(
                    f"row {record.number}: it has {len(cells)} columns, and not the {length} of "
                    f"{shortened(', '.join(names))}"
                )
            row: dict[str, Any] = {name: cells[position] for name, position in positions.items()}
            for name in numeric:
                row[name] = self._numbers.read(row[name], f"row {record.number}, column {name}")
            row_id = None if self._id_position is None else id_in(record, self._id_position)
            yield Query(record.number, row, row_id)
        if record is None:
            raise ValueError("the CSV has a header, but no rows")
        self._numbers.check_unambiguous()


def open_csv(
    lines: Iterable[str],
    actor: Actor,
    id_column: str | None = None,
    *,
    has_header: bool | None = None,
    doubts_lone_zero: bool = False,
) -> CsvTable | NamedCsv:
    """Read the top of a CSV file: by a log's columns if it names any, or the model takes text."""
    if named := actor.named:
        remaining = iter(lines)
        top = list(islice(remaining, TOP_LINES))
        lines = chain(top, remaining)
        headings = find_headings(top, named.names)
        is_named = headings and has_header is not False and _names_a_column(headings, named)
        if headings and (is_named or (has_header and named.has_text)):
            return NamedCsv(lines, actor, named, headings, id_column)
        if headings and named.has_text:
            in_order = Headings(_needed(named), _delimiter(top, len(_needed(named))), 0)
            return NamedCsv(lines, actor, named, in_order, id_column)
    return CsvTable(
        lines, actor, id_column, has_header=has_header, doubts_lone_zero=doubts_lone_zero
    )


def _needed(named: NamedColumns) -> list[str]:
    return [*named.names, *filter(None, [named.mask_name])]


def _names_a_column(headings: Headings, named: NamedColumns) -> bool:
    """Whether a row names some column, and is not a row of data that happens to hold its name."""
    found = {name.casefold() for name in headings.names} & set(map(str.casefold, named.names))
    categories = {each.casefold() for column in named.columns for each in column.categories}
    words = {name for name in found - categories if not name.isdecimal()}
    is_numbered = all(name.isdecimal() for name in named.names)
    return bool(words) or (len(found) == len(named.names) and (named.has_text or not is_numbered))


def _delimiter(top: list[str], count: int) -> str:
    """The delimiter that splits the first row into that many cells, or else the comma."""
    for delimiter in ";\t|":
        first = next(split_records(top, delimiter, 0, count, checks_quotes=False), None)
        if count > 1 and first and len(first.cells) == count:
            return delimiter
    return ","
