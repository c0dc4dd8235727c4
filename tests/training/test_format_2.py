"""Checkpoints that share what does not change, under SageMaker's sync agent."""

import shutil
import tracemalloc

import numpy as np
import pytest

from rl_entry.config import preset_files, presets
from rl_entry.config.inheritance import restarting
from rl_entry.config.plan import Plan
from rl_entry.config.resolve import resolve
from rl_entry.data.replay import ReplayBuffer
from rl_entry.training.checkpoints import Checkpoints
from rl_entry.training.state_files import read_state, state_files
from support.plans import DQN, fitted, notices, refusal, resolved, trained

pytestmark = pytest.mark.slow

ROW_BYTES, CAPACITY = 1000, 64_000


def fill(state, count):
    buffer = state.replay["policy"]
    rows = np.random.default_rng(buffer.end).integers(256, size=(count, ROW_BYTES), dtype=np.uint8)
    steps = {"previous": np.ones(count, np.int32), "terminated": np.zeros(count, bool)}
    buffer.write(buffer.end, {"observation": rows, **steps})


@pytest.fixture
def state():
    """With 50 MB of replay, and 300 iterations behind it."""
    state = trained(DQN | {"rl.algorithm.replay_buffer_config.capacity": CAPACITY}).state
    state.replay["policy"] = ReplayBuffer(CAPACITY)
    fill(state, 50_500)
    state.history = [{"iteration": number} for number in range(1, 301)]
    state.counters.iterations = 300
    return state


def files_in(folder):
    return {path: path.stat() for path in folder.rglob("*") if path.is_file()}


def test_a_save_holds_little_memory_and_writes_only_what_is_new(tmp_path, state):
    tracemalloc.start()
    Checkpoints(tmp_path).save(state_files(state), keep=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6 / 10
    before = files_in(tmp_path)
    fill(state, 1000)
    newest = Checkpoints(tmp_path).save(state_files(state), keep=2)  # as after a restart
    after = files_in(tmp_path)
    assert all(after[path].st_mtime_ns == own.st_mtime_ns for path, own in before.items())
    assert sum(own.st_size for path, own in after.items() if path not in before) < 2e6
    assert len((newest / "metrics.jsonl").read_text().splitlines()) == 300 - 256
    restored = read_state(newest)
    assert (restored.history, restored.replay["policy"].end) == (state.history, 51_500)


def test_rows_that_left_the_buffer_leave_the_disk(tmp_path, state):
    checkpoints = Checkpoints(tmp_path)
    for _ in range(5):
        fill(state, 20_000)
        checkpoints.save(state_files(state), keep=2)
    size = sum(own.st_size for own in files_in(tmp_path).values())
    assert CAPACITY + 20_000 < size / ROW_BYTES < CAPACITY + 25_000


def test_a_lost_part_of_the_buffer_costs_only_its_own_rows(tmp_path, state):
    Checkpoints(tmp_path).save(state_files(state), keep=2)
    next(tmp_path.glob("shared/*-replay-policy-20000.*")).write_bytes(b"")
    checkpoints = Checkpoints(tmp_path)
    assert "goes on without that" in checkpoints.notices[0]
    restored = read_state(checkpoints.newest)
    np.testing.assert_equal(restored.latest, state.latest)
    held = sum(len(chunk.rows()["previous"]) for chunk in restored.replay["policy"].chunks())
    assert held == 50_500 - 1000


@pytest.mark.parametrize(
    ("lost", "rows"),
    [("shared/*-replay-policy-52000.*", 1000), ("checkpoint-000002/replay-policy-53500.*", 500)],
)
def test_a_lost_part_that_only_the_newest_checkpoint_lists_costs_no_training(
    tmp_path, state, lost, rows
):
    Checkpoints(tmp_path).save(state_files(state), keep=2)
    fill(state, 3000)
    state.counters.env_steps += 3000
    Checkpoints(tmp_path).save(state_files(state), keep=2)
    next(tmp_path.glob(lost)).unlink()
    checkpoints = Checkpoints(tmp_path)
    (notice,) = checkpoints.notices
    assert "goes on without that" in notice
    checkpoints.save(state_files(read_state(checkpoints.newest)), keep=2)
    checkpoints = Checkpoints(tmp_path)
    restored = read_state(checkpoints.newest)
    assert (checkpoints.notices, restored.counters) == ([], state.counters)
    held = sum(len(chunk.rows()["previous"]) for chunk in restored.replay["policy"].chunks())
    assert held == 53_500 - rows


def test_a_job_whose_only_replay_file_is_lost_continues(job):
    keys = [f"{key}={value}" for key, value in DQN.items()]
    job.train(*keys)
    next(job.checkpoints.glob("checkpoint-*/replay-*")).unlink()
    assert "goes on without that" in job.train(*keys[:-1], "rl.stop.env_steps=192")
    assert (job.summary["resumed_from_env_steps"], job.summary["env_steps"]) == (96, 192)


def test_a_checkpoint_stays_while_it_is_being_uploaded(tmp_path, state):
    checkpoints, state.replay = Checkpoints(tmp_path), {}
    first = checkpoints.save(state_files(state), keep=2)
    (first / "state.json.sagemaker-uploading").touch()
    for _ in range(3):
        checkpoints.save(state_files(state), keep=2)
    assert first.exists()
    (first / "state.json.sagemaker-uploaded").touch()
    checkpoints.save(state_files(state), keep=2)
    assert not first.exists()


def test_old_checkpoints_that_come_back_after_a_fresh_start_do_not_win(job):
    job.train("rl.checkpoint.every_iterations=1", "rl.stop.env_steps=768")
    shutil.copytree(job.checkpoints, in_s3 := job.folder / "s3")
    job.train("--fresh", "discount=0.5")
    shutil.copytree(in_s3, job.checkpoints, dirs_exist_ok=True)
    job.train("discount=0.5", "rl.stop.env_steps=384")
    assert job.summary["resumed_from_env_steps"] == 256


def test_a_buffer_that_the_disk_cannot_hold_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=2**27)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    keys = {"rl.algorithm.replay_buffer_config.capacity": 10**7, "rl.stop.env_steps": 10**7}
    cause = refusal(DQN | keys, step=fitted)
    assert "capacity=10000000 needs about" in cause and "for checkpoints" in cause


def test_a_retuned_preset_does_not_reach_a_job_that_is_under_way(tmp_path, monkeypatch):
    keys = {"preset": "cartpole-clippedppo", "seed": 0}
    stored = Plan.from_stored(resolved(keys).to_stored())
    shutil.copytree(preset_files.SHIPPED, tmp_path, dirs_exist_ok=True)
    (tmp_path / "ppo.yaml").write_text("algorithm: {name: PPO, lr: 0.5, entropy_coeff: 0.1}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(presets, "SHIPPED", tmp_path)
    assert resolved(keys).settings.algorithm.lr == 0.5
    plan = resolve(restarting(resolved(keys).request, stored))
    assert plan.values == stored.values and "today's presets differ" in notices(plan)
    own = resolve(restarting(resolved(keys | {"rl.algorithm.lr": 0.25}).request, stored))
    assert own.settings.algorithm.lr == 0.25
