"""Whole searches, through real Ray Tune."""

import csv
import json
import os
import re
import shutil
import signal

import optuna
import pytest

from rl_entry.training.state_files import read_state
from support.jobs import RATES, TINY

pytestmark = pytest.mark.slow

LEVEL = {"rl.search.objective": "searches:level", "rl.search.metric": "score", "seed": 0}
X = {"rl.search.space.x": {"low": 0, "high": 1}}


def trials(job):
    return job.summary["search"]["trials"]


def test_the_winner_is_exported_and_its_preset_trains_the_same(job, new_job):
    log = job.train(
        "rl.search.trials=6",
        RATES,
        "rl.stop.env_steps=1152",
        "rl.evaluation.episodes=3",
        "rl.env.max_episode_steps=200",
    )
    found, best = trials(job), job.summary["search"]["best"]
    assert [trial["number"] for trial in found] == list(range(6))
    assert best["value"] == max(trial["value"] for trial in found)
    assert {(t["status"], t["env_steps"] < 1152) for t in found} == {
        ("completed", False),
        ("pruned", True),
    }
    assert re.search(
        r"training_learning_rate \| +iter \| +total time \(s\) \| +ts \| "
        r"+return \| +evaluation",
        log,
    )
    assert not re.search(r"WARNING|INFO|ERROR", log)
    winner = read_state(job.model / "checkpoint")
    assert (winner.stored("algorithm.lr"), winner.best_return) == (
        best["params"]["training_learning_rate"],
        best["value"],
    )
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{job.data / 'study.db'}")
    assert (study.best_trial.number, study.best_params) == (best["number"], best["params"])
    assert len(list(csv.DictReader((job.data / "trials.csv").open()))) == 6

    again = new_job()
    again.train(f"preset={job.data / 'best-preset.yaml'}")
    assert [row["return_mean"] for row in again.rows][: len(job.rows)] == [
        row["return_mean"] for row in job.rows
    ]
    assert "is of a search" in job.refused()


def test_a_trial_that_is_invalid_crashes_or_diverges_costs_only_itself(new_job):
    job = new_job({key: value for key, value in TINY.items() if "minibatch" not in key})
    job.write(
        "code/faulty.yaml", "extends: ppo\nenv: {config: {fault: none}, normalize_rewards: false}"
    )
    keys = ("preset=faulty", "rl.env.id=toys:Faulty", "rl.algorithm.num_envs_per_env_runner=1")
    job.train(*keys, "rl.search.trials=4", "rl.search.define=searches:one_of_each")
    errors = [trial["error"] for trial in trials(job)]
    assert errors[0] is None and job.summary["search"]["best"]["number"] == 0
    assert [
        "above the rollout" in errors[1],
        "valve is stuck" in errors[2],
        "diverged" in errors[3],
    ] == [True] * 3


def test_an_objective_that_fails_in_any_way_cannot_win(new_job):
    job = new_job(LEVEL)
    job.train("rl.search.trials=5", "rl.search.define=searches:numbered")
    causes = [None, "score is nan", "ValueError: no luck at", "process died", "reported no score"]
    for trial, cause in zip(trials(job), causes, strict=True):
        assert (
            trial["error"] is None
            if cause is None
            else cause in trial["error"] and trial["value"] is None
        )
    assert job.summary["search"]["best"]["number"] == 0 and trials(job)[0]["status"] == "completed"


def test_if_all_trials_fail_the_job_fails_with_the_first_cause(new_job):
    job = new_job(LEVEL | {"rl.search.space.kind": {"choices": ["raise"]}})
    job.train("rl.search.trials=2", status=1)
    assert job.failure.startswith("no trial succeeded") and "no luck" in job.failure


def test_the_example_minimises_with_a_conditional_parameter(new_job, request):
    job = new_job()
    shutil.copytree(
        request.config.rootpath / "examples" / "search", job.root / "code", dirs_exist_ok=True
    )
    job.train("preset=toy-search", "seed=0")
    params = [trial["params"] for trial in trials(job)]
    assert {(p["activation"], "mult" in p, p["steps"]) for p in params} == {
        ("relu", True, 20),
        ("tanh", False, 20),
    }
    assert job.summary["search"]["best"]["value"] == min(trial["value"] for trial in trials(job))
    assert (
        job.plan(f"preset={job.data / 'best-preset.yaml'}")["settings"]["search.trials"]["value"]
        == 1
    )


