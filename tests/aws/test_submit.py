import io
import json
import tarfile
from pathlib import Path

import botocore.session
import pytest
from botocore.validate import validate_parameters

from rl_entry.platform.folders import Root
from rl_entry.platform.inputs import Inputs
from rl_entry.reporting.metric_lines import iteration_line, metric_line
from support.aws import BUCKET, OUTPUT, refusal
from support.jobs import TINY

LAUNCHER = """
from rl_entry import Launcher
print("starting")

class Own(Launcher):
    aliases = {"horizon": "algorithm.gamma"}

Own.train_main()
"""
ENVIRONMENT = """
import gymnasium

def make(name_file):
    return gymnasium.make(open(name_file).read())
"""
TINY_WORDS = [f"{key}={value}" for key, value in TINY.items() if key != "rl.env.id"]


def check_against_the_model(request):
    model = botocore.session.Session().get_service_model("sagemaker")
    validate_parameters(request, model.operation_model("CreateTrainingJob").input_shape)


def test_a_dry_run_prints_the_request(dry_run):
    arguments = ["--spot", "--instances", "3", "--max-hours", "1.1", "discount=0.990"]
    request, other = (json.loads(dry_run(*arguments).stdout) for _ in range(2))

    check_against_the_model(request)
    assert request["HyperParameters"] == {"discount": "0.990"}
    assert request["ResourceConfig"]["InstanceCount"] == 3
    assert request["EnableManagedSpotTraining"] is True
    assert request["StoppingCondition"] == {
        "MaxRuntimeInSeconds": 3960,
        "MaxWaitTimeInSeconds": 7920,
    }
    folder = f"{OUTPUT}/{request['TrainingJobName']}"
    assert request["CheckpointConfig"]["S3Uri"] == f"{folder}/checkpoints/"
    assert request["TensorBoardOutputConfig"]["LocalPath"] == "/opt/ml/output/tensorboard"
    assert request["TensorBoardOutputConfig"]["S3OutputPath"] == OUTPUT  # SageMaker adds the name
    assert request["TrainingJobName"] != other["TrainingJobName"]
    assert request["Environment"]["RAY_AUTH_TOKEN"] != other["Environment"]["RAY_AUTH_TOKEN"]


def test_a_job_always_has_a_time_limit(dry_run):
    assert json.loads(dry_run().stdout)["StoppingCondition"] == {"MaxRuntimeInSeconds": 86400}


REFUSALS = {
    "Did you mean discount?": ["discuont=0.9"],
    "discount is given twice": ["discount=0.9", "discount=0.8"],
    "must have the form KEY=VALUE": ["discount"],
    "there is no preset": ["preset=absent"],
    "rl.search.metric=retrun": ["rl.search.trials=2", "rl.search.metric=retrun"],
    "--role training: SageMaker needs": ["--role", "training"],
    "--image rl-entry: must name a pushed image": ["--image", "rl-entry"],
    "--output bucket/rl: must be s3://": ["--output", "bucket/rl"],
    "Did you mean ml.m5.xlarge?": ["--instance-type", "ml.m5.xlrage"],
    "--max-hours 700": ["--max-hours", "700"],
    "--max-hours nan": ["--max-hours", "nan"],
    "--input maps=./maps: must be s3://": ["--input", "maps=./maps"],
    "--input my maps: SageMaker needs": ["--input", "my maps=s3://bucket/maps"],
    "--input: there are 21": [f"--input=c{n}=s3://bucket/{n}" for n in range(21)],
    "hyperparameters: there are 101": [f"rl.env.config.k{n}=1" for n in range(101)],
    "it has 2,501 characters": ["rl.env.config.map=" + "x" * 2501],
    "no line break": ["rl.env.config.map=a\nb"],
    "there is no such folder": ["--code", "absent"],
    "there is no such Python file": ["--program", "absent.py"],
    "--job-name my_job: SageMaker needs": ["--job-name", "my_job"],
    "also needs --security-groups": ["--subnets", "subnet-1"],
    "--tag a*b: SageMaker needs": ["--tag", "a*b=1"],
    "form KEY=VALUE, for --tag": ["--tag", "team"],
    "--env 1A: SageMaker needs": ["--env", "1A=1"],
    "--keep-alive-seconds 99999: must be at most": ["--keep-alive-seconds", "99999"],
    "keeps no --spot instance warm": ["--keep-alive-seconds", "60", "--spot"],
    "ml.m5.xlarge has no GPU": ["rl.resources.gpus=1"],
    "isolation cannot reach S3": [
        "--network-isolation",
        "sagemaker_submit_directory=s3://bucket/c",
    ],
    "absent.json: cannot be read": ["--request", "absent.json"],
    "log would not reach it": ["rl.data.path=/home/log.csv"],
    "cannot take --code": ["--code", ".", "--input", "code=s3://bucket/code"],
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_bad_input_is_refused(cause, dry_run):
    result = dry_run(*REFUSALS[cause], status=2)
    assert cause in result.stderr
    assert not result.stdout


def test_all_problems_come_at_once_and_nothing_is_sent(submit, aws, laptop):
    laptop({"code/own.py": ""})
    said = submit("--code", "code", "--role", "x", "discuont=1", status=2).stderr
    assert "--role x" in said
    assert "discuont" in said
    assert (aws.calls, aws.keys()) == ([], [])


def test_the_launcher_owns_the_keys(dry_run, laptop):
    laptop({"own.py": LAUNCHER})
    request = json.loads(dry_run("--program", "own.py", "horizon=0.9").stdout)
    assert request["HyperParameters"]["sagemaker_program"] == "own.py"
    assert "horizon=7" in dry_run("--program", "own.py", "horizon=7", status=2).stderr
    assert "no such hyperparameter" in dry_run("horizon=0.9", status=2).stderr


@pytest.mark.parametrize(
    "line",
    [
        "import only_in_the_image",
        "import os; os.environ['SM_MODEL_DIR']",
        "open('/opt/ml/input/data/maps/absent')",
    ],
)
def test_a_launcher_that_needs_the_image_is_left_to_the_job(line, dry_run, laptop):
    laptop({"own.py": line + LAUNCHER})
    result = dry_run("--program", "own.py", "horizon=0.9")
    assert "checked only when the job starts" in result.stderr
    assert json.loads(result.stdout)["HyperParameters"]["horizon"] == "0.9"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def (", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError: division by zero at own.py:1"),
        ("from sagemaker_rl.mpi_launcher import MPI; MPI()", "only the two launchers"),
        ("import neighbour", "needs neighbour, which it would not get"),
        ("", "without calling train_main()"),
    ],
)
def test_a_launcher_that_would_fail_there_too_is_refused(source, cause, dry_run, laptop):
    laptop({"own.py": source, "neighbour.py": ""})
    assert cause in dry_run("--program", "own.py", status=2).stderr


