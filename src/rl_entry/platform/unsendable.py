"""What a worker gets in place of a global that a launcher has set, and that cannot be pickled."""

import io
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn


@dataclass(frozen=True)
class Substitute:
    """Describes such a value. A file is opened again; anything else fails only if it is used."""

    description: str
    stream: str | None = None  # `stdout` or `stderr`
    file: Path | None = None
    mode: str = "r"
    encoding: str | None = None

    @classmethod
    def of(cls, name: str, value: Any) -> "Substitute":
        description = f"{name}, a {type(value).__name__},"
        for stream in ("stdout", "stderr"):
            if value is getattr(sys, stream):
                return cls(description, stream)
        is_file = isinstance(value, io.TextIOWrapper | io.BufferedReader | io.BufferedWriter)
        if is_file and not value.closed and Path(str(getattr(value, "name", ""))).is_file():
            mode = ("a" if value.writable() else "r") + ("b" if "b" in value.mode else "")
            encoding = getattr(value, "encoding", None)
            return cls(description, None, Path(value.name).absolute(), mode, encoding)
        return cls(description)

    def made(self) -> Any:
        if self.stream:
            return getattr(sys, self.stream)
        if self.file:
            return self.file.open(self.mode, encoding=self.encoding)
        return _Absent(self.description)


class _Absent:
    def __init__(self, description: str) -> None:
        self._description = description

    def _fail(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            f"{self._description} cannot be sent to the job's processes. Make it when its module "
            "is imported, or in the environment's __init__"
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._fail()

    __call__ = __getitem__ = __setitem__ = __iter__ = __next__ = __len__ = _fail
    __enter__ = __exit__ = _fail
