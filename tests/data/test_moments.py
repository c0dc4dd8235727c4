import numpy as np
import pytest

from rl_entry.data.batch import Batch
from rl_entry.data.moments import Moments, RewardScaler


def test_moments_gathered_apart_add_up_to_those_of_all_rows():
    rows = np.random.default_rng(0).normal(1e6, 2, (500, 3))
    total = sum((Moments.of(part) for part in np.split(rows, [1, 90, 400])), Moments.empty(3))
    mean, gain = total.mean_and_gain()
    assert total.count == 500
    np.testing.assert_allclose(mean, rows.mean(axis=0))
    np.testing.assert_allclose(1 / gain, rows.std(axis=0), rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_rewards_are_divided_by_the_spread_of_the_discounted_return(unit):
    def rollout(rewards, is_first):
        columns = {"reward": np.float32(rewards) * unit, "is_first": np.array(is_first, bool)}
        return Batch(
            {n: x[:, None] for n, x in columns.items()}, is_step=np.c_[[True, True, False]]
        )

    scaler = RewardScaler(1.0, None, gamma=0.5)
    scaler.observe(rollout([4, 2, 0], [1, 0, 0]))
    scaler.observe(rollout([6, 1, 0], [0, 1, 0]))  # its episode goes on, and then another starts
    assert scaler(np.float32([unit])) == pytest.approx(1 / np.std([4, 4, 8, 1]))
