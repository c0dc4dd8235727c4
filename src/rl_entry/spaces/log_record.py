"""What a checkpoint and a model keep of the log that they were trained on."""

from collections.abc import Mapping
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
    # Once another job starts from the log's model: that model's spaces as JSON, and the `data.*`
    # settings that named its columns. The filter holds the rows as read into those spaces.
    spaces: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    columns: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def filter_name(self) -> str:
        return f"rows-{self.fingerprint[:16]}.bloom"

    def to_json(self) -> dict[str, Any]:
        """What a model's manifest holds of it."""
        left_out = ("row_filter", "spaces", "columns")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def to_stored(self) -> dict[str, Any]:
        """What a checkpoint's description holds of it."""
        kept = {"spaces": self.spaces, "columns": self.columns} if self.spaces else {}
        return self.to_json() | kept
