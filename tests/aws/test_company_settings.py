"""The options, `--request` and the SDK's defaults file, and which of them wins."""

import json
import sys

import numpy as np
import pytest

import rl_entry
from support.aws import BUCKET, IMAGE, OUTPUT, ROLE, dropped_connection, refusal

COMPANY = {
    "RoleArn": ROLE + "-of-the-company",
    "VpcConfig": {"Subnets": ["subnet-c"], "SecurityGroupIds": ["sg-c"]},
    "OutputDataConfig": {"KmsKeyId": "company-key"},
    "ResourceConfig": {"VolumeKmsKeyId": "company-volume-key"},
    "Tags": [{"Key": "cost", "Value": "7"}, {"Key": "team", "Value": "any"}],
    "Environment": {"PROXY": "company"},
    "EnableNetworkIsolation": True,
    "EnableInterContainerTrafficEncryption": True,
}


def test_the_defaults_file_is_enough_for_a_job(aws, command, sdk_defaults, laptop):
    session = {"DefaultS3Bucket": BUCKET, "DefaultS3ObjectKeyPrefix": "mine"}
    sdk_defaults(TrainingJob=COMPANY, PythonSDK={"Modules": {"Session": session}})
    laptop({"code/own.py": ""})
    command("submit", "--image", IMAGE, "--code", "code")
    (request,) = aws.sent("CreateTrainingJob")
    for field, value in COMPANY.items():
        sent = request[field]
        assert value.items() <= sent.items() if isinstance(value, dict) else value == sent
    assert request["OutputDataConfig"]["S3OutputPath"] == f"s3://{BUCKET}/mine"
    (key,) = aws.keys()
    assert aws.client("s3").head_object(Bucket=BUCKET, Key=key)["SSEKMSKeyId"] == "company-key"


def test_options_win_over_the_request_and_that_over_the_defaults(dry_run, sdk_defaults, laptop):
    sdk_defaults(TrainingJob=COMPANY)
    metric = {"Name": "own", "Regex": "own=(.*)"}
    fields = {
        "RetryStrategy": {"MaximumRetryAttempts": 2},
        "AlgorithmSpecification": {"TrainingInputMode": "FastFile", "MetricDefinitions": [metric]},
        "ResourceConfig": {"InstanceType": "ml.c5.xlarge", "VolumeSizeInGB": 5},
        "HyperParameters": {"discount": "0.5"},
        "Environment": {"PROXY": "request"},
    }
    laptop({"more.json": json.dumps(fields)})
    result = dry_run(
        *("--request", "more.json", "--job-name", "own", "--volume-gb", "77", "--kms-key", "key"),
        *("--subnets", "subnet-1,subnet-2", "--subnets", "subnet-3", "--tag", "team=Größe 1"),
        *("--env", "A=b=c", "--keep-alive-seconds", "600", "--no-network-isolation", "seed=1"),
    )
    request = json.loads(result.stdout)
    assert (request["TrainingJobName"], request["RoleArn"]) == ("own", ROLE)
    assert request["CheckpointConfig"]["S3Uri"] == f"{OUTPUT}/own/checkpoints/"
    assert request["VpcConfig"] == {
        "Subnets": ["subnet-1", "subnet-2", "subnet-3"],
        "SecurityGroupIds": ["sg-c"],
    }
    assert request["ResourceConfig"] == {
        "InstanceType": "ml.c5.xlarge",
        "InstanceCount": 1,
        "VolumeSizeInGB": 77,
        "VolumeKmsKeyId": "key",
        "KeepAlivePeriodInSeconds": 600,
    }
    assert request["OutputDataConfig"]["KmsKeyId"] == "key"
    assert {tag["Key"]: tag["Value"] for tag in request["Tags"]} == {"cost": "7", "team": "Größe 1"}
    assert request["Environment"].items() > {("A", "b=c"), ("PROXY", "request")}
    assert request["EnableNetworkIsolation"] is False
    assert request["HyperParameters"] == {"discount": "0.5", "seed": "1"}
    assert request["RetryStrategy"] == fields["RetryStrategy"]
    assert request["AlgorithmSpecification"]["TrainingInputMode"] == "FastFile"
    assert request["AlgorithmSpecification"]["MetricDefinitions"][1:][-1] == metric
    assert (
        result.stderr == "notice: an option wins over ResourceConfig.VolumeSizeInGB of --request.\n"
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"RetryStratgy": {}}, "RetryStratgy: SageMaker has no such field. Did you mean RetrySt"),
        ({"RetryStrategy": {"MaximumRetryAttempts": "2"}}, "Attempts 2: must be an integer"),
        ({"RetryStrategy": {"MaximumRetryAttempts": 99}}, "must be at most 30"),
        ({"Tags": {"a": "b"}}, "must be a list"),
        ({"ResourceConfig": None}, "must be an object"),
        ({"DebugHookConfig": {"LocalPath": "/a"}}, "DebugHookConfig also needs S3OutputPath"),
        ({"HyperParameters": {"discuont": "1"}}, "Did you mean discount?"),
    ],
)
def test_a_bad_request_file_is_refused(fields, cause, dry_run, laptop):
    laptop({"more.json": json.dumps(fields)})
    assert cause in dry_run("--request", "more.json", status=2).stderr


def test_a_bad_defaults_file_is_refused(dry_run, sdk_defaults, monkeypatch):
    sdk_defaults(TrainingJob={"EnableNetworkIsolation": "yes"})
    (line,) = dry_run(status=2).stderr.splitlines()
    assert "SageMaker.TrainingJob.EnableNetworkIsolation: 'yes' is not of type" in line
    monkeypatch.setenv("SAGEMAKER_ADMIN_CONFIG_OVERRIDE", "absent.yaml")
    assert "absent.yaml" in dry_run(status=2).stderr


