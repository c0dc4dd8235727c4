"""A moto server on loopback, and an environment in which nothing else can be reached."""

import io
import json
import logging
import os
import tarfile
import threading
import time
import urllib.request
from pathlib import Path

import boto3
from moto.logs.models import logs_backends
from moto.sagemaker.models import sagemaker_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

BUCKET, REGION, ACCOUNT = "results", "us-west-2", "123456789012"
IMAGE = f"{ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com/rl-entry:1"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/training"
OUTPUT = f"s3://{BUCKET}/rl"
MODELS = Path(__file__).parents[1] / "training/format-1"
MODEL = MODELS / "ppo/model"

_NO_TELEMETRY = {
    "SchemaVersion": "1.0",
    "SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}},
}


def refusal(code, message="refused", status=400):
    """An answer for `Aws.before`."""
    body = json.dumps({"__type": code, "message": message})
    return Response(body, status, content_type="application/x-amz-json-1.1")


def dropped_connection():
    """Another: it ends before the length that it promises."""
    return Response(iter([b"{"]), headers={"Content-Length": "9", "Connection": "close"})


class Aws:
    """Records each JSON request, since moto neither checks nor keeps all of one."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.calls = []
        self.before = {}  # by operation: gets the request, and may answer in moto's place
        self.watch = lambda request, operation, fields: None  # sees every request
        self.keys_of_tests = {}
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"

    def _answer(self, environ, start_response):
        request = Request(environ)
        body = request.get_data()
        environ["wsgi.input"] = io.BytesIO(body)
        if operation := request.headers.get("X-Amz-Target", "").rpartition(".")[2]:
            fields = json.loads(body)
            self.calls.append((operation, json.loads(body)))
        elif request.path.endswith("/invocations"):
            operation = "InvokeEndpoint"
            fields = {"EndpointName": request.path.split("/")[2], "Body": body}
        else:
            fields = request.form.to_dict()
            operation = fields.get("Action", request.method)  # S3's go by their method
        self.watch(request, operation, fields)
        answer = self.before.get(operation, lambda request: None)(fields)
        return (answer if isinstance(answer, Response) else self._moto)(environ, start_response)

    def sent(self, operation):
        return [request for name, request in self.calls if name == operation]

    def client(self, service):
        return boto3.Session(**self.keys_of_tests).client(service)

    def put(self, key, content):
        self.client("s3").put_object(Bucket=BUCKET, Key=key, Body=content)
        return f"s3://{BUCKET}/{key}"

    def get(self, key):
        return self.client("s3").get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def keys(self):
        listing = self.client("s3").list_objects_v2(Bucket=BUCKET)
        return [entry["Key"] for entry in listing.get("Contents", [])]


def leave_results(aws, name, model=MODEL, prefix="rl"):
    files = {file.name: file.read_bytes() for file in model.iterdir() if file.is_file()}
    aws.put(f"{prefix}/{name}/output/model.tar.gz", packed(files))
    data = {"report.html": b"page", "summary.json": b"{}"}
    aws.put(f"{prefix}/{name}/output/output.tar.gz", packed(data))


def packed(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def backend():
    return sagemaker_backends[ACCOUNT][REGION]


def write_log(group, stream, *lines):
    logs = logs_backends[ACCOUNT][REGION]
    if group not in logs.groups:
        logs.create_log_group(group, {})
    if stream not in logs.groups[group].streams:
        logs.create_log_stream(group, stream)
    now = int(time.time()) * 1000  # so that many lines share their time
    logs.put_log_events(group, stream, [{"timestamp": now, "message": line} for line in lines])


def mock_account(monkeypatch, folder):
    """The body of a fixture."""
    aws = Aws()
    for name in [name for name in os.environ if name.startswith(("AWS_", "S3_"))]:
        monkeypatch.delenv(name)
    (folder / "sdk.yaml").write_text(json.dumps(_NO_TELEMETRY))
    for name, value in {
        "AWS_ENDPOINT_URL": aws.url,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "SAGEMAKER_USER_CONFIG_OVERRIDE": str(folder / "sdk.yaml"),
        "SAGEMAKER_ADMIN_CONFIG_OVERRIDE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",  # or boto3 would sleep, and hide a fault from rl-entry
    }.items():
        monkeypatch.setenv(name, value)
    threading.Thread(target=aws.server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        urllib.request.urlopen(f"{aws.url}/moto-api/reset", b"").close()
        aws.client("s3").create_bucket(
            Bucket=BUCKET, CreateBucketConfiguration={"LocationConstraint": REGION}
        )
        yield aws
    finally:
        aws.server.shutdown()
        aws.server.server_close()
