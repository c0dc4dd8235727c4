"""Two callbacks: one keeps a table of its own, and one ends training on a plateau."""

import csv
from pathlib import Path

from rl_entry import Callback


class Table(Callback):
    """Appends a line to a CSV file for each iteration."""

    def __init__(self, file="progress.csv"):
        self.file = Path(file)

    def on_iteration(self, event):
        with self.file.open("a", newline="") as table:
            csv.writer(table).writerow(
                [event.seed, event.row["env_steps"], event.row["return_mean"]]
            )


class Plateau(Callback):
    """Ends training once this many evaluations in a row have not beaten the best."""

    def __init__(self, patience=3):
        self.patience = patience

    def on_start(self, event):
        self.rows = list(event.history)  # after a restart, the iterations before it

    def on_iteration(self, event):
        self.rows.append(event.row)
        scores = [
            row["evaluation_return_mean"] for row in self.rows if "evaluation_return_mean" in row
        ]
        earlier, latest = scores[: -self.patience], scores[-self.patience :]
        return bool(earlier) and max(latest) <= max(earlier)
