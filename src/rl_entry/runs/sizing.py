"""Decide a job's Placement from the CPUs, memory and GPUs that it really has."""

import math
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from rl_entry.algorithms.accelerators import takes_fast_path
from rl_entry.config.algorithms.replay_settings import CAPACITY
from rl_entry.config.algorithms.spec import ROLLOUT
from rl_entry.config.cadence import Cadence, rounding_notices
from rl_entry.config.names import ALIASES
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.envs.task import Task
from rl_entry.platform.machine import Machine
from rl_entry.platform.placement import Placement
from rl_entry.runs.footprint import (
    GIB,
    PROCESS_BYTES,
    PolicySize,
    disk_needs,
    memory_needs,
    policy_sizes,
)
from rl_entry.runs.simulator_sizing import (
    RUNNERS,
    SimulatorSizing,
    process_room,
    trainings_within_limit,
    wanted_copies,
)
from rl_entry.spaces.features import has_pictures
from rl_entry.training.checkpoints import SHARED

MAX_AUTO_TRIALS = 4
# From here on, a GPU or more threads make an update faster instead of slower.
LARGE_NETWORK_WEIGHTS = 500_000
SHORT_ROLLOUT_STEPS = 16  # for each environment; fewer cut most advantages short

_GPUS = "resources.gpus"


def place_training(plan: Plan, task: Task, here: Machine, others: Sequence[Machine]) -> Placement:
    """Place one training. `others` are the job's other hosts, or an existing cluster's nodes."""
    notices = [*_machine_notices(plan, here, others)]
    if task.log and others:
        notices.append("A log is learned from on this host, so the others stay idle.")
        others = []
    machines = _usable_machines(plan, here, others)
    wanted = 0 if task.log else plan.settings.resources.env_runners
    gpus = _learner_gpus(plan, task, here.gpus, here.unusable_gpu, notices)
    placement = SimulatorSizing(plan, task, machines, has_hosts=bool(others)).place(wanted, notices)
    if 0 < placement.runners < len(machines):
        notices.append(f"rl.{RUNNERS}={placement.runners} leaves some of the hosts idle.")
    if placement.on_ray and not (plan.settings.resources.server_address and others):
        why = "the job has several hosts" if others else f"of {plan.described(RUNNERS)}"
        notices.append(f"Ray is started, which takes some seconds, because {why}.")
    return _with_learner(plan, task, replace(placement, gpus=gpus), here, notices)


