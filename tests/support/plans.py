"""Plans and runs in the test's own process, which never starts Ray."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

from rl_entry import Launcher
from rl_entry.config import preset_files
from rl_entry.config.algorithms import ALGORITHMS, ONLINE
from rl_entry.config.resolve import resolve
from rl_entry.core.errors import BadInput
from rl_entry.jobs.pipeline import plan_job
from rl_entry.platform.folders import Root
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.machine import Machine
from rl_entry.policy.weights import NETWORK
from rl_entry.runs.one import new_trainer
from rl_entry.training.budget import Counters
from rl_entry.training.iteration import Iteration
from rl_entry.training.state import TrainingState
from support.jobs import ENVIRONMENTS, TINY

LOG_PRESETS = [name.lower() for name in ALGORITHMS if name not in ONLINE]
SIMULATOR_PRESETS = [file.stem for file in preset_files.shipped() if file.stem not in LOG_PRESETS]
ONE_CPU = Machine(cpus=1, memory=8 * 2**30)


def inputs_of(file=None, arguments=None, code=ENVIRONMENTS):
    pairs = [(key, str(value)) for key, value in (arguments or {}).items()]
    return Inputs(Root(Path("/nonexistent")), file or {}, pairs, program=code / "launcher.py")


def resolved(file=None, arguments=None, launcher=Launcher, code=ENVIRONMENTS):
    return resolve(launcher()._request(inputs_of(file, arguments, code)))


def refusal(*arguments, step=resolved, **options):
    with pytest.raises(BadInput) as caught:
        step(*arguments, **options)
    return str(caught.value)


def planned(arguments=None, machine=ONE_CPU, others=(), base=TINY):
    """The Job that the pipeline would run on those machines."""
    inputs = inputs_of(base, arguments)
    return plan_job(Launcher()._request(inputs), inputs, machine, others)


def fitted(*arguments, **options):
    job = planned(*arguments, **options)
    return job.plan, job.task


@contextlib.contextmanager
def running(arguments=None, state=None, base=TINY, machine=ONE_CPU):
    job = planned(arguments, machine, base=base)
    state = state or TrainingState(job.stored_plan(), job.task.policy_of, job.task.spaces)
    trainer = new_trainer(job, state)
    try:
        yield trainer
    finally:
        trainer.close()


def trained(arguments=None, state=None, machine=ONE_CPU):
    with running(arguments, state, machine=machine) as run:
        while not run.stop_reason:
            run.advance()
        run.finish_evaluation()
    return run


def collected(run):
    """One rollout of a running trainer, by policy."""
    return run._collect(Iteration(Counters())).batches


def network_of(arrays):
    return np.concatenate([x.ravel() for name, x in arrays.items() if name.startswith(NETWORK)])


def notices(plan):
    return "\n".join(plan.notices)


DQN = {
    "rl.algorithm.name": "DQN",
    "rl.schedule.train_every_env_steps": 8,
    "rl.algorithm.num_steps_sampled_before_learning_starts": 32,
    "rl.algorithm.updates_per_rollout": 1,
    "rl.algorithm.num_envs_per_env_runner": 1,
    "rl.model.fcnet_hiddens": [16],
    "rl.stop.env_steps": 96,
}
SAC = DQN | {"rl.algorithm.name": "SAC", "rl.env.id": "Pendulum-v1"}
TQC = SAC | {"rl.algorithm.name": "TQC"}
