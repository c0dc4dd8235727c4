"""The documented IAM policies, for the mock account."""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

from moto import settings
from werkzeug.wrappers import Response

from support.aws import ACCOUNT, BUCKET, REGION, ROLE

_POLICIES = Path(__file__).parents[2] / "examples/sagemaker"
_S3 = {"GET": "GetObject", "HEAD": "GetObject", "PUT": "PutObject", "DELETE": "DeleteObject"}
# The field that names a call's resource, and the resource's ARN after the account.
_RESOURCES = {
    "TrainingJobName": "training-job/{}",
    "EndpointName": "endpoint/{}",
    "EndpointConfigName": "endpoint-config/{}",
    "ModelName": "model/{}",
    "logGroupName": "log-group:{}:log-stream:any",
    "StackName": "stack/{}/id",
    "repositoryName": "repository/{}",
}


def documented(name, bucket=BUCKET, prefix="rl", role=ROLE):
    words = {"REGION": REGION, "ACCOUNT": ACCOUNT, "BUCKET": bucket, "PREFIX": prefix}
    words["ROLE"] = role.partition("role/")[2]
    text = (_POLICIES / f"{name}-policy.json").read_text()
    return json.loads(re.sub("|".join(words), lambda found: words[found[0]], text))["Statement"]


def listed(value):
    return value if isinstance(value, list) else [value]


def allows(statements, action, resource):
    return any(
        action in listed(statement["Action"])
        and any(fnmatchcase(resource, pattern) for pattern in listed(statement["Resource"]))
        for statement in statements
    )


def _document(statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


def make_documented_role(aws):
    """Also answers the SDK's role check, which moto cannot. Returns the verdicts."""
    service = {"Service": "sagemaker.amazonaws.com"}
    trust = _document([{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": service}])
    aws.client("iam").create_role(RoleName=ROLE.partition("/")[2], AssumeRolePolicyDocument=trust)
    verdicts = {}

    def simulate(request):
        for action in (value for key, value in request.items() if key.startswith("ActionNames")):
            is_allowed = allows(documented("job-role"), action, "*")
            verdicts[action] = "allowed" if is_allowed else "implicitDeny"
        members = "".join(
            f"<member><EvalActionName>{action}</EvalActionName>"
            f"<EvalDecision>{verdict}</EvalDecision></member>"
            for action, verdict in verdicts.items()
        )
        return Response(
            "<Response><SimulatePrincipalPolicyResult><IsTruncated>false</IsTruncated>"
            f"<EvaluationResults>{members}</EvaluationResults>"
            "</SimulatePrincipalPolicyResult></Response>"
        )

    aws.before["SimulatePrincipalPolicy"] = simulate
    return verdicts


def _user(aws, name, statements):
    iam = aws.client("iam")
    iam.create_user(UserName=name)
    iam.put_user_policy(UserName=name, PolicyName="own", PolicyDocument=_document(statements))
    key = iam.create_access_key(UserName=name)["AccessKey"]
    return {
        "aws_access_key_id": key["AccessKeyId"],
        "aws_secret_access_key": key["SecretAccessKey"],
    }


def enforce(aws, monkeypatch, statements):
    """Has moto allow rl-entry only these. Returns a set that gathers each action and its resource.

    moto compares resources only in S3, so for it the others are widened.
    """
    widened = [
        {"Effect": "Allow", "Action": s["Action"], "Resource": s["Resource"] if is_s3 else "*"}
        for s in statements
        for is_s3 in [s["Action"][0].startswith("s3:")]
    ]
    keys, needed = _user(aws, "submitter", widened), set()
    aws.keys_of_tests = _user(aws, "tests", [{"Effect": "Allow", "Action": "*", "Resource": "*"}])
    for name, value in keys.items():
        monkeypatch.setenv(name.upper(), value)
    monkeypatch.setattr(settings, "INITIAL_NO_AUTH_ACTION_COUNT", 0)

    def watch(request, operation, fields):
        key, _, _, service, *_ = request.headers["Authorization"].split("=")[1].split("/")
        if key == keys["aws_access_key_id"]:
            needed.update(_needs(service, operation, fields, request.path))

    aws.watch = watch
    return needed


def _needs(service, operation, fields, path):
    if service == "s3":
        yield f"s3:{_S3[operation]}", f"arn:aws:s3:::{path[1:]}"
        return
    tails = (tail.format(fields[name]) for name, tail in _RESOURCES.items() if name in fields)
    resource = next((f"arn:aws:{service}:{REGION}:{ACCOUNT}:{tail}" for tail in tails), "*")
    if service == "iam":
        resource = (
            fields.get("PolicySourceArn") or f"arn:aws:iam::{ACCOUNT}:role/{fields['RoleName']}"
        )
    yield f"{service}:{operation}", resource
    if "Tags" in fields:
        yield "sagemaker:AddTags", resource
    if role := fields.get("RoleArn", fields.get("ExecutionRoleArn")):
        yield "iam:PassRole", role
