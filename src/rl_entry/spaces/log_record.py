"""What a checkpoint and a model keep of the log that they were trained on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LogRecord:
    """It tells the log from any other, and holds none of its content."""

    rows: int
    episodes: int | None  # None if each row stands alone
    fingerprint: str  # of all that was read
    # Hashes by which its rows are known again in another table: of some runs of adjacent rows,
    # and of some single ones, unless rows recur within it.
    runs: list[int]
    single_rows: list[int]
    is_split: bool  # whether some rows were kept from training, to estimate the model's score on
    bytes: int  # that it takes in memory
