import json
import os
import signal
import subprocess
import sys
import tarfile
import time

import psutil
import pytest

from rl_entry.core.errors import JobFailure
from rl_entry.platform import requirements
from support.aws import BUCKET, mock_account
from support.jobs import TINY, wait_until
from support.wheels import write_wheel

pytestmark = pytest.mark.slow

LAUNCHER = """
from rl_entry import Launcher

class Own(Launcher):
    aliases = {"horizon": "algorithm.gamma"}

Own.train_main()
"""
# It trains nothing, which keeps these tests quick.
WITNESS = """
import json, os, sys
seen = {"argv": sys.argv[1:], "cwd": os.getcwd(), "environ": dict(os.environ)}
seen["data"] = open("data/level.txt").read()
json.dump(seen, open(os.environ["SM_OUTPUT_DIR"] + "/seen.json", "w"))
"""
# A package whose build never ends, and that says which process it is.
ENDLESS_BUILD = {
    "requirements.txt": "./endless",
    "endless/pyproject.toml": (
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    ),
    "endless/backend.py": (
        "import os, time\nopen('pid.tmp', 'w').write(str(os.getpid()))\n"
        "os.rename('pid.tmp', 'pid')\ntime.sleep(600)"
    ),
}


@pytest.fixture(autouse=True)
def _no_index(monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture
def aws(monkeypatch, tmp_path):
    yield from mock_account(monkeypatch, tmp_path)


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "source", {"main.py": WITNESS, "data/level.txt": "submitted"})


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def packed(folder):
    with tarfile.open(folder.with_name("sourcedir.tar.gz"), "w:gz") as tar:
        for entry in folder.iterdir():
            tar.add(entry, entry.name)
    return folder.with_name("sourcedir.tar.gz")


def script_job(new_job, code, **hyperparameters):
    """Encoded as SDK v2 does, and with code/ empty as on SageMaker."""
    values = {"sagemaker_program": "main.py", "sagemaker_submit_directory": str(code)}
    job = new_job({key: json.dumps(value) for key, value in (values | hyperparameters).items()})
    for file in (job.root / "code").iterdir():
        file.unlink()
    return job


def seen(job):
    return json.loads((job.root / "output/seen.json").read_text())


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_launcher_from_s3_trains_with_its_requirements_on_every_runner(new_job, aws, source):
    env = "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')"
    wheel = write_wheel(source, "own_simulator", env)
    write(source, {"main.py": LAUNCHER, "requirements.txt": f"./{wheel.name}"})
    own = {"rl.env.id": "own_simulator:make", "rl.resources.env_runners": 1, "horizon": 0.875}
    job = script_job(
        new_job, aws.put("a/sourcedir.tar.gz", packed(source).read_bytes()), **TINY | own
    )

    job.train()

    assert job.setting("algorithm.gamma") == 0.875
    assert (job.setting("resources.env_runners"), job.summary["status"]) == (1, "completed")
    outside = subprocess.run([sys.executable, "-c", "import own_simulator"], capture_output=True)
    assert b"ModuleNotFoundError" in outside.stderr


def test_the_program_gets_arguments_and_variables_and_home_is_untouched(new_job, source, tmp_path):
    job = script_job(new_job, source, level="a; $(b)", sizes=[1, 2], sagemaker_job_name="123")
    job.write("input/data/maps/one.txt", "")
    (home := tmp_path / "home").mkdir()

    job.train("rate=0.5", environment={"HOME": str(home)})

    assert seen(job)["argv"] == ["--level", "a; $(b)", "--rate", "0.5", "--sizes", "[1, 2]"]
    variables = seen(job)["environ"]
    assert json.loads(variables["SM_HPS"]) == {"level": "a; $(b)", "rate": 0.5, "sizes": [1, 2]}
    assert variables["SM_MODEL_DIR"] == str(job.model)
    assert variables["SM_CHANNEL_MAPS"] == str(job.root / "input/data/maps")
    assert variables["SM_HOSTS"] == '["algo-1"]'
    assert not list(home.iterdir())


@pytest.mark.parametrize("kind", ["archive", "file://", "s3 prefix", "channel", "channel archive"])
def test_code_comes_from(kind, new_job, source, request):
    job = script_job(new_job, "")
    channel = job.root / "input/data/code"
    channel.parent.mkdir(parents=True)
    if kind == "s3 prefix":
        aws = request.getfixturevalue("aws")
        for name in ("main.py", "data/level.txt"):
            aws.put(f"src/{name}", (source / name).read_bytes())
        aws.put("src-old/main.py", b"")
    elif kind == "channel":
        source.rename(channel)
    elif kind == "channel archive":
        channel.mkdir()
        packed(source).rename(channel / "sourcedir.tar.gz")
    location = {
        "archive": source.exists() and packed(source),
        "file://": f"file://{source}",
        "s3 prefix": f"s3://{BUCKET}/src",
        "channel archive": "/opt/ml/input/data/code",
    }.get(kind, "")

    job.train(f"sagemaker_submit_directory={location}")

    assert seen(job)["data"] == "submitted"


