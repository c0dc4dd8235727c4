"""Decide how many copies of the environment are alive, and which processes hold them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rl_entry.config.plan import Plan
from rl_entry.envs.pace import SLOW_START_SECONDS
from rl_entry.envs.task import Task
from rl_entry.platform.machine import Machine
from rl_entry.platform.placement import Placement
from rl_entry.runs.footprint import COPIES, memory_needs

GIB = 2**30
PROCESS_BYTES = GIB // 2  # Python with torch and RLlib
MOST_WORKERS = 128  # on a host, unless `resources.simulators` says otherwise
_NO_LIMIT = 10**9
_HEADROOM = 1.5  # a worker's memory over what the preflight saw of it
# More runners pay when an environment is slow, or a step of all of them costs far more than asking
# the policy, which each runner repeats. A rollout must also cost more than a round trip.
SHARED_STEP_SECONDS, SHARED_BATCH_SECONDS, SHARED_ROLLOUT_SECONDS = 0.25e-3, 0.5e-3, 0.005
FEWEST_QUICK_ENVS = 8  # for each runner
SHARED_FINAL_STEPS = 10_000  # a quick environment's final score this long gets a second CPU

RUNNERS, SIMULATORS = "resources.env_runners", "resources.simulators"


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
    return max(_allowed_simulations(plan, task) // (simulations + 1), 1)


def _allowed_simulations(plan: Plan, task: Task) -> int:
    """How many simulations `resources.simulators` allows on a host.

    A simulation is what is made at once: one copy of the environment, a VectorEnv, or a copy for
    each of `agents.count`.
    """
    limit = plan.settings.resources.simulators
    size = task.vector_size or task.recipe.agent_count or 1
    return limit // size if isinstance(limit, int) else _NO_LIMIT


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
            most = copies if task.vector_size else self._for_training * self._hosts
            placement = self._shared_out(min(copies, most), notices)
        placement = self._within_limit(placement)
        if placement.copies < copies:
            notices.append(
                f"Training has {placement.copies} of its {copies} copies, {self._why_limited}."
            )
        has_copies_as_agents = (task.recipe.agent_count or 1) > 1
        is_split = placement.copies_per_runner > 1 and not has_copies_as_agents
        if task.sharing_doubt and is_split and not task.pace.is_slow:
            notices.append(
                f"Each copy of the environment gets its own process, since {task.sharing_doubt}."
            )
        if task.sharing_doubt and has_copies_as_agents:
            notices.append(
                f"The copies of {plan.described('agents.count')} share a process, though "
                f"{task.sharing_doubt}. In a trial they were not seen to disturb each other."
            )
        return self._with_workers(placement)

    @property
    def final_scorers(self) -> int:
        """The copies that evaluate at once while nothing trains."""
        useful = max(self._scorers_for_slow_steps, self._scorers_for_many_steps)
        return min(useful, self._allowed, self._workers_that_fit)

    @property
    def _hosts(self) -> int:
        """How many hosts share the runners. An existing cluster may put them all on one node."""
        return 1 if self.plan.settings.resources.server_address else len(self.machines)

    @property
    def _spare_bytes(self) -> int:
        """The memory of a host that is left for workers."""
        learner = (
            memory_needs(self.plan, self.task, 1).total() + 2 * PROCESS_BYTES // self.trainings
        )
        return max(min(machine.memory for machine in self.machines) - learner, 0)

    @property
    def _workers_that_fit(self) -> int:
        """How many workers one host's memory holds. At least two: to train, and to evaluate."""
        fitting = int(self._spare_bytes / max(_HEADROOM * self.task.pace.process_bytes, 1))
        is_auto = self.plan.settings.resources.simulators == "auto"
        return max(min(fitting, MOST_WORKERS) if is_auto else fitting, 2)

    @property
    def _allowed(self) -> int:
        """The simulations of this training that may be alive at once on a host."""
        settings = self.plan.settings
        if settings.resources.simulators == "auto" and settings.most_simulators == 1:
            return 1
        return max(_allowed_simulations(self.plan, self.task) // self.trainings, 1)

    @property
    def _for_training(self) -> int:
        """The most simulations that train on one host. One place is kept for evaluation."""
        alive = self._allowed if self.task.can_share else min(self._allowed, self._workers_that_fit)
        return max(alive - 1, 1)

    @property
    def _why_limited(self) -> str:
        """The end of the notice for a training that has fewer copies than it asked for."""
        if self.task.can_share or self._allowed <= self._workers_that_fit:
            return f"since {self.plan.described(SIMULATORS)} counts evaluation's too"
        if self._workers_that_fit == MOST_WORKERS:
            return f"since each needs a process. rl.{SIMULATORS} allows more than {MOST_WORKERS}"
        return f"since each needs a process of {self.task.pace.process_bytes / GIB:.2f} GiB"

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

    def _runners_on_a_host(self, runners: int) -> int:
        return math.ceil(max(runners, 1) / self._hosts)

    def _within_limit(self, placement: Placement) -> Placement:
        """Take away runners and copies until no host has more than it may."""
        runners = min(placement.runners, self._for_training * self._hosts)
        most = self._for_training // self._runners_on_a_host(runners)
        copies = self.task.vector_size or min(placement.copies_per_runner, most)
        return replace(placement, runners=runners, copies_per_runner=copies)

    def _with_workers(self, placement: Placement) -> Placement:
        """Say how many of a runner's copies share a worker, and how many evaluate at once."""
        task, runners = self.task, self._runners_on_a_host(placement.runners)
        simulations = 1 if task.vector_size else placement.copies_per_runner  # of a runner
        workers = simulations  # of a runner
        if task.can_share:
            fitting = max((self._workers_that_fit - 1) // runners, 1)
            workers = min(simulations, fitting) if task.pace.is_slow else 1
        spare = min(
            self._allowed - runners * simulations, self._workers_that_fit - runners * workers
        )
        return replace(
            placement,
            copies_per_process=math.ceil(placement.copies_per_runner / workers),
            bytes_per_process=self._spare_bytes // (runners * workers + 1),
            cpus=sum(machine.cpus for machine in self.machines),
            scorers=max(min(self._scorers_for_slow_steps, spare), 1),
            final_scorers=self.final_scorers,
            scorers_wait_for_training=self._allowed == 1,
        )

    @property
    def _scorers_for_many_steps(self) -> int:
        """Two if the final score takes so many steps that a second CPU pays. Else one."""
        settings = self.plan.settings
        steps = settings.evaluation.final_episodes * self.task.pace.episode_steps
        is_long = steps * settings.env.action_repeat >= SHARED_FINAL_STEPS
        is_light = self.task.pace.process_cpu_seconds < SLOW_START_SECONDS
        return min(self.machines[0].cpus, 2) if is_long and is_light else 1

    @property
    def _scorers_for_slow_steps(self) -> int:
        """For a slow environment, one for each episode as far as the CPUs keep up. Else one."""
        pace, evaluation = self.task.pace, self.plan.settings.evaluation
        if not pace.is_slow:
            return 1
        per_cpu = pace.seconds_per_step / max(pace.cpu_seconds_per_step, 1e-6)
        episodes = max(evaluation.episodes, evaluation.final_episodes)
        cpus, playing = self.machines[0].cpus, episodes * pace.episode_steps * pace.seconds_per_step
        # With more than these, starting one more costs more time than sharing the episodes saves.
        worth_starting = math.sqrt(playing * cpus / max(pace.process_cpu_seconds, 1e-3))
        return max(round(min(cpus * per_cpu, worth_starting, episodes)), 1)
