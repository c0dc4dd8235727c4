"""How many copies of the environment a host may hold, by `resources.simulators` and its memory.

The limits count simulations. A simulation is what is made at once: one copy of the environment, a
VectorEnv, or a copy for each of `agents.count`.
"""

from dataclasses import dataclass

from rl_entry.config.plan import Plan
from rl_entry.envs.task import Task
from rl_entry.runs.footprint import GIB

SIMULATORS = "resources.simulators"
MOST_WORKERS = 128  # on a host, unless `resources.simulators` says otherwise
_NO_LIMIT = 10**9
_HEADROOM = 1.5  # a worker's memory over what the preflight saw of it


def allowed_simulations(plan: Plan, task: Task) -> int:
    """How many simulations `resources.simulators` allows on a host."""
    limit = plan.settings.resources.simulators
    size = task.vector_size or task.recipe.agent_count or 1
    return limit // size if isinstance(limit, int) else _NO_LIMIT


@dataclass(frozen=True)
class SimulatorLimits:
    """The limits on one host, for one training or for a job that only evaluates."""

    plan: Plan
    task: Task
    spare_bytes: int  # the memory that is left for its workers
    trainings: int = 1  # that share the host's `resources.simulators`

    @property
    def workers(self) -> int:
        """How many workers the memory holds. At least two: to train, and to evaluate."""
        fitting = int(self.spare_bytes / max(_HEADROOM * self.task.pace.process_bytes, 1))
        is_auto = self.plan.settings.resources.simulators == "auto"
        return max(min(fitting, MOST_WORKERS) if is_auto else fitting, 2)

    @property
    def simulations(self) -> int:
        """How many simulations may be alive at once."""
        if self.plan.settings.most_simulators == 1:
            return 1
        return max(allowed_simulations(self.plan, self.task) // self.trainings, 1)

    @property
    def in_own_workers(self) -> int:
        """How many simulations may be alive at once, if each has a worker to itself."""
        return min(self.simulations, self.workers)

    @property
    def for_training(self) -> int:
        """How many simulations may train. One place is kept for evaluation."""
        alive = self.simulations if self.task.can_share else self.in_own_workers
        return max(alive - 1, 1)

    @property
    def reason(self) -> str:
        """Why no more may train, as the end of a sentence."""
        if self.task.can_share or self.simulations <= self.workers:
            return f"since {self.plan.described(SIMULATORS)} counts evaluation's too"
        if self.workers == MOST_WORKERS:
            return f"since each needs a process. rl.{SIMULATORS} allows more than {MOST_WORKERS}"
        return f"since each needs a process of {self.task.pace.process_bytes / GIB:.2f} GiB"
