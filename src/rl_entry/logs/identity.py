"""Know a log again, so that no model is scored on rows that it was trained on."""

import hashlib
from collections.abc import Sequence

import numpy as np

from rl_entry.logs.log import Log
from rl_entry.logs.split import scrambled
from rl_entry.spaces.actions import Array
from rl_entry.spaces.log_record import LogRecord

WITNESSES = 128
_RUN = 32  # rows of a witness. Fewer could recur by chance in a table of a few categories
_ROWS_AT_ONCE = 2**16


def record_of(log: Log, *, is_split: bool) -> LogRecord:
    arrays = [*log.observation.values(), log.action, log.reward]
    optional = (log.probability, log.mask, log.edges, log.terminated, log.group)
    arrays += [array for array in optional if array is not None]
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    starts = _spread(max(len(log) - _RUN, 0) + 1, WITNESSES)
    runs = [_of_runs(_of_rows(log, np.arange(x, min(x + _RUN, len(log))))) for x in starts]
    sample = _of_rows(log, _spread(len(log), _ROWS_AT_ONCE))
    are_distinct = len(np.unique(sample)) == len(sample)
    return LogRecord(
        rows=len(log),
        episodes=None if log.edges is None else log.episodes,
        fingerprint=digest.hexdigest(),
        runs=np.concatenate(runs).tolist(),
        single_rows=sample[_spread(len(sample), WITNESSES)].tolist() if are_distinct else [],
        is_split=is_split,
        bytes=sum(array.nbytes for array in arrays),
    )


def would_flatter(log: Log, record: LogRecord, seen: Sequence[LogRecord]) -> bool:
    """Whether the log holds rows of any that a model has `seen`, outside of their held-out part.

    `record` is the log's own. The very same log does no harm if both times hold out the same rows.
    """
    return any(
        overlaps(log, earlier)
        for earlier in seen
        if not (earlier.fingerprint == record.fingerprint and earlier.is_split)
    )


def overlaps(log: Log, record: LogRecord) -> bool:
    """Whether the log holds a run of the recorded rows, or more single ones than by chance."""
    runs, single_rows, found = (
        np.array(record.runs, np.uint64),
        np.array(record.single_rows, np.uint64),
        0,
    )
    for start in range(0, len(log), _ROWS_AT_ONCE):
        hashes = _of_rows(log, np.arange(start, min(start + _ROWS_AT_ONCE + _RUN - 1, len(log))))
        if np.isin(_of_runs(hashes), runs).any():
            return True
        found += int(np.isin(single_rows, hashes[:_ROWS_AT_ONCE]).sum())
    # No two of its sampled rows were alike, which bounds the chance that any two are.
    chance = 20 / min(record.rows, _ROWS_AT_ONCE) ** 2
    return found > 2 + chance * len(record.single_rows) * len(log)


def _spread(count: int, most: int) -> Array:
    """At most that many different numbers below `count`, evenly apart."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def _of_rows(log: Log, rows: Array) -> Array:
    """A hash of each row's observation and reward, whatever units its action is held in."""
    columns = [*log.inputs(rows).values(), log.reward[rows]]
    values = np.hstack([column.reshape(len(rows), -1) for column in columns], dtype=np.float32)
    return _for_json(scrambled(values.view(np.uint32) @ scrambled(np.arange(values.shape[1]))))


def _of_runs(by_row: Array) -> Array:
    """A hash of each run of adjacent rows."""
    if len(by_row) < _RUN:
        return by_row[:0]
    runs = np.lib.stride_tricks.sliding_window_view(by_row, _RUN)
    return _for_json(runs @ scrambled(np.arange(_RUN)))


def _for_json(hashes: Array) -> Array:
    return np.asarray(hashes >> np.uint64(11))  # a number in JSON holds 53 bits
