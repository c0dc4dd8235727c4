import os
import re
import shlex
import signal

import pytest
from optuna.distributions import FloatDistribution

from rl_entry.reporting.report_charts import MOST_POINTS, Series, chart
from rl_entry.search.importance import importance_of
from rl_entry.search.records import Record
from support.pages import Page

MARKUP = '</td><script>alert("{{ 7 * 7 }}")</script><img src=x>'


@pytest.mark.slow
def test_the_page_stands_alone_and_users_text_stays_text(job):
    output = job.train("rl.env.id=canvas:Canvas", f"rl.env.config.label={MARKUP}", "discount=0.75")
    page, score = Page(job.data / "report.html"), job.summary["evaluation"]["return_mean"]
    assert page.text.index(f"{score:.2f} mean return") < page.text.index("Where the time went")
    assert f"env.config.label {MARKUP} hyperparameter" in page.text
    assert "algorithm.gamma 0.75 hyperparameter discount" in page.text
    assert "sampling" in page.text
    assert not page.all("script")
    links = [value for _, own in page.tags for key, value in own.items() if key in ("src", "href")]
    assert [link[:22] for link in links] == ["data:image/gif;base64,"]
    assert "banner" not in output
    assert str(job.data / "report.html") in output
    offered = re.search(r"^  rl-entry (evaluate .*)", output, re.MULTILINE)[1]
    assert job.command(*shlex.split(offered)).wait().status == 0
    assert (job.folder / "policy.gif").read_bytes().startswith(b"GIF")


@pytest.mark.slow
def test_the_offered_evaluation_works_where_the_environment_cannot_draw(job):
    output = job.train("rl.env.id=choices:Doors")
    offered = re.search(r"^  rl-entry (evaluate .*)", output, re.MULTILINE)[1]
    assert "--gif" not in offered and job.command(*shlex.split(offered)).wait().status == 0


@pytest.mark.slow
def test_each_policy_has_its_curves_with_the_restart_marked(job):
    job.train("rl.agents.count=2")
    assert not Page(job.data / "report.html").all("line", "restart")
    job.train("rl.agents.count=2", "rl.stop.env_steps=512")
    page = Page(job.data / "report.html")
    assert page.charts[1:3] == ["policy1 by env steps", "policy2 by env steps"]
    share = job.summary["resumed_from_env_steps"] / job.summary["env_steps"]
    assert [own["x1"] for own in page.all("line", "restart")] == [f"{round(100 * share, 2)}%"] * 3
    assert len(page.all("g", "training")) == len(page.all("g", "evaluation")) == 3


@pytest.mark.slow
def test_a_failure_to_draw_never_fails_the_job(job):
    crashing = ("rl.env.id=canvas:Canvas", "rl.env.config.drawing=crashes")
    job.train(*crashing)
    assert "There is no animation: drawing crashed" in Page(job.data / "report.html").text
    (job.data / "report.html").unlink()
    (job.data / "report.html").mkdir()
    assert "notice: there is no report" in job.train(*crashing)
    assert job.summary["status"] == "completed"


@pytest.mark.slow
def test_an_interrupted_job_has_a_report_and_does_not_stop_to_film(job):
    process = job.start("rl.env.id=canvas:Canvas", "rl.stop.env_steps=1e9").wait_for("iteration=2;")
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait().status == 143
    page = Page(job.data / "report.html")
    assert "The job was interrupted." in page.text
    assert page.all("g", "training")
    assert not page.all("img")


def test_a_long_curve_is_thinned_and_keeps_its_collapse():
    points = [(step, 0 if step == 54_321 else 100) for step in range(100_001)]
    (drawn,) = chart("", "", [Series("", "training", points)]).series
    assert len(drawn.points) <= MOST_POINTS + 2
    assert max(drawn.points, key=lambda point: point[1])[0] == 54.32


@pytest.mark.parametrize(
    "values", [[0], [-5, -5], [1e-9, 3e-9], [-1e15, 1e15], [1e6, 1e6 + 0.5], [0.3, 0.1 + 0.2]]
)
def test_any_values_fit_the_chart_and_get_distinct_ticks(values):
    drawn = chart("", "", [Series("", "training", list(enumerate(values)))])
    assert all(0 <= share <= 100 for point in drawn.series[0].points for share in point)
    assert 2 <= len({label for _, label in drawn.y_ticks}) == len(drawn.y_ticks) <= 6


@pytest.mark.parametrize("mode", ["min", "max"])
def test_the_parameter_that_decides_the_value_matters_most(mode):
    ranges = dict.fromkeys(("idle", "vital"), FloatDistribution(0, 1))
    drawn = [{"idle": i * 7 % 30 / 30, "vital": i / 30} for i in range(30)]
    records = [
        Record(i, own, "completed", own["vital"], suggested=own, distributions=ranges)
        for i, own in enumerate(drawn)
    ]
    shares = importance_of(records, mode)
    assert shares["vital"] > 2 * shares["idle"]
    assert importance_of(records[:3], mode) == {}
