"""What becomes of a worker whose environment crashes, hangs or leaks memory in training."""

import time
from collections import Counter

from rl_entry.core.errors import EnvironmentCrash, Hung, JobFailure, Outgrown
from rl_entry.data.sampler import SamplerSetup
from rl_entry.envs.faults import Restarts

SHORTEST_PATIENCE_SECONDS = 30.0
PATIENCE_FACTOR = 20  # a rollout that takes this many times the longest so far has hung
PAUSE_SECONDS = 0.25  # before a replacement is replaced, as its licence may be on its way back
SHORTENING = 8  # of a share that has failed twice, and again for each further time


class Recovery:
    """Decides whether a failed worker is replaced or ends the job, and when one counts as hung.

    Workers go by the number of their share.
    """

    def __init__(self, setup: SamplerSetup, restarts: Restarts) -> None:
        self._setup, self._restarts, pace = setup, restarts, setup.task.pace
        self.replacements = Counter[int]()  # over the whole training
        self._failures = Counter[int]()  # in the rollout that is awaited
        self._have_hung: set[int] = set()  # likewise
        self._has_told_of_leak = self._has_worked = False
        steps = pace.episode_steps if setup.ends_episodes else 0
        expected = pace.start_seconds + pace.reset_seconds
        expected += (setup.steps_per_env + steps) * (
            pace.seconds_per_step + (setup.task.rule_seconds or 0)
        )
        # Until a rollout has been timed, the patience is at least 30 s and a 20th of the limit.
        self._longest_seconds = max(
            expected * setup.envs_per_process,
            max(setup.timeout_s, PATIENCE_FACTOR * SHORTEST_PATIENCE_SECONDS) / PATIENCE_FACTOR**2,
        )
        self._episodes_since_hang: float = float("inf")

    def patience(self, number: int) -> float:
        """How long a worker's rollout may take. One that has hung in it gets the whole limit."""
        if number in self._have_hung or not self._restarts.allowed:
            return self._setup.timeout_s
        return min(PATIENCE_FACTOR * self._longest_seconds, self._setup.timeout_s)

    def shortening(self, number: int) -> int:
        """What divides the steps of a worker's next try.

        A share of many short episodes might otherwise never get by a rare crash.
        """
        return int(SHORTENING ** max(self._failures[number] - 1, 0))

    def rollout_ended(self, episodes: int, longest_seconds: float) -> None:
        self._has_worked = True
        self._failures.clear()
        self._have_hung.clear()
        self._longest_seconds = max(self._longest_seconds, longest_seconds)
        self._episodes_since_hang += episodes
        self._restarts.earn(episodes)

    def replace(self, number: int, fault: JobFailure) -> None:
        """Let the worker be replaced, or else raise what ends the job."""
        if isinstance(fault, Outgrown):
            if not self._has_told_of_leak:
                self._restarts.notice(f"{fault}. Such a copy is replaced whenever that happens.")
            self._has_told_of_leak = True
        elif isinstance(fault, Hung):
            self._replace_hung(number, fault)
        else:
            # Workers that crash together have one cause, and so cost one restart.
            is_first = self._failures[number] == max(self._failures.values(), default=0)
            if is_first or not isinstance(fault, EnvironmentCrash):
                self._spend(fault)
                time.sleep(min(PAUSE_SECONDS * self._failures[number], 4 * PAUSE_SECONDS))
            self._failures[number] += 1
        self.replacements[number] += 1

    def _spend(self, fault: JobFailure) -> None:
        try:
            self._restarts.spend(fault)
        except JobFailure as failure:
            if self._has_worked or self._setup.copies == 1 or failure is fault:
                raise
            advice = "If only so many copies can run at once, set rl.resources.simulators"
            raise JobFailure(f"{failure}. {advice}") from None

    def _replace_hung(self, number: int, fault: Hung) -> None:
        if number in self._have_hung:
            raise fault
        if self.patience(number) == self._setup.timeout_s:
            if not self._have_hung:
                self._restarts.spend(fault)
        else:
            # What seems to hang that often may be a step that is long by nature.
            if not self._have_hung and self._episodes_since_hang < Restarts.EPISODES_FOR_ONE:
                self._longest_seconds *= 2
            self._restarts.notice(
                f"{fault}. That setting allows {self._setup.timeout_s:g} s, but this is far longer "
                "than usual, so the copy is replaced."
            )
        self._have_hung.add(number)
        self._episodes_since_hang = 0
