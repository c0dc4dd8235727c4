"""Each example is run against moto, and what it sent is then trained from."""

import subprocess
import sys
from pathlib import Path

import pytest

from rl_entry.aws.limits import limit_problems
from support.aws import IMAGE, OUTPUT, ROLE
from support.iam import make_documented_role

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples/sagemaker"


@pytest.fixture(autouse=True)
def _role_that_the_sdk_checks(aws):
    make_documented_role(aws)


def run(example, folder):
    command = [sys.executable, EXAMPLES / example, IMAGE, ROLE, OUTPUT]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def check_the_objective(job, request, metrics_in):
    metrics = metrics_in(job.train("--smoke-test", "rl.resources.env_runners=0"), request)
    score = job.summary["evaluation"]["return_mean"]
    assert metrics["evaluation_return_mean"][-1] == pytest.approx(score)


@pytest.mark.parametrize("example", ["with_boto3.py", "with_model_trainer.py"])
def test_a_job(example, aws, laid_out, metrics_in, tmp_path):
    run(example, tmp_path)
    (request,) = aws.sent("CreateTrainingJob")
    assert limit_problems(request) == []
    assert "ContainerEntrypoint" not in request["AlgorithmSpecification"]
    job = laid_out(request)
    check_the_objective(job, request, metrics_in)
    assert job.setting("algorithm.gamma") == 0.98


def test_a_trial_of_automatic_tuning(aws, laid_out, metrics_in, tmp_path):
    run("automatic_tuning.py", tmp_path)
    (request,) = aws.sent("CreateHyperParameterTuningJob")
    config, definition = request["HyperParameterTuningJobConfig"], request["TrainingJobDefinition"]
    (rate,) = config["ParameterRanges"]["ContinuousParameterRanges"]
    (size,) = config["ParameterRanges"]["CategoricalParameterRanges"]
    objective = config["HyperParameterTuningJobObjective"]["MetricName"]
    assert objective == "evaluation_return_mean"
    drawn = {rate["Name"]: rate["MinValue"], size["Name"]: size["Values"][0]}
    trial = definition["StaticHyperParameters"] | drawn | {"_tuning_objective_metric": objective}

    job = laid_out({"HyperParameters": trial})

    check_the_objective(job, definition, metrics_in)
    assert (job.setting("algorithm.lr"), job.setting("algorithm.minibatch_size")) == (1e-4, 32)
