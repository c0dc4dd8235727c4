import functools
import json
import os
import re
import socket

import botocore.session
import pytest
from click.testing import CliRunner
from werkzeug.wrappers import Response

from rl_entry.aws import account, training_jobs
from rl_entry.cli import main
from rl_entry.policy.loading import load_model
from rl_entry.serving.bodies import JSON, answer
from support.aws import BUCKET, IMAGE, MODEL, OUTPUT, ROLE, leave_results, mock_account

_ONE_LOADER = functools.cache(botocore.session.create_loader)


@pytest.fixture
def aws(monkeypatch, tmp_path):
    # Each new session would read the models of the APIs again, which is most of a test's time.
    monkeypatch.setattr(botocore.session, "create_loader", _ONE_LOADER)
    yield from mock_account(monkeypatch, tmp_path)


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """Writes files into the working directory."""
    (tmp_path / "laptop").mkdir()
    monkeypatch.chdir(tmp_path / "laptop")

    def write(files):
        for name, text in files.items():
            file = tmp_path / "laptop" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)

    return write


@pytest.fixture
def command(aws, laptop, monkeypatch):
    """Runs rl-entry in this process, against the mock account."""
    # The SDK takes 0.3 s to check any file, and rl-entry calls nothing that has telemetry.
    monkeypatch.setenv("SAGEMAKER_USER_CONFIG_OVERRIDE", os.devnull)
    monkeypatch.setattr(account, "POLL_SECONDS", 0)
    monkeypatch.setattr(training_jobs, "LOG_DELAY_SECONDS", 0)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def submit(command):
    return functools.partial(
        command, "submit", "--image", IMAGE, "--role", ROLE, "--output", OUTPUT
    )


@pytest.fixture
def dry_run(submit, monkeypatch):
    def refuse(*arguments):
        pytest.fail("a dry run used the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_DEFAULT_REGION", "AWS_REGION", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    return lambda *arguments, **options: submit("--dry-run", *arguments, **options)


@pytest.fixture
def sdk_defaults(tmp_path, monkeypatch):
    """Writes the administrator's file."""

    def write(**sections):
        file = tmp_path / "administrator.yaml"
        file.write_text(json.dumps({"SchemaVersion": "1.0", "SageMaker": sections}))
        monkeypatch.setenv("SAGEMAKER_ADMIN_CONFIG_OVERRIDE", str(file))

    return write


@pytest.fixture
def finished(aws, submit):
    """Submits a job, and leaves in S3 what SageMaker would."""

    def run(*arguments, model=MODEL):
        name = submit(*arguments).stdout.strip()
        leave_results(aws, name, model)
        return name

    return run


@pytest.fixture
def hosting(aws, tmp_path):
    """moto's endpoints run nothing. These answer from the archive that their model names."""

    def invoke(request):
        container = aws.sent("CreateModel")[-1]["PrimaryContainer"]
        archive = tmp_path / "hosted.tar.gz"
        archive.write_bytes(aws.get(container["ModelDataUrl"].split("/", 3)[3]))
        return Response(answer(load_model(archive), request["Body"], JSON, JSON, None))

    aws.before["InvokeEndpoint"] = invoke


@pytest.fixture
def laid_out(new_job, aws):
    """A root as SageMaker makes it for a request."""

    def lay_out(request):
        assert all(isinstance(value, str) for value in request["HyperParameters"].values())
        job = new_job(request["HyperParameters"])
        for file in (job.root / "code").iterdir():
            file.unlink()
        job.write("input/config/resourceconfig.json", {"current_host": "a", "hosts": ["a"]})
        if place := request.get("CheckpointConfig", {}).get("LocalPath"):
            job.write("input/config/checkpointconfig.json", {"LocalPath": place})
        for channel in request.get("InputDataConfig", []):
            prefix = channel["DataSource"]["S3DataSource"]["S3Uri"].removeprefix(f"s3://{BUCKET}/")
            for key in filter(lambda key: key.startswith(prefix), aws.keys()):
                name = key.removeprefix(prefix) or key.rpartition("/")[2]
                file = job.root / "input/data" / channel["ChannelName"] / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(aws.get(key))
        return job

    return lay_out


@pytest.fixture
def metrics_in():
    """What CloudWatch reads from a log, by metric."""

    def read(log, request):
        return {
            metric["Name"]: [
                float(found[1])
                for line in log.splitlines()
                if (found := re.search(metric["Regex"], line))
            ]
            for metric in request["AlgorithmSpecification"]["MetricDefinitions"]
        }

    return read