def test_a_search_that_is_stopped_or_killed_ends_with_exactly_its_trials(job):
    keys = (RATES, "rl.search.max_concurrent=1")
    process = job.start("rl.search.trials=99", *keys).wait_for("metrics: trial=1;")
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait().status == 143 and (job.model / "policy.onnx").exists()
    first = trials(job)
    process = job.start("rl.search.trials=99", *keys).wait_for(f"metrics: trial={len(first) + 1};")
    process.kill()
    wanted = len(first) + process.output.count("metrics: trial=") + 2
    shutil.rmtree(job.model), shutil.rmtree(job.root / "output")
    job.train(f"rl.search.trials={wanted}", *keys)
    assert trials(job)[: len(first)] == first and (job.model / "policy.onnx").exists()
    assert len({json.dumps(trial["params"]) for trial in trials(job)}) == len(trials(job)) == wanted


def test_the_time_limit_ends_a_search(new_job):
    job = new_job(LEVEL | X | {"rl.search.space.seconds": {"choices": [1]}})
    job.train("rl.search.trials=999", "rl.search.seconds=20")
    assert job.summary["stop_reason"] == "seconds" and 0 < len(trials(job)) < 999


SLOW_WORKERS = """
import sys, time
if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    open({mark!r}, "w").close()
    time.sleep(12)
"""


def test_the_wait_for_rays_processes_is_not_taken_from_the_time_limit(new_job, tmp_path):
    job, mark = new_job(LEVEL | X), tmp_path / "a worker was slow"
    job.write("code/sitecustomize.py", SLOW_WORKERS.format(mark=str(mark)))
    job.train("rl.search.trials=99999", "rl.search.seconds=10")
    assert mark.exists() and job.summary["stop_reason"] == "seconds"
    first = job.summary["search"]
    assert first["trials"][0]["value"] == first["trials"][0]["params"]["x"]

    job.train("rl.search.trials=99999", "rl.search.seconds=10")
    assert job.summary["search"] == first
    assert first["trials"][0]["ended_at_seconds"] < 12  # so a restart is not charged for it either


def test_trials_that_run_out_of_time_before_any_evaluation_keep_their_training(job):
    keys = (RATES, "rl.search.trials=9", "rl.stop.env_steps=1e9", "rl.evaluation.episodes=2")
    log = job.train(*keys, "rl.schedule.evaluate_every_env_steps=1e8", "rl.search.seconds=3")
    best, first = job.summary["search"]["best"], trials(job)
    assert {trial["status"] for trial in first} == {"timed out"} and len(first) < 9
    assert job.summary["stop_reason"] == "seconds"
    assert "seconds_left" not in log and "Warning" not in log
    winner = read_state(job.model / "checkpoint")
    assert (winner.best.env_steps, winner.best_return) == (best["env_steps"], best["value"])

    more = job.summary["search"]["seconds"] + 1
    job.train(*keys, "rl.schedule.evaluate_every_env_steps=1e8", f"rl.search.seconds={more}")
    assert len(trials(job)) > len(first)


@pytest.mark.parametrize("bound", ["rl.stop.iterations=1", "rl.stop.seconds=0.1"])
def test_an_objective_ends_at_the_first_report_past_its_bound(new_job, bound):
    job = new_job(LEVEL | X | {"rl.search.space.seconds": {"choices": [0.2]}})
    job.train("rl.search.trials=1", bound)
    assert [trial["iterations"] for trial in trials(job)] == [1]


def test_a_trial_has_the_priority_of_the_job(new_job):
    job = new_job(LEVEL | X | {"rl.search.objective": "searches:niceness"})
    job.train("rl.search.trials=1")
    assert trials(job)[0]["value"] == os.nice(0)


BETS = TINY | {"rl.env.id": "bets:Bets", "rl.evaluation.episodes": "6", "rl.search.trials": "4"}


def test_an_info_figure_ranks_trials_and_a_tie_is_called_one(new_job):
    job = new_job({key: value for key, value in BETS.items() if "max_episode_steps" not in key})
    metric = "rl.search.metric=evaluation_info.cost"
    assert "no such metric" in job.refused("rl.search.define=searches:lengths", metric)
    keys = ("rl.env.config.bonus=1", "rl.env.info_metrics.cost=sum", metric, "rl.search.mode=min")
    log = job.train("rl.search.define=searches:lengths", "rl.evaluation.final_episodes=16", *keys)
    search = job.summary["search"]
    assert [round(trial["value"] / 1.5) for trial in trials(job)] == [1, 1, 7, 4]
    assert sorted([search["best"]["number"], *search["within_noise"]]) == [0, 1]
    assert 0 < search["best"]["value_stderr"] < 0.1
    assert job.summary["evaluation"]["info"]["cost"] == pytest.approx(1.5, abs=0.3)
    rows = list(csv.DictReader((job.data / "trials.csv").open()))
    assert [round(float(row["info.cost"]) / 1.5) for row in rows] == [1, 1, 7, 4]
    assert "is within noise of trial" in job.summary["verdict"]
    assert job.summary["verdict"] in log
    assert "within noise of the best" in (job.data / "report.html").read_text()
