"""Put a log's rows into episodes, in order, and check that each episode is whole."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rl_entry.core.errors import BadInput, shortened
from rl_entry.logs.table.files import Cells, Table
from rl_entry.logs.table.formats import first_true
from rl_entry.logs.table.order import OrderReader
from rl_entry.logs.table.roles import Roles
from rl_entry.logs.table.values import EMPTY, GrowingArray, distinct_texts, first_with, texts
from rl_entry.spaces.actions import Array

_NO_ID = frozenset(("", "nan", "NaN", "#N/A"))
_FLAGS = {
    **dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "0.0", "0,0", "false", "f", "no", "n"), False),
}


@dataclass(frozen=True)
class Episodes:
    """As in `Log`. `rows` are the table's in the log's order, or None if that is their own."""

    rows: Array | None = None
    edges: Array | None = None
    terminated: Array | None = None
    group: Array | None = None


class EpisodeReader:
    """Gathers the columns of the episode, the order, the end and the group."""

    def __init__(self, roles: Roles, table: Table) -> None:
        self._roles, self._table = roles, table
        self._ids, self._groups = GrowingArray(np.int64), GrowingArray(np.int64)
        self._order, self._ends = OrderReader(), GrowingArray(bool)
        self.notices: list[str] = []

    def add(self, batch: Mapping[str, Cells]) -> None:
        roles = self._roles
        if roles.episode:
            self._ids.add(_hashes(batch[roles.episode]))
            if roles.order:
                self._order.add(batch[roles.order])
        if roles.group:
            self._groups.add(_hashes(batch[roles.group]))
        if roles.terminated:
            self._ends.add(_flags(batch[roles.terminated]))

    def finish(self) -> Episodes:
        """After the last row: the episodes. Raises BadInput for one that is not whole."""
        roles = self._roles
        groups = _numbered(self._groups) if roles.group else None
        if not roles.episode:
            if roles.terminated and not self._ends.array.all():
                raise BadInput(
                    "rl.data.terminated needs rl.data.episode, the column that tells episodes apart"
                )
            if roles.order:
                self.notices.append("rl.data.order has no effect without rl.data.episode.")
            return Episodes(group=groups)
        ids, order = _numbered(self._ids), self._order.finish()
        if roles.is_recorded and roles.order and self._order.counts_steps:
            ids = self._apart_by_recording(ids, order)
        rows = self._sorted_rows(ids, order)
        edges = np.concatenate([[0], np.bincount(ids).cumsum()])
        del ids
        episodes = Episodes(rows, edges)
        continues = np.ones(edges[-1] - 1, bool)  # whether the next row is of the same episode
        continues[edges[1:-1] - 1] = False
        if not roles.order:
            self._check_files(rows, edges)
        elif self._order.counts_steps:
            self._check_steps(_in_order(order.astype(np.int32), rows), rows, continues)
        del order
        if roles.terminated:
            ends = _in_order(self._ends.array, rows)
            if (index := first_true(ends[:-1] & continues)) is not None:
                raise self._fault(rows, index, roles.terminated, "ends here, but has a later row")
            episodes = replace(episodes, terminated=ends[edges[1:] - 1])
        if roles.group and groups is not None:
            groups = _in_order(groups, rows)
            if (index := first_true((groups[1:] != groups[:-1]) & continues)) is not None:
                cause = "is in another group than in its earlier rows. An episode has one group"
                raise self._fault(rows, index + 1, roles.group, cause)
            episodes = replace(episodes, group=groups[edges[:-1]])
        return episodes

    def _apart_by_recording(self, ids: Array, steps: Array) -> Array:
        """Tell apart the episodes of several recordings, each of which numbers its own from 0."""
        starts = np.flatnonzero(steps == 0)
        if len(self._table.files) == 1 or len(starts) <= ids.max() + 1:
            return ids
        keys = GrowingArray(np.int64)
        for file, part in enumerate(np.split(ids, self._table.file_starts[1:])):
            keys.add(part.astype(np.int64) + (file << 32))
        apart = _numbered(keys)
        if len(starts) != apart.max() + 1:
            return ids
        self.notices.append("Each file starts its episodes anew, so they are told apart by file.")
        return apart

    def _sorted_rows(self, ids: Array, order: Array) -> Array | None:
        """The table's rows by episode and then by order, or None if that is how they stand."""
        goes_back = len(order) and ((order[1:] < order[:-1]) & (ids[1:] == ids[:-1])).any()
        if (ids[1:] >= ids[:-1]).all() and not goes_back:
            return None
        if not len(order):
            return ids.argsort(kind="stable").astype(ids.dtype)
        rows: Array = order.argsort(kind="stable").astype(ids.dtype)
        return rows[ids[rows].argsort(kind="stable")]

    def _check_steps(self, steps: Array, rows: Array | None, continues: Array) -> None:
        """Refuse an episode whose steps do not count up by one."""
        if (index := first_true((np.diff(steps) != 1) & continues)) is None:
            return
        before, after = steps[index : index + 2]
        cause = f"has a gap: it goes from {before} to {after}. No decision may be left out"
        if before == after:
            other = self._table.cell(_row(rows, index), self._roles.order or "")[0]
            cause = f"has {after} twice; the other is in {other}. Each episode needs its own id"
        raise self._fault(rows, index + 1, self._roles.order or "", cause)

    def _check_files(self, rows: Array | None, edges: Array) -> None:
        """With no order to go by, an episode is in one file, or runs on from the end of one."""
        starts = np.unique(self._table.file_starts)
        if len(starts) == 1:
            return
        first, last = edges[:-1], edges[1:] - 1
        first, last = (first, last) if rows is None else (rows[first], rows[last])
        is_spread = starts.searchsorted(first, "right") != starts.searchsorted(last, "right")
        runs_on = (last - first + 1 == np.diff(edges)) & ~np.isin(first, starts)
        if (episode := first_true(is_spread & ~runs_on)) is not None:
            table = self._table
            members = np.arange(edges[episode], edges[episode + 1])
            members = members if rows is None else rows[members]
            later = members[members >= starts[starts.searchsorted(members[0], "right")]][0]
            cause = (
                f"is also in {table.files[table.file_of(members[0])].path}, and may go on here or "
                "start anew. Set rl.data.order, or give each episode its own id"
            )
            raise self._fault(None, later, self._roles.episode or "", cause)

    def _fault(self, rows: Array | None, index: int, column: str, cause: str) -> BadInput:
        row = _row(rows, index)
        episode = self._table.cell(row, self._roles.episode or "")[1]
        return BadInput(f"{self._table.cell(row, column)[0]}: episode {episode} {cause}")


