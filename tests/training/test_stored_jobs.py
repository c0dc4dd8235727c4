"""What was stored in format 2 opens, continues and warm-starts. Never regenerate these files.

Only the commands and the documented files are used, so the code behind them is free to change.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from rl_entry import load_policy

pytestmark = pytest.mark.slow

FORMAT_2 = Path(__file__).parent / "format-2"
STORED = sorted(FORMAT_2.glob("*/"))
SEARCH = FORMAT_2 / "search-pruned"


def each(folders):
    return pytest.mark.parametrize("stored", folders, ids=lambda folder: folder.name)


def job_with_checkpoints(new_job, stored):
    job = new_job(json.loads((stored / "hyperparameters.json").read_text()))
    shutil.copytree(stored / "checkpoints", job.checkpoints)
    return job


def assert_acts_as_it_did(model, stored):
    expected = json.loads((stored / "expected.json").read_text())
    act = load_policy(model).episode()
    actions = [act(observation, **expected["options"]) for observation in expected["observations"]]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


def stored_settings(stored):
    return json.loads((stored / "model/checkpoint/state.json").read_text())["plan"]["settings"]


@each(STORED)
def test_its_model_acts_as_it_did(stored):
    assert_acts_as_it_did(stored / "model", stored)


@each([stored for stored in STORED if stored != SEARCH])
def test_it_continues_with_a_larger_budget(new_job, stored):
    job = job_with_checkpoints(new_job, stored)
    job.train("rl.stop.env_steps=128")
    assert (job.summary["resumed_from_env_steps"], job.summary["env_steps"]) == (64, 128)
    before, after = (
        load_file(model / "checkpoint/latest.safetensors")
        for model in (stored / "model", job.model)
    )
    assert before.keys() <= after.keys()
    assert all(after[name] > before[name] for name in before if name.endswith("/step"))


def test_every_seed_continues_from_its_own_checkpoint(new_job):
    stored = FORMAT_2 / "dqn-seeds"
    job = job_with_checkpoints(new_job, stored)
    job.train("rl.stop.env_steps=128")
    seeds = [(seed["seed"], seed["env_steps"], seed["error"]) for seed in job.summary["repeats"]]
    assert seeds == [(0, 128, None), (1, 128, None)]
    for seed in ("seed-0", "seed-1"):
        (history,) = stored.glob(f"checkpoints/repeats-*/{seed}/checkpoint-000001/metrics.jsonl")
        before, after = (
            [json.loads(line) for line in file.read_text().splitlines()]
            for file in (history, job.data / "repeats" / seed / "metrics.jsonl")
        )
        assert after[: len(before)] == before and len(after) > len(before)


def test_copies_that_were_shared_out_among_runners_are_all_kept(new_job):
    """It asked for four copies, and stored the two that each of its two runners got."""
    stored = FORMAT_2 / "ppo-shared-runners"
    paths = ("resources.env_runners", "algorithm.num_envs_per_env_runner")
    assert [stored_settings(stored)[path]["value"] for path in paths] == [2, 2]
    job = job_with_checkpoints(new_job, stored)
    job.train("rl.stop.env_steps=128", "rl.resources.env_runners=0")
    assert job.summary["resumed_from_env_steps"] == 64
    assert job.setting("algorithm.num_envs_per_env_runner") == 4


def test_a_search_keeps_its_pruned_trials_and_runs_more(new_job):
    job = job_with_checkpoints(new_job, SEARCH)
    job.train()
    assert_acts_as_it_did(job.model, SEARCH)
    before = job.summary["search"]["trials"]
    assert [trial["env_steps"] for trial in before] == [128, 128, 32, 32]
    assert [trial["status"] == "completed" for trial in before] == [True, True, False, False]
    assert [trial["error"] for trial in before] == [None] * 4
    job.train("rl.search.trials=5")
    *kept, added = job.summary["search"]["trials"]
    assert (added["number"], added["error"]) == (4, None)
    for key in ("number", "params", "status", "env_steps", "seconds"):  # the best is scored again
        assert [trial[key] for trial in kept] == [trial[key] for trial in before]


@each(STORED)
def test_its_model_starts_a_new_job(new_job, stored):
    job = new_job()
    shutil.copytree(stored / "model", job.root / "input/data/model")
    job.train("rl.algorithm.lr=1e-12", "rl.stop.env_steps=64")
    assert (job.summary["resumed_from_env_steps"], job.summary["env_steps"]) == (0, 64)
    for path in ("env.id", "env.wrappers", "env.frame_stack", "model.use_lstm", "algorithm.name"):
        assert job.setting(path) == stored_settings(stored)[path]["value"]
    exported = load_file(stored / "model/checkpoint/best.safetensors")
    trained = load_file(job.model / "checkpoint/latest.safetensors")
    names = [name for name in exported if "/network/" in name and "target" not in name]
    assert names
    for name in names:
        if not name.endswith("log_std"):  # it may follow a schedule
            np.testing.assert_allclose(trained[name], exported[name], atol=1e-6)


def test_a_picture_that_was_not_centred_stays_so(new_job):
    job = job_with_checkpoints(new_job, FORMAT_2 / "ppo-picture")
    assert "divided by 255 and not standardised" in job.train("rl.stop.env_steps=128")
    assert job.setting("algorithm.num_epochs") == 10


@pytest.mark.parametrize("how", ["continues", "starts a new job"])
def test_huge_bounds_and_a_picture_of_floats_are_read_as_they_were(new_job, how):
    stored = FORMAT_2 / "ppo-misread"
    if how == "continues":
        job = job_with_checkpoints(new_job, stored)
    else:
        job = new_job()
        shutil.copytree(stored / "model", job.root / "input/data/model")
    assert "is read as a picture" not in job.train("rl.stop.env_steps=128")
    observation = json.loads((stored / "expected.json").read_text())["observations"][1]
    assert abs(load_policy(job.model)(observation)[1]) > 1e6
    as_stored = shutil.copytree(stored / "model", job.model, dirs_exist_ok=True)
    assert job.command("evaluate", as_stored).wait().status == 0
