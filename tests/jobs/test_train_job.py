"""Whole jobs, through the command."""

import json
import os
import pty
import re
import statistics
import subprocess

import gymnasium as gym
import onnxruntime
import pytest

from rl_entry.envs.task import draw_seed
from rl_entry.reporting.metric_lines import regex_for
from support.jobs import COMMAND, TINY

pytestmark = pytest.mark.slow


def test_a_job_leaves_what_the_contract_names(job):
    plan = job.plan()
    assert not (job.root / "output").exists()
    log = job.train()
    written = json.loads((job.data / "plan.json").read_text())
    assert written.pop("forecast").keys() == plan.pop("forecast").keys() and written == plan
    summary, manifest = job.summary, json.loads((job.model / "manifest.json").read_text())
    expected = {
        "status": "completed",
        "stop_reason": "env_steps",
        "iterations": 2,
        "env_steps": 256,
    }
    assert summary | expected | {"simulator_steps": 256, "resumed_from_env_steps": 0} == summary
    assert summary["policies"]["policy"]["return_mean"] == summary["evaluation"]["return_mean"]
    assert (manifest["format"], manifest["action_repeat"]) == (2, 1)
    assert [(row["iteration"], row["env_steps"]) for row in job.rows] == [(1, 128), (2, 256)]
    assert (job.model / "checkpoint" / "manifest.json").exists()
    assert not re.search(r"WARNING|INFO|Deprecat|\bnan\b", log)

    def logged(metric):
        return [float(value) for value in re.findall(regex_for(metric), log, re.MULTILINE)]

    assert logged("return_mean") == pytest.approx([row["return_mean"] for row in job.rows])
    assert logged("evaluation_return_mean")[-1] == pytest.approx(
        summary["evaluation"]["return_mean"]
    )


def test_the_score_is_the_exported_files_on_the_unmodified_environment(new_job):
    job = new_job()
    job.train(
        "seed=3", "improve_steps=12288", "rl.evaluation.final_episodes=2", "evaluation_episodes=0"
    )
    session, env = (
        onnxruntime.InferenceSession(job.model / "policy.onnx"),
        gym.make("MountainCarContinuous-v0"),
    )
    total = 0
    for episode in range(2):
        (observation, _), is_over = env.reset(seed=draw_seed("final", 3, episode)), False
        while not is_over:
            action = session.run(None, {"observation": observation[None]})[0][0]
            observation, reward, *endings, _ = env.step(action)
            total, is_over = total + reward, any(endings)
    assert job.summary["evaluation"]["return_mean"] == pytest.approx(total / 2)


def test_the_default_job_saves_fuel_and_does_not_settle_for_a_dash(new_job):
    """A dash of two swings scores 96.6, and strong noise leads this seed to it."""
    job = new_job()
    job.train("seed=4711")
    assert statistics.median(job.summary["evaluation"]["returns"]) >= 99


def test_the_default_job_reaches_the_goal_with_only_two_updates(new_job):
    job = new_job()
    job.train(
        *("seed=0", "improve_steps=100000", "training_freq_env_steps=75000", "discount=0.995"),
        *("gae_lambda=0.997", "training_learning_rate=0.004", "training_epochs=15"),
    )
    assert statistics.median(job.summary["evaluation"]["returns"]) >= 90


def test_training_selection_and_scoring_use_different_seeds(job):
    seeds = job.folder / "seeds.txt"
    job.train("rl.env.id=toys:Counter", f"rl.env.config.seeds_file={seeds}")
    final = {draw_seed("final", 1, episode) for episode in range(2)}
    used = [int(line) for line in seeds.read_text().split()]
    first_final = min(used.index(seed) for seed in final)
    assert first_final > 9 and max(used[:first_final]) < min(final)


def test_the_table_has_a_column_for_each_policy(new_job):
    job = new_job()
    log = job.train("preset=multiagent-cartpole", "--smoke-test")
    own = r" +\| +".join(f"return policy{n}" for n in (1, 2, 3))
    assert re.search(rf"iter \| total time \(s\) \| +ts \| combined return \| {own}", log)
    assert len(list(job.model.glob("policy?.onnx"))) == 3


