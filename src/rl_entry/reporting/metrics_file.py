"""output/data/metrics.jsonl, written as the job runs."""

import json
from pathlib import Path

from rl_entry.core.events import Callback, IterationEnded, JobStarted, Row, metrics_line
from rl_entry.core.files import write_atomically
from rl_entry.platform.folders import Root


def read_rows(file: Path) -> list[Row]:
    """Read a metrics.jsonl, which has no rows if it is absent.

    An unfinished last line, as a killed job may leave, is skipped.
    """
    lines = file.read_bytes().split(b"\n")[:-1] if file.is_file() else []
    return list(map(json.loads, lines))


class MetricsFile(Callback):
    """Appends a row to metrics.jsonl after each iteration.

    It starts the file anew from the checkpoint's rows, so a restart leaves no gap and repeats no
    row.
    """

    def __init__(self, root: Root) -> None:
        self._path = root.metrics_file

    def on_start(self, event: JobStarted) -> None:
        if event.kind == "train":
            write_atomically(self._path, b"".join(map(metrics_line, event.history)))

    def on_iteration(self, event: IterationEnded) -> None:
        with self._path.open("ab") as file:
            file.write(metrics_line(event.row))
