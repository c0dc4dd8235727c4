import io
import json
import os
import shutil
import signal
import tarfile

import gymnasium
import pytest
from moto.logs.models import logs_backends
from werkzeug.wrappers import Response

from rl_entry.aws import endpoints
from support.aws import (
    ACCOUNT,
    IMAGE,
    MODEL,
    MODELS,
    OUTPUT,
    REGION,
    ROLE,
    backend,
    dropped_connection,
    refusal,
    write_log,
)

pytestmark = pytest.mark.usefixtures("hosting")
VPC = {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]}
IN_VPC = ["--subnets", "subnet-1", "--security-groups", "sg-1"]


@pytest.fixture
def deploy(command):
    def run(source, *arguments, **options):
        given = ["--image", IMAGE, "--role", ROLE, "--output", OUTPUT]
        return command("deploy", source, *given, *arguments, **options)

    return run


def what_is_there(aws):
    sagemaker, logs = backend(), logs_backends[ACCOUNT][REGION]
    parts = [sagemaker.endpoints, sagemaker.endpoint_configs, sagemaker.list_models()]
    return [*map(len, parts), len(logs.groups), len(aws.keys())]


def goes_through(aws, *statuses, reason=None):
    """As SageMaker does, it refuses to delete an endpoint that is being made."""
    remaining = list(statuses)

    def advance(request):
        if (endpoint := backend().endpoints.get(request["EndpointName"])) and remaining:
            if callable(status := remaining.pop(0)):
                status = status() or "Creating"
            endpoint.endpoint_status, endpoint.failure_reason = status, reason

    def delete(request):
        if backend().endpoints[request["EndpointName"]].endpoint_status == "Creating":
            return refusal("ValidationException", "Cannot update in-progress endpoint")
        return None

    aws.before |= {"DescribeEndpoint": advance, "DeleteEndpoint": delete}


def test_a_job_is_served_as_it_was_trained_and_removed(aws, command, finished):
    name = finished(*IN_VPC, "--network-isolation", "--kms-key", "key")
    goes_through(aws, "Creating", "Creating", "InService")
    serve, asked = aws.before["InvokeEndpoint"], []
    aws.before["InvokeEndpoint"] = lambda request: asked.append(request) or serve(request)

    result = command("deploy", name, "--instances", 2, "--env", "A=b")

    (model,), (config,) = aws.sent("CreateModel"), aws.sent("CreateEndpointConfig")
    container, (variant,) = model["PrimaryContainer"], config["ProductionVariants"]
    assert (model["ExecutionRoleArn"], container["Image"]) == (ROLE, IMAGE)
    assert (model["VpcConfig"], model["EnableNetworkIsolation"]) == (VPC, True)
    assert (container["Environment"]["A"], config["KmsKeyId"]) == ("b", "key")
    assert (variant["InstanceType"], variant["InitialInstanceCount"]) == ("ml.m5.large", 2)
    first = gymnasium.make("Pendulum-v1").reset(seed=0)[0].tolist()
    assert [json.loads(request["Body"]) for request in asked] == [{"observations": [first]}]
    assert result.stdout == f"{name}\n"
    assert f"invoke-endpoint --endpoint-name {name} --region {REGION}" in result.stderr
    assert "exists already" in command("deploy", name, status=2).stderr
    write_log(f"/aws/sagemaker/Endpoints/{name}", "AllTraffic", "line")
    assert "DeleteEndpoint" in json.loads(command("deploy", name, "--delete", "--dry-run").stdout)
    assert what_is_there(aws) == [1, 1, 1, 1, 2]

    command("deploy", name, "--delete")

    assert what_is_there(aws) == [0, 0, 0, 0, 2]  # the job's own files stay


@pytest.mark.parametrize("source", ["ppo-dict/model", "ppo-agents", "dqn-convolutions/model"])
def test_a_local_model_is_uploaded_and_removed(source, aws, deploy, command):
    deploy(MODELS / source, "--serverless", "--memory-mb", 1024)
    (variant,) = aws.sent("CreateEndpointConfig")[0]["ProductionVariants"]
    assert variant["ServerlessConfig"] == {"MemorySizeInMB": 1024, "MaxConcurrency": 5}
    assert "InstanceType" not in variant
    assert what_is_there(aws) == [1, 1, 1, 0, 1]
    command("deploy", MODELS / source, "--delete")
    assert what_is_there(aws) == [0] * 5