def test_what_code_held_before_is_neither_run_nor_overwritten(new_job, source):
    job = script_job(new_job, packed(source))
    stale = job.write("code/main.py", "raise SystemExit('stale')")
    job.train()
    assert seen(job)["data"] == "submitted"
    assert stale.read_text() == "raise SystemExit('stale')"


def test_plan_reads_the_code_that_train_would_or_says_that_it_cannot(new_job, source):
    needs_arguments = "import sys; assert sys.argv[1:] == ['--horizon', '0.875']"
    write(source, {"main.py": needs_arguments + LAUNCHER})
    plan = script_job(new_job, source, horizon=0.875).plan()
    assert plan["settings"]["algorithm.gamma"]["value"] == 0.875
    (notice,) = script_job(new_job, f"s3://{BUCKET}/code.tar.gz", seed=0).plan()["notices"]
    assert "code.tar.gz is fetched" in notice and "lacks whatever that code changes" in notice


def test_a_plain_job_does_not_import_the_toolkit(job):
    program = job.write(
        "own.py", "import sys; print('loaded', 'sagemaker_training' in sys.modules)"
    )
    assert "loaded False" in job.train("--program", program)


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("sagemaker_program=train.sh", "train.sh: it must be a Python file"),
        ("sagemaker_program=mian.py", "no such file. It has data, main.py"),
        ("sagemaker_submit_directory=absent", "absent: there is no such"),
        ("sagemaker_submit_directory=root/broken.tar.gz", "not a tar.gz archive"),
        ("sagemaker_s3_output=bucket", "must be s3://BUCKET/PREFIX"),
    ],
)
def test_bad_input_is_named(argument, cause, new_job, source):
    job = script_job(new_job, source)
    job.write("broken.tar.gz", "text")
    assert cause in job.refused(argument)


def test_code_that_is_not_in_s3_is_named(new_job, aws):
    failure = script_job(new_job, f"s3://{BUCKET}/absent.tar.gz").refused()
    assert "absent.tar.gz: cannot fetch" in failure
    assert "Not Found" in failure


def test_the_programs_real_error_is_the_failure(new_job, source):
    job = script_job(new_job, write(source, {"main.py": "\nraise ValueError('no licence')"}))
    job.train(status=1)
    assert job.failure.startswith("main.py raised ValueError: no licence")
    assert "main.py:2" in job.failure.splitlines()[0]


def test_sigterm_reaches_training_and_the_last_files_reach_s3(new_job, aws, source):
    writes = """
import os, pathlib
from rl_entry import Launcher
folder = pathlib.Path(os.environ["SM_OUTPUT_INTERMEDIATE_DIR"])
(folder / "first.txt").write_text("early")
try:
    Launcher.train_main()
finally:
    (folder / "last.txt").write_text("late")
"""
    own = {"rl.stop.env_steps": 10**9, "sagemaker_s3_output": f"s3://{BUCKET}/out"}
    job = script_job(new_job, write(source, {"main.py": writes}), **TINY | own)
    job.write("output/intermediate/from/before.txt", "kept")
    process = job.start(environment={"TRAINING_JOB_NAME": "one"}).wait_for("iteration=1;")
    wait_until(aws.keys, "the upload while the job runs")

    os.kill(process.pid, signal.SIGTERM)

    assert process.wait().status == 143, process.output
    assert job.summary["status"] == "interrupted"
    assert (job.model / "policy.onnx").exists()
    assert aws.get("out/one/output/intermediate/first.txt") == b"early"
    assert aws.get("out/one/output/intermediate/from/before.txt") == b"kept"
    assert aws.get("out/one/output/intermediate/last.txt") == b"late"
    assert not (job.root / "output/success").exists()


def test_pips_real_error_is_the_failure_for_the_code_channel_too(job):
    job.write("input/data/code/requirements.txt", "absent-simulator==9")
    failure = job.refused()
    assert failure.startswith("pip could not install requirements.txt")
    assert "No matching distribution found for absent-simulator==9" in failure[:1024]


def test_a_requirement_cannot_replace_what_training_has_loaded(job):
    wheel = write_wheel(job.root / "code", "gymnasium", "", version="0.1")
    job.write("code/requirements.txt", f"./{wheel.name}")
    assert "can only change with the image" in job.refused()


def test_sigterm_ends_an_install(job):
    code = write(job.root / "code", ENDLESS_BUILD)
    process = job.start()
    wait_until(lambda: (code / "endless/pid").exists() or process.status, "the build")
    os.kill(process.pid, signal.SIGTERM)
    assert process.wait(seconds=15).status == 143, process.output
    assert has_ended(int((code / "endless/pid").read_text()))


def test_an_install_has_a_time_limit(tmp_path, monkeypatch):
    code = write(tmp_path / "code", ENDLESS_BUILD)
    monkeypatch.setenv("RL_ENTRY_SCRATCH", str(tmp_path))
    monkeypatch.setattr(requirements, "INSTALL_SECONDS", 2.0)
    started = time.monotonic()
    with pytest.raises(JobFailure, match="took longer than 2 s"):
        requirements.install_requirements(code / "requirements.txt")
    assert time.monotonic() - started < 30
