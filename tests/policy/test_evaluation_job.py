import os
import re
import shutil
import signal

import pytest

from support.jobs import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def evaluation(new_job, trained):
    """Its model comes as SageMaker brings it."""
    job = new_job()
    shutil.make_archive(job.root / "input/data/model/model", "gztar", trained("canvas").model)
    return job


def test_the_old_ray_job_prints_its_old_lines(evaluation, trained):
    keys = {"evaluate_episodes": "2", "algorithm": '"PPO"', "env": '"canvas:Canvas"', "seed": "1"}
    output, summary = evaluation.given(keys).train(), evaluation.summary
    assert summary["evaluation"] == trained("canvas").summary["evaluation"]
    assert (summary["status"], summary["env_steps"]) == ("completed", 0)
    for name in ("Mean", "Max", "Min"):
        printed = re.search(rf"^{name} Reward: (.*)", output, re.MULTILINE)[1]
        assert float(printed) == pytest.approx(summary["evaluation"][f"return_{name.lower()}"])
    assert "no effect" not in output
    assert "data:image/gif" in (evaluation.data / "report.html").read_text()
    assert not evaluation.model.exists()
    assert not evaluation.checkpoints.exists()


@pytest.mark.parametrize("source", ["checkpoints", "model/checkpoint", "model"])
def test_the_old_coach_job_plays_whole_episodes_from_a_checkpoint(new_job, trained, source):
    job = new_job({"evaluate_steps": "11", "RLCOACH_PRESET": "preset-cartpole-dqn", "seed": "1"})
    shutil.copytree(trained("canvas").root / source, job.root / "input/data/checkpoint")
    output = job.train()
    assert job.summary["evaluation"] == trained("canvas").summary["evaluation"]
    assert len(re.findall(r"^Testing>.*Total reward=(.*?),", output, re.MULTILINE)) == 2
    assert "RLCOACH_PRESET=preset-cartpole-dqn has no effect" in output


def test_a_checkpoint_acts_as_its_jobs_export(new_job, trained):
    job = new_job({"evaluate_episodes": "2", "seed": "1"})
    shutil.copytree(trained("pair").checkpoints, job.root / "input/data/checkpoint")
    job.train()
    assert job.summary["policies"] == trained("pair").summary["policies"]


def test_other_keys_are_applied_or_noted(evaluation):
    keys = ["rl.env.config.pay=0.5", "rl.env.config.cap=1", "rl.env.max_episode_steps=4"]
    keys += ["evaluate_episodes=3", "discount=0.5", "algorithm=IMPALA", "evaluation_episodes=9"]
    assert evaluation.plan(*keys)["settings"]["env.config.pay"]["value"] == 0.5
    output = evaluation.train(*keys)
    assert evaluation.summary["evaluation"]["return_mean"] == 2
    assert evaluation.summary["evaluation"]["episodes"] == 3
    for notice in ("discount has no", "algorithm=IMPALA has no", "Use evaluate_episodes"):
        assert notice in output


@pytest.mark.parametrize(
    ("keys", "causes"),
    [
        (["evaluate_episodes=0", "discont=1"], ["evaluate_episodes=0", "Did you mean discount"]),
        (["evaluate_steps=many"], ["evaluate_steps=many: must be a number"]),
        (["evaluate_steps=5", "evaluate_episodes=5"], ["keep one"]),
        (["evaluate_steps=5", "env=a:b", "rl.env.id=c:d"], ["keep one"]),
        (["evaluate_steps=5", "rl.env.config.width=3"], ["observation space"]),
    ],
)
def test_bad_keys_are_refused(evaluation, keys, causes):
    failure = evaluation.refused(*keys)
    for cause in causes:
        assert cause in failure


def test_a_missing_or_foreign_model_is_refused(new_job):
    job = new_job({"evaluate_episodes": "1"})
    assert "no `model` or `checkpoint` channel" in job.refused()
    job.write("input/data/checkpoint/0_Step-100.ckpt", "")
    assert "Coach" in job.refused()


def test_sigterm_keeps_the_finished_episodes(evaluation):
    keys = "rl.env.config.pause=0.001", "rl.resources.simulators=1"
    process = evaluation.start("evaluate_episodes=1000000", *keys)
    process.wait_for("trains nothing")
    wait_until(lambda: process.output.endswith("the simulator is ready\n" * 3), "two episodes")
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait().status == 143
    assert evaluation.summary["status"] == "interrupted"
    assert evaluation.summary["evaluation"]["episodes"] > 0
