"""A job that starts from a model, and `compare` on what the two leave."""

import json
import re
import shutil

import pytest

from rl_entry.core.errors import BadInput
from rl_entry.jobs.local_channels import link_channels
from rl_entry.platform.folders import Root
from support.jobs import TINY, Job
from support.pages import Page

slow = pytest.mark.slow

FIRST = {
    "rl.env.id": "bets:Bets",
    "rl.env.config.luck": "0.5",
    "rl.env.config.stake": "1",
    "rl.env.config.length": "6",
    "rl.model.fcnet_hiddens": "[12]",
    "rl.stop.env_steps": "1024",
    "rl.evaluation.episodes": "5",
    "rl.evaluation.final_episodes": "8",
    "rl.env.info_metrics.hits": "sum",
    "training_learning_rate": "0.02",
    "evaluation_freq_env_steps": "1024",
    "discount": "0.1",
}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("first")).given(TINY | FIRST)
    job.train()
    assert job.summary["evaluation"]["info"]["hits"] == 6
    yield job
    job.close()


@pytest.fixture(scope="module")
def spoiled(first, tmp_path_factory):
    """It trains for the opposite of what it is scored on, and exports its last policy."""
    job = Job(tmp_path_factory.mktemp("<b>spoiled"))
    keys = ("rl.env.config.stake=-1", "rl.evaluation.env_config.stake=1", "seed=1")
    keys += ("rl.export.actions=fixed",)  # a draw would sometimes be right
    job.keys = ("--input", f"model={first.model}", "rl.algorithm.entropy_coeff=0.5", *keys)
    job.train(*job.keys, "rl.export.select=last")
    assert job.summary["evaluation"]["info"]["hits"] == 0
    yield job
    job.close()


@slow
def test_the_model_lends_its_settings_and_wins_if_training_spoils_it(first, spoiled, new_job):
    job = new_job()
    log = job.train(*spoiled.keys)
    inherited = ("env.id", "env.config.length", "model.fcnet_hiddens", "algorithm.gamma")
    assert list(map(job.setting, inherited)) == ["bets:Bets", 6, [12], 0.1]
    assert job.rows[-1]["episode_len_mean"] == 6
    assert job.rows[-1]["evaluation_info"]["hits"] == 0
    assert job.summary["evaluation"] == first.summary["evaluation"]
    assert job.summary["exported"]["iteration"] == 0
    assert "No trained policy scored above the starting model" in log

    job.train(*spoiled.keys[2:], "improve_steps=1152")
    assert (job.summary["resumed_from_env_steps"], job.setting("algorithm.gamma")) == (1024, 0.1)
    assert job.summary["exported"]["iteration"] == 0


@slow
def test_another_environment_leaves_the_models_arguments_behind(first, new_job):
    job = new_job()
    archive = shutil.make_archive(job.folder / "earlier", "gztar", first.model)
    keys = ("rl.env.id=toys:Target", "rl.env.config.discrete=true", "improve_steps=128")
    job.train("--input", f"model={archive}", *keys)
    assert job.rows[-1]["episode_len_mean"] == 1
    assert job.setting("model.fcnet_hiddens") == [12]


def test_inputs_are_linked_as_channels_and_never_replace_files(tmp_path):
    root, table = Root(tmp_path / "root"), tmp_path / "prices.csv"
    table.write_text("1")
    link_channels(root, [f"prices={tmp_path}"])
    link_channels(root, [f"prices={table}"])
    assert [file.name for file in root.channel("prices").iterdir()] == ["prices.csv"]
    assert table.read_text() == "1"
    root.channel("kept").mkdir()
    (root.channel("kept") / "own.csv").touch()
    root.model.mkdir()
    given = ["model", "../up=.", "a=nowhere", "a=s3://b/c", f"kept={table}", f"model={root.model}"]
    causes = ["NAME=PATH", "NAME=PATH", "not exist", "local path", "holds files", "overwrite"]
    with pytest.raises(BadInput) as caught:
        link_channels(root, given)
    for problem, cause in zip(caught.value.problems, causes, strict=True):
        assert cause in problem


def compared(job, *arguments, status=0):
    process = job.command("compare", *arguments).wait()
    assert process.status == status, process.output
    assert "Traceback" not in process.output
    return json.loads(process.output) if "--json" in arguments else process.output


@slow
def test_compare_ranks_jobs_and_models_on_the_same_episodes(first, spoiled):
    result = compared(first, spoiled.root, first.root, spoiled.model, "--json")
    behind, best, model = result["jobs"]
    assert result["best"] == best["name"]
    assert best["return_mean"] == first.summary["evaluation"]["return_mean"]
    assert (behind["lead"], behind["lead_interval"]) == (pytest.approx(-6), None)  # every time
    assert model["returns"] == behind["returns"]
    assert result["settings"]["export.select"] == ["last", "best", "last"]
    assert "algorithm.gamma" not in result["settings"]
    page = Page(first.folder / "comparison.html")
    assert behind["name"] in page.text
    assert {"Training return by env steps", "info.hits by env steps"} <= set(page.charts)
    assert all(page.all("g", f"run{index}") for index in range(3))
    assert not page.all("script")
    text = compared(first, first.root, first.model, "--episodes", 6)
    assert len(re.findall(r"^root\S* .* 6 +1024 ", text, re.MULTILINE)) == 2
    assert "cannot be told from" in text


@slow
def test_compare_does_not_rank_across_environments_and_names_bad_input(first, tmp_path):
    other = shutil.copytree(first.root, tmp_path / "other")
    plan = other / "output" / "data" / "plan.json"
    plan.write_text(plan.read_text().replace("bets:Bets", "bets:Even"))
    assert "So they are not ranked" in compared(first, first.root, other)
    plan.write_text(plan.read_text().replace("bets:Even", "bets:Bets").replace("0.5", "0.75"))
    assert "with different env.config.luck" in compared(first, first.root, other)
    plan.write_text("{")
    output = compared(first, other, tmp_path / "absent", first.root, status=2)
    assert "has recorded cannot be read" in output
    assert "absent does not exist" in output
    assert "at least two" in compared(first, first.root, status=2)
