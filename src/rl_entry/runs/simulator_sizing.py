"""Decide how many copies of the environment train, and which processes hold them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rl_entry.config.plan import Plan
from rl_entry.envs.task import Task
from rl_entry.platform.machine import Machine
from rl_entry.platform.placement import Placement
from rl_entry.runs.footprint import COPIES, PROCESS_BYTES, memory_needs
from rl_entry.runs.scorer_sizing import final_scorers, scorers_for_slow_steps
from rl_entry.runs.simulator_limits import SimulatorLimits, allowed_simulations

# More runners pay when an environment is slow, or a step of all of them costs far more than asking
# the policy, which each runner repeats. A rollout must also cost more than a round trip.
SHARED_STEP_SECONDS, SHARED_BATCH_SECONDS, SHARED_ROLLOUT_SECONDS = 0.25e-3, 0.5e-3, 0.005
FEWEST_QUICK_ENVS = 8  # for each runner

RUNNERS = "resources.env_runners"


def process_room(machines: Sequence[Machine]) -> int:
    """How many runners or trials the machines can hold, beside the process that leads them."""
    return sum(
        max(min(machine.cpus, machine.memory // PROCESS_BYTES - 2), 0) for machine in machines
    )


def wanted_copies(plan: Plan, task: Task) -> int:
    """The copies of the environment that the job asks for, or that its VectorEnv holds."""
    return task.vector_size or plan.settings.algorithm.num_envs_per_env_runner


def trainings_within_limit(plan: Plan, task: Task) -> int:
    """How many seeds or trials `resources.simulators` lets run at once on one host."""
    simulations = 1 if task.vector_size else wanted_copies(plan, task)
    return max(allowed_simulations(plan, task) // (simulations + 1), 1)


@dataclass(frozen=True)
class SimulatorSizing:
    """Places the copies of one training, for its learner and for its evaluation."""

    plan: Plan
    task: Task
    machines: Sequence[Machine]  # that runners can use, or this training's part of one
    has_hosts: bool = False  # whether the runners are spread over several hosts
    trainings: int = 1  # that share a host's `resources.simulators`

    def place(self, runners: int | str, notices: list[str]) -> Placement:
        """Decide on runners, workers and scorers. `runners` is a number, or `auto`."""
        plan, task = self.plan, self.task
        copies = wanted_copies(plan, task)
        if copies != plan.values[COPIES]:
            notices.append(
                f"The VectorEnv holds {copies} copies, in place of {plan.described(COPIES)}."
            )
        if isinstance(runners, int):
            placement = self._as_asked(runners, copies, notices)
            copies = placement.copies
        else:
            most = copies if task.vector_size else self._limits.for_training * self._hosts
            placement = self._shared_out(min(copies, most), notices)
        placement = self._within_limit(placement)
        if placement.copies < copies:
            notices.append(
                f"Training has {placement.copies} of its {copies} copies, {self._limits.reason}."
            )
        if task.sharing_doubt:
            notices.extend(self._sharing_notices(placement))
        return self._with_workers(placement)

    @property
    def _hosts(self) -> int:
        """How many hosts share the runners. An existing cluster may put them all on one node."""
        return 1 if self.plan.settings.resources.server_address else len(self.machines)

    @cached_property
    def _limits(self) -> SimulatorLimits:
        """The limits of the smallest host, once the learner has taken its memory."""
        plan, task = self.plan, self.task
        learner = memory_needs(plan, task, 1).total() + 2 * PROCESS_BYTES // self.trainings
        spare_bytes = max(min(machine.memory for machine in self.machines) - learner, 0)
        return SimulatorLimits(plan, task, spare_bytes, self.trainings)

    @property
    def _most_runners(self) -> int:
        """How many runners there is room for. One on the learner's only CPU counts as none."""
        room = process_room(self.machines)
        return room if room > 1 or self.has_hosts else 0

    def _as_asked(self, runners: int, copies: int, notices: list[str]) -> Placement:
        """The number of runners that the job sets, as far as there is room, each with `copies`."""
        if runners > (most := self._most_runners):
            lowered = f"is lowered to {most}, which the CPUs and memory allow"
            notices.append(f"{self.plan.described(RUNNERS)} {lowered}.")
        return Placement(copies, min(runners, most), on_ray=min(runners, most) > 0)

    def _shared_out(self, copies: int, notices: list[str]) -> Placement:
        """Choose the runners for `auto`: as many as pay, and divide the copies evenly.

        The copies stay the same in all, so more CPUs change the pace and not what is learned.
        """
        settings, step, most = self.plan.settings, self.task.seconds_per_step, self._most_runners
        is_step_costly = self.has_hosts or step >= SHARED_STEP_SECONDS
        is_batch_costly = is_step_costly or step * copies >= SHARED_BATCH_SECONDS
        is_long = step * settings.schedule.train_every_env_steps >= SHARED_ROLLOUT_SECONDS
        if not (self.has_hosts or (is_batch_costly and is_long and not settings.smoke_test)):
            return Placement(copies)
        most = most if is_step_costly else min(most, copies // FEWEST_QUICK_ENVS)
        divisors = [count for count in range(1, min(most, copies) + 1) if copies % count == 0]
        runners = min(most, 1) if self.task.vector_size else max(divisors, default=0)
        leaves_cpus_idle = 0 < 2 * runners <= most and not self.task.vector_size
        if leaves_cpus_idle and not self.task.pace.is_slow:  # the forecast speaks of slow ones
            notices.append(
                f"{runners} of {most} CPUs step environments, since {self.plan.described(COPIES)} "
                "are shared out evenly. More copies would use more, and give each fewer steps of a "
                "rollout."
            )
        if runners == 0 or (runners == 1 and not self.has_hosts):
            return Placement(copies)
        return Placement(copies // runners, runners, on_ray=self.has_hosts)

    def _sharing_notices(self, placement: Placement) -> Iterator[str]:
        """Tell what follows from the doubt that copies can share a process."""
        task, doubt = self.task, self.task.sharing_doubt
        if task.recipe.has_copies_as_agents:
            yield (
                f"The copies of {self.plan.described('agents.count')} share a process, though "
                f"{doubt}. In a trial they were not seen to disturb each other."
            )
        elif placement.copies_per_runner > 1 and not task.pace.is_slow:
            yield f"Each copy of the environment gets its own process, since {doubt}."

    def _runners_on_a_host(self, runners: int) -> int:
        return math.ceil(max(runners, 1) / self._hosts)

    def _within_limit(self, placement: Placement) -> Placement:
        """Take away runners and copies until no host has more than it may."""
        runners = min(placement.runners, self._limits.for_training * self._hosts)
        most = self._limits.for_training // self._runners_on_a_host(runners)
        copies = self.task.vector_size or min(placement.copies_per_runner, most)
        return replace(placement, runners=runners, copies_per_runner=copies)

    def _with_workers(self, placement: Placement) -> Placement:
        """Say how many of a runner's copies share a worker, and how many evaluate at once."""
        task, limits, cpus = self.task, self._limits, self.machines[0].cpus
        runners = self._runners_on_a_host(placement.runners)
        simulations = 1 if task.vector_size else placement.copies_per_runner  # of a runner
        workers = simulations  # of a runner
        if task.can_share:
            fitting = max((limits.workers - 1) // runners, 1)
            workers = min(simulations, fitting) if task.pace.is_slow else 1
        spare = min(limits.simulations - runners * simulations, limits.workers - runners * workers)
        return replace(
            placement,
            copies_per_process=math.ceil(placement.copies_per_runner / workers),
            bytes_per_process=limits.spare_bytes // (runners * workers + 1),
            cpus=sum(machine.cpus for machine in self.machines),
            scorers=max(min(scorers_for_slow_steps(self.plan, task, cpus), spare), 1),
            final_scorers=final_scorers(limits, cpus),
            scorers_wait_for_training=limits.simulations == 1,
        )
