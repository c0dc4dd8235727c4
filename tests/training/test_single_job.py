import pytest

pytestmark = pytest.mark.slow


def test_a(job):
    job.train()
    assert job.summary["env_steps"] == 256


def test_b(job):
    job.train("rl.fast_path=false")
    assert job.summary["env_steps"] >= 256
