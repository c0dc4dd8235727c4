"""What a constraint does to learning."""

import numpy as np
import pytest

from rl_entry.algorithms.penalty import LARGEST_MULTIPLIER, LEAST_GAIN, Multiplier, Penalty
from rl_entry.config.constraints import Constraint
from rl_entry.core.errors import JobFailure
from rl_entry.data.moments import RewardScaler
from rl_entry.envs.episode import Episode
from rl_entry.training.checkpoints import write_checkpoint
from rl_entry.training.state_files import read_state, state_files
from support.plans import DQN, SAC, TQC, collected, network_of, running, trained
from support.rollouts import env

WEAR = {"rl.env.info_metrics.wear": "sum", "rl.evaluation.episodes": 0}
AT_MOST = Constraint("wear", "at_most", 2.0)


def throttle(limit, **config):
    return env("limits:Throttle", **config) | WEAR | {"rl.constraints.wear.at_most": limit}


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [env("limits:Gauge"), env("limits:gauges"), env("limits:Gauge") | {"rl.agents.count": 2}],
)
def test_each_step_is_credited_with_what_it_did_to_the_figure(keys):
    names = ("last", "max", "mean", "min", "sum")
    keys = keys | {f"rl.env.info_metrics.{name}": name for name in names}
    keys |= {f"rl.constraints.{name}.at_least": 2 for name in names}
    with running(keys) as run:
        batch = next(iter(collected(run).values()))
    assert batch["slack"][:4, 0].T.tolist() == [  # of the readings 3, 1, 5 and 2
        [1, -2, 4, -3],
        [1, 0, 2, 0],
        [1, -1, 3, 0],
        [1, -2, 0, 0],
        [3, 1, 5, 2],
    ]
    assert batch["slack"][5:9, 0].tolist() == batch["slack"][:4, 0].tolist()  # the next episode
    assert not batch["slack"][~batch["is_step"]].any()
    assert set(batch["reward"][batch["is_step"]]) == {1}


@pytest.mark.slow
def test_an_agent_that_finishes_early_still_shares_the_teams_figure():
    keys = {"rl.env.info_metrics.cost": "sum", "rl.constraints.cost.at_most": 1}
    with running(env("limits:Relay") | keys) as run:
        batches = collected(run)
    assert batches["early"]["slack"][0, 0].tolist() == [-3]
    assert batches["late"]["slack"][:3, 0, 0].tolist() == [-1, -1, -1]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_the_multiplier_settles_where_the_figure_is_just_inside_the_bound(unit):
    constraint, multiplier = Constraint("wear", "at_most", 2 * unit), Multiplier()
    random, mean, values = np.random.default_rng(0), 6.0, []
    for progress in np.linspace(0, 1, 200):
        mean += (6 / (1 + multiplier.value) - mean) / 5  # a policy learns its answer by degrees
        multiplier.update(constraint, (unit * random.normal(mean, 0.5, 30)).tolist(), progress)
        values.append(mean)
    assert 1.7 < np.mean(values[100:]) < 1.9


def test_damping_calms_a_policy_that_responds_late_and_sharply():
    def late_figures(is_damped):
        constraint, multiplier = Constraint("heat", "at_most", 0.3), Multiplier()
        random, values, means = np.random.default_rng(0), [0.2] * 6, []
        for progress in np.linspace(0, 1, 300):
            means.append(1 / (1 + values[-6] ** 4))
            figures = random.normal(means[-1], 0.1, 4).tolist()
            multiplier.update(constraint, figures, progress, is_damped=is_damped)
            values.append(multiplier.value)
        return means[150:]

    undamped, damped = late_figures(is_damped=False), late_figures(is_damped=True)
    assert np.ptp(undamped) > 0.8
    assert np.std(damped) < np.std(undamped) / 3
    assert 0.2 < np.mean(damped) < 0.3


def test_a_damped_multiplier_still_takes_over_for_a_bound_that_is_never_met():
    multiplier = Multiplier(gain=LEAST_GAIN)
    for progress in np.linspace(0, 0.6, 60):
        multiplier.update(AT_MOST, [3.0], progress, is_damped=True)
    assert multiplier.value == LARGEST_MULTIPLIER


