import contextlib
import json
import os
import re
import shutil
import signal
import statistics

import psutil
import pytest
from scipy import stats

from rl_entry.platform.machine import Machine
from support.jobs import RATES, TINY, wait_until
from support.pages import Page
from support.plans import fitted, notices, refusal

slow = pytest.mark.slow


def returns_of(job, seed):
    file = job.data / "repeats" / f"seed-{seed}" / "metrics.jsonl"
    return [json.loads(line)["return_mean"] for line in file.read_text().splitlines()]


@slow
def test_each_seed_trains_as_it_would_alone_and_the_best_is_exported(job, new_job):
    log = job.train("repeats=3", "rl.evaluation.final_episodes=8")
    repeats, overall = job.summary["repeats"], job.summary["over_repeats"]
    means = [own["return_mean"] for own in repeats]
    assert [own["seed"] for own in repeats] == [1, 2, 3]
    assert len(set(means)) > 1
    margin = stats.t.ppf(0.975, 2) * statistics.stdev(means) / 3**0.5
    mean = statistics.fmean(means)
    assert overall["return_interval"] == pytest.approx([mean - margin, mean + margin])
    best = repeats[overall["best_seed"] - 1]
    assert job.summary["evaluation"]["returns"] == best["returns"]
    assert best["return_mean"] > min(means)
    assert [row["return_mean"] for row in job.rows] == returns_of(job, best["seed"])
    assert re.search("^Verdict: .*The mean over 3 seeds is", log, re.MULTILINE)
    assert "Training return by env steps" in Page(job.data / "report.html").charts

    alone = new_job(TINY)
    alone.train("seed=2")
    assert [row["return_mean"] for row in alone.rows] == returns_of(job, 2)
    assert "is of a single job" in alone.refused("seed=2", "repeats=2")
    assert "is of a job with repeats" in job.refused()


@slow
def test_a_job_that_is_stopped_or_killed_continues_every_seed(new_job):
    job = new_job({key: value for key, value in TINY.items() if key != "seed"})
    keys = ("repeats=2", "rl.checkpoint.every_iterations=1", "rl.stop.env_steps=1e9")
    process = job.start(*keys).wait_for("iteration=2;")
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait().status == 143
    assert (job.model / "policy.onnx").exists()
    seeds = [own["seed"] for own in job.summary["repeats"]]
    reached = max(own["env_steps"] for own in job.summary["repeats"]) // 128

    process = job.start(*keys).wait_for(f"iteration={reached + 2};")
    process.kill()
    told = re.findall(r"seed=(\d+); iteration=(\d+);", process.output)
    shutil.rmtree(job.model), shutil.rmtree(job.root / "output")
    last = max(int(iteration) for _, iteration in told) + 3
    log = job.train(*keys[:2], f"rl.stop.env_steps={128 * last}")
    assert [own["seed"] for own in job.summary["repeats"]] == seeds
    assert [len(returns_of(job, seed)) for seed in seeds] == [last, last]
    assert not set(told) & set(re.findall(r"seed=(\d+); iteration=(\d+);", log))

    assert log.count("iteration=1;") < job.train("repeats=2", "--fresh").count("iteration=1;")
    assert len(list(job.checkpoints.glob("repeats-*/seed-*"))) == 2


@slow
def test_a_seed_whose_process_is_killed_starts_again(job):
    keys = ("repeats=2", "rl.env.id=bets:Bets", "rl.env.config.pause=0.002", "improve_steps=1024")
    process = job.start(*keys).wait_for("seed=1; iteration=1;")
    metrics = str(job.root / "output" / "tensorboard" / "seed-1")

    def trainers():
        found = []
        for each in process.descendants():
            with contextlib.suppress(psutil.NoSuchProcess):  # a worker that has just ended
                if each.children() and any(metrics in file.path for file in each.open_files()):
                    found.append(each)
        return found

    wait_until(trainers, "the seed's process")
    trainers()[0].kill()
    assert process.wait().status == 0, process.output
    assert re.search("seed 1: its process was ended by SIGKILL.* It starts again.", process.output)
    assert [own["env_steps"] for own in job.summary["repeats"]] == [1024, 1024]


@slow
def test_a_seed_that_fails_is_named_and_only_all_of_them_fail_the_job(job, new_job):
    keys = ["repeats=2", "rl.algorithm.num_envs_per_env_runner=1"]
    keys += ["rl.algorithm.max_num_env_runner_restarts=0"]
    job.train(*keys, "rl.env.id=bets:Picky", f"rl.env.config.marker={job.folder / 'marker'}")
    (failed,) = (own for own in job.summary["repeats"] if own["error"])
    assert "the table is closed" in failed["error"]
    assert f"Training failed with seed {failed['seed']}." in job.summary["verdict"]
    assert job.summary["over_repeats"]["best_seed"] != failed["seed"]

    job, fault = new_job(TINY), ("rl.env.config.fault=raise", "rl.env.config.after=150")
    job.train(*keys, "rl.env.id=toys:Faulty", *fault, status=1)
    assert job.failure.startswith("every seed failed") and "valve is stuck" in job.failure
    assert (job.model / "policy.onnx").exists()


@pytest.mark.parametrize(
    ("cpus", "gibibytes", "at_once"), [(1, 64, 1), (3, 64, 3), (64, 64, 5), (64, 2.2, 2)]
)
def test_as_many_seeds_train_at_once_as_fit(cpus, gibibytes, at_once):
    keys = {"repeats": 5, "rl.resources.env_runners": 2}
    plan, _ = fitted(keys, Machine(cpus, int(gibibytes * 2**30)))
    assert f"seeds 1 to 5, {at_once} at a time" in notices(plan)
    assert "env_runners=2 is taken as auto" in notices(plan)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"repeats": 0}, "repeats=0"),
        ({"repeats": 2, "rl.search.trials": 2} | dict([RATES.split("=")]), "search first"),
        ({"repeats": 2, "rl.resources.server_address": "a:1"}, "trains on this machine"),
    ],
)
def test_repeats_that_cannot_run_are_refused(keys, cause):
    assert cause in refusal(TINY, keys)
