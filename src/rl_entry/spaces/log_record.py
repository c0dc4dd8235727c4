"""What a checkpoint and a model keep of the log that they were trained on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LogRecord:
    """It tells the log from any other, and holds none of its content."""

    rows: int
    episodes: int | None  # None if each row stands alone
    fingerprint: str  # of all that was read
    witnesses: list[int]  # hashes of some runs of its rows, to know them again in another table
    is_split: bool  # whether some rows were kept from training, to estimate the model's score on
    bytes: int  # that it takes in memory
