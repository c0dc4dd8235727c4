"""The GPU path, on a stand-in device."""

import os
import signal

import pytest

from rl_entry.platform import machine
from rl_entry.platform.machine import Machine
from rl_entry.rllib.cluster import spread
from support.plans import DQN, SAC, fitted, notices, planned, refusal

MEMORY = 32 * 2**30
PICTURES = {"rl.env.id": "recall:Spot", "rl.env.config.flip": True}
JOBS = {
    "PPO": PICTURES | {"rl.model.use_lstm": True, "rl.algorithm.num_epochs": 1},
    "DQN": DQN | {"rl.env.id": "recall:Cue", "rl.env.config.mask": "info", "rl.env.frame_stack": 2},
    "SAC": SAC | {"rl.model.encoder": "own_networks:Normed"},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", JOBS)
def test_a_gpu_job_starts_no_ray_and_saves_when_it_is_stopped(job, name):
    arguments = ["--program", job.root / "code/stand_in_gpu.py", "rl.resources.gpus=1"]
    keys = JOBS[name] | {"rl.schedule.train_every_env_steps": 64}
    arguments += [f"{key}={value}" for key, value in keys.items() if "stop" not in key]
    process = job.start(*arguments, "rl.stop.env_steps=1e9").wait_for("iteration=1;")
    for done in ("a gradient was taken", "actions were chosen"):
        assert f"{done} on the stand-in GPU" in process.output
    assert "CUDA was seeded" in process.output
    assert not {"raylet", "gcs_server"} & {member.name() for member in process.descendants()}
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait().status == 143, process.output
    stopped_at = job.summary["env_steps"]
    assert (job.model / "policy.onnx").exists()
    job.train(*arguments, f"rl.stop.env_steps={stopped_at + 64}")
    assert job.summary["resumed_from_env_steps"] == stopped_at < job.summary["env_steps"]


@pytest.mark.slow
def test_a_gpu_that_torch_cannot_use_is_reported_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "GPU_DEVICES", (tmp_path,))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    count, cause = machine._gpus.__wrapped__()
    assert count == 0 and ("CUDA" in cause or "NVIDIA" in cause)
    here = Machine(2, MEMORY, count, cause)
    assert f"GPU CANNOT BE USED: {cause}" in notices(fitted(PICTURES, here)[0])
    assert cause in refusal({"rl.resources.gpus": 1}, here, step=fitted)


def test_a_search_runs_a_trial_for_each_gpu_on_the_hosts_that_have_them():
    hosts = {"a": Machine(8, MEMORY), "b": Machine(8, MEMORY, 2), "c": Machine(8, MEMORY, 1)}
    here, *others = hosts.values()
    placement = planned(PICTURES | {"rl.search.trials": 9}, here, others).placement
    assert (placement.gpus, placement.at_once) == (1, 3)
    assert spread(3, hosts, on_gpus=True) == {"a": 0, "b": 2, "c": 1}
