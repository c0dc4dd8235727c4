"""What `plan` says of a job's time. How well that holds is for benchmarks/slow_simulators.py."""

import re
from dataclasses import replace

import pytest

from rl_entry.envs.pace import Pace
from rl_entry.platform.machine import Machine
from rl_entry.reporting.progress import LogProgress
from rl_entry.runs import sizing
from rl_entry.runs.forecast import forecast
from support.plans import planned

WAITING = Pace(step_seconds=0.1, waiting_seconds=0.1, episode_steps=200, step_limit=200)
COMPUTING = replace(WAITING, waiting_seconds=0)
TWO_CPUS = Machine(2, 64 * 2**30)


def forecast_with(pace, keys=None, done=0):
    keys = {"rl.env.id": "Pendulum-v1", "rl.stop.env_steps": 81_920} | (keys or {})
    job = planned(keys, TWO_CPUS, base={})
    task = replace(job.task, pace=pace)
    return forecast(job.plan, task, sizing.place_training(job.plan, task, TWO_CPUS, []), done)


def test_waiting_copies_overlap_and_more_of_them_would_help():
    found = forecast_with(WAITING)
    assert found.parts["sampling"] == pytest.approx(81_920 * 0.1 / 8, rel=0.05)
    advice = " ".join(found.advice)
    assert "num_envs_per_env_runner=32" in advice and "preset=sac" in advice
    assert "CPUs" not in advice


def test_computing_copies_share_the_cpus_and_more_of_those_would_help():
    found = forecast_with(COMPUTING, {"rl.env.id": "CartPole-v1"})
    assert found.parts["sampling"] == pytest.approx(81_920 * 0.1 / 2, rel=0.05)
    advice = " ".join(found.advice)
    assert "More CPUs" in advice and "preset=dqn" in advice and "More copies" not in advice


def test_learning_beside_slow_copies_adds_no_time():
    assert forecast_with(WAITING, {"preset": "sac"}).parts["learning"] == 0


def test_only_what_is_left_until_the_nearest_bound_counts():
    whole = forecast_with(WAITING).parts["sampling"]
    assert forecast_with(WAITING, done=40_960).parts["sampling"] == pytest.approx(whole / 2)
    bounded = forecast_with(WAITING, {"rl.stop.seconds": 200}).parts["sampling"]
    assert bounded == pytest.approx(200, rel=0.2)


def test_the_log_shows_the_time_left(capsys):
    row = {"iteration": 1, "seconds": 600, "env_steps": 1, "return_mean": 0, "policies": {}}
    LogProgress(["policy"], with_metric_lines=False).add(row, share_done=0.25)
    assert "time left in training: about 30.0 min" in capsys.readouterr().out


@pytest.mark.slow
def test_a_job_tells_its_forecast_and_how_busy_the_simulators_were(job):
    log = job.train("rl.env.id=simulators:Waiting")
    assert re.search(r"forecast: about [\d.]+ s here \(.*sampling", log)
    assert 0 < (busy := job.summary["simulators_busy"]) <= 1
    report = (job.root / "output/data/report.html").read_text()
    assert f"The simulators were busy for {round(100 * busy)}%" in report


def test_shared_convolutions_count_once_and_a_critics_own_count_too():
    def learning(keys):
        return forecast_with(COMPUTING, keys).parts["learning"]

    shared = {"rl.env.id": "recall:Spot", "rl.env.config.shape": [84, 84, 3]}
    assert 1.8 < learning(shared | {"rl.model.vf_share_layers": False}) / learning(shared) < 2
    central = shared | {"rl.agents.count": 2, "rl.agents.central_critic": True}
    assert learning(central) > 1.8 * learning(shared | {"rl.agents.count": 2})
