import shutil
import subprocess
import tarfile

import numpy as np
import pytest

from rl_entry import load_policy
from rl_entry.training.checkpoints import Checkpoints, write_checkpoint
from rl_entry.training.state_files import read_state, state_files
from support.jobs import TINY
from support.plans import DQN, SAC, running, trained

pytestmark = pytest.mark.slow

KL = {
    "rl.algorithm.use_kl_loss": True,
    "rl.algorithm.kl_target": 1e-9,
    "rl.env.id": "Pendulum-v1",
    "rl.algorithm.num_epochs": 2,
}
EVERY_ITERATION = "rl.checkpoint.every_iterations=1"


def newest(job):
    return read_state(Checkpoints(job.checkpoints).newest)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (KL, KL | {"rl.fast_path": False}),
        (KL | {"rl.fast_path": False}, KL),
        (DQN | {"rl.agents.count": 2},) * 2,
        (SAC | {"rl.env.normalize_observations": True},) * 2,
    ],
    ids=["fast to general", "general to fast", "DQN", "SAC"],
)
def test_all_of_the_state_comes_back_and_trains_on(tmp_path, first, second):
    before = trained(first).state
    write_checkpoint(tmp_path, state_files(before))
    state = read_state(tmp_path)
    assert (state.counters, state.history, state.best_return) == (
        before.counters,
        before.history,
        before.best_return,
    )
    np.testing.assert_equal(dict(state.best.policies), dict(before.best.policies))
    for policy, buffer in before.replay.items():
        stored, restored = (
            [rows() for *_, rows in b.chunks()] for b in (buffer, state.replay[policy])
        )
        np.testing.assert_equal(restored, stored)
    with running(second | {"rl.stop.env_steps": 2 * before.counters.env_steps}, state) as run:
        for policy, arrays in run.policies.arrays().items():
            np.testing.assert_equal(arrays, before.latest[policy])
        run.advance()
    for policy, arrays in state.latest.items():
        steps = [name for name in arrays if name.endswith("/step")]
        assert steps and all(arrays[name] > before.latest[policy][name] for name in steps)
        assert arrays.get("kl_coeff") in (None, pytest.approx(0.2 * 1.5**3))


def test_a_larger_budget_continues_from_the_checkpoints_alone(job):
    job.given({key: value for key, value in TINY.items() if key != "seed"}).train()
    rows, seed = job.rows, job.setting("seed")
    shutil.rmtree(job.model), shutil.rmtree(job.root / "output")
    assert "rl.stop.env_steps=512 was 256" in job.train("rl.stop.env_steps=512")
    assert job.rows[:2] == rows and [row["iteration"] for row in job.rows] == [1, 2, 3, 4]
    assert job.rows[2]["lr"] == rows[0]["lr"] / 2 and job.rows[2]["seconds"] > rows[1]["seconds"]
    assert (job.summary["resumed_from_env_steps"], job.setting("seed")) == (256, seed)


def test_a_finished_job_trains_no_further_and_leaves_all_its_outputs(job):
    job.train()
    rows, policy, score = (
        job.rows,
        (job.model / "policy.onnx").read_bytes(),
        job.summary["evaluation"],
    )
    shutil.rmtree(job.model), shutil.rmtree(job.root / "output")
    assert "trains no further" in job.train()
    assert (job.rows, (job.model / "policy.onnx").read_bytes()) == (rows, policy)
    assert (job.summary["status"], job.summary["evaluation"]) == ("completed", score)
    assert (job.data / "report.html").exists()


def test_a_changed_setting_is_refused_until_the_job_starts_fresh(job):
    job.train()
    stored = snapshot(job.checkpoints)
    failure = job.refused("discount=0.5", "seed=2", "rl.env.config.sutton_barto_reward=true")
    assert all(
        text in failure for text in ("discount=0.5 was 0.99", "seed=2 was 1", "sutton", "--fresh")
    )
    job.refused("--fresh", "rl.env.id=Typo-v0")
    assert snapshot(job.checkpoints) == stored
    job.train("--fresh", "discount=0.5")
    assert (job.summary["resumed_from_env_steps"], len(job.rows)) == (0, 2)
    (aside,) = job.checkpoints.glob("set-aside-*")
    assert (
        set(stored.values()) <= set(snapshot(aside).values())
        and (aside / "model/policy.onnx").exists()
    )


