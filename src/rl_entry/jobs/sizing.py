"""Fit a Plan to the CPUs, memory and GPUs that the job really has."""

import math
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rl_entry.algorithms.accelerators import with_fast_path
from rl_entry.config.algorithms.replay_settings import CAPACITY
from rl_entry.config.algorithms.spec import MINIBATCH, ROLLOUT
from rl_entry.config.cadence import Cadence, rounding_notices
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput
from rl_entry.envs.task import Task
from rl_entry.jobs.footprint import ENVS, disk_needs, memory_needs, weights
from rl_entry.platform.machine import Machine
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
SMOKE_TEST_ROLLOUT_SECONDS = 5.0

_RUNNERS, _GPUS = "resources.env_runners", "resources.gpus"
_FORKS = "the CPUs of this host"  # the origin of a number of runners that needs no Ray


def fit(plan: Plan, task: Task | None, here: Machine, others: Sequence[Machine]) -> Plan:
    """`others` are the job's other hosts, or the nodes of the cluster that it was sent to."""
    plan = _fit_address(plan, others)
    is_elsewhere = plan.settings.resources.server_address is not None and bool(others)
    pool = list(others) if is_elsewhere else [here, *others]
    if here.unusable_gpu:
        plan = plan.with_notices(
            f"WARNING: THIS MACHINE'S GPU CANNOT BE USED: {here.unusable_gpu}."
        )
    if plan.settings.search.trials:
        return _fit_search(plan, task, pool)
    assert task is not None
    plan = _fit_gpus(_fit_vector(plan, task), task, here.gpus, here.unusable_gpu)
    plan = _fit_runners(plan, task, _room(pool), spread=bool(others))
    if 0 < int(plan.settings.resources.env_runners) < len(pool):
        plan = plan.with_notices(f"{plan.described(_RUNNERS)} leaves some of the hosts idle.")
    if needs_ray(plan) and not is_elsewhere:
        why = "the job has several hosts" if others else f"of {plan.described(_RUNNERS)}"
        plan = plan.with_notices(f"Ray is started, which takes some seconds, because {why}.")
    return fit_training(plan, task, here.memory)


def fit_training(plan: Plan, task: Task, memory: int) -> Plan:
    """What follows once runners and GPUs are settled. Each trial of a search goes through it."""
    plan = with_fast_path(_fit_smoke_test(_fit_vector(plan, task), task), task)
    _check_fits(plan, memory_needs(plan, task), memory, "the machine has", "of memory")
    cadence = Cadence.of(plan.settings)
    slots = cadence.rollout_steps // cadence.steps_per_env * len(task.policy_of) // len(task.spaces)
    if plan.values.get(CAPACITY, math.inf) <= 2 * slots:
        raise BadInput(f"{plan.described(CAPACITY)} cannot hold one step of each of {slots} agents")
    return plan.with_notices(*rounding_notices(plan), *_pace_notices(plan, task))


def check_disk(plan: Plan, task: Task, checkpoints: Path) -> None:
    needs = disk_needs(plan, task)
    if needs.total() <= GIB // 8:  # below that the estimate is too rough
        return
    existing = next(folder for folder in (checkpoints, *checkpoints.parents) if folder.exists())
    own = [*checkpoints.glob("checkpoint-*/*"), *checkpoints.glob(f"{SHARED}/*")]
    room = shutil.disk_usage(existing).free + sum(file.stat().st_size for file in own)
    _check_fits(plan, needs, room, f"{existing} has", "for checkpoints")


def needs_ray(plan: Plan) -> bool:
    """For its runners. Those that `auto` finds room for on one host are forks of the job."""
    return bool(plan.settings.resources.env_runners) and plan.entries[_RUNNERS].origin != _FORKS


def is_large(plan: Plan, task: Task) -> bool:
    return bool(plan.settings.model.encoder) or any(
        FeatureLayout.of(spaces, plan.settings).pictures
        or weights(plan, spaces) >= LARGE_NETWORK_WEIGHTS
        for spaces in task.spaces.values()
    )


def _fit_vector(plan: Plan, task: Task) -> Plan:
    if task.vector_size in (None, plan.values[ENVS]):
        return plan
    notice = f"The VectorEnv holds {task.vector_size} copies, in place of {plan.described(ENVS)}."
    return plan.with_value(ENVS, task.vector_size).with_notices(notice)


def _fit_address(plan: Plan, others: Sequence[Machine]) -> Plan:
    address = plan.settings.resources.server_address
    if address and address.startswith("ray://") and not plan.settings.search.trials:
        raise BadInput(
            f"{plan.described('resources.server_address')}: only a search can use Ray Client. "
            "Give the cluster's own HOST:PORT, from one of its nodes"
        )
    if address and not others:
        return plan.with_notices(
            f"This is sized for this machine; the job fits itself to {address}."
        )
    return plan


