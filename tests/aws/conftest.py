import re
import sys

import pytest
from click.testing import CliRunner

from rl_entry.cli import main
from support.aws import BUCKET, IMAGE, OUTPUT, ROLE, mock_account


@pytest.fixture
def aws(monkeypatch, tmp_path):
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
def submit(laptop, monkeypatch):
    """Runs the command in this process, with no way to real credentials."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)

    def run(*arguments, status=0):
        required = ["--image", IMAGE, "--role", ROLE, "--output", OUTPUT]
        result = CliRunner().invoke(main, ["submit", *required, *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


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
                name = f"input/data/{channel['ChannelName']}/{key.removeprefix(prefix)}"
                job.write(name, aws.get(key).decode())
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
