"""What a Box's bounds are taken to mean: no limit on an action, or a picture of floats."""

import numpy as np
import pytest

from rl_entry import load_policy
from rl_entry.policy.writing import write_model
from rl_entry.spaces.features import FeatureLayout
from support.plans import SAC, fitted, network_of, notices, refusal, trained
from support.rollouts import env


def boxes(**config):
    return env("making:Boxes", **config)


@pytest.mark.slow
@pytest.mark.parametrize(("huge", "infinite"), [(-1e12, "-inf"), (0, 0)])
def test_huge_action_bounds_train_as_infinite_ones_do(huge, infinite, tmp_path):
    run = trained(boxes(action=[huge, 1e12]) | {"seed": 0})
    unbounded = trained(boxes(action=f'["{infinite}", "inf"]') | {"seed": 0})
    weights = [network_of(each.state.latest["policy"]) for each in (run, unbounded)]
    assert np.array_equal(*weights) and "count as no limit" in notices(run.plan)
    write_model(run.state.selected(), run.task, run.plan, tmp_path)
    assert abs(load_policy(tmp_path).sample([1], seed=0)[0]) < 10


@pytest.mark.parametrize(
    "keys",
    [
        boxes(action=[0, 1e6]),
        boxes(action=[2e9, 6e9]),
        boxes(action=[0, 1e12]) | {"rl.env.unbounded_from": 1e30},
    ],
)
def test_real_bounds_are_spanned(keys):
    (leaf,) = fitted(keys)[1].spaces["policy"].action.leaves
    ends = leaf.decoded(np.float32([[-1], [1]])).ravel()
    assert ends == pytest.approx(keys["rl.env.config.action"], rel=1e-6)


def test_sac_refuses_huge_bounds_with_the_way_out():
    assert "raise rl.env.unbounded_from" in refusal(SAC | boxes(action=[0, 1e12]), step=fitted)


@pytest.mark.parametrize(
    ("config", "divisor"),
    [
        ({"shape": [3, 64, 64], "bounds": [0, 255]}, 255),
        ({"shape": [20, 30], "bounds": [0, 255]}, 255),
        ({"shape": [32, 32, 3], "bounds": [0, 1]}, 1),
        ({"shape": [42, 42], "bounds": [-1, 1]}, 1),
        ({"shape": [4, 32, 32], "bounds": [0, 255], "brightest": 0.5}, 1),
        ({"shape": [4, 32, 32], "bounds": [0, 1], "brightest": 200}, 255),
        ({"shape": [30, 20], "bounds": [0, 1]}, None),
        ({"shape": [8, 20, 30], "bounds": [0, 255]}, None),
        ({"shape": [3, 64, 64], "bounds": [-5, 5]}, None),
    ],
)
def test_floats_with_the_shape_and_bounds_of_a_picture_get_convolutions(config, divisor):
    plan, task = fitted(boxes(**config))
    layout = FeatureLayout.of(task.spaces["policy"], plan.settings)
    assert bool(layout.pictures) == bool(divisor)
    assert layout.scale == pytest.approx(1 / (divisor or 1))
