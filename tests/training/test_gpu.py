"""The GPU path, on a stand-in device."""

import os
import signal

import pytest

from support.plans import DQN, SAC

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("keys", [{}, DQN, SAC], ids=["PPO", "DQN", "SAC"])
def test_a_gpu_job_starts_no_ray_and_saves_when_it_is_stopped(job, keys):
    arguments = ["--program", job.root / "code/stand_in_gpu.py", "rl.resources.gpus=1"]
    keys = keys | {"rl.schedule.train_every_env_steps": 256, "rl.algorithm.minibatch_size": 128}
    arguments += [f"{key}={value}" for key, value in keys.items() if "stop" not in key]
    process = job.start(*arguments, "rl.stop.env_steps=1e9").wait_for("iteration=1;")
    assert "on the stand-in GPU" in process.output
    assert not {"raylet", "gcs_server"} & {member.name() for member in process.descendants()}
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait().status == 143, process.output
    stopped_at = job.summary["env_steps"]
    assert (job.model / "policy.onnx").exists()
    job.train(*arguments, f"rl.stop.env_steps={stopped_at + 256}")
    assert job.summary["resumed_from_env_steps"] == stopped_at < job.summary["env_steps"]
