"""A model is data: it cannot make a command run code that the user has not chosen."""

import hashlib
import json
import shutil
from dataclasses import replace

import pytest
from gymnasium.envs.registration import EnvSpec

from rl_entry.config.evaluation_only import evaluating
from rl_entry.config.request import Override, Request
from rl_entry.config.resolve import resolve
from rl_entry.preflight.named_code import refused_code

OWN = """
import functools, os
from os import makedirs
import gymnasium as gym
from gymnasium.wrappers import TimeLimit

def make(): return gym.make("CartPole-v1")
def rule(observation): return 0
ready = functools.partial(gym.make, "CartPole-v1")
"""


@pytest.fixture
def refusals(tmp_path, monkeypatch):
    """What is refused of a model with some settings. Importing `marking` would leave a file."""
    marking = f"open({str(tmp_path / 'marker')!r}, 'w').close()\nclass Env: step = reset = print\n"
    for file in ("site-packages/marking/__init__.py", "model/smuggled.py"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).write_text(marking)
    (tmp_path / "own.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    def find(recorded, given=None, registration=None):
        overrides = [Override(key, value, key) for key, value in (given or {}).items()]
        request = Request(overrides, code_folders=[tmp_path])
        recorded = {"algorithm.name": "PPO", "env.id": "CartPole-v1", **recorded}
        return refused_code(
            resolve(evaluating(request, recorded)), tmp_path / "model", registration
        )

    yield find
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    "recorded",
    [
        *(
            {"env.id": name}
            for name in (
                *("os:makedirs", "pathlib:Path", "own:makedirs", "own:os.makedirs"),
                *("marking:Env", "marking.inner:Some-v0", "model.smuggled:Env"),
                *("gymnasium:register", "gymnasium:core.np.save", "rl_entry.__main__:main"),
                "__main__:sys.exit",
            )
        ),
        {"env.id": "gymnasium:make_vec", "env.config.id": "marking:Some-v0"},
        {"env.id": "gymnasium:make", "evaluation.env_config.id": "marking: anything"},
        {"env.wrappers": [{"shutil:copy": {"dst": "x"}}]},
        {"env.wrappers": [{"own:TimeLimit": {"inner": ["marking:Env"]}}]},
        {"evaluation.baselines": {"rule": "builtins:print"}},
        {"evaluation.opponent": "marking:play"},
        {"model.encoder": "marking:Env"},
    ],
    ids=str,
)
def test_other_code_is_refused(refusals, recorded):
    (refusal,) = refusals(recorded)
    assert "so it is not run. If you trust it, name it yourself: rl." in refusal


@pytest.mark.parametrize(
    "recorded",
    [
        {"env.id": "own:make", "evaluation.baselines": {"a": "own:rule", "b": "absent:rule"}},
        {"env.id": "own:ready", "env.config.device": "cuda:0", "env.config.url": "http://a"},
        {"env.id": "gymnasium.envs.classic_control:CartPoleEnv"},
        {"env.id": "gymnasium:make_vec", "env.config.id": "CartPole-v1"},
        {"env.id": "pettingzoo.classic.tictactoe_v3:env", "evaluation.opponent": "own:rule"},
        {"env.wrappers": ["gymnasium.wrappers:FlattenObservation", "own:TimeLimit"]},
    ],
    ids=str,
)
def test_environments_wrappers_and_own_code_are_allowed(refusals, recorded):
    assert refusals(recorded) == []


def test_the_command_may_name_the_rest_but_not_through_a_registration(refusals):
    assert refusals({"env.id": "os:makedirs"}, {"rl.env.id": "os:makedirs"}) == []

    spec = EnvSpec("CartPole-v1", "os:makedirs")
    assert refusals({}, {"rl.env.id": "CartPole-v1"}, spec)
    assert refusals({}, {}, replace(spec, entry_point="gymnasium:make", kwargs={"id": "marking:A"}))
    assert refusals({}, {}, replace(spec, entry_point="own:make")) == []


@pytest.mark.slow
def test_no_command_calls_what_a_model_names(job, new_job, tmp_path):
    marker = tmp_path / "marker"
    job.write(
        "code/harmless.py", "import gymnasium\nmake = lambda name: gymnasium.make('CartPole-v1')"
    )
    job.train("rl.env.id=harmless:make", f"rl.env.config.name={marker}")
    model = shutil.copytree(job.model, tmp_path / "theirs")
    for file in (model / "manifest.json", model / "checkpoint/state.json"):
        file.write_text(file.read_text().replace("harmless:make", "os:makedirs"))
    checksums = json.loads((model / "checkpoint/manifest.json").read_text())
    checksums["sha256"]["state.json"] = hashlib.sha256(file.read_bytes()).hexdigest()
    (model / "checkpoint/manifest.json").write_text(json.dumps(checksums))

    for command in (
        ["evaluate", model],
        ["compare", model, model],
        ["train", "--root", new_job().root, "--input", f"model={model}", "evaluate_episodes=1"],
        ["train", "--root", new_job().root, "--input", f"model={model}"],
    ):
        process = job.command(*command).wait()
        assert process.status == 2 and "the model names os:makedirs" in process.output, command
    assert not marker.exists()
