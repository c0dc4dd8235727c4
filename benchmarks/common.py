"""Run commands from start to exit, as a user would, and measure them."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

COMMAND = str(Path(sys.executable).with_name("rl-entry"))
HERE = Path(__file__).parent
CPUS = sorted(os.sched_getaffinity(0))


@dataclass
class Finished:
    seconds: float
    peak_bytes: int  # 0 unless the memory was watched
    output: str
    cpu_seconds: float  # of all its processes, unless other commands ended meanwhile
    summary: Any = None
    rows: Any = None


def run(command: Sequence[Any], cores: int | None = None, memory: bool = False) -> Finished:
    """Watching the `memory` takes some CPU from the command."""
    pinned = ["taskset", "-c", ",".join(map(str, CPUS[:cores]))] if cores else []
    started, cpu_before = time.perf_counter(), sum(os.times()[2:4])
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*pinned, *map(str, command)], stdout=log, stderr=log, cwd=HERE)
        peak = _peak_bytes(process) if memory else 0
        process.wait()
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{output[-3000:]}")
    return Finished(seconds, peak, output, sum(os.times()[2:4]) - cpu_before)


def _peak_bytes(process: subprocess.Popen[bytes]) -> int:
    """PSS, summed over all its processes: RSS would count a fork's pages twice."""
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
    return peak


@contextlib.contextmanager
def new_root() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def train(*arguments: Any, root: Path | None = None, **options: Any) -> Finished:
    with new_root() if root is None else contextlib.nullcontext(root) as folder:
        finished = run([COMMAND, "train", "--root", folder, *arguments], **options)
        data = folder / "output" / "data"
        finished.summary = json.loads((data / "summary.json").read_text())
        finished.rows = list(map(json.loads, (data / "metrics.jsonl").read_text().splitlines()))
    return finished


def peer(name: str, *arguments: Any, **options: Any) -> Finished:
    finished = run([sys.executable, HERE / "peers.py", name, *arguments], **options)
    finished.summary = json.loads(finished.output.rpartition("result: ")[2].splitlines()[0])
    return finished


def row(*cells: Any) -> None:
    """One row of a Markdown table."""
    shown = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(shown)} |", flush=True)


def heading(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")