@pytest.mark.slow
def test_a_model_with_a_mask_and_memory_is_checked_with_both(aws, deploy, job):
    job.train("rl.env.id=Taxi-v3", "rl.model.use_lstm=true")
    said = deploy(job.root).stderr
    observation, info = gymnasium.make("Taxi-v3").reset(seed=0)
    mask = info["action_mask"].tolist()
    assert json.dumps({"observations": [observation], "masks": [mask], "states": [None]}) in said


def test_only_the_models_own_files_are_uploaded(aws, deploy, tmp_path):
    folder = shutil.copytree(MODEL, tmp_path / "project")
    for name in (".env", "customers.csv", "older.onnx"):
        (folder / name).write_text("private")
    deploy(folder)
    with tarfile.open(fileobj=io.BytesIO(aws.get(*aws.keys()))) as tar:
        assert sorted(tar.getnames()) == ["manifest.json", "policy.onnx"]


def test_a_jobs_isolation_is_given_up_only_when_asked(aws, command, finished):
    name = finished(*IN_VPC, "--network-isolation")
    assert "cannot keep the job's VPC" in command("deploy", name, "--serverless", status=2).stderr
    command("deploy", name, "--serverless", "--no-network-isolation")
    (model,) = aws.sent("CreateModel")
    assert (model.get("VpcConfig"), model["EnableNetworkIsolation"]) == (None, False)


def test_an_instance_with_its_own_disk_gets_no_key(deploy):
    words = ["--dry-run", "--kms-key", "key", "--instance-type", "ml.m5d.large"]
    assert "KmsKeyId" not in json.loads(deploy(MODEL, *words).stdout)["CreateEndpointConfig"]


def test_stale_answers_after_a_creation_are_waited_out(aws, deploy):
    def stale_twice(what):
        answers = iter([refusal("ValidationException", f"Could not find {what}")] * 2)
        return lambda request: next(answers, None) if aws.sent("CreateEndpoint") else None

    aws.before["CreateEndpoint"] = stale_twice("endpoint configuration")
    aws.before["DescribeEndpoint"] = stale_twice("endpoint")
    deploy(MODEL)
    assert len(aws.sent("CreateEndpoint")) == 3
    assert what_is_there(aws) == [1, 1, 1, 0, 1]


@pytest.mark.parametrize("status", ["Failed", "OutOfService", "InService"])
def test_a_stale_status_does_not_stop_the_clean_up(status, aws, deploy, command):
    deploy(MODEL, "--name", "own")
    stale = iter([Response(json.dumps({"EndpointStatus": status}))] * 3)
    aws.before["DescribeEndpoint"] = lambda request: next(stale, None)
    command("deploy", "own", "--delete")
    assert what_is_there(aws) == [0] * 5


def test_an_endpoint_that_will_not_go_is_reported(aws, deploy, command):
    deploy(MODEL, "--name", "own")
    aws.before["DescribeEndpoint"] = lambda request: Response('{"EndpointStatus": "Failed"}')
    assert "Failed after its deletion" in command("deploy", "own", "--delete", status=1).stderr


def test_a_model_in_s3(aws, deploy, finished, command):
    location = f"{OUTPUT}/{finished()}/output/model.tar.gz"
    assert "there is no model at" in deploy(f"{location}.absent", status=2).stderr
    assert deploy(location, "--name", "own").stdout == "own\n"
    assert aws.sent("CreateModel")[0]["PrimaryContainer"]["ModelDataUrl"] == location
    command("deploy", "own", "--delete")
    assert what_is_there(aws) == [0, 0, 0, 0, 2]


def test_a_dry_run_has_the_companys_settings(aws, command, sdk_defaults):
    cost, team = {"Key": "cost", "Value": "7"}, {"Key": "team", "Value": "rl"}
    sdk_defaults(
        Model={"ExecutionRoleArn": ROLE, "VpcConfig": VPC, "EnableNetworkIsolation": True},
        EndpointConfig={"KmsKeyId": "key", "DataCaptureConfig": {"KmsKeyId": "unused"}},
        Endpoint={"Tags": [cost]},
    )
    given = ["deploy", MODEL, "--image", IMAGE, "--output", OUTPUT, "--dry-run"]
    result = command(*given, "--tag", "team=rl", "--subnets", "subnet-2")
    model, config, endpoint = json.loads(result.stdout).values()
    assert (model["ExecutionRoleArn"], model["EnableNetworkIsolation"]) == (ROLE, True)
    assert model["VpcConfig"] == VPC | {"Subnets": ["subnet-2"]}
    assert (config["KmsKeyId"], "DataCaptureConfig" in config) == ("key", False)
    assert [request["Tags"] for request in (model, config, endpoint)] == [
        [team],
        [team],
        [cost, team],
    ]
    assert "no VPC or network isolation" in command(*given, "--serverless", status=2).stderr
    assert (aws.calls, aws.keys()) == ([], [])


