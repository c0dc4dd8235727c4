"""The reader of a job's output may go away, as `tee` does on Ctrl-C."""

import os
import signal
import subprocess

import pytest

from support.jobs import COMMAND, wait_until

pytestmark = pytest.mark.slow


def test_a_closed_pipe_costs_no_work_and_ctrl_c_still_ends_in_good_order(job):
    command = [COMMAND, "train", "--root", job.root, "rl.stop.env_steps=1e9"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        try:
            assert any(b"iteration=1;" in line for line in process.stdout)
            process.stdout.close()
            rows = job.data / "metrics.jsonl"
            enough = rows.read_text().count("\n") + 3
            wait_until(lambda: rows.read_text().count("\n") >= enough, "more iterations")
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            process.kill()

    assert job.summary["status"] == "interrupted"
    assert (job.model / "policy.onnx").exists()
    assert not (job.root / "output/failure").exists()