def _room(pool: Sequence[Machine]) -> int:
    """How many processes the machines can run, beside the one that leads them."""
    return sum(max(min(m.cpus, m.memory // PROCESS_BYTES - 2), 0) for m in pool)


def _fit_gpus(plan: Plan, task: Task | None, present: int, unusable: str | None = None) -> Plan:
    wanted = plan.settings.resources.gpus
    if isinstance(wanted, int):
        if wanted > present:
            why = unusable or "that takes a GPU instance and an image that is built with CUDA"
            found = f"torch finds {present or 'no'} GPU here"
            raise BadInput(f"{plan.described(_GPUS)}, but {found}: {why}")
        if wanted > 1:
            notice = f"{plan.described(_GPUS)} is lowered to 1: one learner uses one GPU."
            return plan.with_value(_GPUS, 1).with_notices(notice)
        return plan
    helps = task is not None and is_large(plan, task)
    if present and not helps:
        plan = plan.with_notices(
            "The GPU stays idle, since a network this small trains faster on the CPU. "
            "rl.resources.gpus=1 uses it anyway."
        )
    return plan.with_value(_GPUS, int(bool(present and helps)))


def _fit_runners(plan: Plan, task: Task, room: int, *, spread: bool) -> Plan:
    settings = plan.settings
    # A lone remote runner on the learner's only CPU would just add waiting.
    most = room if room > 1 or spread else 0
    if isinstance(wanted := settings.resources.env_runners, int):
        if wanted <= most:
            return plan
        notice = (
            f"{plan.described(_RUNNERS)} is lowered to {most}, which the CPUs and memory allow."
        )
        return plan.with_value(_RUNNERS, most).with_notices(notice)
    # `auto` shares the environments out, so more CPUs change the pace and not what is learned.
    envs, step = settings.algorithm.num_envs_per_env_runner, task.seconds_per_step
    rollout_seconds = step * settings.schedule.train_every_env_steps
    is_slow = spread or step >= SHARED_STEP_SECONDS
    is_costly = is_slow or step * envs >= SHARED_BATCH_SECONDS
    pays = is_costly and rollout_seconds >= SHARED_ROLLOUT_SECONDS and not settings.smoke_test
    if not (spread or pays):
        return plan.with_value(_RUNNERS, 0)
    most = most if is_slow else min(most, envs // FEWEST_QUICK_ENVS)
    divisors = [count for count in range(1, min(most, envs) + 1) if envs % count == 0]
    runners = min(most, 1) if task.vector_size else max(divisors, default=0)
    if 0 < 2 * runners <= most:
        plan = plan.with_notices(
            f"{runners} of {most} CPUs step environments, since {plan.described(ENVS)} are shared "
            "out evenly. More copies would use more, and give each fewer steps of a rollout."
        )
    if runners < 2:
        return plan.with_value(_RUNNERS, runners if spread else 0)
    plan = plan.with_value(_RUNNERS, runners, origin=None if spread else _FORKS)
    return plan.with_value(ENVS, envs // runners)


def _fit_search(plan: Plan, task: Task | None, pool: Sequence[Machine]) -> Plan:
    """Trials run side by side, each in one process, so no trial can wait for another's runners."""
    search = plan.settings.search
    if plan.settings.resources.env_runners not in ("auto", 0):
        plan = plan.with_notices(
            f"{plan.described(_RUNNERS)} is lowered to 0: a search spends its CPUs on trials."
        )
    gpus = sum(min(machine.gpus, machine.cpus) for machine in pool)
    plan = _fit_gpus(plan.with_value(_RUNNERS, 0), task, gpus)
    room = max(min(_room(pool), gpus) if plan.settings.resources.gpus else _room(pool), 1)
    path, wanted = "search.max_concurrent", search.max_concurrent
    if not isinstance(wanted, int):
        return plan.with_value(path, min(room, max(MAX_AUTO_TRIALS, len(pool)), search.trials))
    if wanted > room:
        notice = f"{plan.described(path)} is lowered to {room}, which the machines allow."
        return plan.with_value(path, room).with_notices(notice)
    return plan


def _fit_smoke_test(plan: Plan, task: Task) -> Plan:
    affordable = max(int(SMOKE_TEST_ROLLOUT_SECONDS / max(task.seconds_per_step, 1e-9)), 2)
    if not plan.settings.smoke_test or plan.entries[ROLLOUT].value <= affordable:
        return plan
    for path in (ROLLOUT, MINIBATCH):
        plan = plan.with_value(path, min(plan.entries[path].value, affordable))
    return plan.with_notices(f"The environment is slow, so a rollout is {affordable} steps.")


def _check_fits(plan: Plan, needs: Counter[str], room: int, holder: str, purpose: str) -> None:
    if needs.total() > room:
        ((largest, size),) = needs.most_common(1)
        raise BadInput(
            f"{plan.described(largest)} needs about {size / GIB:.1f} GiB {purpose}, of "
            f"{needs.total() / GIB:.1f} GiB in all, and {holder} {room / GIB:.1f} GiB"
        )


def _pace_notices(plan: Plan, task: Task) -> list[str]:
    settings, cadence = plan.settings, Cadence.of(plan.settings)
    runners = max(int(settings.resources.env_runners), 1)
    seconds = cadence.rollout_steps * task.seconds_per_step / runners
    is_multiplied = plan.set_by_job(_RUNNERS) and runners > 1 and not plan.algorithm.replays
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
