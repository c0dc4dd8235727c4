"""Critics that see more than their policies: `model.critic_only` and `agents.central_critic`."""

import io
import json

import numpy as np
import onnx
import pytest
import torch

from rl_entry.core.notices import notices_sent_to
from rl_entry.policy.graph import exported_graph
from rl_entry.policy.loading import load_model
from rl_entry.serving.bodies import CSV, JSON, answer
from rl_entry.serving.prediction import predict_csv, predict_json_lines
from support.jobs import TINY
from support.plans import DQN, SAC, TQC, fitted, network_of, notices, refusal, running, trained
from support.rollouts import batches, env, final_score

HIDDEN = {"rl.model.critic_only": ["luck", "fog_mask"], "rl.evaluation.episodes": 0}
CENTRAL = {"rl.agents.central_critic": True, "rl.algorithm.num_envs_per_env_runner": 1}
LSTM = {"rl.model.use_lstm": True, "rl.model.lstm_cell_size": 8}
ENCODER = {"rl.model.encoder": "own_networks:CueEncoder"}
FAST = {"rl.fast_path": True}


def luck(algorithm=None, /, **config):
    config["continuous"] = algorithm in (SAC, TQC)
    return (algorithm or {}) | env("privileged:Luck", **config) | HIDDEN


VARIANTS = {
    "PPO": luck(masked=True) | FAST,
    "PPO, shared layers and a stack": luck()
    | {"rl.model.vf_share_layers": True, "rl.env.frame_stack": 2},
    "PPO, an LSTM and an encoder": luck() | LSTM | ENCODER | {"rl.model.lstm_use_prev_action": 1},
    "PPO, a hidden picture": luck(pictures=["map"])
    | {"rl.model.critic_only": ["luck", "fog_mask", "map"]},
    "DQN": luck(DQN, masked=True) | FAST,
    "DQN, a picture": luck(DQN, pictures=["view"]),
    "SAC": luck(SAC) | FAST | {"rl.env.frame_stack": 2},
    "SAC, an encoder": luck(SAC) | ENCODER,
    "TQC": luck(TQC) | FAST,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", VARIANTS)
def test_hidden_keys_reach_the_critic_and_never_the_export(name, exported):
    told, learned_from = [], []
    with notices_sent_to(told.append), running(VARIANTS[name]) as run:
        algorithm = run.policies.algorithms["policy"]
        descend = algorithm.descend
        algorithm.descend = lambda given: learned_from.append(given) or descend(given)
        run.advance()
    assert not [text for text in told if "fast path" in text]
    minibatch = {key: column[0] for key, column in learned_from[-1].items()}

    def loss(**changes):
        torch.manual_seed(0)
        return algorithm.loss(minibatch | changes).item()

    for key in minibatch.keys() & {"privileged", "new_privileged"}:
        assert loss() == loss() != loss(**{key: -minibatch[key]})
    assert "privileged" in minibatch

    arrays = run.state.latest["policy"]
    graph = onnx.load_from_string(exported_graph(arrays)).graph
    held = [port.name for port in (*graph.input, *graph.initializer)]
    secret = ("luck", "fog_mask", "map", "critic_inputs", "/vf.", "/qf")
    assert not [port for port in held if any(word in port for word in secret)]
    policy, space, masked = exported(run), run.task.gym_spaces["policy"], algorithm.spaces.mask
    observation = space.sample() | {"action_mask": [1, 1, 0]} if masked else space.sample()
    plain = policy.episode()(observation)
    assert policy.episode()(observation | {"luck": [9], "fog_mask": "anything"}) == plain


@pytest.mark.slow
def test_the_critic_explains_what_the_policy_cannot_see():
    job = {"rl.stop.env_steps": 1536, "rl.algorithm.gamma": 0, "rl.algorithm.lr": 0.003}
    run = trained(luck() | job)  # without the luck, 1% of a reward's variance could be explained
    assert run.state.history[-1]["explained_variance"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [None, DQN, SAC], ids=["PPO", "DQN", "SAC"])
def test_a_restart_keeps_the_critic_and_fine_tuning_may_replace_it(algorithm):
    arrays = trained(luck(algorithm)).state.latest["policy"]
    weights = {name: array for name, array in arrays.items() if name.startswith("network/")}
    with running(luck(algorithm, shows_luck=False) | {"rl.model.critic_only": []}) as blind:
        blind.policies.load({"policy": weights})
        without = blind.policies.arrays()["policy"]
    with running(luck(algorithm) | {"seed": 5}) as informed:
        kept = {name: array for name, array in without.items() if name.startswith("network/")}
        informed.policies.load({"policy": kept})
        again = informed.policies.arrays()["policy"]
        informed.policies.load({"policy": arrays})
        assert np.array_equal(network_of(informed.policies.arrays()["policy"]), network_of(arrays))
    acting = [port.name for port in onnx.load_from_string(exported_graph(arrays)).graph.initializer]
    for name in filter(weights.__contains__, acting):
        assert np.array_equal(again[name], arrays[name]), name


@pytest.mark.slow
def test_callers_may_send_hidden_keys_or_not(exported, tmp_path):
    run = trained(luck() | {"rl.evaluation.env_config.shows_luck": False})
    assert len(final_score(run, 2).episodes) == 2  # on an environment that lacks them
    action = exported(run)({"cue": [1]})
    model = load_model(tmp_path)
    assert "critic" not in model.manifest.spaces["policy"]
    for observation in ({"cue": [1]}, {"cue": [1], "luck": [0.5], "fog_mask": 2}):
        body = json.dumps({"observations": [observation]}).encode()
        assert json.loads(answer(model, body, JSON, JSON, None)) == {"actions": [action]}
    table = "luck,cue,fog_mask\n,1,2\n"
    assert answer(model, table.encode(), CSV, CSV, None).decode().split() == [str(action)]
    told, output = [], io.StringIO()
    with notices_sent_to(told.append):
        predict_csv(model, io.StringIO(table), output, None, None)
        predict_json_lines(model, ['{"cue": 1, "luck": 3, "fog_mask": 2}'], output, None, None)
    assert output.getvalue().splitlines() == ["action", str(action), f'{{"action": {action}}}']
    assert not told


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (luck() | {"rl.model.critic_only": "lucky"}, "Did you mean luck?"),
        (HIDDEN, "its observation is no Dict"),
        (luck() | {"rl.model.critic_only": ["cue", "luck", "fog_mask"]}, "nothing to observe"),
        (luck(masked=True) | {"rl.model.critic_only": "action_mask"}, "that is the action mask"),
        (luck(DQN) | {"rl.algorithm.dueling": False}, "needs rl.algorithm.dueling=true"),
        (env("privileged:StatefulRelay", fault="raises") | CENTRAL, "state() raised KeyError"),
        (env("privileged:StatefulRelay", fault="text") | CENTRAL, "must return finite numbers"),
    ],
)
def test_what_cannot_be_hidden_or_seen_is_refused(job, expected):
    assert expected in refusal(job, step=fitted)