def test_what_lies_beside_a_launcher_is_not_silently_left_behind(dry_run, laptop):
    method = "    def default_preset_name(self): return 'ppo'\n    aliases"
    laptop({"src/own.py": LAUNCHER.replace("    aliases", method), "src/requirements.txt": ""})
    arguments = ["--program", "src/own.py", "rl.env.id=CartPole-v1"]
    assert "requirements.txt only if --code" in dry_run(*arguments).stderr
    laptop({"src/ppo.yaml": "extends: ppo\nalgorithm: {lr: 0.1}"})
    assert "ppo.yaml would not reach the job" in dry_run(*arguments, status=2).stderr
    assert "requirements.txt" not in dry_run("--code", "src", *arguments).stderr


def test_an_evaluation_job_is_checked_as_one(dry_run):
    model = ["--input", "model=s3://bucket/model.tar.gz"]
    result = dry_run(*model, "evaluate_steps=50", "rl.algorithm.double_q=false")
    assert json.loads(result.stdout)["HyperParameters"]["evaluate_steps"] == "50"
    assert "the job only evaluates" in result.stderr
    assert "evaluate_episodes=0" in dry_run(*model, "evaluate_episodes=0", status=2).stderr
    assert "needs --input model=" in dry_run("evaluate_episodes=3", status=2).stderr


def test_environments(dry_run, laptop):
    assert "Did you mean CartPole-v1?" in dry_run("rl.env.id=CartPol-v1").stderr
    assert "looked for only when the job starts" in dry_run("rl.env.id=maze:Maze").stderr
    laptop({"maze.py": ""})
    assert "Give --code" in dry_run("rl.env.id=maze:Maze", status=2).stderr


def test_a_preset_whose_parent_would_stay_behind_is_refused(dry_run, laptop):
    laptop({"base.yaml": "extends: ppo\nenv: {id: CartPole-v1}", "own.yaml": "extends: base"})
    assert "would not get" in dry_run("preset=own.yaml", status=2).stderr
    request = json.loads(dry_run("--code", ".", f"preset={Path('own.yaml').resolve()}").stdout)
    assert request["HyperParameters"]["preset"] == "own.yaml"


@pytest.mark.slow
@pytest.mark.parametrize("given", ["presets/own.yaml", "own"])
def test_a_preset_travels_without_code(given, submit, aws, laptop, laid_out):
    laptop({"presets/own.yaml": "extends: ppo\nenv: {id: Acrobot-v1}"})
    submit(f"preset={given}")
    (key,) = aws.keys()
    job = laid_out(*aws.sent("CreateTrainingJob"))
    with tarfile.open(fileobj=io.BytesIO(aws.get(key))) as tar:
        tar.extractall(job.root / "code", filter="data")
    assert job.plan()["settings"]["env.id"]["value"] == "Acrobot-v1"


