"""Know a log again, so that no model is scored on rows that it was trained on."""

import hashlib
from collections.abc import Iterator

import numpy as np

from rl_entry.logs.log import Log
from rl_entry.logs.split import scrambled
from rl_entry.spaces.actions import Array
from rl_entry.spaces.log_record import LogRecord

WITNESSES = 64
_RUN = 32  # rows of a witness. Fewer could recur by chance in a table of a few categories
_ROWS_AT_ONCE = 2**16


def record_of(log: Log, *, is_split: bool) -> LogRecord:
    arrays = [*log.observation.values(), log.action, log.reward]
    optional = (log.probability, log.mask, log.edges, log.terminated, log.group)
    arrays += [array for array in optional if array is not None]
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    starts = np.linspace(0, max(len(log) - _RUN, 0), WITNESSES).astype(int)
    runs = (_hashes_of_runs(log, start, start + _RUN) for start in np.unique(starts))
    return LogRecord(
        rows=len(log),
        episodes=None if log.edges is None else log.episodes,
        fingerprint=digest.hexdigest(),
        witnesses=[int(witness) for run in runs for witness in run],
        is_split=is_split,
        bytes=sum(array.nbytes for array in arrays),
    )


def overlaps(log: Log, record: LogRecord) -> bool:
    """Whether the log holds runs of rows that the recorded one held too."""
    witnesses = np.array(record.witnesses, np.uint64)
    return any(np.isin(hashes, witnesses).any() for hashes in _all_runs(log))


def _all_runs(log: Log) -> Iterator[Array]:
    for start in range(0, len(log), _ROWS_AT_ONCE):
        yield _hashes_of_runs(log, start, start + _ROWS_AT_ONCE + _RUN - 1)


def _hashes_of_runs(log: Log, start: int, end: int) -> Array:
    """A hash of each run of rows that lies between these two."""
    rows = np.arange(start, min(end, len(log)))
    columns = [*log.inputs(rows).values(), log.action[rows], log.reward[rows]]
    values = np.hstack([column.reshape(len(rows), -1) for column in columns], dtype=np.float32)
    by_row = scrambled(values.view(np.uint32) @ scrambled(np.arange(values.shape[1])))
    if len(rows) < _RUN:
        return by_row[:0]
    runs = np.lib.stride_tricks.sliding_window_view(by_row, _RUN)
    return (runs @ scrambled(np.arange(_RUN))) >> np.uint64(11)  # type: ignore[no-any-return]  # JSON holds 53 bits
