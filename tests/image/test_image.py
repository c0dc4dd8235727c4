"""The built image, in real containers. `make test-image` builds it and names the engine."""

import json
import os
import secrets
import stat
import subprocess
import sys

import pytest

from support.jobs import TINY, wait_until
from support.wheels import write_wheel

pytestmark = pytest.mark.image

ENGINE, IMAGE = os.environ.get("ENGINE", "docker"), os.environ.get("IMAGE", "rl-entry")
STRANGER = "54321:54321"  # a user that the image does not know
LIMITS = ["--pull", "never", "--network", "none", "--shm-size", "64m"]
COMMAND = [ENGINE]
if ENGINE == "podman":
    # These also work without systemd, and under a shell with low limits.
    COMMAND += ["--runtime", "runc", "--cgroup-manager", "cgroupfs", "--events-backend", "none"]
    LIMITS += ["--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096"]
    LIMITS += ["--passwd=false"]  # Docker adds no entry for --user either


def engine(*arguments):
    command = [*COMMAND, *map(str, arguments)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout + ended.stderr if arguments[0] == "logs" else ended.stdout


def shell(script):
    return engine("run", "--rm", *LIMITS, "--entrypoint", "sh", IMAGE, "-c", script)


class Container:
    def __init__(self, arguments, root=None, user=None):
        self.name = f"rl-entry-test-{secrets.token_hex(4)}"
        options = ["--volume", f"{root}:/opt/ml"] if root else []
        options += ["--user", user] if user else []
        engine("run", "--detach", "--name", self.name, *LIMITS, *options, IMAGE, *arguments)

    @property
    def log(self):
        return engine("logs", self.name)

    def wait_for(self, text):
        def has_ended():
            return engine("inspect", "--format", "{{.State.Running}}", self.name) == "false\n"

        wait_until(lambda: text in self.log or has_ended(), repr(text), 240)
        assert text in self.log
        return self

    def ends_with(self, status):
        assert int(engine("wait", self.name)) == status, self.log
        assert "Traceback" not in self.log
        return self

    def stop(self):
        engine("kill", "--signal", "TERM", self.name)
        return self

    def python(self, source):
        return engine("exec", self.name, "python", "-c", source)

    def read(self, path, folder):
        engine("cp", f"{self.name}:/opt/ml/{path}", folder / "copied.json")
        return json.loads((folder / "copied.json").read_text())


@pytest.fixture
def start():
    containers = []

    def run(*arguments, **options):
        containers.append(Container(arguments, **options))
        return containers[-1]

    yield run
    for container in containers:
        engine("rm", "--force", container.name)


@pytest.fixture
def job(job):
    """Its code is links to the host's files, which a container cannot follow."""
    for file in (job.root / "code").iterdir():
        file.unlink()
    job.root.chmod(0o777)
    return job


def test_with_no_arguments_it_trains_and_sigterm_saves(start, tmp_path):
    container = start().wait_for("metrics: iteration=1;")
    container.stop().ends_with(143)
    summary = container.read("output/data/summary.json", tmp_path)
    assert summary["status"] == "interrupted"
    assert summary["env_steps"] > 0
    assert container.read("model/manifest.json", tmp_path)["format"] == 2


def test_any_user_trains_without_a_mount(start, tmp_path):
    container = start("train", "discount=0.99", "--smoke-test", user=STRANGER).ends_with(0)
    gamma = container.read("output/data/plan.json", tmp_path)["settings"]["algorithm.gamma"]
    assert (gamma["value"], gamma["from"]) == (0.99, "discount")
    assert container.read("output/data/summary.json", tmp_path)["status"] == "completed"
    assert "warning" not in container.log.lower()


def test_any_user_trains_in_a_mount_with_a_runner_and_requirements(start, job):
    env = "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')"
    wheel = write_wheel(job.root / "input/data/code", "own_simulator", env)
    job.write("input/data/code/requirements.txt", f"./{wheel.name}")
    job.write("input/data/code/own.py", "import rl_entry\nrl_entry.Launcher.train_main()")
    job.given(TINY | {"rl.env.id": "own_simulator:make", "sagemaker_program": "own.py"})

    start("train", "rl.resources.env_runners=1", root=job.root, user=STRANGER).ends_with(0)

    assert (job.setting("resources.env_runners"), job.summary["status"]) == (1, "completed")
    assert (job.model / "policy.onnx").stat().st_uid == 54321


ORPHAN = """
import subprocess
subprocess.run("sleep 0.2 & echo $!", shell=True)
"""
CLIENT = """
import json, urllib.request
url, kind = "http://127.0.0.2:8080", {"Content-Type": "application/json"}  # not just 127.0.0.1
print(urllib.request.urlopen(url + "/ping").status)
body = json.dumps({"observations": [[0, 0, 0, 0]]}).encode()
request = urllib.request.Request(url + "/invocations", body, kind)
print(urllib.request.urlopen(request).read().decode())
"""


def test_a_mounted_job_is_pid_1_stops_is_readable_and_serves(start, job):
    container = start("train", "rl.stop.env_steps=1000000000", root=job.root)
    container.wait_for("metrics: iteration=1;")
    assert "rl-entry" in container.python("print(open('/proc/1/cmdline').read())")
    orphan = int(container.python(ORPHAN))
    is_there = f"import os; print(os.path.exists('/proc/{orphan}'))"
    wait_until(lambda: container.python(is_there) == "False\n", "the orphan to be reaped", 20)

    container.stop().ends_with(143)

    assert job.summary["status"] == "interrupted"
    assert list(job.checkpoints.iterdir())
    for path in job.root.rglob("*"):
        needed = stat.S_IROTH | (stat.S_IXOTH if path.is_dir() else 0)
        assert path.stat().st_mode & needed == needed, path

    server = start("serve", root=job.root, user=STRANGER).wait_for("8080")
    ping, answer = server.python(CLIENT).split("\n", 1)
    assert ping == "200"
    assert json.loads(answer)["actions"] in ([0], [1])
    server.stop().ends_with(0)


def test_bad_input_ends_with_a_failure_file(start, job):
    start("train", "discuont=0.9", root=job.root).ends_with(2)
    assert "Did you mean discount?" in job.failure


def test_it_has_no_compiler_and_nothing_in_its_folders():
    script = "for c in cc gcc g++ clang; do command -v $c; done; find . /opt/ml -mindepth 1"
    assert shell(script) == ""


def test_it_tracks_in_mlflow(start, job):
    container = start("train", "rl.tracking.mlflow_uri=/opt/ml/mlruns", root=job.root).ends_with(0)
    assert "MLflow" not in container.log
    assert list(job.root.glob("mlruns/*/*/artifacts/model/policy.onnx"))


def test_imports_compile_nothing():
    said = shell("python -v -c 'import rl_entry.jobs.pipeline, rl_entry.algorithms.ppo' 2>&1")
    loads = [line for line in said.splitlines() if line.startswith("# code object from")]
    assert len(loads) > 1000
    assert [line for line in loads if line.endswith(".py")] == []


def test_it_is_below_2_gb_unpacked():
    size = int(shell("du --summarize --bytes --one-file-system /").split()[0])
    print(f"the image holds {size / 1e9:.2f} GB", file=sys.stderr)
    assert size < 2e9


def test_its_manifest_is_one_that_sagemaker_accepts():
    (image,) = json.loads(engine("image", "inspect", IMAGE))
    schema_2 = "application/vnd.docker.distribution.manifest.v2+json"
    # Docker's classic store keeps no manifest, and always pushes schema 2.
    described = image.get("Descriptor", {"mediaType": schema_2})["mediaType"]
    assert (image["ManifestType"] if ENGINE == "podman" else described) == schema_2
