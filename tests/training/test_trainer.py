"""Counting, stopping, evaluating and learning, with real RLlib in this process."""

import numpy as np
import pytest

from rl_entry.core.errors import JobFailure
from rl_entry.data.moments import Moments
from rl_entry.platform.machine import Machine
from rl_entry.policy.weights import NETWORK, NORMALIZER, under
from rl_entry.runs import simulator_sizing
from support.plans import DQN, SAC, TQC, collected, network_of, running, trained

pytestmark = pytest.mark.slow

GENERAL = {"rl.fast_path": False}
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


@pytest.mark.parametrize("path", [{}, GENERAL, DQN], ids=["fast", "general", "DQN"])
def test_only_the_policies_to_train_change(path):
    with running(
        SHORT | {"rl.agents.count": 2, "rl.rllib.policies_to_train": ["policy2"]} | path
    ) as run:
        before = run.policies.arrays()
        run.advance()
    for policy, arrays in run.state.latest.items():
        is_same = np.array_equal(network_of(arrays), network_of(before[policy]))
        assert is_same == (policy == "policy1")


@pytest.mark.parametrize("path", [{}, GENERAL], ids=["fast", "general"])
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


@pytest.mark.parametrize(("rollouts", "reached"), [(12, -0.5), (2, -1.5)])
def test_the_noise_falls_no_faster_than_its_fewest_rollouts_allow(rollouts, reached):
    keys = PPO | {
        "rl.stop.env_steps": 128,
        "rl.model.log_std_init": 0,
        "rl.model.log_std_final": -2,
        "rl.model.log_std_min_rollouts": rollouts,
    }
    assert trained(keys).state.latest["policy"][f"{NETWORK}pi.log_std"].tolist() == [reached]


def test_a_short_job_has_more_noise_unless_it_chose_its_own():
    short = {
        "preset": "mountaincarcontinuous-clippedppo",
        "rl.env.id": "MountainCarContinuous-v0",
        "rl.schedule.train_every_env_steps": 64,
    }

    def last_noise(chosen):
        return trained(short | chosen).state.latest["policy"][f"{NETWORK}pi.log_std"].item()

    def between(first, last, share):
        return pytest.approx(first + (last - first) * share)

    # The last rollout starts after 3 of the preset's 40, which is three quarters of the budget.
    assert last_noise({}) == between(-0.6, -3.5, 3 / 40)
    assert last_noise({"rl.model.log_std_final": -4.6}) == between(-0.6, -4.6, 3 / 4)
    assert last_noise({"rl.model.log_std_init": -2}) == between(-2, -3.5, 3 / 40)
    assert last_noise({"rl.stop.env_steps": 8 * 64}) == between(-0.85, -3.5, 7 / 40)


def test_the_filter_counts_each_observation_once():
    moments = Moments.from_arrays(
        under(NORMALIZER, trained(COUNTER | SHORT).state.latest["policy"])
    )
    assert (moments.count, moments.mean) == (64, pytest.approx(3.5))  # each one that was acted on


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
        algorithm = run.policies.algorithms["policy"]
        learn, changed_at = algorithm.learn, []

        def targets():
            return network_of({n: x for n, x in algorithm.arrays().items() if "_target" in n})

        def watched(batch, env_steps):
            before, figures = targets(), learn(batch, env_steps)
            if not np.array_equal(before, targets()):
                changed_at.append(env_steps // 8 * 8)
            return figures

        algorithm.learn = watched
        run.advance()
    assert run.settings.schedule.target_sync_env_steps == 40
    assert changed_at == [40, 80, 120, 160, 200]


def test_divergence_is_named_and_leaves_the_last_good_state():
    keys = (
        COUNTER
        | SHORT
        | {"rl.env.id": "toys:Faulty", "rl.env.config": {"fault": "huge", "after": 110}}
        | {"rl.env.normalize_rewards": False}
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
    "general PPO": GENERAL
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
        "rl.algorithm.updates_per_rollout": 4,
        "rl.algorithm.initial_alpha": 0.02,
    },
}
LEARNERS["TQC"] = TQC | LEARNERS["SAC"] | {"rl.algorithm.name": "TQC"}


@pytest.mark.parametrize("keys", LEARNERS.values(), ids=LEARNERS)
def test_a_toy_task_is_learnt(keys):
    """Acting at random, or always the same, scores 0.5 at best."""
    state = trained(keys | {"rl.env.id": "toys:Target", "rl.evaluation.episodes": 50}).state
    assert state.best_return > 0.8


@pytest.mark.parametrize("keys", [SHORT, DQN, SAC], ids=["PPO", "DQN", "SAC"])
def test_the_unit_of_the_rewards_does_not_change_what_is_learnt(keys):
    usual, *others = (
        network_of(
            trained(keys | {"rl.env.id": "toys:Target", "rl.env.config": config}).state.latest[
                "policy"
            ]
        )
        for unit in (1, 1e6, 1e-3)
        for config in [{"unit": unit, "discrete": keys is DQN}]
    )
    for other in others:
        np.testing.assert_allclose(other, usual, atol=1e-4)


@pytest.mark.parametrize("keys", [{"rl.stop.env_steps": 384}, DQN], ids=["PPO", "DQN"])
def test_more_cpus_do_not_change_what_is_learnt(keys, monkeypatch):
    monkeypatch.setattr(simulator_sizing, "SHARED_STEP_SECONDS", 0)
    monkeypatch.setattr(simulator_sizing, "SHARED_ROLLOUT_SECONDS", 0)
    keys = keys | {"rl.algorithm.num_envs_per_env_runner": 4}
    one, four = (trained(keys, machine=Machine(cpus, 2**35)) for cpus in (1, 4))
    assert (one.placement.runners, four.placement.runners) == (0, 4)
    assert one.state.counters.episodes == four.state.counters.episodes > 4
    assert one.state.recent_episodes == four.state.recent_episodes
    np.testing.assert_allclose(
        *(network_of(run.state.latest["policy"]) for run in (one, four)), atol=1e-5
    )


def test_with_several_agents_a_time_limit_is_no_terminal_state():
    keys = {"rl.env.id": "toys:Counter", "rl.agents.count": 3, "rl.env.max_episode_steps": 4}
    for length, terminations in ((5, 0), (3, 40)):
        with running(keys | {"rl.env.config.length": length}) as run:
            assert [b["terminated"].sum() for b in collected(run).values()] == [terminations] * 3
