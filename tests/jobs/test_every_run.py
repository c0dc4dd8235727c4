"""The contract of a Run: whatever holds for one training holds for several seeds and a search."""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import pytest

from rl_entry import load_policy
from rl_entry.aws.instances import volume_gb
from rl_entry.platform.machine import Machine
from rl_entry.runs.footprint import disk_needs, policy_sizes
from rl_entry.training.checkpoints import Checkpoints
from support.jobs import RATES, TINY, wait_until
from support.plans import DQN, fitted, planned, refusal

slow = pytest.mark.slow
every_run = pytest.mark.parametrize("kind", ["one", "seeds", "search"])

KEYS = {
    "one": {},
    "seeds": {"repeats": 2},
    "search": {"rl.search.trials": 2, "rl.search.max_concurrent": 1} | dict([RATES.split("=")]),
}
SIMULATOR = """
import bets, gymnasium, numpy

class Table(bets.Bets):
    observation_space = gymnasium.spaces.Box(-1, 1, ({width},))

    def _next(self):
        return numpy.resize(super()._next(), {width})
"""
ONE_CORE = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))


@pytest.fixture
def job(new_job, kind):
    """Its environment is slow enough for `auto` to share it out, where there are CPUs for that."""
    job = new_job(TINY | KEYS[kind] | {"rl.env.id": "table:Table", "rl.env.config.pause": 0.0003})
    job.write("code/table.py", SIMULATOR.format(width=1))
    return job


def more_of(kind):
    """The key that makes a finished job go on, and how much it has then done."""
    return "rl.search.trials=3" if kind == "search" else "rl.stop.env_steps=384"


def work_done(job, kind):
    """The trials of a search, and otherwise the env steps of each training."""
    summary = job.summary
    if kind == "search":
        return len(summary["search"]["trials"])
    return [training["env_steps"] for training in summary.get("repeats", [summary])]


def files_of(job):
    places = (job.checkpoints, job.model, job.data)
    return {file: file.read_bytes() for at in places for file in at.rglob("*") if file.is_file()}


def steps_in_log(process):
    """By seed: the env steps that the log has told of."""
    lines = re.findall(r"metrics:(?: seed=(\d+);)? iteration=\d+; env_steps=(\d+);", process.output)
    return {int(seed or 1): int(steps) for seed, steps in lines}


def under_way(job, kind, *keys):
    """Start a job without end, and wait until each of its trainings has work to lose."""
    if kind == "search":
        return job.start("rl.search.trials=1000", *keys).wait_for("trial=1;")
    process = job.start("rl.stop.env_steps=1e9", *keys)
    expected = min(KEYS[kind].get("repeats", 1), len(os.sched_getaffinity(0)))
    wait_until(lambda: sum(n >= 384 for n in steps_in_log(process).values()) == expected, "work")
    return process


@slow
@every_run
def test_sigterm_saves_all_that_the_log_told_of_and_exports(job, kind):
    process = under_way(job, kind)
    family = process.descendants()
    process.send(signal.SIGTERM)
    assert process.wait().status == 143, process.output
    assert not any(member.is_running() for member in family)
    assert (job.summary["status"], job.summary["stop_reason"]) == ("interrupted", "SIGTERM")
    assert load_policy(job.model)([1]) in (0, 1)
    done = work_done(job, kind)
    shutil.rmtree(job.model), shutil.rmtree(job.root / "output")
    if kind == "search":
        assert done >= process.output.count("trial_value=")
        assert job.train(f"rl.search.trials={done + 1}").count("trial_value=") == 1
    else:
        assert all(done[seed - 1] >= steps for seed, steps in steps_in_log(process).items())
        log = job.train(f"rl.stop.env_steps={max(done) + 128}")
        assert log.count(" iteration=") == sum(max(done) + 128 - steps for steps in done) // 128
    assert job.summary["status"] == "completed"