@pytest.mark.slow
@pytest.mark.parametrize(("base", "gain"), [({}, 1), (SAC, 0.5)], ids=["PPO", "SAC"])
def test_only_learning_from_replay_is_damped(base, gain):
    with running(base | throttle(1)) as run:
        penalty = run.policies.algorithms["policy"].penalty
    for figure in (2.0, 0.0):
        penalty.adapt([Episode({}, 1, {"wear": figure})] * 50, 0.01)
    assert penalty._multipliers[0].gain == gain


@pytest.mark.parametrize(("figure", "value"), [(3.0, LARGEST_MULTIPLIER), (1.0, 0)])
def test_a_bound_that_is_never_met_takes_over_and_one_that_never_binds_drops_out(figure, value):
    multiplier = Multiplier()
    for progress in np.linspace(0, 0.3, 30):
        multiplier.update(AT_MOST, [figure], progress)
    assert multiplier.value == value


def test_training_ends_with_the_cause_if_the_figure_never_shows():
    penalty = Penalty([AT_MOST], RewardScaler(1, None, None), 0.99)
    with pytest.raises(JobFailure, match=r"no step gave info\['wear'\]"):
        penalty.adapt([Episode({}, 1)] * 100, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("base", [{}, DQN, SAC, TQC], ids=["PPO", "DQN", "SAC", "TQC"])
def test_units_change_nothing_and_the_bound_does(base):
    gears = {"gears": 3} if base is DQN else {}

    def weights(limit, **config):
        return network_of(trained(base | throttle(limit, **gears, **config)).state.latest["policy"])

    usual = weights(1)
    assert np.allclose(weights(2**20, unit=2**20, pay=2**-20), usual, atol=1e-5)
    assert not np.allclose(weights(9), usual, atol=1e-5)


@pytest.mark.slow
def test_a_restart_keeps_the_multiplier_and_stored_steps_take_the_present_one(tmp_path):
    keys = SAC | throttle(1)
    first = trained(keys)
    before = first.policies.algorithms["policy"].penalty.multipliers
    assert before == first.state.history[-1]["multipliers"] != {"wear.at_most": Multiplier().value}
    write_checkpoint(tmp_path / "saved", state_files(first.state))
    with running(keys, read_state(tmp_path / "saved")) as run:
        algorithm = run.policies.algorithms["policy"]
        assert algorithm.penalty.multipliers == before

        def rewards_after(figure):
            for progress in range(2, 50):
                algorithm.penalty.adapt([Episode({}, 1, {"wear": figure})] * 50, progress + figure)
            return algorithm._minibatches(1)["rewards"]

        assert (rewards_after(0.0) >= 0).all()  # the speed alone
        assert rewards_after(100.0).mean() < 0  # the wear, of the very same steps


@pytest.mark.slow
def test_a_return_that_is_earned_outside_the_bound_does_not_stop_training():
    keys = {"rl.stop.return_mean": 1}
    assert trained(throttle(9) | keys).stop_reason == "return_mean"
    assert trained(throttle(0.1) | keys).stop_reason == "env_steps"


@pytest.mark.slow
def test_actions_are_drawn_where_only_a_mix_of_them_is_inside_the_bounds():
    keys = throttle(7, gears=2) | {"rl.constraints.wear.at_least": 3, "rl.evaluation.episodes": 10}
    assert trained(keys).state.selected().drawing  # fixed actions wear by 0 or by 10


@pytest.mark.slow
@pytest.mark.parametrize("base", [{}, SAC], ids=["PPO", "SAC"])
def test_a_job_that_starts_from_a_rule_outside_the_bound_is_steered_too(base):
    keys = {"rl.imitation.rule": "limits:flat_out", "rl.schedule.iteration_env_steps": 32}
    run = trained(base | throttle(1) | keys)
    assert run.state.history[-1]["multipliers"]["wear.at_most"] > 1


@pytest.mark.slow
def test_the_multiplier_does_not_wind_up_before_learning_starts():
    keys = {"rl.algorithm.num_steps_sampled_before_learning_starts": 88}
    run = trained(SAC | throttle(0.1) | keys | {"rl.schedule.iteration_env_steps": 16})
    *_, before, after = (row["multipliers"]["wear.at_most"] for row in run.state.history)
    assert before < 1 < after