def _row(rows: Array | None, index: int) -> int:
    return int(index if rows is None else rows[index])


def _in_order(values: Array, rows: Array | None) -> Array:
    return values if rows is None else values[rows]


def _hashes(cells: Cells) -> Array:
    """A 64-bit hash of each id's text, as millions of ids would take more room than the log."""
    if pa.types.is_floating(cells.array.type):
        with contextlib.suppress(pa.ArrowInvalid):  # if whole, they are printed in full
            cells = replace(cells, array=cells.array.cast(pa.int64()))
    tidy = pc.utf8_trim_whitespace(texts(cells))
    if first_true(pc.ends_with(tidy, ".0")) is not None:  # whole numbers, in a column of floats
        tidy = pc.replace_substring_regex(tidy, r"^(-?\d+)\.0$", r"\1")
    ids, indices = distinct_texts(replace(cells, array=tidy))
    if missing := _NO_ID.intersection(ids):
        raise cells.fault(first_with(indices, min(map(ids.index, missing))), EMPTY)
    return np.fromiter(map(hash, ids), np.int64, len(ids))[indices]


def _numbered(keys: GrowingArray) -> Array:
    """Number the different keys by first appearance. This uses them up, to save memory."""
    values, keys.array = keys.array, keys.array[:0].copy()
    by_key = values.argsort(kind="stable").astype(np.int32)
    values.sort()
    is_new = np.concatenate([[True], values[1:] != values[:-1]])
    del values
    first_rows = by_key[is_new]
    is_first = np.zeros(len(by_key), bool)
    is_first[first_rows] = True
    number_of_key = is_first.cumsum(dtype=np.int32)[first_rows] - 1
    numbers = np.empty(len(by_key), np.int32)
    numbers[by_key] = number_of_key[is_new.cumsum(dtype=np.int32) - 1]
    return numbers


def _flags(cells: Cells) -> Array:
    words, indices = distinct_texts(cells)
    flags = [_FLAGS.get(word.strip().lower()) for word in words]
    if None in flags:
        word = words[position := flags.index(None)].strip()
        cause = f"{shortened(word)} is neither true nor false, 1 nor 0" if word else EMPTY
        raise cells.fault(first_with(indices, position), cause)
    return np.array(flags)[indices]
