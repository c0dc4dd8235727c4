"""Those who are told of each iteration."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rl_entry.core.files import write_atomically
from rl_entry.training.state import Row, metrics_line

if TYPE_CHECKING:
    from rl_entry.evaluation.episodes import Score
    from rl_entry.platform.folders import Root
    from rl_entry.training.trainer import Result


class Reporter:
    def iteration(self, result: "Result", share_done: float) -> None:
        pass

    def close(self) -> None:
        """Training has ended, in whichever way."""

    def scored(self, score: "Score") -> None:
        """The exported model has played its final episodes."""


class MetricsFile(Reporter):
    """Starts from the checkpoint's rows, so a restart leaves no gap and repeats no row."""

    def __init__(self, root: "Root", history: Sequence[Row]) -> None:
        self._path = root.data / "metrics.jsonl"
        write_atomically(self._path, b"".join(map(metrics_line, history)))

    def iteration(self, result: "Result", share_done: float) -> None:
        with self._path.open("ab") as file:
            file.write(metrics_line(result.row))
