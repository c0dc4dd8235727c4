"""Real RLlib, in this process."""

import numpy as np
import pytest
from rl_entry.training.building import ALGORITHMS, NOT_COPIED

from rl_entry.config import paths
from rl_entry.core.errors import JobFailure
from rl_entry.policy.weights import NETWORK, moments_from_arrays
from rl_entry.rllib.passthrough import APPLIED
from support.plans import DQN, SAC, running, trained

pytestmark = pytest.mark.slow

STOCK = {"rl.fast_path": False}
COUNTER = {
    "rl.env.id": "toys:Counter",
    "rl.env.config.length": 8,
    "rl.algorithm.num_envs_per_env_runner": 1,
}
SHORT = {
    "rl.stop.env_steps": 64,
    "rl.schedule.train_every_env_steps": 32,
    "rl.algorithm.minibatch_size": 16,
}
PPO = SHORT | {
    "rl.env.id": "Pendulum-v1",
    "rl.algorithm.use_kl_loss": True,
    "rl.algorithm.lr": 0.01,
    "rl.algorithm.num_epochs": 4,
}
# Huber's gradient is the same for all errors above 1, which would hide a changed target.
SMALL_ERRORS = {
    "rl.env.reward_scale": 0.1,
    "rl.algorithm.lr": 0.02,
    "rl.schedule.target_sync_env_steps": 48,
}
# Double Q-learning differs only where the two networks prefer different actions.
CLOSE_ACTIONS = {"rl.env.id": "Acrobot-v1", "rl.algorithm.updates_per_stage": 3}
BASES = {"PPO": PPO, "DQN": DQN | SMALL_ERRORS | CLOSE_ACTIONS, "SAC": SAC}


def weights(keys):
    arrays = trained({"rl.evaluation.episodes": 0} | keys).state.latest
    return np.concatenate(
        [x.ravel() for own in arrays.values() for n, x in own.items() if n.startswith(NETWORK)]
    )


@pytest.mark.parametrize("algorithm", BASES)
def test_the_schema_has_only_names_that_rllib_has(algorithm):
    config = ALGORITHMS[algorithm].get_default_config()
    ours = {p.split(".")[1] for p in paths.fields(algorithm) if p.startswith("algorithm.")}
    assert {name for name in ours - set(NOT_COPIED) if not hasattr(config, name)} == set()
    assert algorithm != "PPO" or all(hasattr(config, name) for name in APPLIED)


SHARED = {
    "seed": 2,
    "algorithm.gamma": 0.5,
    "algorithm.lr": 0.05,
    "algorithm.minibatch_size": 8,
    "algorithm.grad_clip": 1e-7,
    "algorithm.num_envs_per_env_runner": 2,
    "model.fcnet_hiddens": [5],
    "model.fcnet_activation": "elu",
    "env.reward_scale": 0.01,
    "env.observation_offset": 1,
    "env.observation_scale": 3,
}
OFF_POLICY = {
    "algorithm.replay_buffer_config.capacity": 40,
    "algorithm.num_steps_sampled_before_learning_starts": 64,
    "algorithm.updates_per_stage": 2,
    "algorithm.n_step": 2,
    "env.normalize_observations": True,
}
OWN = {
    "PPO": {
        "algorithm.lr_decay": "none",
        "algorithm.lambda_": 0.1,
        "algorithm.num_epochs": 2,
        "algorithm.clip_param": 0.001,
        "algorithm.entropy_coeff": 1,
        "algorithm.vf_loss_coeff": 0,
        "algorithm.vf_clip_param": 0.01,
        "algorithm.use_kl_loss": False,
        "algorithm.kl_coeff": 50,
        "algorithm.kl_target": 99,
        "model.vf_share_layers": True,
        "model.free_log_std": False,
        "model.log_std_init": -1,
        "model.log_std_final": -1,
        "env.normalize_observations": False,
        "rllib.clip_rewards": 0.1,
    },
    "DQN": OFF_POLICY
    | {
        "algorithm.dueling": False,
        "algorithm.td_error_loss_fn": "mse",
        "algorithm.epsilon_initial": 0,
        "algorithm.epsilon_final": 1,
        "algorithm.epsilon_fraction": 1,
        "algorithm.double_q": False,
        "algorithm.tau": 0.1,
    },
    "SAC": {
        "algorithm.twin_q": False,
        "algorithm.initial_alpha": 9,
        "algorithm.target_entropy": 9,
        "algorithm.tau": 1,
    },
}


@pytest.mark.parametrize("algorithm", BASES)
def test_the_same_seed_repeats_and_each_setting_changes_the_weights(algorithm):
    base = BASES[algorithm]
    usual = weights(base)
    assert np.array_equal(usual, weights(base))
    changes = SHARED | OWN[algorithm]
    assert [
        p
        for p, value in changes.items()
        if np.array_equal(usual, weights(base | {f"rl.{p}": value}))
    ] == []


def test_each_setting_that_passes_through_to_rllib_changes_the_weights():
    usual = weights(PPO | STOCK)
    changes = {
        "batch_mode": "complete_episodes",
        "explore": False,
        "grad_clip_by": "value",
        "shuffle_batch_per_epoch": False,
        "use_critic": False,
    }
    assert [
        n
        for n, x in changes.items()
        if np.array_equal(usual, weights(PPO | STOCK | {f"rl.rllib.{n}": x}))
    ] == []


@pytest.mark.parametrize("path", [{}, STOCK, DQN], ids=["fast", "stock", "DQN"])
def test_only_the_policies_to_train_change(path):
    with running(
        SHORT | {"rl.agents.count": 2, "rl.rllib.policies_to_train": ["policy2"]} | path
    ) as run:
        before = run.algorithm.arrays()
        run.advance()
    for policy, arrays in run.state.latest.items():
        is_same = all(
            np.array_equal(x, before[policy][n]) for n, x in arrays.items() if n.startswith(NETWORK)
        )
        assert is_same == (policy == "policy1")


