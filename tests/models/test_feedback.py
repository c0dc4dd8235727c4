"""An LSTM that sees the last action and reward."""

import json

import numpy as np
import pytest
import torch

from privileged import Levers
from rl_entry.core.errors import BadInput
from rl_entry.envs.task import draw_seed
from rl_entry.policy.feedback import remembered
from rl_entry.policy.loading import load_model
from rl_entry.serving.bodies import JSON, answer
from rl_entry.training.resume import continued
from support.plans import collected, notices, resolved, running, trained
from support.rollouts import batches, env, final_score

LSTM = {"rl.model.use_lstm": True, "rl.model.lstm_cell_size": 16, "rl.evaluation.episodes": 0}
BOTH = LSTM | {"rl.model.lstm_use_prev_action": True, "rl.model.lstm_use_prev_reward": True}
SHAPED = {"rl.env.wrappers": ["privileged:Shaped"]}


@pytest.fixture(scope="module")
def learned():
    tuning = {"rl.stop.env_steps": 3072, "rl.algorithm.lr": 0.01, "rl.algorithm.gamma": 0.5}
    sizes = {"rl.algorithm.minibatch_size": 128, "rl.model.fcnet_hiddens": [8]}
    return trained(env("privileged:Levers") | BOTH | SHAPED | tuning | sizes)


@pytest.mark.slow
def test_training_the_score_and_production_agree(learned, exported):
    """It trains on shaped rewards, and production passes the environment's own."""
    scored, policy, returns = final_score(learned, 20), exported(learned), []
    for number in range(20):
        levers, act, rewards = Levers(), policy.episode(), [None]
        observation, _ = levers.reset(seed=draw_seed("final", 1, number))
        for _ in range(6):
            rewards.append(levers.step(act(observation, reward=rewards[-1]))[1])
        returns.append(sum(rewards[1:]))
    assert returns == [episode.total for episode in scored.episodes]
    assert min(returns) >= 5000  # one try at most is wasted; without feedback, half are


@pytest.mark.slow
def test_callers_pass_the_reward(learned, exported, tmp_path):
    policy, model = exported(learned), load_model(tmp_path)
    act = policy.episode()
    first = act([[0], [0]], reward=123)  # an earlier episode's, which is ignored
    with pytest.raises(ValueError, match=r"needs the reward .*reward=reward"):
        act([[0], [0]])
    with pytest.raises(ValueError, match="2 observations, and 1 rewards"):
        act([[0], [0]], reward=1)
    second = act([[0], [0]], reward=np.array([1000, 0])).tolist()
    assert second == [first[0], 1 - first[1]]

    def ask(**more):
        body = json.dumps({"observations": [[0], [0]], **more}).encode()
        return json.loads(answer(model, body, JSON, JSON, None))

    states = ask(states=None)["states"]
    assert ask(states=states, rewards=[1000, 0])["actions"] == second
    assert ask(states=[None, states[1]], rewards=[None, 0])["actions"] == [first[0], second[1]]
    with pytest.raises(ValueError, match=r'row 1: the model needs the reward .* send "rewards"'):
        ask(states=states)
    for bad in ("1", float("nan"), 1e39, [1, 2]):
        with pytest.raises(ValueError, match=r"row 2: the reward .* is not one finite number"):
            ask(states=states, rewards=[1, bad])


@pytest.mark.slow
def test_the_action_that_was_taken_is_remembered_wherever_it_is_chosen(exported, tmp_path):
    job = env("privileged:Levers", mixed=True) | BOTH | {"rl.env.frame_stack": 2}
    with running(job) as run:
        run.advance()
        (batch,), algorithm = collected(run).values(), run.policies.algorithms["policy"]
        layout, goes_on = algorithm.spaces.action, batch["is_step"][:-1]
        taken = remembered(layout, layout.decoded(batch["action"][:-1][goes_on]))
        assert np.array_equal(batch["last_action"][1:][goes_on], taken)
        assert not batch["last_action"][batch["is_first"]].any()

        # The learner, on whole sequences, computes what the sampler did step by step.
        rows, _ = algorithm._prepared(batch)
        minibatches = algorithm._minibatches(rows, np.arange(len(rows.units))[None])
        with torch.no_grad():
            sampled, computed = algorithm._forward({k: v[0] for k, v in minibatches.items()})
        assert torch.allclose(*(x["action_dist_inputs"] for x in (sampled, computed)), atol=1e-5)
        exported(run)

    actor, size = load_model(tmp_path).actor(None), taken.shape[1]
    inputs = actor.inputs([[0]] * 20) | {"reward": np.zeros(20, np.float32)}
    for random in (None, np.random.default_rng(0)):
        decision = actor.act(inputs, np.zeros((20, actor.state_size), np.float32), None, random)
        assert np.allclose(decision.state[:, -size:], remembered(layout, decision.actions))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "unshaped"),
    [
        (env("privileged:Levers") | SHAPED, lambda reward: 2 * (reward + 7)),
        (env("privileged:Levers") | SHAPED | {"rl.evaluation.rewards": "wrapped"}, None),
        (env("privileged:Levers") | {"rl.agents.count": 2, "rl.env.action_repeat": 2}, None),
        (env("privileged:levers_in_a_vector"), None),
        (env("teams:Turns"), None),
    ],
    ids=["shaped", "scored as shaped", "copies that hold actions", "a vector", "turns"],
)
def test_it_sees_the_scored_reward_since_its_last_decision(job, unshaped):
    for batch in (each for own in batches(job | BOTH).values() for each in own):
        goes_on = batch["is_step"][:-1]
        earned = batch["reward"][:-1][goes_on]
        assert earned.any()
        assert np.array_equal(batch["last_reward"][1:][goes_on], (unshaped or np.copy)(earned))
        assert not batch["last_reward"][batch["is_first"]].any()


@pytest.mark.slow
def test_a_model_that_sees_only_the_action_takes_no_reward(exported):
    job = env("privileged:Levers") | LSTM | {"rl.model.lstm_use_prev_action": True}
    act = exported(trained(job)).episode()
    assert {act([0]), act([0])} <= {0, 1}
    with pytest.raises(ValueError, match="takes no reward"):
        act([0], reward=1)


def test_a_restart_cannot_change_which_reward_is_seen(tmp_path):
    stored = resolved({"rl.env.id": "CartPole-v1"}, BOTH)
    with pytest.raises(BadInput, match="the LSTM sees those rewards"):
        continued(
            resolved({"rl.env.id": "CartPole-v1"}, BOTH | {"rl.evaluation.rewards": "wrapped"}),
            stored,
            tmp_path,
        )


def test_both_need_an_lstm():
    plan = resolved({"rl.env.id": "CartPole-v1"}, BOTH | {"rl.model.use_lstm": False})
    assert notices(plan).count("has no effect: rl.model.use_lstm is false") == 3
