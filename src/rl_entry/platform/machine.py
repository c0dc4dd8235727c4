"""The CPUs, memory and GPUs that this container really has, which may be less than its host's."""

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from rl_entry.platform.folders import find_root
from rl_entry.platform.hosts import current_instance_type, has_gpu

CGROUP = Path("/sys/fs/cgroup")
GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")
GPU_SECONDS = 120
_COUNT_GPUS = """
import sys, torch
if torch.version.cuda is None:
    sys.exit(f"torch {torch.__version__} is built without CUDA; see docs/reference/image.md")
try:
    torch.ones(1, device="cuda").sum().item()
except Exception as error:
    sys.exit(str(error).splitlines()[0])
print(torch.cuda.device_count())
"""


@dataclass(frozen=True)
class Machine:
    cpus: int
    memory: int  # bytes
    gpus: int = 0
    unusable_gpu: str | None = None  # why, if there is one that torch cannot use


def this_machine(cgroup: Path = CGROUP) -> Machine:
    """Measure this machine, within the limits of the container's cgroup."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cpus = min([allowed or 1, *_cpu_quotas(cgroup)])
    # Importing torch takes seconds, which `plan` should not spend where there is no driver.
    has_driver = any(Path(device).exists() for device in GPU_DEVICES)
    gpus, unusable_gpu = _gpus() if has_driver else (0, _why_gpu_is_hidden())
    return Machine(max(int(cpus), 1), memory_here(cgroup), gpus, unusable_gpu)


def memory_here(cgroup: Path = CGROUP) -> int:
    """This machine's memory in bytes, within the limit of the container's cgroup."""
    return min([psutil.virtual_memory().total, *_memory_limits(cgroup)])


def _numbers(file: Path) -> list[int]:
    """The numbers in a cgroup file, or none if it is absent or says that there is no limit."""
    words = file.read_text().split() if os.access(file, os.R_OK) else []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _cpu_quotas(cgroup: Path) -> Iterator[float]:
    """Yield the CPU limit of cgroup version 2 and of version 1, in cores, where they are set."""
    version_1 = [
        number
        for name in ("quota", "period")
        for number in _numbers(cgroup / f"cpu/cpu.cfs_{name}_us")
    ]
    for numbers in (_numbers(cgroup / "cpu.max"), version_1):
        if len(numbers) == 2:
            yield numbers[0] / numbers[1]


def _memory_limits(cgroup: Path) -> list[int]:
    """The memory limit of cgroup version 2 and of version 1, in bytes, where they are set."""
    return _numbers(cgroup / "memory.max") + _numbers(cgroup / "memory/memory.limit_in_bytes")


def _why_gpu_is_hidden() -> str | None:
    """For a container that sees no GPU: what to say if SageMaker's instance does have one."""
    if not has_gpu(instance_type := current_instance_type(find_root(None))):
        return None
    return (
        f"{instance_type} has one, but it is not shown to the container. The image must set "
        "NVIDIA_VISIBLE_DEVICES=all; see docs/reference/image.md"
    )


@cache
def _gpus() -> tuple[int, str | None]:
    """Count the GPUs that torch can use. If there is one that it cannot use, also say why.

    Another process is asked, so that CUDA is not started in this one.
    """
    try:
        command = [sys.executable, "-W", "ignore", "-c", _COUNT_GPUS]
        asked = subprocess.run(command, capture_output=True, text=True, timeout=GPU_SECONDS)
    except subprocess.TimeoutExpired:
        return 0, f"CUDA gave no answer within {GPU_SECONDS} s"
    if asked.returncode:
        return 0, (asked.stderr.strip().splitlines() or ["CUDA crashed"])[-1].rstrip(".")
    return int(asked.stdout.split()[-1]), None
