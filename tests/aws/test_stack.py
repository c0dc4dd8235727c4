"""From an empty account to an endpoint, with no more than the documented permissions."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from werkzeug.wrappers import Response

from support import aws as mock
from support import iam
from support.aws import MODEL, ROLE, backend, leave_results, write_log

TEMPLATE = Path(__file__).parents[2] / "cloudformation.yaml"


def make_stack(aws, **parameters):
    cloudformation = aws.client("cloudformation")
    cloudformation.create_stack(
        StackName="rl-entry",
        TemplateBody=TEMPLATE.read_text(),
        Capabilities=["CAPABILITY_IAM"],
        Parameters=[{"ParameterKey": k, "ParameterValue": v} for k, v in parameters.items()],
    )
    (stack,) = cloudformation.describe_stacks()["Stacks"]
    assert stack["StackStatus"] == "CREATE_COMPLETE"
    return {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}


def push(aws, tag):
    kind = "application/vnd.docker.distribution.manifest.v2+json"
    layers = [{"digest": f"sha256:{tag}", "size": 1}]
    manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, "layers": layers})
    pushed = aws.client("ecr").put_image(
        repositoryName="rl-entry", imageManifest=manifest, imageTag=tag
    )
    return pushed["image"]["imageId"]["imageDigest"]


@pytest.mark.slow
def test_the_template_passes_cfn_lint():
    command = [Path(sys.executable).with_name("cfn-lint"), "-c", "I", "-t", TEMPLATE]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, "")


@pytest.mark.filterwarnings("ignore:Tried to parse AWS..CodeBuild")
def test_the_stacks_role_is_the_documented_one(aws):
    key = "arn:aws:kms:us-west-2:123456789012:key/1"
    outputs = make_stack(aws, SourceUrl="https://github.com/own/rl-entry", KmsKeyArn=key)
    name, bucket = outputs["Role"].rpartition("/")[2], outputs["Output"].split("/")[2]
    policy = aws.client("iam").get_role_policy(RoleName=name, PolicyName="TrainAndServe")

    def normal(statements):
        text = json.dumps(statements).replace("/PREFIX", "")
        return [s | {"Action": iam.listed(s["Action"])} for s in json.loads(text)]

    documented = iam.documented("job-role", bucket, "PREFIX")
    document = ast.literal_eval(str(policy["PolicyDocument"]))  # moto gives a dict's text
    assert normal(document["Statement"]) == normal(documented)
    assert len(aws.client("iam").list_roles()["Roles"]) == 2  # the other is CodeBuild's


def test_each_missing_step_is_named(aws, command):
    assert "no stack rl-entry in us-west-2. `make stack`" in command("submit", status=2).stderr
    outputs = make_stack(aws)
    assert "Run `make push`" in command("submit", status=2).stderr
    cpu, on_gpu = push(aws, "latest"), ["--instance-type", "ml.g5.xlarge", "rl.resources.gpus=1"]
    assert "warning: the GPU will be paid for" in command("submit", "--dry-run", *on_gpu).stderr
    gpu = push(aws, "gpu")
    assert "warning" not in command("submit", *on_gpu).stderr
    command("submit", "--role", ROLE)
    images = [r["AlgorithmSpecification"]["TrainingImage"] for r in aws.sent("CreateTrainingJob")]
    assert images == [f"{outputs['Repository']}@{digest}" for digest in (gpu, cpu)]
    assert [r["RoleArn"] for r in aws.sent("CreateTrainingJob")] == [outputs["Role"], ROLE]


def test_each_generation_of_gpu_gets_an_image_that_can_use_it(aws, command, laptop):
    repository = make_stack(aws)["Repository"]
    digests = {tag: push(aws, tag) for tag in ("latest", "gpu", "cuda13")}
    groups = [
        {"InstanceGroupName": name, "InstanceType": f"ml.{name}.xlarge", "InstanceCount": 1}
        for name in ("c5", "g5")
    ]
    laptop({"groups.json": json.dumps({"ResourceConfig": {"InstanceGroups": groups}})})
    for words, tag in {
        "--instance-type ml.p2.xlarge": "latest",
        "--instance-type ml.p3.2xlarge": "gpu",
        "--instance-type ml.p6-b200.48xlarge": "cuda13",
        "--request groups.json": "gpu",
    }.items():
        request = json.loads(command("submit", "--dry-run", *words.split()).stdout)
        assert request["AlgorithmSpecification"]["TrainingImage"] == f"{repository}@{digests[tag]}"


def test_the_documented_policy_allows_every_call_and_no_more(
    aws, command, hosting, laptop, monkeypatch
):
    from sagemaker.core.helper.iam_role_resolver import resolve_and_validate_role

    outputs, verdicts = make_stack(aws), iam.make_documented_role(aws)
    push(aws, "latest")
    bucket = outputs["Output"].split("/")[2]
    monkeypatch.setattr(mock, "BUCKET", bucket)
    statements = iam.documented("submitter", bucket, "jobs", outputs["Role"])
    needed = iam.enforce(aws, monkeypatch, statements)
    aws.before["StopTrainingJob"] = lambda request: Response("{}")
    laptop({"code/own.py": ""})

    name = command("submit", "--code", "code", "--tag", "team=rl").stdout.strip()
    write_log("/aws/sagemaker/TrainingJobs", f"{name}/algo-1", "line")
    leave_results(aws, name, prefix="jobs")
    assert name in command("jobs", "list").stdout
    assert command("jobs", "logs", "--follow", name).stdout == "line\n"
    root = command("jobs", "download", name).stdout.strip()
    for source in (name, root):
        endpoint = command("deploy", source, "--tag", "team=rl").stdout.strip()
        write_log(f"/aws/sagemaker/Endpoints/{endpoint}", "AllTraffic", "line")
        assert "notice" not in command("deploy", source, "--delete").stderr
    aws.before["InvokeEndpoint"] = lambda request: Response("wrong")
    write_log(f"/aws/sagemaker/Endpoints/{endpoint}", "AllTraffic", "cause")
    assert "log: cause" in command("deploy", root, status=1).stderr
    backend().training_jobs[name].training_job_status = "InProgress"
    command("jobs", "stop", name)
    resolve_and_validate_role(outputs["Role"])

    assert [need for need in needed if not iam.allows(statements, *need)] == []
    allowed = {action for statement in statements for action in statement["Action"]}
    # One turns S3's 403 into a 404, and the other follows a large upload that failed.
    assert allowed - {action for action, _ in needed} == {
        "s3:ListBucket",
        "s3:AbortMultipartUpload",
    }
    assert set(verdicts.values()) == {"allowed"}
    assert "ec2:DescribeVpcs" in verdicts


def test_a_missing_permission_is_named_in_one_line(aws, command, submit, laptop, monkeypatch):
    iam.enforce(aws, monkeypatch, [{"Action": ["sts:GetCallerIdentity"], "Resource": "*"}])
    laptop({"code/own.py": ""})
    for action, result in {
        "cloudformation:DescribeStacks": command("submit", status=2),
        "s3:PutObject": submit("--code", "code", status=1),
        "sagemaker:CreateTrainingJob": submit(status=1),
        "sagemaker:ListTrainingJobs": command("jobs", "list", status=1),
        "sagemaker:DescribeTrainingJob": command("jobs", "logs", "a", status=1),
        "sagemaker:DescribeModel": command("deploy", MODEL, "--delete", status=1),
    }.items():
        (line,) = result.stderr.splitlines()
        assert f"Ask for the permission {action}." in line
