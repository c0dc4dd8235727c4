"""The progress table: live in a terminal, and plain and sparse in a log."""

import os
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.core.tables import duration
from rl_entry.reporting.metric_lines import iteration_line

LOG_ROW_SECONDS = 10.0
LIVE_ROWS = 10
COLUMNS = {
    "iteration": "iter",
    "seconds": "total time (s)",
    "env_steps": "ts",
}


def policy_columns(policies: Sequence[str]) -> dict[str, str]:
    """A column for each policy's return, unless there is only one policy."""
    return {
        f"policies/{policy}/return_mean": f"return {policy}"
        for policy in policies
        if len(policies) > 1
    }


def columns(policies: Sequence[str]) -> dict[str, str]:
    """The table's headings, by key of a flattened row."""
    combined = {"return_mean": "combined return" if len(policies) > 1 else "return"}
    return COLUMNS | combined | policy_columns(policies) | {"evaluation_return_mean": "evaluation"}


def cells(row: Mapping[str, Any]) -> list[str]:
    returns = [
        row["return_mean"],
        *(policy["return_mean"] for policy in row["policies"].values() if len(row["policies"]) > 1),
        row.get("evaluation_return_mean"),
    ]
    counters = [str(row["iteration"]), f"{row['seconds']:.1f}", str(row["env_steps"])]
    return [*counters, *("-" if value is None else f"{value:.2f}" for value in returns)]


def is_watched() -> bool:
    """Whether the output goes to a person's terminal, and not to a log."""
    return sys.stdout.isatty() and "TRAINING_JOB_NAME" not in os.environ


class LogProgress:
    """Prints a row of the table now and then, and optionally a metric line for each iteration."""

    def __init__(self, policies: Sequence[str], *, with_metric_lines: bool = True) -> None:
        self._with_metric_lines = with_metric_lines
        self._headings = list(columns(policies).values())
        self._printed_at: float | None = None
        self._unprinted: list[str] | None = None
        self._seconds_left = 0.0

    def add(self, row: Mapping[str, Any], share_done: float) -> None:
        if self._with_metric_lines:
            print(iteration_line(row), flush=True)
        self._unprinted = cells(row)
        self._seconds_left = row["seconds"] * (1 - share_done) / share_done if share_done else 0.0
        if self._printed_at is None or time.monotonic() - self._printed_at > LOG_ROW_SECONDS:
            self._print_latest()

    def close(self) -> None:
        self._print_latest()

    def _print_latest(self) -> None:
        if self._unprinted:
            widths = [
                max(map(len, pair)) for pair in zip(self._headings, self._unprinted, strict=True)
            ]
            # Metric lines come between the rows, so each row brings its headings.
            for line in (self._headings, self._unprinted):
                print("| " + " | ".join(map(str.rjust, line, widths)) + " |", flush=True)
            if self._seconds_left >= 1:
                print(f"time left in training: about {duration(self._seconds_left)}", flush=True)
            self._printed_at, self._unprinted = time.monotonic(), None


class LiveProgress:
    """Redraws the latest rows and a bar in place."""

    def __init__(self, policies: Sequence[str]) -> None:
        from rich.live import Live
        from rich.progress import Progress

        self._headings = list(columns(policies).values())
        self._rows: deque[list[str]] = deque(maxlen=LIVE_ROWS)
        self._bar = Progress()
        self._task = self._bar.add_task("training", total=1)
        self._live = Live(get_renderable=self._drawn, refresh_per_second=2)
        self._live.start()

    def add(self, row: Mapping[str, Any], share_done: float) -> None:
        self._rows.append(cells(row))
        self._bar.update(self._task, completed=share_done)

    def close(self) -> None:
        self._live.stop()

    def _drawn(self) -> Any:
        from rich import box
        from rich.console import Group
        from rich.table import Column, Table

        table = Table(
            *(Column(name, justify="right") for name in self._headings), box=box.SIMPLE_HEAD
        )
        for row in list(self._rows):
            table.add_row(*row)
        return Group(table, self._bar)
