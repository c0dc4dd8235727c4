"""The traced gradient against the general path, which is RLlib's loss under autograd."""

import numpy as np
import pytest
import torch

from rl_entry.algorithms.accelerators import translation
from rl_entry.algorithms.accelerators.traced_gradient import TracedGradient
from rl_entry.algorithms.accelerators.tracing import Untraceable, trace
from support.plans import DQN, SAC, TQC, fitted, network_of, refusal, running, trained

pytestmark = pytest.mark.slow

BASE = {
    "rl.algorithm.num_envs_per_env_runner": 3,
    "rl.schedule.train_every_env_steps": 60,
    "rl.algorithm.minibatch_size": 16,
    "rl.algorithm.num_epochs": 3,
    "rl.algorithm.lr": 0.01,
    "rl.env.max_episode_steps": 13,
    "rl.model.fcnet_hiddens": [8, 6],
}
EVERY_TERM = {
    "rl.algorithm.use_kl_loss": True,
    "rl.algorithm.kl_target": 1e-5,
    "rl.algorithm.entropy_coeff": 0.05,
    "rl.algorithm.vf_clip_param": 9,
    "rl.algorithm.clip_param": 0.02,
    "rl.algorithm.gamma": 0.8,
}
TOYS = {"rl.env.id": "toys:Spaces"}
CASES = {
    "discrete": {"rl.algorithm.grad_clip": None, "rl.algorithm.num_epochs": 1},
    "discrete, every term": EVERY_TERM,
    "multidiscrete": EVERY_TERM
    | TOYS
    | {"rl.env.config.action": "multidiscrete", "rl.model.fcnet_activation": "elu"},
    "continuous, every term": EVERY_TERM | TOYS | {"rl.env.config.action": "bounded"},
    "noise from the state, shared layers": EVERY_TERM
    | TOYS
    | {
        "rl.env.config.action": "bounded",
        "rl.model.free_log_std": False,
        "rl.model.vf_share_layers": True,
        "rl.model.fcnet_activation": "relu",
    },
    "scheduled noise": {
        "rl.env.id": "Pendulum-v1",
        "rl.env.reward_scale": 0.1,
        "rl.model.log_std_init": -0.5,
        "rl.model.log_std_final": -2,
        "rl.model.fcnet_activation": "linear",
    },
    "schedules": {"rl.algorithm.clip_param_final": 0.01, "rl.algorithm.entropy_coeff_final": 1},
    "masks": EVERY_TERM | {"rl.env.id": "toys:Gates"},
    "three agents": EVERY_TERM
    | {"rl.agents.count": 3, "rl.agents.policies": {0: "a", 1: "a", 2: "b"}},
    "agents that take turns": EVERY_TERM | {"rl.env.id": "teams:Turns"},
    "mixed actions": EVERY_TERM | TOYS | {"rl.env.config.action": "mixed"},
    "silu, no critic": {"rl.model.fcnet_activation": "silu", "rl.rllib.use_critic": False},
}
PLAIN_DQN = {"rl.algorithm.dueling": False, "rl.algorithm.double_q": False}
BOUNDED = TOYS | {"rl.env.config.action": "bounded"}
CASES = {f"PPO, {name}": BASE | keys for name, keys in CASES.items()} | {
    "DQN": DQN,
    "DQN, plain": DQN | PLAIN_DQN | {"rl.algorithm.td_error_loss_fn": "mse"},
    "DQN, masks": DQN | {"rl.env.id": "toys:Gates"},
    "DQN, plain with masks": DQN | PLAIN_DQN | {"rl.env.id": "toys:Gates"},
    "SAC": SAC,
    "SAC, one critic of two streams": SAC
    | BOUNDED
    | {"rl.algorithm.twin_q": False, "rl.algorithm.joint_critic": False},
    "TQC": TQC,
    "TQC, three critics": TQC | BOUNDED | {"rl.algorithm.n_critics": 3},
}


@pytest.mark.parametrize("keys", CASES.values(), ids=CASES)
def test_the_traced_gradient_is_autograds(keys):
    """Trains on the general path, and asks the one trace for each of its gradients too."""
    compared = []

    def watch(algorithm):
        general, traced = algorithm.gradients, None

        def gradients(minibatches):
            nonlocal traced
            traced = traced or TracedGradient(algorithm, {n: x[0] for n, x in minibatches.items()})
            for index in range(len(minibatches["obs"])):
                one = {name: x[index : index + 1] for name, x in minibatches.items()}
                with torch.random.fork_rng([]):  # both draw the same actions
                    (traced_loss,) = traced.each(one)
                actual = algorithm.optimizer.gradient.clone()
                (loss,) = general(one)
                expected = algorithm.optimizer.gradient
                np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)
                np.testing.assert_allclose(traced_loss, loss, rtol=1e-3, atol=1e-5)
                compared.append(float(expected.abs().max()))
                yield loss

        algorithm.gradients = gradients

    keys = keys | {"rl.fast_path": False, "rl.stop.env_steps": 120, "rl.evaluation.episodes": 0}
    with running(keys) as run:
        for algorithm in run.policies.algorithms.values():
            watch(algorithm)
        while not run.stop_reason:
            run.advance()
    assert len(compared) >= 8 and min(compared) > 1e-3


def test_a_job_on_the_fast_path_asks_autograd_only_to_trace(monkeypatch):
    calls, grad = [], torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda *a, **k: calls.append(1) or grad(*a, **k))
    trained()
    assert len(calls) == 2


def test_an_operation_with_no_translation_leaves_a_job_on_the_general_path(monkeypatch, capsys):
    monkeypatch.delitem(translation._OPERATIONS, "tanh")
    (found,), (expected,) = (
        trained({"rl.fast_path": wanted}).state.latest.values() for wanted in ("auto", "false")
    )
    np.testing.assert_array_equal(network_of(found), network_of(expected))
    assert "without the fast path: the operation tanh" in capsys.readouterr().out


def changes_a_part(x):
    doubled = 2 * x
    doubled[0].neg_()
    return doubled


@pytest.mark.parametrize(
    "function", [changes_a_part, lambda x: x.add_(1), lambda x: x * x.sum().item()]
)
def test_what_a_trace_would_get_wrong_is_refused(function):
    x = torch.ones(2, 2)
    with pytest.raises(Untraceable):
        trace(lambda: [function(x)])


def test_the_fast_path_is_refused_where_no_accelerator_serves():
    assert fitted()[0].to_json()["settings"]["fast_path"]["value"] is True
    keys = {"rl.model.use_lstm": True}
    assert fitted(keys)[0].settings.fast_path == "false"
    assert "rl.model.use_lstm" in refusal(keys | {"rl.fast_path": True}, step=fitted)
