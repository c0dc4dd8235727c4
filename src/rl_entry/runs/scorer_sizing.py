"""Decide how many copies of the environment play evaluation's episodes at once."""

import math

from rl_entry.config.plan import Plan
from rl_entry.envs.pace import SLOW_START_SECONDS
from rl_entry.envs.task import Task
from rl_entry.platform.machine import Machine
from rl_entry.runs.footprint import PROCESS_BYTES
from rl_entry.runs.simulator_limits import SimulatorLimits

SHARED_FINAL_STEPS = 10_000  # a quick environment's final score this long gets a second CPU


def scorers_without_training(plan: Plan, task: Task, machine: Machine) -> int:
    """The scorers of a job that only evaluates. No learner takes any of its memory."""
    return final_scorers(SimulatorLimits(plan, task, machine.memory - PROCESS_BYTES), machine.cpus)


def final_scorers(limits: SimulatorLimits, cpus: int) -> int:
    """The copies that evaluate at once while nothing trains."""
    plan, task = limits.plan, limits.task
    useful = max(
        scorers_for_slow_steps(plan, task, cpus), _scorers_for_many_steps(plan, task, cpus)
    )
    return min(useful, limits.in_own_workers)


def scorers_for_slow_steps(plan: Plan, task: Task, cpus: int) -> int:
    """For a slow environment, one for each episode as far as the CPUs keep up. Else one."""
    pace, evaluation = task.pace, plan.settings.evaluation
    if not pace.is_slow:
        return 1
    copies_per_cpu = pace.seconds_per_step / max(pace.cpu_seconds_per_step, 1e-6)
    episodes = max(evaluation.episodes, evaluation.final_episodes)
    playing_seconds = episodes * pace.episode_steps * pace.seconds_per_step
    # With more than these, starting one more costs more time than sharing the episodes saves.
    worth_starting = math.sqrt(playing_seconds * cpus / max(pace.process_cpu_seconds, 1e-3))
    return max(round(min(cpus * copies_per_cpu, worth_starting, episodes)), 1)


def _scorers_for_many_steps(plan: Plan, task: Task, cpus: int) -> int:
    """Two if the final score takes so many steps that a second CPU pays. Else one."""
    settings = plan.settings
    steps = settings.evaluation.final_episodes * task.pace.episode_steps
    is_long = steps * settings.env.action_repeat >= SHARED_FINAL_STEPS
    is_light = task.pace.process_cpu_seconds < SLOW_START_SECONDS
    return min(cpus, 2) if is_long and is_light else 1
