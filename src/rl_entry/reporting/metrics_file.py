"""output/data/metrics.jsonl, written as the job runs."""

import json
from pathlib import Path

from rl_entry.core.events import Callback, IterationEnded, JobStarted, Row, metrics_line
from rl_entry.core.files import write_atomically
from rl_entry.platform.folders import Root


def read_rows(file: Path) -> list[Row]:
    """Empty if it is absent. A job that was killed may have left its last line unfinished."""
    lines = file.read_bytes().split(b"\n")[:-1] if file.is_file() else []
    return list(map(json.loads, lines))


class MetricsFile(Callback):
    """Starts from the checkpoint's rows, so a restart leaves no gap and repeats no row."""

    def __init__(self, root: Root) -> None:
        self._path = root.data / "metrics.jsonl"

    def on_start(self, event: JobStarted) -> None:
        if event.kind == "train":
            write_atomically(self._path, b"".join(map(metrics_line, event.history)))

    def on_iteration(self, event: IterationEnded) -> None:
        with self._path.open("ab") as file:
            file.write(metrics_line(event.row))