def test_damaged_checkpoints_are_passed_over_and_never_deleted(job):
    job.train(EVERY_ITERATION, "rl.stop.env_steps=768", "rl.checkpoint.keep=4")
    oldest, flipped, truncated, partial = sorted(job.checkpoints.iterdir())
    steps = read_state(oldest).counters.env_steps
    (oldest / "state.json.sagemaker-uploaded").touch()
    (partial / "manifest.json").unlink()
    (truncated / "latest.safetensors").write_bytes(
        (truncated / "latest.safetensors").read_bytes()[:-9]
    )
    (flipped / "metrics.jsonl").write_text(
        (flipped / "metrics.jsonl").read_text().replace("1", "2")
    )
    log = job.train(EVERY_ITERATION, "rl.stop.env_steps=768", "rl.checkpoint.keep=1")
    assert log.count("is passed over") == 3 and job.summary["resumed_from_env_steps"] == steps < 768
    assert [row["iteration"] for row in job.rows] == [1, 2, 3, 4, 5, 6]
    assert len(Checkpoints(job.checkpoints).intact) == 2

    for folder in job.checkpoints.iterdir():
        (folder / "state.json").unlink()
    remains = snapshot(job.checkpoints)
    assert "NO CHECKPOINT" in job.train(EVERY_ITERATION, "rl.stop.env_steps=768")
    assert remains.items() <= snapshot(job.checkpoints).items()


def test_a_checkpoint_of_a_later_format_is_refused(job):
    job.write("checkpoints/checkpoint-000001/manifest.json", {"format": 3})
    assert "has format 3" in job.refused()


def test_a_full_disk_does_not_cost_the_last_checkpoint(job):
    job.train()
    stored = job.folder / "stored"
    job.checkpoints.rename(stored), job.checkpoints.mkdir()
    size = int(sum(map(len, snapshot(stored).values())) * 1.5)
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", job.checkpoints]
    ).returncode:
        pytest.skip("mounting a small disk is not permitted")
    try:
        shutil.copytree(stored, job.checkpoints, dirs_exist_ok=True)
        job.train(EVERY_ITERATION, "rl.stop.env_steps=512", status=1)
        assert "No space left on device" in job.failure
        assert newest(job).counters.env_steps == 256 and not Checkpoints(job.checkpoints).damaged
        assert read_state(job.model / "checkpoint").counters.env_steps == 384
    finally:
        subprocess.run(["umount", job.checkpoints], check=True)


def test_a_failed_export_comes_after_the_checkpoint(job):
    (job.model / "policy.onnx").mkdir(parents=True)
    job.train(status=1)
    assert "policy.onnx" in job.failure and newest(job).counters.env_steps == 256


def test_a_diverged_job_keeps_and_exports_its_last_good_state(job):
    keys = ("rl.env.id=toys:Faulty", "rl.env.config.fault=huge", "rl.env.config.after=150")
    keys += ("rl.env.normalize_rewards=false",)
    job.train(*keys, "rl.algorithm.num_envs_per_env_runner=1", status=1)
    assert job.failure.startswith("training diverged in iteration 2")
    assert newest(job).counters.iterations == 1 and load_policy(job.model)([0]) in (0, 1)


def test_a_model_channel_starts_a_new_job_and_loses_to_its_own_checkpoint(job, new_job):
    job.train("rl.algorithm.lr=0.05")
    later, source = new_job(TINY), newest(job).selected().policies["policy"]
    (channel := later.root / "input/data/model").mkdir(parents=True)
    with tarfile.open(channel / "model.tar.gz", "w:gz") as archive:
        archive.add(job.model, ".")
    assert "fcnet_hiddens=[8] was [64, 64]" in later.refused("rl.model.fcnet_hiddens=[8]")
    refusal = later.refused("rl.env.id=Acrobot-v1")
    assert "spaces of policy differ" in refusal and "or leave the model out" in refusal

    later.train("rl.algorithm.lr=1e-12", "seed=5")
    assert (later.summary["env_steps"], later.summary["resumed_from_env_steps"]) == (256, 0)
    arrays = newest(later).latest["policy"]
    for name in (name for name in arrays if name.startswith("network/")):
        np.testing.assert_allclose(arrays[name], source[name], atol=1e-6)
    assert arrays["normalizer/count"] == source["normalizer/count"] + 256
    assert "the job's own checkpoint wins" in later.train(
        "rl.algorithm.lr=1e-12", "rl.stop.env_steps=384", "seed=5"
    )