def test_in_a_terminal_the_table_is_live_and_it_runs_on_one_cpu(job):
    screen, terminal = pty.openpty()
    one_cpu = {min(os.sched_getaffinity(0))}
    process = subprocess.Popen(
        [COMMAND, "train", "--root", job.root, "rl.resources.env_runners=2"],
        stdout=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120"},
        preexec_fn=lambda: os.sched_setaffinity(0, one_cpu),
    )
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # that is how a terminal ends
        while True:
            shown += os.read(screen, 4096)
    assert process.wait() == 0
    assert b"evaluation" in shown and b"combined return" not in shown  # there is one agent
    assert b"100%" in shown and b"metrics: iteration" not in shown
    assert b"is lowered to 0" in shown


def test_bad_input_is_one_message_in_the_failure_file(job):
    failure = job.refused("discount=2", "rl.env.id=CartPol-v1", "rl.algorithm.lrr=1", "stray")
    assert failure.startswith("4 problems") and "Did you mean CartPole-v1?" in failure
    assert not job.checkpoints.exists()
    job.train()
    assert not (job.root / "output" / "failure").exists()


def test_the_root_comes_from_the_environment_or_is_new(job):
    job.command("train", environment={"SAGEMAKER_BASE_DIR": str(job.root)}).wait()
    assert job.summary["env_steps"] == 256
    hyperparameters = job.root / "input/config/hyperparameters.json"
    job.command("train", "--hyperparameters", hyperparameters).wait()
    (run,) = (job.folder / "runs").iterdir()
    assert (run / "model" / "policy.onnx").read_bytes() == (job.model / "policy.onnx").read_bytes()


def test_a_path_into_a_channel_follows_the_root(job):
    job.write("input/data/train/length.txt", "7")
    job.train("rl.env.id=toys:from_file", "rl.env.config.path=/opt/ml/input/data/train/length.txt")
    assert job.summary["evaluation"]["return_mean"] == 7


LAUNCHER = """
import gymnasium as gym
import toys
from rl_entry import Launcher

class Inline(toys.Counter):
    pass

gym.register("Inline-v0", Inline)

class Own(Launcher):
    aliases = {"length": "env.config.length"}

Own.train_main()
print("and then the program went on")
"""


def test_remote_runners_make_the_launchers_own_environment_and_repeat_by_seed(new_job, job):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("remote runners need two CPUs")
    jobs = [job, new_job(json.loads((job.root / "input/config/hyperparameters.json").read_text()))]
    for each in jobs:
        program = each.write("code/main.py", LAUNCHER)
        log = each.train(
            "--program", program, "rl.env.id=Inline-v0", "length=6", "rl.resources.env_runners=2"
        )
        assert log.endswith("and then the program went on\n") and not re.search(
            r"WARNING|INFO| E \d+", log
        )
        assert (each.rows[-1]["return_mean"], each.summary["env_steps"]) == (6, 256)
    assert len({(each.model / "policy.onnx").read_bytes() for each in jobs}) == 1


def test_several_agents_repeat_by_seed_however_python_hashes_their_names(new_job):
    keys = ["rl.agents.count=4", 'rl.agents.policies={0: "a", 1: "a", 2: "b", 3: "c"}']
    jobs = {hash_seed: new_job(TINY) for hash_seed in "12"}
    for hash_seed, job in jobs.items():
        job.train(*keys, cold=True, environment={"PYTHONHASHSEED": hash_seed})
    first, second = (
        {f.name: f.read_bytes() for f in j.model.glob("*.onnx")} for j in jobs.values()
    )
    assert len(first) == 3 and first == second


def test_evaluate_finds_an_id_that_only_the_launcher_registered(job):
    registration = 'gym.register("Inline-v0", "toys:Counter", kwargs={"reward": 3})'
    program = job.write(
        "code/main.py", LAUNCHER.replace('gym.register("Inline-v0", Inline)', registration)
    )
    job.train("--program", program, "rl.env.id=Inline-v0", "length=6")
    assert (
        json.loads(job.command("evaluate", job.model, "--json").wait().output)["return_mean"] == 18
    )


def test_the_example_environment_learns(new_job, request):
    job, example = new_job(), request.config.rootpath / "examples" / "own_environment"
    job.train("--program", example / "launcher.py", "target=19", "width=32", "seed=0")
    assert job.setting("env.config.target") == 19
    assert job.summary["evaluation"]["return_mean"] > job.rows[0]["return_mean"] / 4


def test_a_plan_says_that_train_would_refuse_the_checkpoint(job):
    job.train()
    notices = job.plan("rl.model.fcnet_hiddens=[3]")["notices"]
    assert "`train` would refuse this" in notices[-1] and "fcnet_hiddens" in notices[-1]
