"""Fit a Plan to the CPUs, memory and GPUs that the job really has."""

import itertools
import math
from collections.abc import Sequence

from rl_entry.config.cadence import Cadence, rounding_notices
from rl_entry.config.plan import Plan
from rl_entry.config.schema import OffPolicy, Settings
from rl_entry.core.errors import BadInput
from rl_entry.envs.task import Task
from rl_entry.platform.machine import Machine
from rl_entry.training.paths import choose_path

GIB = 2**30
PROCESS_BYTES = GIB // 2  # Python with torch and RLlib
MAX_AUTO_TRIALS = 4
# From here on, a GPU or more threads make an update faster instead of slower.
LARGE_NETWORK_WEIGHTS = 500_000
# Remote runners pay when a step costs more than its transport, a rollout more than a round trip,
# and all the steps more than starting Ray.
REMOTE_STEP_SECONDS, REMOTE_ROLLOUT_SECONDS, REMOTE_JOB_SECONDS = 0.25e-3, 0.05, 10.0
SMOKE_TEST_ROLLOUT_SECONDS = 5.0

_RUNNERS, _GPUS = "resources.env_runners", "resources.gpus"
_ROLLOUT = "schedule.train_every_env_steps"


def fit(plan: Plan, task: Task | None, here: Machine, others: Sequence[Machine]) -> Plan:
    """`others` are the job's other hosts, or the nodes of the cluster that it was sent to."""
    plan = _fit_address(plan, others)
    is_elsewhere = plan.settings.resources.server_address is not None and bool(others)
    pool = list(others) if is_elsewhere else [here, *others]
    if plan.settings.search.trials:
        return _fit_search(plan, task, pool)
    assert task is not None
    plan = _fit_gpus(plan, task, here.gpus)
    plan = _fit_runners(plan, task, _room(pool), spread=bool(others))
    if 0 < runners_of(plan.settings) < len(pool):
        plan = plan.with_notices(f"{plan.described(_RUNNERS)} leaves some of the hosts idle.")
    return fit_training(plan, task, here.memory)


def fit_training(plan: Plan, task: Task, memory: int) -> Plan:
    """What follows once runners and GPUs are settled. Each trial of a search goes through it."""
    plan = choose_path(_fit_smoke_test(plan, task))
    _check_memory(plan, task, memory)
    return plan.with_notices(*rounding_notices(plan), *_pace_notices(plan, task))


def runners_of(settings: Settings) -> int:
    return int(settings.resources.env_runners)


def is_large(settings: Settings, task: Task) -> bool:
    return bool(settings.model.conv_filters) or _weights(settings, task) >= LARGE_NETWORK_WEIGHTS


def _weights(settings: Settings, task: Task) -> int:
    inputs = max(spaces.observation.width for spaces in task.spaces.values())
    widths = [1 if settings.model.conv_filters else inputs, *settings.model.fcnet_hiddens]
    return sum(a * b for a, b in itertools.pairwise(widths))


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


def _fit_gpus(plan: Plan, task: Task | None, present: int) -> Plan:
    wanted = plan.settings.resources.gpus
    if isinstance(wanted, int):
        if wanted > present:
            raise BadInput(
                f"{plan.described(_GPUS)}, but torch finds {present or 'no'} GPU here. That takes "
                "a GPU instance and an image that is built with CUDA"
            )
        if wanted > 1:
            notice = f"{plan.described(_GPUS)} is lowered to 1: one learner uses one GPU."
            return plan.with_value(_GPUS, 1).with_notices(notice)
        return plan
    helps = task is not None and is_large(plan.settings, task)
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
    rollout = settings.schedule.train_every_env_steps
    step, budget = task.seconds_per_step, settings.stop.env_steps or math.inf
    pays = (
        step >= REMOTE_STEP_SECONDS
        and step * rollout >= REMOTE_ROLLOUT_SECONDS
        and step * budget >= REMOTE_JOB_SECONDS
        and not settings.smoke_test
    )
    runners = min(most, rollout // settings.algorithm.num_envs_per_env_runner)
    if spread:
        return plan.with_value(_RUNNERS, max(runners, min(most, 1)))
    return plan.with_value(_RUNNERS, runners if pays and runners > 1 else 0)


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
    if not plan.settings.smoke_test or plan.entries[_ROLLOUT].value <= affordable:
        return plan
    for path in (_ROLLOUT, "algorithm.minibatch_size"):
        plan = plan.with_value(path, min(plan.entries[path].value, affordable))
    return plan.with_notices(f"The environment is slow, so a rollout is {affordable} steps.")


def _check_memory(plan: Plan, task: Task, memory: int) -> None:
    settings = plan.settings
    row_bytes = {p: 4 * (s.observation.width + s.action.width + 4) for p, s in task.spaces.items()}
    if isinstance(settings.algorithm, OffPolicy):
        path, capacity = (
            "algorithm.replay_buffer_config.capacity",
            settings.algorithm.replay_buffer_config.capacity,
        )
        rows = min(capacity, (settings.stop.env_steps or capacity) * len(task.policy_of))
        needs = {path: 2 * rows * sum(row_bytes.values())}
    else:
        per_step = sum(row_bytes[policy] for policy in task.policy_of.values())
        needs = {_ROLLOUT: 3 * settings.schedule.train_every_env_steps * per_step}
    # Two networks, each with its gradients, Adam's two moments, and copies to save.
    needs["model.fcnet_hiddens"] = 2 * 8 * 4 * _weights(settings, task) * len(task.spaces)
    if sum(needs.values()) > memory:
        largest = max(needs, key=lambda path: needs[path])
        raise BadInput(
            f"{plan.described(largest)} needs about {needs[largest] / GIB:.1f} GiB, and the "
            f"machine has {memory / GIB:.1f} GiB"
        )


def _pace_notices(plan: Plan, task: Task) -> list[str]:
    settings = plan.settings
    rollout_steps = Cadence.of(settings).rollout_steps
    seconds = rollout_steps * task.seconds_per_step / max(runners_of(settings), 1)
    pace = f"At the environment's pace a rollout takes about {seconds:.0f} s"
    if seconds > settings.algorithm.sample_timeout_s:
        return [f"{pace}, so the job would fail at {plan.described('algorithm.sample_timeout_s')}."]
    if seconds > (settings.stop.seconds or math.inf):
        return [f"{pace}, and {plan.described('stop.seconds')} is checked only between rollouts."]
    return []
