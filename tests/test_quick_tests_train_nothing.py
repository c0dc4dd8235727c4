"""The guard in support/quick.py, in a pytest of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest
from conftest import job, new_job
from support.plans import trained

def test_in_this_process():
    trained()

def test_as_a_job(job):
    job.train()

def test_refused(job):
    job.refused("discount=2")

@pytest.mark.slow
def test_marked():
    trained()
"""


@pytest.mark.slow
def test_a_test_that_trains_without_the_mark_fails(tmp_path):
    (tmp_path / "test_guarded.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "-p", "support.quick", "-rA", "--tb=line"]
    command += ["-o", f"pythonpath={Path(__file__).parent}", "--basetemp", tmp_path / "jobs"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 failed, 2 passed" in output, output
    assert "PASSED test_guarded.py::test_refused" in output
    assert "this test trains in pytest's process" in output and "this test trains a job" in output
