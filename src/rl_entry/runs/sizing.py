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
from rl_entry.runs.footprint import COPIES, PolicySize, disk_needs, memory_needs, policy_sizes
from rl_entry.spaces.features import FeatureLayout
from rl_entry.training.checkpoints import SHARED

GIB = 2**30
PROCESS_BYTES = GIB // 2  # Python with torch and RLlib
MAX_AUTO_TRIALS = 4
# From here on, a GPU or more threads make an update faster instead of slower.
LARGE_NETWORK_WEIGHTS = 500_000
# More runners pay when an environment is slow, or a step of all of them costs far more than asking
# the policy, which each runner repeats. A rollout must also cost more than a round trip.
SHARED_STEP_SECONDS, SHARED_BATCH_SECONDS, SHARED_ROLLOUT_SECONDS = 0.25e-3, 0.5e-3, 0.005
FEWEST_QUICK_ENVS = 8  # for each runner
SHORT_ROLLOUT_STEPS = 16  # for each environment; fewer cut most advantages short

_RUNNERS, _GPUS = "resources.env_runners", "resources.gpus"


def place_training(plan: Plan, task: Task, here: Machine, others: Sequence[Machine]) -> Placement:
    """Place one training. `others` are the job's other hosts, or an existing cluster's nodes."""
    notices = [*_machine_notices(plan, here, others)]
    pool, wanted = _pool(plan, here, others), plan.settings.resources.env_runners
    gpus = _learner_gpus(plan, task, here.gpus, here.unusable_gpu, notices)
    placement = _runners(plan, task, wanted, _room(pool), bool(others), notices)
    if 0 < placement.runners < len(pool):
        notices.append(f"rl.{_RUNNERS}={placement.runners} leaves some of the hosts idle.")
    if placement.on_ray and not (plan.settings.resources.server_address and others):
        why = "the job has several hosts" if others else f"of {plan.described(_RUNNERS)}"
        notices.append(f"Ray is started, which takes some seconds, because {why}.")
    return _with_learner(plan, task, replace(placement, gpus=gpus), here, notices)


