"""What a copy of the environment costs in time and memory, and how that is measured."""

import contextlib
import resource
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import psutil

from rl_entry.core.errors import Outgrown

# From here on, a process of its own saves a copy more than asking the policy apart costs it.
SLOW_STEP_SECONDS, WAITING_STEP_SECONDS, SLOW_START_SECONDS = 0.5e-3, 0.2e-3, 1.0
GUESSED_EPISODE_STEPS = 200  # for one with no time limit, of which no episode was seen to end
_LEAK_FACTOR, _PAUSE_FACTOR = 1.5, 500


@dataclass(frozen=True)
class Pace:
    """The times of one copy, under random play. A step here is a decision of the policy."""

    start_seconds: float = 0.0  # to make it
    start_waiting_seconds: float = 0.0  # the part of that in which it uses no CPU
    process_cpu_seconds: float = 0.0  # for a new worker to import and make it
    reset_seconds: float = 0.0
    step_seconds: float = 0.0
    waiting_seconds: float = 0.0  # the part of a step in which it uses no CPU
    episode_steps: float = GUESSED_EPISODE_STEPS
    step_limit: float | None = None  # of an episode
    is_length_guessed: bool = False
    process_bytes: int = 0  # of a worker that holds one copy, with the programs that it started

    @property
    def seconds_per_step(self) -> float:
        """With the step's share of a reset."""
        return self.step_seconds + self.reset_seconds / self.episode_steps

    @property
    def cpu_seconds_per_step(self) -> float:
        return self.step_seconds - self.waiting_seconds

    @property
    def is_slow(self) -> bool:
        """Whether copies that share a process would hold each other up."""
        return (
            self.seconds_per_step >= SLOW_STEP_SECONDS
            or self.waiting_seconds >= WAITING_STEP_SECONDS
            or self.start_waiting_seconds >= SLOW_START_SECONDS
        )


@dataclass
class Stopwatch:
    """Times a copy's calls of one kind, by the clock and by the CPU."""

    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        before = resource.getrusage(resource.RUSAGE_SELF)
        started, cpu_started = time.perf_counter(), time.process_time()
        yield
        cpu_seconds, seconds = time.process_time() - cpu_started, time.perf_counter() - started
        after = resource.getrusage(resource.RUSAGE_SELF)
        # Losing the CPU to another process is no waiting of the environment's.
        was_only_preempted = (
            after.ru_nivcsw > before.ru_nivcsw and after.ru_nvcsw == before.ru_nvcsw
        )
        self.cpu_seconds.append(cpu_seconds)
        self.seconds.append(min(seconds, cpu_seconds) if was_only_preempted else seconds)

    def deduct(self, seconds: float) -> None:
        """Take time off the latest call."""
        self.seconds[-1] = max(self.seconds[-1] - seconds, 0.0)

    def typical(self) -> float:
        return _typical(self.seconds)

    def typical_wait(self) -> float:
        pairs = zip(self.seconds, self.cpu_seconds, strict=True)
        return _typical([max(seconds - cpu_seconds, 0.0) for seconds, cpu_seconds in pairs])


def _typical(durations: Sequence[float]) -> float:
    """The mean without the longest, which may be a warm-up."""
    return statistics.fmean(sorted(durations)[:-1] or durations or [0.0])


def process_bytes() -> int:
    """The memory that ending this process, and those that it has started, would free."""
    total = 0
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().uss
    return total


class MemoryWatch:
    """Notices that a worker leaks memory. Looking takes at most a small share of its time."""

    def __init__(self, most_bytes: int | None) -> None:
        self._most_bytes = most_bytes
        self._first_bytes: int | None = None
        self._next_look = 0.0

    def check(self) -> None:
        """Raise `Outgrown` if the worker is over its share, and a new one would be far smaller."""
        if self._most_bytes is None or time.monotonic() < self._next_look:
            return
        started = time.process_time()
        size = process_bytes()
        self._next_look = time.monotonic() + _PAUSE_FACTOR * (time.process_time() - started)
        self._first_bytes = self._first_bytes or size
        if size > max(self._most_bytes, _LEAK_FACTOR * self._first_bytes):
            raise Outgrown(f"its memory grew from {self._first_bytes >> 20} to {size >> 20} MiB")