@pytest.mark.slow
@pytest.mark.parametrize("network", ["--no-network-isolation", "--network-isolation"])
def test_the_request_that_is_sent_trains(network, submit, aws, laptop, laid_out, metrics_in):
    laptop(
        {
            "code/own.py": LAUNCHER,
            "code/own_env.py": ENVIRONMENT,
            "code/.env": "secret",
            "code/venv/pyvenv.cfg": "",
            "elsewhere/own.yaml": "extends: ppo\nalgorithm: {lr: 0.00123}",
        }
    )
    aws.put("maps/name.txt", b"CartPole-v1")

    result = submit(
        network,
        *("--code", "code", "--program", "code/own.py", "--input", f"maps=s3://{BUCKET}/maps/"),
        *("preset=elsewhere/own.yaml", "horizon=0.875", "rl.env.id=own_env:make", *TINY_WORDS),
        *("rl.env.config.name_file=input/data/maps/name.txt", "rl.model.fcnet_hiddens=[8, 4]"),
    )

    (request,) = aws.sent("CreateTrainingJob")
    check_against_the_model(request)
    assert result.stdout == request["TrainingJobName"] + "\n"
    job = laid_out(request)
    if network == "--network-isolation":
        aws.before["GET"] = aws.before["HEAD"] = lambda request: refusal("Isolated")
    metrics = metrics_in(job.train(environment=request["Environment"]), request)
    sent = {file.name for file in (job.root / "code").iterdir()} - {"__pycache__"}
    assert sent == {"own.py", "own_env.py", "own.yaml"}
    assert job.setting("algorithm.gamma") == 0.875
    assert job.setting("algorithm.lr") == 0.00123
    assert job.setting("model.fcnet_hiddens") == [8, 4]
    assert list(job.checkpoints.iterdir())
    assert list((job.root / "output/tensorboard").iterdir())
    for name in ("iteration", "env_steps", "seconds", "return_mean"):
        values = [row[name] for row in job.rows if row[name] is not None]
        assert metrics[name] == pytest.approx(values)
    score = pytest.approx(job.summary["evaluation"]["return_mean"])
    assert metrics["evaluation_return_mean"][-1] == score
    assert metrics["final_return_mean"] == [score]


def test_the_metric_definitions_read_a_searchs_lines(dry_run, metrics_in):
    line = metric_line({"trial": 3, "trial_value": -1.5e-9, "best_value": 2.0})
    found = {k: v for k, v in metrics_in(line, json.loads(dry_run().stdout)).items() if v}
    assert found == {"trial": [3], "trial_value": [-1.5e-9], "best_value": [2]}


def test_what_aws_refuses_is_reported(submit, aws, laptop):
    laptop({"code/own.py": ""})
    said = submit("--code", "code", "--output", "s3://absent/rl", status=1).stderr
    assert "uploading the code" in said
    assert "NoSuchBucket" in said
    assert not aws.calls


def test_missing_credentials_are_reported(submit, aws, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.delenv("AWS_DEFAULT_REGION")  # the image's serves
    assert "Unable to locate credentials" in submit(status=1).stderr


@pytest.mark.parametrize("code", [[], ["sagemaker_submit_directory=s3://results/code.tar.gz"]])
def test_cloudwatch_reads_the_users_own_metrics(code, dry_run, metrics_in):
    own = ["rl.env.info_metrics.profit=sum", "rl.env.info_metrics.net_profit=last"]
    request = json.loads(dry_run(*own, *code).stdout)
    info = {"net_profit": 1.0, "profit": 2.0}
    line = iteration_line({"policies": {}, "info": info, "evaluation_info": {"profit": -3.5}})
    found = {name: values for name, values in metrics_in(line, request).items() if values}
    assert found == {"info.net_profit": [1], "info.profit": [2], "evaluation_info.profit": [-3.5]}


def test_more_metrics_than_sagemaker_takes_cost_a_notice(dry_run):
    result = dry_run(*(f"rl.env.info_metrics.key{number}=sum" for number in range(20)))
    definitions = json.loads(result.stdout)["AlgorithmSpecification"]["MetricDefinitions"]
    assert len(definitions) == 40
    assert "evaluation_info.key19" in [definition["Name"] for definition in definitions]
    assert " info.key19." in result.stderr


def test_secrets_travel_beside_the_code_and_not_in_the_request(submit, aws, laid_out):
    secrets = ["rl.env.config.api_key=hunter2", "rl.tracking.mlflow_uri=https://me:hunter3@host"]
    result = submit(*secrets, "rl.env.config.max_tokens=4096")

    (request,) = aws.sent("CreateTrainingJob")
    assert "hunter" not in json.dumps(request) + result.output
    assert request["HyperParameters"]["rl.env.config.max_tokens"] == "4096"
    given = Inputs.read(Root(laid_out(request).root))
    assert [f"{key}={given.text(key)}" for key, _ in (s.split("=") for s in secrets)] == secrets


def test_a_dry_run_shows_no_secret(dry_run):
    result = dry_run("rl.env.config.api_key=hunter2", "--env", "MLFLOW_TRACKING_TOKEN=hunter3")
    check_against_the_model(json.loads(result.stdout))
    assert "hunter" not in result.output
