"""Frame stacks and the LSTM, from the rollout to the export."""

import numpy as np
import onnxruntime
import pytest
import torch

from recall import Cue
from rl_entry.config.algorithms import ONLINE
from support.plans import DQN, SAC, refusal, running, trained

CUE = {"rl.env.id": "recall:Cue", "rl.evaluation.episodes": 0}
LSTM = {"rl.model.use_lstm": True, "rl.model.lstm_cell_size": 16, "rl.model.fcnet_hiddens": [16]}
STACK = {"rl.env.frame_stack": 3}
ON_POLICY = {
    "rl.algorithm.lr": 0.01,
    "rl.algorithm.num_epochs": 4,
    "rl.algorithm.minibatch_size": 128,
    "rl.stop.env_steps": 2048,
}
OFF_POLICY = {"rl.algorithm.lr": 0.01, "rl.stop.env_steps": 760}
SOFT = SAC | OFF_POLICY | {"rl.env.config.continuous": True, "rl.algorithm.initial_alpha": 0.05}
SOFT |= {"rl.algorithm.updates_per_rollout": 3}
LEARNERS = {
    "PPO, LSTM": ON_POLICY | LSTM,
    "PPO, LSTM, mask": ON_POLICY | LSTM | {"rl.env.config.mask": "observation"},
    "PPO, stack": ON_POLICY | STACK,
    "DQN, stack, mask": DQN | OFF_POLICY | STACK | {"rl.env.config.mask": "info"},
    "SAC, stack": SOFT | STACK,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LEARNERS)
def test_a_cue_is_remembered(name, exported, mean_return):
    run = trained(LEARNERS[name] | CUE)
    assert mean_return(exported(run), Cue(**run.settings.env.config)) == 1  # a guess earns 0.5


@pytest.mark.parametrize("name", [n for n, spec in ONLINE.items() if not spec.is_recurrent])
def test_an_algorithm_without_recurrence_points_to_frame_stacks(name):
    message = refusal({"rl.env.id": "CartPole-v1", "rl.algorithm.name": name} | LSTM)
    assert f"{name} has no recurrent model. Set rl.env.frame_stack" in message


def rollouts(run, count):
    """What each policy would learn from, with no update in between."""
    seen = []
    for own in run.policies.algorithms.values():
        own.learn = lambda batch, _, own=own: seen.append((own, batch)) or {}
    while len(seen) < count:
        run.advance()
    return seen


# Five steps of each environment, so that rollouts cut episodes.
SHORT = {
    "rl.algorithm.num_envs_per_env_runner": 2,
    "rl.schedule.train_every_env_steps": 10,
    "rl.algorithm.minibatch_size": 10,
    "rl.env.normalize_observations": False,
    "rl.evaluation.episodes": 0,
    "rl.stop.iterations": 6,
}


@pytest.mark.slow
def test_each_agent_has_its_own_stack_which_starts_with_the_episode():
    team = {"rl.env.id": "teams:Zoo", "rl.agents.policies": "shared"}
    with running(SHORT | STACK | team) as run:
        for _, batch in rollouts(run, 3):
            stacks = batch["observation"][batch["is_step"]][..., 0]
            np.testing.assert_array_equal(stacks, np.maximum(stacks[:, 2:] - [2, 1, 0], 0))
            assert set(stacks[:, 2]) == {0, 1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"rl.env.id": "teams:Zoo", "rl.agents.policies": "shared"},
        {"rl.env.id": "teams:Turns", "rl.model.vf_share_layers": True},
        {"rl.env.id": "recall:Cue", "rl.env.config.mask": "info", "rl.env.frame_stack": 2},
    ],
    ids=["agents that leave", "agents in turn", "mask and stack"],
)
def test_the_learner_replays_the_states_that_the_runner_had(keys):
    with running(SHORT | LSTM | {"rl.model.max_seq_len": 2} | keys) as run:
        lengths = set()
        for own, batch in rollouts(run, 4):
            has_state = batch["state"].any(axis=-1)[batch["is_step"]]
            np.testing.assert_array_equal(has_state, ~batch["is_first"][batch["is_step"]])
            rows, _ = own._prepared(batch)
            lengths.add(rows.units.shape[1])
            every = own._minibatches(rows, np.arange(len(rows.units))[None])
            given, outputs = own._forward({name: x[0] for name, x in every.items()})
            assert len(given["actions"]) == batch["is_step"].sum()
            torch.testing.assert_close(outputs["action_dist_inputs"], given["action_dist_inputs"])
        assert max(lengths) == 2


@pytest.mark.slow
def test_the_graph_takes_and_returns_one_state(exported, tmp_path):
    keys = {"rl.env.config.continuous": True, "rl.algorithm.num_epochs": 1}
    policy = exported(trained(CUE | LSTM | STACK | keys))
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    size = 1 + 3 * 2 + 4 * 16  # the stack, then h and c of the actor and of the critic
    assert {port.name: port.shape for port in session.get_inputs()} == {
        "observation": ["batch", 2],
        "state": ["batch", size],
    }
    steps = np.random.default_rng(0).uniform(-1, 1, (4, 5, 2)).astype(np.float32)
    state, together, alone = np.zeros((5, size), np.float32), policy.episode(), policy.episode()
    for rows in steps:
        feed = {"observation": rows, "state": state}
        actions, state = session.run(["action", "next_state"], feed)
        np.testing.assert_array_equal(together(rows), actions)
        np.testing.assert_allclose(alone(rows[3]), actions[3], atol=1e-6)
    assert (policy.episode()(steps[-1]) != actions).all()
    with pytest.raises(ValueError, match="began with 5 observations a call, not 2"):
        together(steps[0, :2])
    for call in (policy, policy.sample):
        with pytest.raises(ValueError, match=r"has memory.*`act = policy.episode\(\)`"):
            call(steps[0])
