"""An environment's bad habits change neither what is learned nor what is scored."""

import json
import os
import re
import signal
import uuid
from collections import Counter

import pytest

from support.plans import fitted, notices, trained
from support.rollouts import env, random_score, words

OFTEN = {"rl.schedule.evaluate_every_env_steps": 128, "rl.stop.env_steps": 512}
ONE_COPY = {"rl.algorithm.num_envs_per_env_runner": 1}


@pytest.mark.slow
def test_evaluation_does_not_rewind_the_global_generator(tmp_path):
    trained(env("habits:Reseeds", notes=tmp_path / "notes") | OFTEN | ONE_COPY)
    draws = [line.split() for line in (tmp_path / "notes").read_text().splitlines()]
    ((sampler, episodes),) = Counter(pid for pid, _ in draws).most_common(1)
    assert len({draw for pid, draw in draws if pid == sampler}) == episodes == 512 // 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        env("habits:OnePerProcess") | ONE_COPY,
        env("habits:HoldsAnAddress", name=uuid.uuid4().hex),
        env("habits:HoldsAnAddress", name=uuid.uuid4().hex) | {"rl.agents.count": 2},
    ],
)
def test_evaluation_takes_nothing_of_a_training_copys(keys):
    run = trained(keys | OFTEN | {"rl.algorithm.max_num_env_runner_restarts": 0})
    scores = [row["evaluation_return_mean"] for row in run.state.history]
    assert scores == [5 * len(run.task.policy_of)] * 4


@pytest.mark.slow
def test_a_constructor_that_fails_in_mid_job_is_tried_again(tmp_path):
    run = trained(env("habits:BusyOnce", marker=tmp_path / "failed"))
    assert (tmp_path / "failed").exists() and run.state.best_return == 5


@pytest.mark.parametrize("source", ["numpy", "random", "space", "own"])
def test_a_seed_repeats_the_score_of_an_environment_that_ignores_it(source):
    keys = env("habits:Unseeded", source=source)
    first, again, other = (random_score(keys | {"seed": seed}).returns for seed in (1, 1, 2))
    assert first == again and len({*first, *other}) == 4


@pytest.mark.slow
def test_evaluate_repeats_the_jobs_score(job):
    job.train(*words(env("habits:Unseeded", source="numpy")))
    output = job.command("evaluate", job.model, "--seed=1", "--episodes=2", "--json").wait().output
    assert (
        json.loads(output[output.index("{") :])["returns"] == job.summary["evaluation"]["returns"]
    )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["raise", "exit"])
def test_every_copy_is_closed_though_closing_fails(how, tmp_path, capfd):
    run = trained(env("habits:Closes", how=how, notes=tmp_path / "notes") | {"rl.agents.count": 2})
    calls = Counter((tmp_path / "notes").read_text().split())
    assert calls["made"] == calls["closed"] > 4 and run.state.best_return == 10
    assert "notice: the environment's close() raised" in capfd.readouterr().out


@pytest.mark.slow
def test_a_close_that_hangs_costs_neither_the_model_nor_the_score(job):
    log = job.train(*words(env("habits:Closes", how="hang") | ONE_COPY))
    assert job.summary["evaluation"]["return_mean"] == 5 and "close() was cut off" in log


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("sys", "SystemExit"),
        ("c", "ended its process, with status 0"),
        ("interrupt", "KeyboardInterrupt"),
        ("group", "SIGTERM"),
    ],
)
def test_an_environment_that_exits_fails_the_job_after_saving(job, how, cause):
    keys = env("habits:Quits", how=how) | ONE_COPY | {"rl.algorithm.max_num_env_runner_restarts": 0}
    job.train(*words(keys), status=1)
    assert cause in job.failure and (job.model / "policy.onnx").exists()


@pytest.mark.slow
def test_signals_output_and_directory_stay_the_jobs(job):
    (job.folder / "sim").mkdir()
    keys = env("habits:Unruly", notes=job.folder / "notes") | {"rl.stop.env_steps": 10**9}
    process = job.command("train", "--root", "root", *words(keys)).wait_for("iteration=3;")
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait().status == 143, process.output
    lines = re.findall(r"^metrics: iteration=\d+;", process.output, re.MULTILINE)
    assert len(lines) == job.summary["iterations"] and "...." in process.output
    assert set((job.folder / "notes").read_text().split()) == {str(-signal.SIGTERM)}
    assert (job.model / "policy.onnx").exists() and not any((job.folder / "sim").iterdir())


def test_a_long_episode_is_scored_to_its_end():
    plan, _ = fitted(env("habits:Year"))
    score = random_score(env("habits:Year"), episodes=1)
    assert score.returns == [-500] and not score.cut_notice and " cut" not in notices(plan)


def test_an_endless_episode_is_cut_and_said_to_be():
    score = random_score(env("toys:Counter", length=-1) | {"rl.algorithm.sample_timeout_s": 4})
    assert score.returns == [10_000] * 2 and score.overall()["episodes_cut"] == 2
    assert "rl.env.max_episode_steps" in score.cut_notice
