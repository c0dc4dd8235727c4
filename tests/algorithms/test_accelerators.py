"""Each accelerator against the general path, which is RLlib's loss under autograd."""

import numpy as np
import pytest
import torch

from rl_entry.algorithms import accelerators
from rl_entry.algorithms.accelerators import tracing
from rl_entry.config import paths
from support.plans import DQN, SAC, TQC, fitted, refusal, running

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
}


TRACED = {
    "PPO": BASE | EVERY_TERM | CASES["schedules"] | {"rl.model.fcnet_activation": "silu"},
    "PPO with mixed actions": BASE | TOYS | {"rl.env.config.action": "mixed"},
    "DQN": DQN,
    "DQN with masks": DQN | {"rl.env.id": "toys:Gates"},
    "SAC": SAC,
    "TQC": TQC,
}


def assert_gradients_agree(keys, accelerate):
    """Trains on the general path, and asks the accelerator for each of its gradients too."""
    compared = []

    def watch(algorithm):
        general, faster = algorithm.gradients, accelerate(algorithm)

        def gradients(minibatches):
            for index in range(len(minibatches["obs"])):
                one = {name: x[index : index + 1] for name, x in minibatches.items()}
                with torch.random.fork_rng([]):  # both draw the same actions
                    list(faster(one))
                actual = algorithm.optimizer.gradient.clone()
                list(general(one))
                expected = algorithm.optimizer.gradient
                np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)
                compared.append(float(expected.abs().max()))
                yield torch.zeros(())

        algorithm.gradients = gradients

    keys = keys | {"rl.fast_path": False, "rl.stop.env_steps": 120, "rl.evaluation.episodes": 0}
    with running(keys) as run:
        for algorithm in run.policies.algorithms.values():
            watch(algorithm)
        while not run.stop_reason:
            run.advance()
    assert len(compared) >= 8 and min(compared) > 1e-3


@pytest.mark.parametrize("keys", CASES.values(), ids=CASES)
def test_the_hand_derived_gradient(keys):
    from rl_entry.algorithms.accelerators.numpy_ppo.gradient import accelerate

    assert "numpy_ppo" in accelerators.choose_accelerator(*fitted(BASE | keys)).module
    assert_gradients_agree(BASE | keys, accelerate)


@pytest.mark.parametrize("keys", TRACED.values(), ids=TRACED)
def test_the_traced_gradient(keys, monkeypatch):
    monkeypatch.setattr(tracing, "UPDATES_BEFORE_TRACING", 0)
    assert "tracing" in accelerators.choose_accelerator(*fitted(keys)).module
    assert_gradients_agree(keys, tracing.accelerate)


def test_a_setting_that_the_hand_derived_gradient_does_not_list_keeps_a_job_off_it(monkeypatch):
    assert accelerators._NUMPY_PPO.keys() <= {
        *paths.fields("PPO"),
        *(f"rllib.{name}" for name in type(fitted()[0].settings.passthrough).model_fields),
    }
    monkeypatch.delitem(accelerators._NUMPY_PPO, "algorithm.entropy_coeff")
    assert "numpy_ppo" in accelerators.choose_accelerator(*fitted()).module
    chosen = accelerators.choose_accelerator(*fitted({"rl.algorithm.entropy_coeff": 0.1}))
    assert "tracing" in chosen.module


def test_the_fast_path_is_refused_where_no_accelerator_serves():
    assert fitted()[0].to_json()["settings"]["fast_path"]["value"] is True
    keys = {"rl.model.use_lstm": True}
    assert fitted(keys)[0].settings.fast_path == "false"
    assert "rl.model.use_lstm" in refusal(keys | {"rl.fast_path": True}, step=fitted)
