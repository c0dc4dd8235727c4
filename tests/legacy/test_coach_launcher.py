import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from rl_entry.legacy import SageMakerCoachPresetLauncher
from support.jobs import TINY
from support.plans import notices, refusal, resolved

EXAMPLE = Path(__file__).parents[2] / "examples" / "coach_launcher" / "train-coach.py"
Example = runpy.run_path(str(EXAMPLE))["MyLauncher"]
NUMBER = r"([-+]?[0-9]*[.]?[0-9]+([eE][-+]?[0-9]+)?)"


def test_the_launchers_writes_win_with_a_notice():
    job = {
        "training_freq_env_steps": "75000",
        "evaluation_freq_env_steps": "500",
        "discount": "0.995",
    }
    plan = resolved(job, launcher=Example)
    schedule = plan.settings.schedule
    assert schedule.target_sync_env_steps == schedule.evaluate_every_env_steps == 75000
    assert plan.entries["algorithm.gamma"].origin == "discount"
    assert "wins over evaluation_freq_env_steps=500" in notices(plan)


def test_a_path_that_the_job_did_not_give_reads_as_the_presets_value():
    schedule = resolved(launcher=Example).settings.schedule
    assert schedule.evaluate_every_env_steps == resolved().settings.schedule.train_every_env_steps


def test_typos_are_still_refused():
    assert "Did you mean discount?" in refusal({"discont": "1"}, launcher=Example)


def test_an_option_that_the_launcher_adds_is_its_own():
    class WithOption(SageMakerCoachPresetLauncher):
        def get_config_args(self, parser):
            parser.add_argument("--bag_capacity", type=int, default=1)
            args = super().get_config_args(parser)
            self.hyperparameters.store(
                "rl.env_params.additional_simulator_parameters.bag", args.bag_capacity
            )
            return args

    assert resolved({"bag_capacity": '"9"'}, launcher=WithOption).settings.env.config == {"bag": 9}
    assert "invalid int value" in refusal({"bag_capacity": "x"}, launcher=WithOption)


@pytest.mark.slow
def test_as_a_script_it_applies_each_hyperparameter_once(job, tmp_path):
    job.given(
        TINY
        | {
            "RLCOACH_PRESET": '"preset-cartpole-clippedppo"',
            "discount": "0.9",
            "rl.algorithm.grad_clip": "null",
        }
    )
    script = tmp_path / "counting.py"
    script.write_text(
        EXAMPLE.read_text().replace(
            "        if name in SHORT", "        print('mapping', name)\n        if name in SHORT"
        )
    )
    arguments = ["--discount", "0.9", "--rl.algorithm.grad_clip", "", "--training_epochs", "3"]
    result = subprocess.run(
        [sys.executable, script, "--root", job.root, *arguments],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("mapping discount") == 1
    assert [job.setting(f"algorithm.{name}") for name in ("gamma", "num_epochs", "grad_clip")] == [
        0.9,
        3,
        None,
    ]
    assert job.summary["env_steps"] == 256


@pytest.mark.slow
def test_an_old_job_prints_what_the_stock_regexes_match(job):
    log = job.train(
        "sagemaker_estimator=RLEstimator", "rl.env.id=toys:Counter", "rl.env.config.reward=-1.5"
    )
    for regex in (
        r"^Training>.*Total reward=(.*?),",
        r"^Testing>.*Total reward=(.*?),",
        f"episode_reward_mean: {NUMBER}",
        f"episode_reward_max: {NUMBER}",
    ):
        assert {float(match[1]) for match in re.finditer(regex, log, re.MULTILINE)} == {-7.5}


@pytest.mark.slow
def test_a_tuned_old_job_is_ranked_by_its_saved_model(job):
    log = job.train("rl.training.config.lr=0.001", "_tuning_objective_metric=episode_reward_mean")
    values = [float(match[0]) for match in re.findall(f"episode_reward_mean: {NUMBER}", log)]
    expected = [row["return_mean"] for row in job.rows] + [job.summary["evaluation"]["return_mean"]]
    assert values == pytest.approx(expected)