FAULTS = {
    "quota 'for endpoint usage'": (
        "CreateEndpoint",
        refusal("ResourceLimitExceeded", "limit 'for endpoint usage' is 0"),
    ),
    "permission sagemaker:CreateModel": ("CreateModel", refusal("AccessDeniedException")),
    "CreateEndpointConfig for": ("CreateEndpointConfig", dropped_connection()),
    'answers {"actions": [7]}, where': ("InvokeEndpoint", Response('{"actions": [7]}')),
    'answers {"actions": []}, where': ("InvokeEndpoint", Response('{"actions": []}')),
    "permission sagemaker:InvokeEndpoint": ("InvokeEndpoint", Response("{}", 403)),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_failure_leaves_nothing(cause, aws, deploy):
    operation, answer = FAULTS[cause]
    aws.before[operation] = lambda request: answer
    assert cause in deploy(MODEL, status=1).stderr.splitlines()[-1]
    assert what_is_there(aws) == [0] * 5


def test_an_endpoint_that_fails_gives_its_reason_and_log(aws, deploy):
    write_log("/aws/sagemaker/Endpoints/own", "AllTraffic", "the cause")
    goes_through(aws, "Creating", "Failed", reason="no answer to /ping")
    said = deploy(MODEL, "--name", "own", status=1).stderr
    assert "log: the cause" in said
    assert "own did not start (Failed): no answer to /ping" in said
    assert what_is_there(aws) == [0] * 5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing(number, aws, deploy):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    goes_through(aws, lambda: os.kill(os.getpid(), number), "Creating", "Creating", "InService")
    deploy(MODEL, status=130)
    assert what_is_there(aws) == [0] * 5


def test_what_cannot_be_removed_is_told_and_can_be_later(aws, deploy, command, monkeypatch):
    monkeypatch.setattr(endpoints, "WAIT_SECONDS", -1)
    goes_through(aws, "Creating", "Creating", "InService")
    said = deploy(MODEL, "--name", "own", status=1).stderr
    assert "own may still cost money. Remove it with: rl-entry deploy own --delete" in said
    command("deploy", "own", "--delete")
    assert what_is_there(aws) == [0] * 5


def test_what_others_made_is_left_alone(aws, deploy, command):
    container = {"Image": IMAGE, "ModelDataUrl": f"{OUTPUT}/theirs"}
    aws.client("sagemaker").create_model(ModelName="theirs", PrimaryContainer=container)
    assert "the model theirs exists" in deploy(MODEL, "--name", "theirs", status=2).stderr
    assert "deployed nothing named" in command("deploy", "theirs", "--delete", status=2).stderr
    assert what_is_there(aws) == [0, 0, 1, 0, 0]


REFUSALS = {
    "is no file, folder, S3 location": ["runs/absent"],
    "there is no job absent": ["absent"],
    "holds no model": [MODELS],
    "need --serverless": [MODEL, "--memory-mb", 2048],
    "takes no --instance-type": [MODEL, "--serverless", "--instances", 2],
    "multiple of 1024": [MODEL, "--serverless", "--memory-mb", 1500],
    "--max-concurrency 999: must be at most": [MODEL, "--serverless", "--max-concurrency", 999],
    "Did you mean ml.m5.large?": [MODEL, "--instance-type", "ml.m5.lrage"],
    "ml.c7g.large has an arm64": [MODEL, "--instance-type", "ml.c7g.large"],
    "ml.m6gd.large has an arm64": [MODEL, "--instance-type", "ml.m6gd.large"],
    "--name a_b: SageMaker needs": [MODEL, "--name", "a_b"],
}


def test_bad_input_is_refused_before_anything_is_made(aws, deploy):
    for cause, arguments in REFUSALS.items():
        assert cause in deploy(*arguments, status=2).stderr
    assert what_is_there(aws) == [0] * 5
