"""Tiny trained jobs, shared by the tests of this folder, which must not change them."""

import shutil

import pytest

from support.jobs import TINY, Job


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    jobs = {}
    arguments = {
        "canvas": ["rl.env.id=canvas:Canvas", "rl.env.config.cap=inf"],
        "nested": ["rl.env.id=canvas:Nested"],
        "pair": ["rl.agents.count=2"],
        "cards": ["rl.env.id=Blackjack-v1"],
    }

    def job_of(name):
        if name not in jobs:
            jobs[name] = Job(tmp_path_factory.mktemp(name)).given(TINY)
            jobs[name].train(*arguments[name])
        return jobs[name]

    yield job_of
    for job in jobs.values():
        job.close()


@pytest.fixture
def model(trained, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(trained("canvas").model, tmp_path / "copy" / "model")
