"""What the first release stored opens, continues and warm-starts. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from rl_entry import load_policy
from rl_entry.training.checkpoints import Checkpoints
from rl_entry.training.state_files import read_state
from support.plans import collected, running

pytestmark = pytest.mark.slow

STORED = sorted((Path(__file__).parent / "format-1").glob("*/"))
each_stored = pytest.mark.parametrize("stored", STORED, ids=lambda folder: folder.name)


def hyperparameters(stored):
    file = stored / "hyperparameters.json"
    return (
        json.loads(file.read_text()) if file.exists() else {"preset": str(stored / "preset.yaml")}
    )


def assert_acts_as_it_did(model, stored):
    expected = json.loads((stored / "expected.json").read_text())
    policy = load_policy(model)
    actions = [
        policy(observation, expected.get("policy")) for observation in expected["observations"]
    ]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


@each_stored
def test_its_model_acts_as_it_did(stored):
    assert_acts_as_it_did(stored / "model", stored)


@each_stored
def test_its_checkpoint_exports_the_same_policy_and_continues(new_job, stored):
    job = new_job(hyperparameters(stored))
    shutil.copytree(stored / "checkpoints", job.checkpoints)
    job.train()
    assert_acts_as_it_did(job.model, stored)
    if stored.name == "search":
        job.train("rl.search.trials=3")
        assert len(job.summary["search"]["trials"]) == 3
        return
    job.train("rl.stop.env_steps=128")
    assert (job.summary["resumed_from_env_steps"], job.summary["env_steps"]) == (64, 128)
    # Neither a retuned preset nor a newer setting reaches a job that is under way.
    settings = json.loads((stored / "model/checkpoint/state.json").read_text())["plan"]["settings"]
    for path in ("algorithm.lr", "model.fcnet_activation", "env.normalize_observations"):
        assert job.setting(path) == settings[path]["value"]
    assert job.setting("env.normalize_rewards") is False
    assert_nothing_is_left_behind(Checkpoints(stored / "checkpoints").newest, job)


def assert_nothing_is_left_behind(old, job):
    state = read_state(Checkpoints(job.checkpoints).newest)
    for name, before in load_file(old / "latest.safetensors").items():
        policy, _, own = name.partition("/")
        if own.startswith("optimizer/pi.log_std") and job.setting("model.log_std_final"):
            continue  # it follows a schedule, and was never learned
        after = state.latest[policy][own]
        assert after.size == before.size
        if own.endswith(("/step", "/count")):
            assert after > before
    replay = load_file(file) if (file := old / "replay.safetensors").exists() else {}
    for name, rows in replay.items():
        policy, _, column = name.partition("/")
        np.testing.assert_array_equal(state.replay[policy].old_rows()[column], rows)


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_its_replay_rows_are_learned_from_in_their_share(name):
    stored = Checkpoints(Path(__file__).parent / "format-1" / name / "checkpoints").newest
    state = read_state(stored)
    old = {tuple(row) for row in load_file(stored / "replay.safetensors")["policy/obs"].tolist()}
    keys = {"rl.algorithm.updates_per_rollout": 64, "rl.algorithm.minibatch_size": 32}
    with running(hyperparameters(stored.parents[1]) | keys, state, base={}) as run:
        algorithm, batch, seen = run.policies.algorithms["policy"], collected(run)["policy"], []
    algorithm.descend = lambda minibatches: seen.append(minibatches["obs"].flatten(0, 1)) or 0
    algorithm.learn(batch, 10**6)
    share = np.mean([tuple(row) in old for rows in seen for row in rows.tolist()])
    assert share == pytest.approx(len(old) / (len(old) + algorithm.replay.end), abs=0.06)


@each_stored
def test_its_model_starts_a_new_job(new_job, stored):
    job = new_job()
    shutil.copytree(stored / "model", job.root / "input/data/model")
    job.train("rl.algorithm.lr=1e-12", "rl.stop.env_steps=64", "rl.evaluation.final_episodes=1")
    assert (job.summary["resumed_from_env_steps"], job.summary["env_steps"]) == (0, 64)
    source = read_state(stored / "model/checkpoint").selected().policies
    for policy, arrays in read_state(job.model / "checkpoint").latest.items():
        for name in (name for name in source[policy] if name.endswith(".weight")):
            if "target" not in name:
                np.testing.assert_allclose(arrays[name], source[policy][name], atol=1e-6)
