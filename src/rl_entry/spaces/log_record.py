"""What a checkpoint and a model keep of the log that they were trained on."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class LogRecord:
    """It tells the log from any other, and holds none of its values."""

    rows: int
    episodes: int | None  # None if each row stands alone
    fingerprint: str  # of all that was read
    is_split: bool  # whether some rows were kept from training, to estimate the model's score on
    size: int  # the bytes that it takes in memory
    # A `RowFilter`, by which its rows are known again in another table. A checkpoint keeps it in
    # the file `filter_name`, and a model's manifest leaves it out.
    row_filter: bytes = field(default=b"", repr=False)

    @property
    def filter_name(self) -> str:
        return f"rows-{self.fingerprint[:16]}.bloom"

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "row_filter"}