def place_seeds(plan: Plan, task: Task, here: Machine, others: Sequence[Machine]) -> Placement:
    """Decide how many seeds train at once, and place each in its share of this machine."""
    notices = [*_machine_notices(plan, here, others)]
    if others:
        notices.append("The seeds all train on this host, so the others stay idle.")
    wanted = plan.settings.resources.env_runners
    if wanted not in ("auto", 0):
        notices.append(
            f"{plan.described(RUNNERS)} is taken as auto: the CPUs go to the seeds first."
        )
        wanted = "auto"
    gpus = _learner_gpus(plan, task, here.gpus, here.unusable_gpu, notices)
    at_once = 1 if gpus else max(min(plan.settings.repeats, _trainings_in(here, plan, task)), 1)
    share = replace(here, cpus=here.cpus // at_once, memory=here.memory // at_once)
    placement = SimulatorSizing(plan, task, [share], trainings=at_once).place(wanted, notices)
    return _with_learner(plan, task, replace(placement, gpus=gpus, at_once=at_once), share, notices)


def place_search(
    plan: Plan, task: Task | None, here: Machine, others: Sequence[Machine]
) -> Placement:
    """Decide how many trials run at once. Each has one CPU, so none waits for another's runners."""
    notices = [*_machine_notices(plan, here, others)]
    search, machines = plan.settings.search, _usable_machines(plan, here, others)
    if plan.settings.resources.env_runners not in ("auto", 0):
        notices.append(
            f"{plan.described(RUNNERS)} is lowered to 0: a search spends its CPUs on trials."
        )
    present = sum(min(machine.gpus, machine.cpus) for machine in machines)
    gpus = _learner_gpus(plan, task, present, here.unusable_gpu, notices)
    room = (
        sum(_trainings_in(machine, plan, task) for machine in machines)
        if task
        else process_room(machines)
    )
    room = max(min(room, present) if gpus else room, 1)
    if not isinstance(search.max_concurrent, int):
        at_once = min(room, max(MAX_AUTO_TRIALS, len(machines)), search.trials)
    elif (at_once := min(search.max_concurrent, room)) < search.max_concurrent:
        wanted = plan.described("search.max_concurrent")
        notices.append(f"{wanted} is lowered to {room}, which the machines allow.")
    copies = wanted_copies(plan, task) if task else 1
    needs = memory_needs(plan, task, copies) if task and not search.define else Counter()
    for searched in search.space:  # a trial may well need less of it
        needs.pop(ALIASES.get(searched) or searched.removeprefix("rl."), None)
    _check_fits(
        plan, needs, max(machine.memory for machine in machines), "a machine has", "of memory"
    )
    placement = Placement(copies, gpus=gpus, at_once=at_once)
    if task:
        trial = _trials_simulators(plan, task, at_once, here, notices)
        scorers = min(trial.scorers, max(plan.settings.evaluation.episodes, 1))
        placement = replace(placement, scorers=scorers, final_scorers=trial.final_scorers)
    return replace(placement, notices=tuple(notices))


def place_trial(plan: Plan, task: Task, search: Placement, here: Machine) -> Placement:
    """Place one trial, whose sampled settings may need more or less than the search's own."""
    simulators = _trials_simulators(plan, task, search.at_once, here, [])
    placement = replace(
        simulators,
        scorers=min(simulators.scorers, search.scorers),
        gpus=search.gpus,
        at_once=search.at_once,
        first_worker_index=search.first_worker_index,
    )
    return _with_learner(plan, task, placement, replace(here, cpus=1), [])


def _trials_simulators(
    plan: Plan, task: Task, at_once: int, here: Machine, notices: list[str]
) -> Placement:
    """Place one trial's copies, on one CPU and with its share of its host's memory."""
    trials = max(min(at_once, _trainings_in(here, plan, task)), 1)
    share = replace(here, cpus=1, memory=here.memory // trials)
    return SimulatorSizing(plan, task, [share], trainings=trials).place(0, notices)


def check_disk(plan: Plan, task: Task, checkpoints: Path) -> None:
    """Refuse a job whose checkpoints would not fit. Those that it has already count as room."""
    needs = disk_needs(plan, policy_sizes(plan, task))
    if needs.total() <= GIB // 8:  # below that the estimate is too rough
        return
    existing = next(folder for folder in (checkpoints, *checkpoints.parents) if folder.exists())
    stored = (
        file
        for pattern in ("checkpoint-*/*", f"{SHARED}/*", "repeats-*/*/*/*")
        for file in checkpoints.glob(pattern)
    )
    room = shutil.disk_usage(existing).free + sum(file.stat().st_size for file in stored)
    purpose = "for checkpoints"
    if plan.settings.repeats > 1:
        purpose += f" with {plan.described('repeats')}"
    _check_fits(plan, needs, room, f"{existing} has", purpose)


def _machine_notices(plan: Plan, here: Machine, others: Sequence[Machine]) -> Iterator[str]:
    """Tell of an unusable GPU or of another cluster. Refuses a cluster that the run cannot use."""
    address = plan.settings.resources.server_address
    if address and address.startswith("ray://") and not plan.settings.search.trials:
        raise BadInput(
            f"{plan.described('resources.server_address')}: only a search can use Ray Client. "
            "Give the cluster's own HOST:PORT, from one of its nodes"
        )
    if address and not others:
        yield f"This is sized for this machine; the job fits itself to {address}."
    if here.unusable_gpu:
        yield f"WARNING: THIS MACHINE'S GPU CANNOT BE USED: {here.unusable_gpu}."


def _usable_machines(plan: Plan, here: Machine, others: Sequence[Machine]) -> list[Machine]:
    """The machines on which runners or trials can run."""
    is_elsewhere = plan.settings.resources.server_address and others
    return list(others) if is_elsewhere else [here, *others]


def _trainings_in(machine: Machine, plan: Plan, task: Task) -> int:
    """How many seeds or trials one machine can hold at once."""
    copies = wanted_copies(plan, task)
    workers = 1 if task.can_share or task.vector_size else copies
    each = memory_needs(plan, task, copies).total() + PROCESS_BYTES
    spare = machine.memory - 2 * PROCESS_BYTES
    with_workers = max(spare // (each + (workers + 1) * task.pace.process_bytes), 1)
    return max(
        min(machine.cpus, spare // each, with_workers, trainings_within_limit(plan, task)), 0
    )


def _is_large(plan: Plan, task: Task) -> bool:
    """Whether the learner would gain from a GPU or from several threads."""
    return bool(plan.settings.model.encoder) or any(
        has_pictures(spaces, plan.settings)
        or PolicySize.of(plan, spaces).weights >= LARGE_NETWORK_WEIGHTS
        for spaces in task.spaces.values()
    )


def _learner_gpus(
    plan: Plan, task: Task | None, present: int, unusable: str | None, notices: list[str]
) -> int:
    """Whether the learner gets one of the `present` GPUs, as 0 or 1. Refuses too high a wish."""
    wanted = plan.settings.resources.gpus
    if isinstance(wanted, int):
        if wanted > present:
            why = unusable or "that takes a GPU instance and an image that is built with CUDA"
            found = f"torch finds {present or 'no'} GPU here"
            raise BadInput(f"{plan.described(_GPUS)}, but {found}: {why}")
        if wanted > 1:
            notices.append(f"{plan.described(_GPUS)} is lowered to 1: one learner uses one GPU.")
        return min(wanted, 1)
    helps = task is not None and _is_large(plan, task)
    if present and not helps:
        notices.append(
            "The GPU stays idle, since a network this small trains faster on the CPU. "
            "rl.resources.gpus=1 uses it anyway."
        )
    return int(bool(present and helps))


def _with_learner(
    plan: Plan, task: Task, placement: Placement, machine: Machine, notices: list[str]
) -> Placement:
    """Add the learner's threads and path, and refuse a training that the machine cannot hold."""
    needs = memory_needs(plan, task, placement.copies)
    _check_fits(plan, needs, machine.memory, "the machine has", "of memory")
    slots = placement.copies * len(task.policy_of) // len(task.spaces)
    if plan.values.get(CAPACITY, math.inf) <= 2 * slots:
        raise BadInput(f"{plan.described(CAPACITY)} cannot hold one step of each of {slots} agents")
    notices += [*rounding_notices(plan, placement.copies), *_pace_notices(plan, task, placement)]
    return replace(
        placement,
        threads=machine.cpus if _is_large(plan, task) else 1,
        fast_path=takes_fast_path(plan, task, on_gpu=bool(placement.gpus)),
        notices=tuple(notices),
    )


def _check_fits(plan: Plan, needs: Counter[str], room: int, holder: str, purpose: str) -> None:
    """Refuse needs that exceed `room` bytes, and name the setting that needs the most."""
    if needs.total() > room:
        ((largest, size),) = needs.most_common(1)
        raise BadInput(
            f"{plan.described(largest)} needs about {size / GIB:.1f} GiB {purpose}, of "
            f"{needs.total() / GIB:.1f} GiB in all, and {holder} {room / GIB:.1f} GiB"
        )


def _pace_notices(plan: Plan, task: Task, placement: Placement) -> list[str]:
    """Tell of a rollout that is too short for each copy, or too slow for the job's limits."""
    settings, cadence = plan.settings, Cadence.of(plan.settings, placement.copies)
    seconds = cadence.rollout_steps * task.seconds_per_step / placement.workers
    is_as_asked = plan.set_by_job(RUNNERS) and placement.runners == plan.values[RUNNERS]
    is_multiplied = is_as_asked and placement.runners > 1 and not plan.algorithm.replays
    if is_multiplied and cadence.steps_per_env < SHORT_ROLLOUT_STEPS:
        return [
            f"With {plan.described(RUNNERS)}, each environment takes only {cadence.steps_per_env} "
            f"steps of a rollout, too few to credit a late reward. Raise {plan.described(ROLLOUT)}."
        ]
    pace = f"At the environment's pace a rollout takes about {seconds:.0f} s"
    if seconds > settings.algorithm.sample_timeout_s:
        return [f"{pace}, so the job would fail at {plan.described('algorithm.sample_timeout_s')}."]
    if seconds > (settings.stop.seconds or math.inf):
        return [f"{pace}, and {plan.described('stop.seconds')} is checked only between rollouts."]
    return []