@pytest.mark.parametrize("path", [{}, STOCK], ids=["fast", "stock"])
def test_returns_are_the_environments_own_and_steps_are_counted_both_ways(path):
    keys = COUNTER | SHORT | path | {"rl.env.action_repeat": 3, "rl.env.reward_scale": 0.1}
    row = trained(keys | {"rl.stop.env_steps": 96}).state.history[-1]
    assert (row["return_mean"], row["evaluation_return_mean"]) == (8, 8)
    assert (row["env_steps"], row["episodes"], row["simulator_steps"]) == (96, 32, 256)


def test_schedules_are_shares_of_the_budget():
    keys = PPO | {
        "rl.stop.env_steps": 128,
        "rl.model.log_std_init": 0,
        "rl.model.log_std_final": -2,
    }
    state = trained(keys).state
    assert [row["lr"] for row in state.history] == pytest.approx([0.01, 0.0075, 0.005, 0.0025])
    assert state.latest["policy"][f"{NETWORK}pi.log_std"].tolist() == [-1.5]


def test_the_filter_counts_each_observation_once():
    moments = moments_from_arrays(trained(COUNTER | SHORT).state.latest["policy"])
    assert moments.count == 64 + 8 + 1  # every step, and every reset
    assert moments.mean == pytest.approx(8 * 36 / 73)


def test_there_is_no_return_until_an_episode_ends():
    history = trained(COUNTER | SHORT | {"rl.env.config.length": 40}).state.history
    assert [row["return_mean"] for row in history] == [None, 40]


@pytest.mark.parametrize(
    ("bound", "value", "iterations"),
    [
        ("iterations", 3, 3),
        ("episodes", 5, 2),
        ("env_steps", 65, 3),
        ("seconds", 1e-6, 1),
        ("return_mean", 8, 1),
    ],
)
def test_the_first_stop_rule_that_is_met_ends_training(bound, value, iterations):
    run = trained(COUNTER | SHORT | {"rl.stop.env_steps": 9999, f"rl.stop.{bound}": value})
    assert (run.stop_reason, run.state.counters.iterations) == (bound, iterations)


def test_evaluation_has_its_period_and_picks_the_best():
    keys = SHORT | {
        "rl.stop.env_steps": 224,
        "evaluation_freq_env_steps": 64,
        "rl.algorithm.lr": 0.1,
    }
    state = trained(keys).state
    scores = {
        r["iteration"]: r["evaluation_return_mean"]
        for r in state.history
        if "evaluation_return_mean" in r
    }
    assert list(scores) == [2, 4, 6, 7]
    assert scores[state.selected().iteration] == max(scores.values())
    assert trained(keys | {"rl.export.select": "last"}).state.selected().iteration == 7


@pytest.mark.parametrize("environments", [1, 4])
def test_the_target_network_changes_at_the_linked_period_and_no_other(environments):
    keys = DQN | {"rl.stop.env_steps": 200, "rl.algorithm.num_envs_per_env_runner": environments}
    with running(keys | {"rl.env.max_episode_steps": 7}) as run:
        algorithm, learn, changed_at = run.algorithm, run.algorithm.learn, []

        def targets():
            arrays = algorithm.learner.arrays("default_policy")
            return np.concatenate(
                [x.ravel() for n, x in arrays.items() if n.startswith(f"{NETWORK}_target")]
            )

        def watched(experience):
            before = targets()
            learn(experience)
            if not np.array_equal(before, targets()):
                changed_at.append(algorithm.current.counters.env_steps // 8 * 8)

        algorithm.learn = watched
        run.advance()
    assert run.settings.schedule.target_sync_env_steps == 40
    assert changed_at == [40, 80, 120, 160, 200]


def test_divergence_is_named_and_leaves_the_last_good_state():
    keys = (
        COUNTER
        | SHORT
        | {"rl.env.id": "toys:Faulty", "rl.env.config": {"fault": "huge", "after": 110}}
    )
    keys.pop("rl.env.config.length")
    with (
        running(keys | {"rl.stop.env_steps": 999}) as run,
        pytest.raises(JobFailure, match="diverged in iteration 4"),
    ):
        for _ in range(4):
            run.advance()
    assert run.state.counters.iterations == 3
    assert all(np.isfinite(x).all() for x in run.state.latest["policy"].values())


LEARNERS = {
    "fast PPO": {"rl.stop.env_steps": 4096, "rl.algorithm.lr": 0.01},
    "stock PPO": STOCK
    | {
        "rl.stop.env_steps": 1024,
        "rl.algorithm.lr": 0.01,
        "rl.algorithm.num_epochs": 4,
        "rl.env.config.discrete": True,
    },
    "DQN": DQN
    | {"rl.stop.env_steps": 400, "rl.algorithm.lr": 0.01, "rl.env.config.discrete": True},
    "SAC": SAC
    | {
        "rl.stop.env_steps": 480,
        "rl.algorithm.lr": 0.01,
        "rl.algorithm.updates_per_stage": 4,
        "rl.algorithm.initial_alpha": 0.02,
    },
}


@pytest.mark.parametrize("keys", LEARNERS.values(), ids=LEARNERS)
def test_a_toy_task_is_learnt(keys):
    """Acting at random, or always the same, scores 0.5 at best."""
    state = trained(keys | {"rl.env.id": "toys:Target", "rl.evaluation.episodes": 50}).state
    assert state.best_return > 0.8