@slow
@every_run
def test_sigkill_costs_only_what_came_after_the_last_checkpoint(job, kind):
    process = under_way(job, kind, "rl.checkpoint.every_iterations=1")
    family = process.descendants()
    process.send(signal.SIGKILL)
    process.wait()
    wait_until(lambda: not any(member.is_running() for member in family), "its processes to end")
    if kind == "search":
        trials = process.output.count("trial_value=") + 1
        log = job.train(f"rl.search.trials={trials}")
        assert "trial=0;" not in log and work_done(job, kind) == trials
    else:
        budget = max(steps_in_log(process).values()) + 384
        log = job.train(f"rl.stop.env_steps={budget}")
        for seed, steps in steps_in_log(process).items():
            name = f" seed={seed};" if kind == "seeds" else ""
            assert f"metrics:{name} iteration={steps // 128};" not in log
        assert set(work_done(job, kind)) == {budget}
    assert load_policy(job.model)([1]) in (0, 1)


@slow
@every_run
def test_a_restart_refuses_another_job_and_takes_other_cores(job, kind):
    job.train()
    finished = files_of(job)
    assert "discount=0.5 was 0.99" in job.refused("discount=0.5")
    job.write("code/table.py", SIMULATOR.format(width=2))
    assert "spaces or agents of table:Table are not the checkpoint's" in job.refused()
    assert files_of(job) == finished

    job.write("code/table.py", SIMULATOR.format(width=1))
    log = job.train(more_of(kind), prefix=ONE_CORE)
    assert job.setting("resources.env_runners") == 0
    (changes,) = re.findall("Changed since the checkpoint: (.*)", log)
    assert changes.startswith(more_of(kind)) and ";" not in changes
    assert work_done(job, kind) == {"one": [384], "seeds": [384, 384], "search": 3}[kind]
    assert job.summary["resumed_from_env_steps"] == (512 if kind == "search" else 256)


@contextlib.contextmanager
def full_disk(folder):
    """Moves a folder's content to a disk that has room for just a few bytes more."""
    folder.rename(stored := folder.with_name("stored")), folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", folder]).returncode:
        pytest.skip("mounting a small disk is not permitted")
    try:
        shutil.copytree(stored, folder, dirs_exist_ok=True)
        (folder / "ballast").write_bytes(bytes(shutil.disk_usage(folder).free - 8192))
        yield
    finally:
        subprocess.run(["umount", folder], check=True)


@slow
@every_run
def test_a_full_disk_fails_the_job_and_costs_neither_checkpoint_nor_model(job, kind):
    job.train()
    shutil.rmtree(job.model)
    with full_disk(job.checkpoints):
        job.train(more_of(kind), status=1)
        assert "No space left on device" in job.failure
        assert load_policy(job.model)([1]) in (0, 1) and not (job.data / "summary.json").exists()
        checkpoints = Checkpoints(job.checkpoints)
        assert checkpoints.intact and not checkpoints.damaged
        (job.checkpoints / "ballast").unlink()
        job.train(more_of(kind))
    assert job.summary["resumed_from_env_steps"] >= 256


@every_run
def test_plan_and_submit_size_the_disk_for_every_buffer_that_is_stored(kind, monkeypatch):
    rows, buffers = 10**7, {"one": 1, "seeds": 2, "search": 0}[kind]
    keys = DQN | KEYS[kind] | {"rl.algorithm.replay_buffer_config.capacity": rows}
    keys["rl.stop.env_steps"] = rows
    plan, task = fitted(keys)
    needed = disk_needs(plan, policy_sizes(plan, task)).total()
    assert needed == pytest.approx(buffers * rows * 40, rel=0.05, abs=10**6)
    # `submit` cannot make the environment, and takes an observation to have 8,000 bytes.
    assert volume_gb(plan, "ml.c5.xlarge") == pytest.approx(max(20 + buffers * 88, 30), abs=2)

    usage = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=needed + 1))
    fitted(keys)
    if buffers:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=needed - 1))
        assert f"capacity={rows} needs about" in refusal(keys, step=fitted)


@every_run
def test_plan_runs_no_more_trainings_at_once_than_the_memory_holds(kind):
    rows = 10**8  # 4 GB
    keys = DQN | KEYS[kind] | {"rl.algorithm.replay_buffer_config.capacity": rows}
    keys |= {"rl.stop.env_steps": rows} | (
        {"rl.search.max_concurrent": "auto"} if kind == "search" else {}
    )
    at_once = [planned(keys, Machine(8, gib * 2**30)).placement.at_once for gib in (8, 16)]
    assert at_once == ([1, 1] if kind == "one" else [1, 2])
    assert "of memory" in refusal(keys, Machine(8, 3 * 2**30), step=fitted)
