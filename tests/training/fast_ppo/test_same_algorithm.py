"""The fast path against stock RLlib, on one and the same batch."""

import copy

import numpy as np
import pytest
import torch
from rl_entry.training.fast_ppo.rollouts import Rollout
from rl_entry.training.station import Order

from rl_entry.policy.weights import NETWORK, OPTIMIZER
from support.plans import running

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
    "three agents": EVERY_TERM
    | {"rl.agents.count": 3, "rl.agents.policies": {0: "a", 1: "a", 2: "b"}},
    "agents that take turns": EVERY_TERM | {"rl.env.id": "teams:Turns"},
}


def collect(run):
    algorithm = run.algorithm
    weights = {
        policy: {
            name: x.numpy(force=True) for name, x in algorithm.learner.parameters_of(module).items()
        }
        for policy, module in algorithm.modules.items()
    }
    order = Order(weights, algorithm.moments, algorithm.cadence.steps_per_env, None, (0,))
    return algorithm.env_runner.collect(order).experience


@pytest.fixture(params=CASES.values(), ids=CASES)
def pair(request):
    """Both paths with the same state, an iteration in, and a batch that RLlib sampled."""
    keys = BASE | request.param
    with (
        running(keys | {"rl.fast_path": False}) as stock,
        running(keys | {"rl.fast_path": True}) as fast,
    ):
        stock.advance()
        fast.algorithm.load_arrays(stock.state.latest)
        yield stock.algorithm, fast.algorithm, collect(stock)


def test_advantages_loss_and_gradients(pair):
    stock, fast, episodes = pair
    rollouts = fast.learner.rollouts([episodes])
    learner = stock.learner
    batch = learner._learner_connector(
        rl_module=learner.module,
        batch={},
        episodes=copy.deepcopy(episodes),
        shared_data={},
        metrics=learner.metrics,
    )
    batches = {module: fast.learner.updates[module].batch(rollouts[module]) for module in rollouts}
    # Away from the sampling policy, so that the ratio is clipped and the KL term is not zero.
    noise = np.random.default_rng(0)
    moved = {
        policy: {
            name: x + noise.normal(0, 0.05, x.shape).astype(np.float32)
            for name, x in arrays.items()
            if name.startswith(NETWORK)
        }
        for policy, arrays in stock.arrays().items()
    }
    stock.load_arrays(moved)
    fast.load_arrays(moved)
    losses = learner.compute_losses(fwd_out=learner.module.forward_train(batch), batch=batch)
    learner.compute_gradients(losses)

    settings = fast.settings.algorithm
    for module, ours in batches.items():
        np.testing.assert_allclose(ours.advantages, batch[module]["advantages"], atol=1e-4)
        np.testing.assert_allclose(ours.value_targets, batch[module]["value_targets"], atol=1e-4)
        update, kl_coeff = (
            fast.learner.updates[module],
            learner.coefficients(module)["kl_coeff"].item(),
        )
        terms = update.gradient(ours, kl_coeff)
        loss = terms["policy_loss"] + settings.vf_loss_coeff * terms["vf_loss"]
        loss += kl_coeff * terms["kl"] - settings.entropy_coeff * terms["entropy"]
        assert loss == pytest.approx(losses[module].item(), rel=1e-4, abs=1e-5)
        for name, parameter in learner.parameters_of(module).items():
            np.testing.assert_allclose(
                update.network.gradients[name], parameter.grad, rtol=1e-3, atol=1e-5, err_msg=name
            )


def test_weights_optimiser_and_kl_coefficient_after_a_whole_update(pair):
    stock, fast, episodes = pair
    before = stock.arrays()
    for algorithm in (stock, fast):
        np.random.seed(0)
        algorithm.learner.set_learning_rate(0.003)
        algorithm.learner.learn([copy.deepcopy(episodes)])
    for policy, expected in stock.arrays().items():
        actual = fast.arrays()[policy]
        assert actual.keys() == expected.keys()
        assert not np.allclose(
            *(x[f"{NETWORK}pi.net.mlp.0.weight"] for x in (expected, before[policy]))
        )
        for name in (n for n in expected if n.startswith((NETWORK, OPTIMIZER, "kl_coeff"))):
            np.testing.assert_allclose(
                actual[name], expected[name], rtol=1e-3, atol=2e-5, err_msg=name
            )


COUNTER = {
    "rl.env.id": "toys:Counter",
    "rl.env.normalize_observations": False,
    "rl.algorithm.num_envs_per_env_runner": 1,
    "rl.schedule.train_every_env_steps": 4,
    "rl.algorithm.minibatch_size": 4,
    "rl.env.reward_scale": 2,
}


@pytest.mark.parametrize(
    ("keys", "ending"),
    [({"rl.env.config.length": 3}, "terminated"), ({"rl.env.max_episode_steps": 3}, "truncated")],
)
def test_both_samplers_lay_out_endings_resets_and_fragments_alike(keys, ending):
    with running(COUNTER | keys | {"rl.fast_path": True}) as run:
        ours = [collect(run), collect(run)]
    with running(COUNTER | keys | {"rl.fast_path": False}) as run:
        theirs = [Rollout.joined([Rollout.of_chunk(c) for c in collect(run)]) for _ in ours]
    for fast, stock in zip(ours, theirs, strict=True):
        for column in ("observations", "rewards", "terminated", "truncated", "is_step"):
            np.testing.assert_array_equal(getattr(fast, column), getattr(stock, column), column)
    # The true last observation is kept, the reset is no step, and the next rollout carries on.
    assert ours[0].observations.ravel().tolist() == [0, 1, 2, 3, 0, 1]
    assert ours[0].rewards.tolist() == [2, 2, 2, 0, 2, 0]
    assert getattr(ours[0], ending)[2] and ours[0].truncated[4] and not ours[0].terminated[4]
    assert ours[1].observations.ravel().tolist() == [1, 2, 3, 0, 1, 2]


@pytest.mark.parametrize("action", ["bounded", "multidiscrete"])
def test_the_sampler_draws_from_rllibs_distribution(action):
    keys = TOYS | {"rl.env.config.action": action, "rl.schedule.train_every_env_steps": 4000}
    with running(keys | {"rl.model.log_std_init": -1, "rl.model.fcnet_hiddens": [4]}) as run:
        module = run.algorithm.learner.module["default_policy"]
        module.pi.net.mlp[0].bias.data += torch.linspace(-1, 2, len(module.pi.net.mlp[0].bias))
        rollout = collect(run)
        logits = module.forward_inference(
            {"obs": torch.tensor(rollout.observations[rollout.is_step])}
        )
    drawn = (
        module.get_exploration_action_dist_cls()
        .from_logits(logits["action_dist_inputs"])
        .sample()
        .numpy()
    )
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(
            statistic(rollout.actions[rollout.is_step], axis=0), statistic(drawn, axis=0), atol=0.06
        )
