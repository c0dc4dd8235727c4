"""How a job ends when its process does not end by itself, and what is refused at once."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from support.jobs import RATES, wait_until

pytestmark = pytest.mark.slow

LAUNCHER = """\
import ctypes, os, sys
from rl_entry import Launcher

class Own(Launcher):
    def default_preset_name(self):
        {during}
        return "cartpole-clippedppo"

{before}
Own.train_main()
{after}
"""


def launcher(job, before="", during="", after=""):
    code = LAUNCHER.format(before=before, during=during, after=after)
    return "--program", job.write("code/own.py", code)


@pytest.mark.parametrize(
    ("place", "code", "cause"),
    [
        ("during", "os._exit(0)", "status 0 before it had completed"),
        ("during", "ctypes.CDLL(None).exit(0)", "status 0 before it had completed"),
        ("during", "os._exit(143)", "status 143 before it had completed"),
        ("before", "os._exit(130)", "status 130 before it had completed"),
        ("before", "raise KeyboardInterrupt", "nothing asked the job to stop"),
        ("before", "sys.exit(0)", "exited before it reached train_main()"),
    ],
)
def test_an_exit_in_mid_job_is_a_failure(job, place, code, cause):
    job.train(*launcher(job, **{place: code}), status=1)
    assert cause in job.failure


def test_a_simulator_that_a_launcher_forks_can_be_terminated(job):
    fork = (
        "import multiprocessing, signal; "
        "p = multiprocessing.get_context('fork').Process(target=signal.pause); p.start()"
    )
    end = "p.terminate(); p.join(); print('it ended with', p.exitcode)"
    assert "it ended with -15" in job.train(*launcher(job, before=fork, after=end))


def test_a_launcher_may_end_the_process_once_its_job_has_completed(job):
    job.train(*launcher(job, after="os._exit(0)"))
    assert job.summary["status"] == "completed" and not (job.root / "output/failure").exists()


@pytest.mark.parametrize("folder", ["model", "checkpoints", "output/data"])
def test_a_file_in_a_folders_place_is_refused_before_training(job, folder):
    job.write(folder, "text")
    assert f"{job.root / folder} is not a folder" in job.refused()
    assert not job.model.is_dir() and not job.checkpoints.is_dir()


def test_a_read_only_mount_is_refused_before_training(job):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-m", "true"]).returncode:
        pytest.skip("needs the right to mount")
    job.model.mkdir()
    mount = 'mount -t tmpfs -o ro none "$0" && exec "$@"'
    failure = job.refused(prefix=["unshare", "-m", "sh", "-c", mount, job.model])
    assert failure == f"cannot write to {job.model}: Read-only file system\n"
    assert not job.checkpoints.exists()


def test_a_pipe_mode_channel_is_refused(job):
    modes = {"prices": "Pipe", "maps": "FastFile"}
    channels = {name: {"TrainingInputMode": mode} for name, mode in modes.items()}
    job.write("input/config/inputdataconfig.json", channels)
    assert job.refused().startswith("the channel prices is in Pipe mode")


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_and_see_all_end(process, depth):
    family, victim = process.descendants(), psutil.Process(process.pid)
    for _ in range(depth):
        victim = min(victim.children(), key=psutil.Process.create_time)
    os.kill(victim.pid, signal.SIGKILL)
    try:
        wait_until(lambda: not any(map(is_alive, family)), "every process to end", 30)
    finally:
        for member in filter(is_alive, family):
            member.kill()
    assert process.wait().status == (1 if depth else -signal.SIGKILL)


@pytest.mark.parametrize("depth", [0, 1, 2], ids=["supervisor", "keeper", "job"])
def test_nothing_outlives_a_kill_even_in_a_session_of_its_own(job, depth):
    start = (
        "import subprocess, time; subprocess.Popen(['sleep', '999'], start_new_session=True); "
        "print('started', flush=True); time.sleep(999)"
    )
    kill_and_see_all_end(job.start(*launcher(job, before=start)).wait_for("started"), depth)


def test_a_killed_search_leaves_no_ray_process(job):
    process = job.start("rl.search.trials=2", RATES, "rl.stop.env_steps=1e9")

    def has_a_worker():
        assert process.status is None, process.output
        return any(is_alive(p) and p.name().startswith("ray::") for p in process.descendants())

    wait_until(has_a_worker, "a Ray worker")
    kill_and_see_all_end(process, 0)