def test_one_agent_has_no_use_for_a_central_critic():
    plan, task = fitted(CENTRAL)
    assert "no effect: there is one agent" in notices(plan)
    assert not task.spaces["policy"].critic.leaves


def views(job, policy, rows):
    """The first rows of what the policy's first agent's critic sees besides, each flattened."""
    batch = batches(job | CENTRAL | {"rl.stop.env_steps": 128})[policy][0]
    columns = [column[:rows, 0].reshape(rows, -1) for name, column in batch.items() if "<" in name]
    return np.hstack(columns).tolist()


@pytest.mark.slow
def test_the_view_follows_agents_that_leave_early():
    # a's observation, b's, whether each is in play, and the seat
    assert views(env("privileged:Relay"), "b", 5) == [
        [10, 20, 1, 1, 1],
        [11, 21, 1, 1, 1],
        [0, 22, 0, 1, 1],
        [0, 23, 0, 1, 1],  # cut off, so its value is still asked for
        [10, 20, 1, 1, 1],
    ]


@pytest.mark.slow
def test_the_view_holds_the_latest_observation_of_an_agent_that_waits_its_turn():
    assert views(env("teams:Turns"), "a", 2) == [[0, 0, 1, 0, 0], [2, 1, 1, 1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "last"), [(None, [3, 0, 1]), ("at the end", [2, 1, 1])])
def test_the_view_is_the_state_before_the_next_reset(fault, last):
    seen = views(env("privileged:StatefulRelay", fault=fault), "b", 5)
    assert seen == [[0, 2, 1], [1, 2, 1], [2, 1, 1], last, [0, 2, 1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        SAC | {"rl.agents.count": 2, "rl.agents.policies": "shared"},
        DQN | env("pettingzoo.classic.tictactoe_v3:env") | {"rl.agents.policies": "shared"},
        luck() | LSTM | {"rl.agents.count": 2},
    ],
    ids=["copies", "a game", "hidden keys"],
)
def test_teams_learn_from_the_view_and_play_without_it(job):
    job = job | {"rl.evaluation.episodes": 1}
    run = trained(job | CENTRAL)
    for arrays in run.state.latest.values():
        assert arrays["network/critic_inputs.moments"][0].min() > 0
    assert len(final_score(run, 2).episodes) == 2


@pytest.mark.slow
def test_a_job_restarts_is_evaluated_and_is_fine_tuned_where_the_keys_are_gone(new_job):
    team = {"rl.agents.count": 2, "rl.agents.policies": "shared", "rl.stop.env_steps": 64}
    job = new_job(TINY | luck(DQN) | CENTRAL | team)
    assert "Only critics see luck, fog_mask" in job.train()
    job.train("rl.stop.env_steps=128")  # its replay buffer holds the further inputs
    assert job.summary["env_steps"] == 128
    assert "critic_only" in job.refused("rl.stop.env_steps=256", "rl.model.critic_only=luck")

    blind = "rl.env.config.shows_luck=false"
    evaluation = job.command("evaluate", job.model, blind).wait()
    assert evaluation.status == 0, evaluation.output
    output = new_job({}).train("--input", f"model={job.model}", blind, "rl.model.critic_only=[]")
    assert "Critics start anew" in output


@pytest.mark.slow
def test_a_rule_is_copied_beside_hidden_keys_and_feedback(exported):
    feedback = {"rl.model.lstm_use_prev_action": True, "rl.model.lstm_use_prev_reward": True}
    rule = {"rl.imitation.rule": "privileged:by_the_cue", "rl.algorithm.num_epochs": 1}
    act = exported(trained(luck() | LSTM | feedback | rule | {"rl.stop.env_steps": 512})).episode()
    assert [act({"cue": [cue]}, reward=1) for cue in (1, -1, -1, 1)] == [1, 0, 0, 1]
