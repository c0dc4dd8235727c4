import itertools
import os

import pytest

from rl_entry.core import secrets
from rl_entry.old_jobs.stand_ins import missing_imports
from rl_entry.platform.code_snapshot import CodeSnapshot
from support.jobs import TINY, Job

pytest_plugins = ["support.quick"]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime by itself
os.environ["OMP_WAIT_POLICY"] = (
    "PASSIVE"  # tests run side by side, and spinning threads starve them
)


@pytest.fixture(autouse=True)
def _outside_sagemaker(monkeypatch):
    for name in ("SAGEMAKER_BASE_DIR", "TRAINING_JOB_NAME", "RAY_AUTH_TOKEN", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    # Training in this process sets it, and a later job with several hosts must not inherit it.
    monkeypatch.delenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", raising=False)


@pytest.fixture(autouse=True)
def _no_earlier_code():
    """A job in this process must not import what an earlier test's job has read."""
    CodeSnapshot().share()
    missing_imports._passed_over.clear()


@pytest.fixture(autouse=True)
def _no_earlier_secrets():
    secrets.forget_all()


@pytest.fixture
def new_job(tmp_path):
    """Makes jobs with empty roots, and ends whatever they leave running."""
    jobs, numbers = [], itertools.count()

    def make(hyperparameters=None):
        jobs.append(Job(tmp_path / f"job-{next(numbers)}"))
        return jobs[-1] if hyperparameters is None else jobs[-1].given(hyperparameters)

    yield make
    for job in jobs:
        job.close()


@pytest.fixture
def job(new_job):
    """A tiny PPO job on CartPole, ready to train."""
    return new_job(TINY)
