"""Whole jobs with a constraint."""

import csv
import json

import pytest

pytestmark = pytest.mark.slow

# Wear of at most 2.5 allows a speed of 0.5, and so a return of 5. Flat out, it is 10.
THROTTLE = {
    "seed": 0,
    "rl.env.id": "limits:Throttle",
    "rl.env.info_metrics.wear": "sum",
    "rl.constraints.wear.at_most": 2.5,
    "rl.schedule.train_every_env_steps": 256,
    "rl.schedule.evaluate_every_env_steps": 1024,
}


def test_the_export_earns_nearly_all_that_the_bound_allows(new_job):
    rules = {f"rl.evaluation.baselines.{name}": f"limits:{name}" for name in ("flat_out", "crawl")}
    job = new_job(THROTTLE | rules | {"rl.stop.env_steps": 20480})
    job.train()
    summary = job.summary
    assert summary["constraints"]["wear"]["is_met"] is True
    assert 4.25 < summary["evaluation"]["return_mean"] < 5
    assert summary["verdict"].startswith("Meets wear at most 2.5 (")
    flat_out, crawl = (summary["baselines"][name] for name in ("flat_out", "crawl"))
    assert flat_out["return_mean"] == 10  # no penalty is in a score
    assert (flat_out["constraints"]["wear"]["is_met"], flat_out["model_is"]) == (False, "better")
    assert (crawl["constraints"]["wear"]["is_met"], crawl["model_is"]) == (True, "better")
    assert " and crawl " in summary["verdict_parts"]["comparisons"][0]  # the hardest that meets it
    assert '<section id="constraints">' in (job.data / "report.html").read_text()

    def evaluated(*words):
        output = job.command("evaluate", job.model, "--json", *words).wait().output
        return json.loads(output[output.index("{\n") :])

    assert evaluated()["constraints"]["wear"]["at_most"] == 2.5
    assert evaluated("rl.constraints.wear.at_most=1")["verdict"].startswith("Misses wear at most 1")


def test_seeds_say_that_a_bound_cannot_be_met(new_job):
    job = new_job(THROTTLE | {"rl.constraints.wear.at_most": -1, "rl.stop.env_steps": 4096})
    job.train("repeats=2", "rl.evaluation.final_episodes=10")
    summary = job.summary
    assert summary["constraints"]["wear"]["is_met"] is False
    assert "wear at most -1 cannot be met" in summary["verdict"]
    assert "Of 2 seeds, the constraints are met by 0 and missed by 2" in summary["verdict"]
    assert "ranked by the constraints before the return" in summary["verdict"]


def test_a_search_prefers_a_trial_inside_the_bound_to_one_with_a_higher_return(new_job):
    # A trial that learns nothing keeps a speed of 0.5, whose wear is too high.
    job = new_job(THROTTLE | {"rl.constraints.wear.at_most": 1.5, "rl.stop.env_steps": 3072})
    job.write(
        "code/rates.py",
        "def define(trial):\n    return {'algorithm.lr': 1e-3 if trial.number == 1 else 1e-9}\n",
    )
    job.train("rl.search.trials=3", "rl.search.define=rates:define", "rl.search.max_concurrent=1")
    search = job.summary["search"]
    assert search["best"]["number"] == 1
    assert search["best"]["value"] < search["trials"][0]["value"]
    assert job.summary["constraints"]["wear"]["is_met"]
    rows = csv.DictReader((job.data / "trials.csv").read_text().splitlines())
    assert [float(row["shortfall"]) > 0 for row in rows] == [True, False, True]
    assert "outside the constraints" in (job.data / "report.html").read_text()
