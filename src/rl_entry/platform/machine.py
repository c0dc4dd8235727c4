"""The CPUs, memory and GPUs that this container really has, which may be less than its host's."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Machine:
    cpus: int
    memory: int  # bytes
    gpus: int = 0


def this_machine(cgroup: Path = CGROUP) -> Machine:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cpus = min([allowed or 1, *_cpu_quotas(cgroup)])
    memory = min([psutil.virtual_memory().total, *_memory_limits(cgroup)])
    return Machine(max(int(cpus), 1), memory, _gpus())


def _numbers(file: Path) -> list[int]:
    """Nothing where the file is absent or says that there is no limit."""
    words = file.read_text().split() if os.access(file, os.R_OK) else []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _cpu_quotas(cgroup: Path) -> Iterator[float]:
    version_1 = [
        n for name in ("quota", "period") for n in _numbers(cgroup / f"cpu/cpu.cfs_{name}_us")
    ]
    for numbers in (_numbers(cgroup / "cpu.max"), version_1):
        if len(numbers) == 2:
            yield numbers[0] / numbers[1]


def _memory_limits(cgroup: Path) -> list[int]:
    return _numbers(cgroup / "memory.max") + _numbers(cgroup / "memory/memory.limit_in_bytes")


def _gpus() -> int:
    # Importing torch takes seconds, which `plan` should not spend where there is no driver.
    if not any(Path(device).exists() for device in ("/dev/nvidiactl", "/dev/dxg")):
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0