def test_a_profile_and_a_region(aws, submit, laptop, monkeypatch):
    keys = "aws_access_key_id = own\naws_secret_access_key = own"
    laptop({"config": f"[profile work]\nregion = eu-west-1\n{keys}"})
    monkeypatch.setenv("AWS_CONFIG_FILE", "config")
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    signed = []
    aws.watch = lambda request, *_: signed.append(request.headers["Authorization"].split("/"))
    assert "--region eu-west-1 --profile work" in submit("--profile", "work").stderr
    submit("--profile", "work", "--region", "eu-north-1")
    assert [(words[0][-3:], words[2]) for words in signed] == [
        ("own", "eu-west-1"),
        ("own", "eu-north-1"),
    ]
    assert "(absent) could not be found" in submit("--profile", "absent", status=2).stderr


def test_a_name_that_is_taken_leaves_that_jobs_code_alone(aws, submit, laptop):
    laptop({"old/own.py": "old", "new/own.py": "new"})
    submit("--job-name", "own", "--code", "old")
    before = aws.get(*aws.keys())
    assert "a job has that name" in submit("--job-name", "own", "--code", "new", status=2).stderr
    assert aws.get(*aws.keys()) == before


def test_the_volume_follows_the_plan(dry_run):
    def resources(*words):
        return json.loads(dry_run(*words).stdout)["ResourceConfig"]

    pictures = ["preset=cartpole-dqn", "rl.env.id=CarRacing-v3"]
    pictures += ["rl.algorithm.replay_buffer_config.capacity=1000000"]
    long = [*pictures, "rl.stop.env_steps=5000000"]
    assert resources()["VolumeSizeInGB"] == 30
    assert resources(*long)["VolumeSizeInGB"] == 200
    assert resources(*pictures, "rl.stop.env_steps=500000")["VolumeSizeInGB"] == 100
    assert resources(*pictures, "rl.stop.env_steps=400000")["VolumeSizeInGB"] == 100
    assert (
        resources(*long[:1], *long[2:])["VolumeSizeInGB"] < 35
    )  # CartPole's are known to be small
    own_disk = resources(*long, "--instance-type", "ml.g4dn.xlarge", "--kms-key", "key")
    assert (own_disk["VolumeSizeInGB"], own_disk.get("VolumeKmsKeyId")) == (30, None)


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ([], "a network this small"),
        (["rl.resources.gpus=0"], "because of rl.resources.gpus=0"),
        (["rl.resources.gpus=1", "--instances", "3"], "the other 2 hosts"),
        (["rl.resources.gpus=1"], None),
        (["rl.model.fcnet_hiddens=[1024, 1024]"], None),
    ],
)
def test_a_gpu_that_would_idle_draws_a_warning(words, warning, dry_run):
    said = dry_run("--instance-type", "ml.g5.xlarge", *words).stderr
    assert warning in said if warning else "warning" not in said


QUOTA = "'ml.m5.xlarge for training job usage'"
PASS_ROLE = "User: me is not authorized to perform: iam:PassRole\non resource: r"


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (refusal("ResourceLimitExceeded", f"The service limit {QUOTA} is 0"), f"quota {QUOTA} in"),
        (refusal("AccessDeniedException", PASS_ROLE), "Ask for the permission iam:PassRole."),
        (refusal("ValidationException", "Could not assume role r"), "trust sagemaker.amazonaws"),
        (refusal("ExpiredTokenException"), "aws sso login"),
        (dropped_connection(), "may have started all the same; see `rl-entry jobs list"),
    ],
)
def test_an_error_from_aws_is_one_line_with_its_remedy(answer, remedy, aws, submit):
    aws.before["CreateTrainingJob"] = lambda request: answer
    (line,) = submit(status=1).stderr.splitlines()
    assert remedy in line


def test_from_python(aws, laptop):
    from sagemaker.core.resources import TrainingJob

    launcher = "import names, rl_entry\nclass Own(rl_entry.Launcher): aliases = names.ALIASES\n"
    laptop({"code/own.py": launcher + "Own.train_main()"})
    options = {"image": IMAGE, "role": ROLE, "output": OUTPUT, "code": "code", "program": "own.py"}
    values, path = {"horizon": np.float32(0.5), "rl.model.fcnet_hiddens": [8]}, [*sys.path]
    laptop({"code/names.py": "ALIASES = {}"})
    with pytest.raises(ValueError, match="horizon"):
        rl_entry.submit(values, **options)
    with pytest.raises(TypeError, match="Did you mean tags"):
        rl_entry.submit(tag={})
    laptop({"code/names.py": "ALIASES = {'horizon': 'algorithm.gamma'}"})

    job = rl_entry.submit(values, tags={"n": 1}, spot=True, region="eu-west-1", **options)

    (request,) = aws.sent("CreateTrainingJob")
    assert isinstance(job, TrainingJob)
    assert job.refresh().training_job_name == request["TrainingJobName"]
    assert job.hyper_parameters.items() > {("horizon", "0.5"), ("rl.model.fcnet_hiddens", "[8]")}
    assert request["Tags"] == [{"Key": "n", "Value": "1"}]
    assert request["EnableManagedSpotTraining"] is True
    assert sys.path == path


def test_a_tracker_that_the_job_cannot_use_is_told(dry_run):
    key = "rl.tracking.mlflow_uri"
    assert "the job's own short-lived host" in dry_run(f"{key}=http://localhost:5000").stderr
    assert dry_run(f"{key}=https://tracker").stderr == ""
    refused = dry_run(f"{key}=https://tracker", "--network-isolation", status=2)
    assert "reaches no tracker" in refused.stderr
