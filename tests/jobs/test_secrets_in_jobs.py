"""A secret reaches the code that needs it, and nothing that a job or a command writes."""

import hashlib
import json

import pytest

from support.jobs import TINY

pytestmark = pytest.mark.slow

SIMULATOR = """
import gymnasium as gym

def make(api_key=None, feed=None, max_tokens=0, fails=False):
    print("logging in with", api_key, feed)
    if fails or "<hidden>" in f"{api_key} {feed}":
        raise ValueError(f"{api_key!r} was turned down")
    return gym.make("CartPole-v1")

def signed(env, token):
    assert token.startswith("hunter2")
    return env

def define(trial):
    return {"rl.env.config.api_key": "hunter2-constant"}

gym.register("Keyed-v0", "keyed:make", kwargs={"api_key": "hunter2-registered"})
"""
KEY = "rl.env.config.api_key=hunter2-key"
FEED = "rl.env.config.feed.url=https://me:hunter2-feed@feed.example/prices"
WRAPPERS = 'rl.env.wrappers=[{"keyed:signed": {"token": "hunter2-wrapper"}}]'


@pytest.fixture
def keyed(new_job):
    def make(env_id="keyed:make"):
        job = new_job(TINY | {"rl.env.id": env_id})
        job.write("code/keyed.py", SIMULATOR)
        return job

    return make


def leaks(job):
    """The logs and files, other than the job's code, that hold a secret."""
    files = [f for f in job.folder.rglob("*") if f.is_file() and "code" not in f.parts]
    return [file for file in files if b"hunter2" in file.read_bytes()]


def run(job, *arguments, status=0):
    process = job.command(*arguments).wait()
    assert process.status == status, process.output
    return process.output


def test_a_secret_is_stored_nowhere_and_is_asked_for_again(keyed):
    job = keyed()
    secrets = [KEY, FEED, WRAPPERS]
    assert "logging in with <hidden>" in job.train(*secrets, "rl.env.config.max_tokens=4096")
    assert job.setting("env.config.max_tokens") == 4096

    rotated = [secret.replace("hunter2", "hunter2-new") for secret in secrets]
    job.train(*rotated, "rl.env.config.max_tokens=4096", "rl.stop.env_steps=384")
    assert job.summary["env_steps"] == 384
    assert "differs" in job.refused(KEY, FEED.replace("prices", "other"), WRAPPERS)
    assert "'<hidden>' was turned down" in job.refused(KEY, "rl.env.config.fails=true", "--fresh")

    asked = run(job, "evaluate", job.model, status=2)
    for key in ("rl.env.config.api_key", "rl.env.config.feed.url", "rl.env.wrappers.0.token"):
        assert f"Give it again, as {key}=VALUE" in asked
    run(job, "evaluate", job.model, "--episodes", "1", KEY, FEED, "rl.env.wrappers.0.token=hunter2")
    run(job, "compare", job.root, job.model, "--episodes", "1", *secrets)
    assert "<hidden>" in run(job, "plan", "--root", job.root, "--fresh", "--yaml", *secrets)

    tuned = keyed()
    assert "Give it again" in tuned.refused("--input", f"model={job.model}")
    tuned.train("--input", f"model={job.model}", *secrets)
    assert leaks(job) + leaks(tuned) == []


def test_a_registered_secret_stays_in_the_code(keyed):
    job = keyed("keyed:Keyed-v0")
    job.train()
    run(job, "evaluate", job.model, "--episodes", "1")

    manifest = job.model / "manifest.json"
    manifest.write_text(manifest.read_text().replace("keyed:Keyed-v0", "Keyed-v0"))
    assert "as rl.env.config.api_key=VALUE" in run(job, "evaluate", job.model, status=2)
    run(job, "evaluate", job.model, "--episodes", "1", KEY)
    assert leaks(job) == []


def test_an_old_checkpoint_with_a_secret_continues_without_it(keyed):
    job = keyed()
    job.train(KEY)
    for state in job.checkpoints.glob("*/state.json"):
        old = state.read_bytes()
        state.write_bytes(old.replace(b"<hidden>", b"hunter2-old"))
        manifest = json.loads(state.with_name("manifest.json").read_text())
        manifest["sha256"]["state.json"] = hashlib.sha256(state.read_bytes()).hexdigest()
        state.with_name("manifest.json").write_text(json.dumps(manifest))
    before = leaks(job)

    job.train(KEY, "rl.stop.env_steps=384")

    assert job.summary["resumed_from_env_steps"] == 256
    assert before and set(leaks(job)) <= set(before)


def test_a_search_stores_no_secret_and_continues(keyed):
    job = keyed()
    feeds = [f"https://me:hunter2-{name}@{name}.example" for name in ("one", "two")]
    space = f"rl.search.space.env.config.feed={json.dumps({'choices': feeds})}"
    search = [space, "rl.search.define=keyed:define", "rl.search.max_concurrent=1"]

    job.train(*search, "rl.search.trials=1")
    job.train(*search, "rl.search.trials=2")

    assert [trial["error"] for trial in job.summary["search"]["trials"]] == [None, None]
    assert "<hidden>" in (job.data / "best-preset.yaml").read_text()
    assert leaks(job) == []
