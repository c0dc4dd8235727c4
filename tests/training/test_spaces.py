"""Every supported space trains, and its export runs with onnxruntime alone."""

import json

import numpy as np
import onnxruntime
import pytest

from rl_entry.core.errors import JobFailure
from rl_entry.policy.weights import NETWORK
from rl_entry.policy.writing import write_model
from support.plans import DQN, SAC, trained
from toys import ACTIONS, OBSERVATIONS

pytestmark = pytest.mark.slow

SHORT = {
    "rl.stop.env_steps": 32,
    "rl.schedule.train_every_env_steps": 16,
    "rl.algorithm.minibatch_size": 8,
    "rl.algorithm.num_envs_per_env_runner": 2,
}
CONV = {"rl.model.conv_filters": [[4, 3, 2], [2, 2, 3]], "rl.model.fcnet_hiddens": [8]}


def exported(keys, folder):
    run = trained(keys)
    write_model(run.state.last(), run.task, run.plan, folder)
    return run


def leaves(name, value):
    if isinstance(value, dict | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(f"{name}.{key}", inner)
    else:
        yield name, value


@pytest.mark.parametrize(
    ("observation", "action", "keys"),
    [
        ("vector", "discrete", {}),
        ("scalar", "bounded", {}),
        ("matrix", "matrix", {}),
        ("image", "unbounded", {}),
        ("discrete", "multidiscrete", {}),
        ("multidiscrete", "bounded", {"rl.model.fcnet_activation": "silu"}),
        ("binary", "multidiscrete", {"rl.fast_path": False}),
        ("tuple", "discrete", DQN),
        ("dict", "matrix", SAC),
        ("dict", "unbounded", {"rl.model.vf_share_layers": True}),
        ("image", "discrete", CONV),
        ("grey", "discrete", DQN | CONV),
        ("image", "bounded", SAC | CONV),
    ],
)
def test_the_export_takes_raw_observations_and_gives_valid_actions(
    tmp_path, observation, action, keys
):
    spaces = {
        "rl.env.id": "toys:Spaces",
        "rl.env.config": {"observation": observation, "action": action},
    }
    exported(SHORT | keys | spaces, tmp_path)
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    kinds = {
        port.name: np.float32 if "float" in port.type else np.int64 for port in session.get_inputs()
    }
    rows = [dict(leaves("observation", OBSERVATIONS[observation].sample())) for _ in range(3)]
    assert kinds.keys() == rows[0].keys()
    (actions,) = session.run(
        ["action"], {n: np.array([row[n] for row in rows], kind) for n, kind in kinds.items()}
    )
    assert actions.dtype == (np.int64 if "discrete" in action else np.float32)
    assert len(actions) == 3 and all(ACTIONS[action].contains(row) for row in actions)


@pytest.mark.parametrize(
    ("keys", "returns"),
    [
        ({"rl.env.id": "teams:Turns"}, {"a": 3, "b": 6}),
        ({"rl.env.id": "teams:Turns", "rl.fast_path": False}, {"a": 3, "b": 6}),
        ({"rl.env.id": "teams:Zoo"}, {"short": 2, "long": 4}),
        (DQN | {"rl.env.id": "teams:Zoo"}, {"short": 2, "long": 4}),
        (
            SAC
            | {"rl.env.id": "toys:Spaces", "rl.env.config.action": "bounded", "rl.agents.count": 2},
            {"policy1": 5, "policy2": 5},
        ),
    ],
)
def test_each_policy_has_its_own_return_and_file(tmp_path, keys, returns):
    row = exported(SHORT | keys, tmp_path).state.history[-1]
    assert row["return_mean"] == row["evaluation_return_mean"] == sum(returns.values())
    assert {policy: own["return_mean"] for policy, own in row["policies"].items()} == returns
    assert {path.name for path in tmp_path.glob("*.onnx")} == {
        f"{policy}.onnx" for policy in returns
    }


def test_a_shared_policys_return_is_the_mean_over_its_agents(tmp_path):
    row = exported(
        SHORT | {"rl.env.id": "teams:Zoo", "rl.agents.policies": "shared"}, tmp_path
    ).state.history[-1]
    assert (row["return_mean"], row["policies"]["shared"]["return_mean"]) == (6, 3)
    assert (
        json.loads((tmp_path / "manifest.json").read_text())["policies"]["shared"]["file"]
        == "policy.onnx"
    )


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"rl.env.id": "toys:Counter", "rl.env.config.length": "7.0"}, 7),
        ({"rl.env.id": "toys:TakesConfig", "rl.env.config.length": 6}, 6),
        ({"rl.env.id": "toys:TakesNothing"}, 3),
        ({"rl.env.id": "toys:Registered-v0", "rl.env.max_episode_steps": None}, 8),
    ],
)
def test_each_kind_of_constructor_gets_its_arguments(keys, expected):
    assert trained(SHORT | keys).state.return_mean == expected


def test_an_export_that_differs_from_the_trained_policy_is_not_written(tmp_path):
    run = trained(SHORT | {"rl.env.id": "Pendulum-v1"})
    run.state.latest["policy"][f"{NETWORK}pi.net.mlp.0.bias"] += 0.1
    with pytest.raises(JobFailure, match="does not act as the trained policy"):
        write_model(run.state.last(), run.task, run.plan, tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("keys", [SHORT, DQN], ids=["PPO", "DQN"])
def test_a_network_of_zeros_is_not_written_even_if_it_chooses_the_same_actions(tmp_path, keys):
    run = trained(keys)
    arrays = run.state.latest["policy"]
    arrays |= {name: np.zeros_like(x) for name, x in arrays.items() if name.startswith(NETWORK)}
    with pytest.raises(JobFailure, match="does not act as the trained policy"):
        write_model(run.state.last(), run.task, run.plan, tmp_path)