def place_seeds(plan: Plan, task: Task, here: Machine, others: Sequence[Machine]) -> Placement:
    """Decide how many seeds train at once, and place each in its share of this machine."""
    notices = [*_machine_notices(plan, here, others)]
    if others:
        notices.append("The seeds all train on this host, so the others stay idle.")
    wanted = plan.settings.resources.env_runners
    if wanted not in ("auto", 0):
        notices.append(f"{plan.described(_RUNNERS)} is taken as auto: the CPUs go to the seeds first.")
        wanted = "auto"
    gpus = _learner_gpus(plan, task, here.gpus, here.unusable_gpu, notices)
    at_once = 1 if gpus else max(min(plan.settings.repeats, _trainings_in(here, plan, task)), 1)
    share = replace(here, cpus=here.cpus // at_once, memory=here.memory // at_once)
    placement = _runners(plan, task, wanted, _room([share]), False, notices)
    return _with_learner(plan, task, replace(placement, gpus=gpus, at_once=at_once), share, notices)


def place_search(
    plan: Plan, task: Task | None, here: Machine, others: Sequence[Machine]
) -> Placement:
    """Decide how many trials run at once. Each has one CPU, so none waits for another's runners."""
    notices = [*_machine_notices(plan, here, others)]
    search, pool = plan.settings.search, _pool(plan, here, others)
    if plan.settings.resources.env_runners not in ("auto", 0):
        notices.append(
            f"{plan.described(_RUNNERS)} is lowered to 0: a search spends its CPUs on trials."
        )
    present = sum(min(machine.gpus, machine.cpus) for machine in pool)
    gpus = _learner_gpus(plan, task, present, here.unusable_gpu, notices)
    room = sum(_trainings_in(machine, plan, task) for machine in pool) if task else _room(pool)
    room = max(min(room, present) if gpus else room, 1)
    if not isinstance(search.max_concurrent, int):
        at_once = min(room, max(MAX_AUTO_TRIALS, len(pool)), search.trials)
    elif (at_once := min(search.max_concurrent, room)) < search.max_concurrent:
        wanted = plan.described("search.max_concurrent")
        notices.append(f"{wanted} is lowered to {room}, which the machines allow.")
    copies = _copies(plan, task, []) if task else 1
    needs = memory_needs(plan, task, copies) if task and not search.define else Counter()
    for searched in search.space:  # a trial may well need less of it
        needs.pop(ALIASES.get(searched) or searched.removeprefix("rl."), None)
    _check_fits(plan, needs, max(machine.memory for machine in pool), "a machine has", "of memory")
    return Placement(copies, gpus=gpus, at_once=at_once, notices=tuple(notices))


def place_trial(plan: Plan, task: Task, search: Placement, here: Machine) -> Placement:
    """Place one trial, whose sampled settings may need more or less than the search's own."""
    placement = replace(search, copies_per_runner=_copies(plan, task, []))
    return _with_learner(plan, task, placement, replace(here, cpus=1), [])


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


def _pool(plan: Plan, here: Machine, others: Sequence[Machine]) -> list[Machine]:
    """The machines on which runners or trials can run."""
    is_elsewhere = plan.settings.resources.server_address and others
    return list(others) if is_elsewhere else [here, *others]


def _room(pool: Sequence[Machine]) -> int:
    """How many processes the machines can run, beside the one that leads them."""
    return sum(max(min(machine.cpus, machine.memory // PROCESS_BYTES - 2), 0) for machine in pool)


def _trainings_in(machine: Machine, plan: Plan, task: Task) -> int:
    """How many seeds or trials one machine can hold at once."""
    each = memory_needs(plan, task, _copies(plan, task, [])).total() + PROCESS_BYTES
    return max(min(machine.cpus, (machine.memory - 2 * PROCESS_BYTES) // each), 0)


def _is_large(plan: Plan, task: Task) -> bool:
    """Whether the learner would gain from a GPU or from several threads."""
    return bool(plan.settings.model.encoder) or any(
        FeatureLayout.of(spaces, plan.settings).pictures
        or PolicySize.of(plan, spaces).weights >= LARGE_NETWORK_WEIGHTS
        for spaces in task.spaces.values()
    )


def _learner_gpus(
    plan: Plan, task: Task | None, present: int, unusable: str | None, notices: list[str]
) -> int:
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


def _copies(plan: Plan, task: Task, notices: list[str]) -> int:
    """The copies of the environment that the job asks for, or that its VectorEnv holds."""
    wanted = plan.settings.algorithm.num_envs_per_env_runner
    if task.vector_size not in (None, wanted):
        notices.append(
            f"The VectorEnv holds {task.vector_size} copies, in place of {plan.described(COPIES)}."
        )
    return task.vector_size or wanted


def _runners(
    plan: Plan, task: Task, wanted: int | str, room: int, has_hosts: bool, notices: list[str]
) -> Placement:
    """Decide how many runners there are, and how many copies of the environment each steps."""
    settings, copies = plan.settings, _copies(plan, task, notices)
    # A lone remote runner on the learner's only CPU would just add waiting.
    most = room if room > 1 or has_hosts else 0
    if isinstance(wanted, int):
        if wanted > most:
            lowered = f"is lowered to {most}, which the CPUs and memory allow"
            notices.append(f"{plan.described(_RUNNERS)} {lowered}.")
        return Placement(copies, min(wanted, most), on_ray=min(wanted, most) > 0)
    # `auto` shares the copies out, so more CPUs change the pace and not what is learned.
    step = task.seconds_per_step
    is_slow = has_hosts or step >= SHARED_STEP_SECONDS
    is_costly = is_slow or step * copies >= SHARED_BATCH_SECONDS
    is_long = step * settings.schedule.train_every_env_steps >= SHARED_ROLLOUT_SECONDS
    if not (has_hosts or (is_costly and is_long and not settings.smoke_test)):
        return Placement(copies)
    most = most if is_slow else min(most, copies // FEWEST_QUICK_ENVS)
    divisors = [count for count in range(1, min(most, copies) + 1) if copies % count == 0]
    runners = min(most, 1) if task.vector_size else max(divisors, default=0)
    if 0 < 2 * runners <= most:
        notices.append(
            f"{runners} of {most} CPUs step environments, since {plan.described(COPIES)} are "
            "shared out evenly. More copies would use more, and give each fewer steps of a rollout."
        )
    if runners == 0 or (runners == 1 and not has_hosts):
        return Placement(copies)
    return Placement(copies // runners, runners, on_ray=has_hosts)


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
    if needs.total() > room:
        ((largest, size),) = needs.most_common(1)
        raise BadInput(
            f"{plan.described(largest)} needs about {size / GIB:.1f} GiB {purpose}, of "
            f"{needs.total() / GIB:.1f} GiB in all, and {holder} {room / GIB:.1f} GiB"
        )


def _pace_notices(plan: Plan, task: Task, placement: Placement) -> list[str]:
    """Tell of a rollout that is too short for each copy, or too slow for the job's limits."""
    settings, cadence = plan.settings, Cadence.of(plan.settings, placement.copies)
    seconds = cadence.rollout_steps * task.seconds_per_step / max(placement.runners, 1)
    is_as_asked = plan.set_by_job(_RUNNERS) and placement.runners == plan.values[_RUNNERS]
    is_multiplied = is_as_asked and placement.runners > 1 and not plan.algorithm.replays
    if is_multiplied and cadence.steps_per_env < SHORT_ROLLOUT_STEPS:
        return [
            f"With {plan.described(_RUNNERS)}, each environment takes only {cadence.steps_per_env} "
            f"steps of a rollout, too few to credit a late reward. Raise {plan.described(ROLLOUT)}."
        ]
    pace = f"At the environment's pace a rollout takes about {seconds:.0f} s"
    if seconds > settings.algorithm.sample_timeout_s:
        return [f"{pace}, so the job would fail at {plan.described('algorithm.sample_timeout_s')}."]
    if seconds > (settings.stop.seconds or math.inf):
        return [f"{pace}, and {plan.described('stop.seconds')} is checked only between rollouts."]
    return []
