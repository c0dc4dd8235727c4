"""Real signals, to real processes."""

import os
import shutil
import signal

import psutil
import pytest

from rl_entry import load_policy
from rl_entry.training.checkpoints import Checkpoints
from support.jobs import wait_until
from support.machine import needs_two_cpus

pytestmark = pytest.mark.slow

ENDLESS = "rl.stop.env_steps=1e9"
REMOTE = "rl.resources.env_runners=2"


def faulty(fault, after=200, marker=None):
    keys = ["rl.env.id=toys:Faulty", f"rl.env.config.fault={fault}", f"rl.env.config.after={after}"]
    return [
        *keys,
        "rl.algorithm.num_envs_per_env_runner=1",
        *([f"rl.env.config.marker={marker}"] if marker else []),
    ]


def stop(process, number):
    family = process.descendants()
    os.kill(process.pid, number)
    assert process.wait().status == 128 + number, process.output
    assert [member for member in family if member.is_running()] == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stopped_job_saves_exports_and_continues(job, number):
    stop(job.start(ENDLESS).wait_for("iteration=3;"), number)
    summary = job.summary
    assert (summary["status"], summary["stop_reason"]) == ("interrupted", number.name)
    assert (
        load_policy(job.model)([0, 0, 0, 0]) in (0, 1)
        and not (job.root / "output/failure").exists()
    )
    job.train(f"rl.stop.env_steps={summary['env_steps'] + 128}")
    assert job.summary["resumed_from_env_steps"] == summary["env_steps"]
    assert [row["iteration"] for row in job.rows] == list(range(1, summary["iterations"] + 2))


def test_a_stop_while_starting_leaves_a_whole_checkpoint_and_no_model(job):
    process = job.start(ENDLESS, cold=True)
    wait_until(process.descendants, "the job's process")
    stop(process, signal.SIGTERM)
    assert (job.summary["status"], job.summary["env_steps"]) == ("interrupted", 0)
    assert Checkpoints(job.checkpoints).newest and not job.model.exists()
    job.train()


def test_a_stop_while_the_program_starts_still_exports_earlier_work(job):
    job.train()
    policy = (job.model / "policy.onnx").read_bytes()
    shutil.rmtree(job.model), shutil.rmtree(job.root / "output")
    program = job.write(
        "code/slow.py", "import time\nprint('starting', flush=True)\ntime.sleep(999)"
    )
    stop(job.start("--program", program).wait_for("starting"), signal.SIGTERM)
    assert (job.summary["status"], job.summary["env_steps"]) == ("interrupted", 256)
    assert (job.model / "policy.onnx").read_bytes() == policy


def test_a_stop_before_the_environment_is_made_still_exports_earlier_work(job):
    job.write("code/own.py", "from toys import Counter")
    job.train("rl.env.id=own:Counter")
    (job.model / "policy.onnx").unlink()
    job.write("code/own.py", "import time\nprint('importing', flush=True)\ntime.sleep(999)")
    stop(job.start("rl.env.id=own:Counter", ENDLESS).wait_for("importing"), signal.SIGTERM)
    assert job.summary["env_steps"] == 256 and load_policy(job.model)([0]) in (0, 1)


@pytest.mark.parametrize(
    "keys", [[], ["rl.fast_path=false"], pytest.param([REMOTE], marks=needs_two_cpus)]
)
def test_a_stop_breaks_into_an_environment_that_hangs(job, keys):
    marker = job.folder / "hanging"
    process = job.start(ENDLESS, *faulty("hang", marker=marker), *keys)
    wait_until(marker.exists, "the environment to hang")
    stop(process, signal.SIGTERM)
    assert job.summary["env_steps"] >= 128 and (job.model / "policy.onnx").exists()


def test_a_killed_job_dies_whole_and_continues_with_no_gap(job):
    process = job.start(ENDLESS, "rl.checkpoint.every_iterations=4").wait_for("iteration=6;")
    family = process.descendants()
    os.kill(process.pid, signal.SIGKILL)
    wait_until(
        lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family),
        "all to die",
    )
    reached = len((job.data / "metrics.jsonl").read_text().splitlines())
    job.train(f"rl.stop.env_steps={128 * (reached + 3)}")
    assert 128 * (reached - 4) <= job.summary["resumed_from_env_steps"] > 0
    assert [row["iteration"] for row in job.rows] == list(range(1, reached + 4))


def test_a_second_job_on_the_same_root_is_refused(job):
    job.start(ENDLESS).wait_for("iteration=1;")
    assert "another job is running" in job.train(status=2)


@pytest.mark.parametrize(
    ("fault", "keys"),
    [
        ("raise", []),
        ("raise", ["rl.fast_path=false"]),
        ("raise", ["rl.agents.count=2"]),
        ("die", []),
        pytest.param("die", [REMOTE], marks=needs_two_cpus),
    ],
)
def test_one_crash_is_survived(job, fault, keys):
    log = job.train(*faulty(fault, after=110, marker=job.folder / "crashed"), *keys)
    assert log.count("Restart ") == 1
    assert (
        job.summary["env_steps"] == 256 and job.rows[-1]["return_min"] == job.rows[-1]["return_max"]
    )


@pytest.mark.parametrize(
    ("keys", "causes"),
    [
        (
            faulty("raise", after=110),
            ["toys:Faulty", "the valve is stuck", "toys.py:", "after 3 restarts"],
        ),
        (faulty("bad_reward"), ["toys:Faulty", "reward NaN", "toys.py:"]),
        ([*faulty("shape"), "rl.fast_path=false"], ["shape [2], not [1]", "toys.py:"]),
        (
            [*faulty("hang", after=110), "rl.algorithm.sample_timeout_s=3"],
            ["longer than 3 s", "time.sleep(1000)"],
        ),
        (faulty("die", after=110), ["SIGKILL", "after 3 restarts"]),
    ],
)
def test_a_broken_environment_ends_the_job_with_its_cause(job, keys, causes):
    log = job.train(*keys, status=1)
    assert all(cause in job.failure for cause in causes), job.failure
    assert "Traceback" not in log
