"""What a job and `evaluate` say of a model, beside random play and the user's rules."""

import json
import os
import re
import signal
import statistics

import pytest

from support.jobs import TINY, Job
from support.pages import Page

pytestmark = pytest.mark.slow

BETS = TINY | {"rl.env.id": "bets:Bets", "rl.evaluation.final_episodes": "12"}
RULES = ("rl.evaluation.baselines.right=bets:right", "rl.evaluation.baselines.wrong=bets:wrong")
FIGURES = 'rl.env.info_metrics={"hits": "sum", "steps": "last", "cost": "mean"}'
SLOW_LATER = """import itertools, time
calls = itertools.count()
def rule(observation):
    if next(calls) == 8:  # in its second episode
        print("thinking")
        time.sleep(999)
    return 0
"""


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    """Its updates are too small to matter."""
    job = Job(tmp_path_factory.mktemp("bets")).given(BETS)
    job.log = job.train(*RULES, FIGURES, "rl.env.config.stake=-1", "training_learning_rate=1e-9")
    yield job
    job.close()


def evaluated(job, *arguments):
    process = job.command("evaluate", job.model, "--json", *arguments).wait()
    assert process.status == 0, process.output
    return json.loads(process.output[process.output.index("{\n") :]), process.output


def test_baselines_play_the_very_same_episodes(untrained):
    score, baselines = untrained.summary["evaluation"], untrained.summary["baselines"]
    assert list(baselines) == ["random", "right", "wrong"]
    assert score["return_stderr"] == pytest.approx(statistics.stdev(score["returns"]) / 12**0.5)
    right, wrong = baselines["right"]["returns"], baselines["wrong"]["returns"]
    assert [b - a for a, b in zip(right, wrong, strict=True)] == pytest.approx([8] * 12)
    assert statistics.stdev(right) > 8
    assert baselines["right"]["info"] == {"hits": 8, "steps": 8, "cost": score["info"]["cost"]}
    assert 2 < baselines["random"]["info"]["hits"] < 6


def test_the_users_figures_are_everywhere(untrained):
    assert (
        untrained.rows[-1]["info"]["steps"] == untrained.rows[-1]["evaluation_info"]["steps"] == 8
    )
    assert re.search(r"^metrics: iteration=2;.* info\.steps=8;", untrained.log, re.MULTILINE)
    page = Page(untrained.data / "report.html")
    titles = ("info.hits", "Entropy", "KL", "Clipped share", "Explained variance")
    assert {f"{title} by env steps" for title in titles} <= set(page.charts)
    (events,) = (untrained.root / "output" / "tensorboard").iterdir()
    assert b"info/hits" in events.read_bytes()
    table = untrained.command("evaluate", untrained.model).wait().output
    assert re.search(r"info\.hits +info\.steps(.|\n)*^right .* 8 +8 ", table, re.MULTILINE)


def test_evaluate_repeats_the_job_and_takes_another_scenario(untrained):
    same, summary = evaluated(untrained, "--seed", 1, "--episodes", 12)[0], untrained.summary
    assert same["baselines"] == summary["baselines"]
    other, _ = evaluated(untrained, "--seed", 1, "--episodes", 12, "rl.env.config.bonus=10")
    assert other["returns"] == pytest.approx([x + 80 for x in summary["evaluation"]["returns"]])
    process = untrained.command("evaluate", untrained.model, "rl.env.config.bonos=1").wait()
    assert process.status == 2
    assert "Did you mean bonus" in process.output


def test_a_model_that_loses_to_a_rule_is_called_worse_everywhere(new_job):
    job = new_job(BETS)
    # It learns to name the sign, and is scored where that costs.
    held_out = (
        "rl.env.config.luck=0",
        "rl.evaluation.env_config.stake=-1",
        "rl.export.select=last",
    )
    log = job.train(*RULES, *held_out, "improve_steps=1024", "training_learning_rate=0.01")
    assert job.rows[-1]["return_mean"] > 5
    assert job.summary["evaluation"]["return_mean"] == -8
    verdict = job.summary["verdict"]
    assert verdict.startswith("Worse than wrong and random play. On the same 12 episodes")
    assert f"Verdict: {verdict}" in log
    assert "Worse than wrong and random play -8 mean" in Page(job.data / "report.html").text
    assert evaluated(job)[0]["return_mean"] == -8
    assert evaluated(job, "rl.env.config.stake=1")[0]["verdict"].startswith(
        "Cannot be told from right"
    )


def test_an_environment_that_ignores_seeds_starts_anew_for_each(new_job):
    job = new_job(BETS)
    job.train("rl.env.id=bets:Ledgered", "rl.env.config.stake=0")
    assert job.summary["baselines"]["random"]["returns"] == job.summary["evaluation"]["returns"]
    assert job.summary["verdict"].startswith("Cannot be told from random play.")


def test_a_rule_that_fails_or_hangs_costs_only_its_own_score(new_job):
    job, faults = (
        new_job(BETS),
        {"raises_later": "<b>no idea</b>", "hangs": "ran out", "exits": "status 3"},
    )
    assert "bets has no function rihgt" in job.refused("rl.evaluation.baselines.a=bets:rihgt")
    rules = [f"rl.evaluation.baselines.{name}=bets:{name}" for name in faults]
    log = job.train(*rules, "rl.evaluation.baseline_seconds=3")
    page = Page(job.data / "report.html")
    for name, cause in faults.items():
        assert job.summary["baselines"][name]["model_is"] is None
        assert re.search(rf"^notice: The baseline {name} played [01] of 12.*{cause}", log, re.M)
        assert cause in page.text
    assert job.summary["status"] == "completed"
    assert job.summary["evaluation"]["episodes"] == 12


def test_a_stop_while_a_rule_plays_keeps_the_models_score(new_job):
    job = new_job(BETS)
    job.write("code/slow.py", SLOW_LATER)
    rule = ("rl.evaluation.baselines.slow=slow:rule", "rl.evaluation.baseline_seconds=999")
    process = job.start(*rule).wait_for("thinking")
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait().status == 143
    assert job.summary["evaluation"]["episodes"] == 12
    assert job.summary["baselines"]["slow"]["error"] == "the job was stopped"
    (job.root / "code" / "slow.py").unlink()
    result, output = evaluated(job)
    assert result["episodes"] == 20
    assert "notice: The baseline slow played 0 of 20 episodes" in output


@pytest.mark.slow
@pytest.mark.parametrize("prizes", [2, 3])
def test_drawn_actions_and_random_play_cannot_foresee_the_environments_luck(job, prizes):
    keys = ["rl.env.id=lotteries:Lottery", f"rl.env.config.prizes={prizes}"]
    job.train(*keys, "rl.export.actions=drawn", "rl.evaluation.final_episodes=100")
    for score in (job.summary["evaluation"], job.summary["baselines"]["random"]):
        assert score["return_mean"] == pytest.approx(5, abs=0.4)
