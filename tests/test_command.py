import subprocess
import sys

import pytest
from click.testing import CliRunner

from rl_entry.cli import main
from rl_entry.config import preset_files
from support.plans import resolved


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rl_entry", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return {
        line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()
    }


@pytest.mark.parametrize("command", ["--help", "presets"])
def test_the_quick_commands_load_no_large_library(command):
    assert not imported_by(command) & {"numpy", "pydantic", "gymnasium", "ray", "torch"}


@pytest.mark.slow
def test_plan_loads_neither_ray_nor_torch():
    assert imported_by("plan") & {"gymnasium", "ray", "torch", "boto3"} == {"gymnasium"}


def test_presets_are_listed_and_a_printed_one_means_the_same(tmp_path):
    listing = CliRunner().invoke(main, ["presets"]).output.splitlines()
    assert listing[0].split()[0] == preset_files.DEFAULT_PRESET
    assert len(listing) == len(preset_files.shipped())
    (tmp_path / "copy.yaml").write_text(
        CliRunner().invoke(main, ["presets", "Pendulum_SAC"]).output
    )
    copy, original = (
        resolved({"preset": name, "seed": 0}, code=tmp_path) for name in ("copy", "pendulum-sac")
    )
    assert copy.values == original.values


def test_plan_shows_sources_and_refuses_like_train(tmp_path):
    shown = CliRunner().invoke(main, ["plan", "--root", str(tmp_path), "--discount", "0.5"])
    assert [line.split() for line in shown.output.splitlines() if "algorithm.gamma " in line] == [
        ["algorithm.gamma", "0.5", "hyperparameter", "discount"]
    ]
    refused = CliRunner().invoke(
        main, ["plan", "--root", str(tmp_path), "--hyperparameters", "absent.json"]
    )
    assert refused.exit_code == 2 and "absent.json: cannot be read" in refused.output
    assert list(tmp_path.iterdir()) == []


def test_a_plain_job_imports_nothing_of_a_search():
    source = "import sys, rl_entry.jobs.entry; print({'optuna', 'sklearn'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"
