"""A moto server on loopback, and an environment in which nothing else can be reached."""

import io
import json
import logging
import os
import threading
import urllib.request

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

BUCKET, REGION, ACCOUNT = "results", "us-west-2", "123456789012"
IMAGE = f"{ACCOUNT}.dkr.ecr.{REGION}.amazonaws.com/rl-entry:1"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/training"
OUTPUT = f"s3://{BUCKET}/rl"

_NO_TELEMETRY = {
    "SchemaVersion": "1.0",
    "SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}},
}


class Aws:
    """Records each JSON request, since moto neither checks nor keeps all of one."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.calls = []
        self.before = {}  # by operation: called with the request, before moto answers it
        self._moto = DomainDispatcherApplication(create_backend_app)
        self.server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"

    def _answer(self, environ, start_response):
        if operation := environ.get("HTTP_X_AMZ_TARGET", "").rpartition(".")[2]:
            body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
            environ["wsgi.input"] = io.BytesIO(body)
            self.calls.append((operation, json.loads(body)))
            self.before.get(operation, lambda request: None)(json.loads(body))
        return self._moto(environ, start_response)

    def sent(self, operation):
        return [request for name, request in self.calls if name == operation]

    def client(self, service):
        return boto3.Session().client(service)

    def put(self, key, content):
        self.client("s3").put_object(Bucket=BUCKET, Key=key, Body=content)
        return f"s3://{BUCKET}/{key}"

    def get(self, key):
        return self.client("s3").get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def keys(self):
        listing = self.client("s3").list_objects_v2(Bucket=BUCKET)
        return [entry["Key"] for entry in listing.get("Contents", [])]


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
        "SAGEMAKER_VALIDATE_ROLE": "false",  # moto cannot simulate a policy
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
