import numpy as np

from rl_entry.envs.features import Moments, Normalizer


def test_moments_gathered_apart_add_up_to_the_whole():
    rows = np.random.default_rng(0).normal(1e6, 2, (500, 3))
    total = sum((Moments.of(part) for part in np.split(rows, [1, 90, 400])), Moments.empty((3,)))
    mean, gain = total.mean_and_gain()
    assert total.count == 500
    np.testing.assert_allclose(mean, rows.mean(axis=0))
    np.testing.assert_allclose(1 / gain, rows.std(axis=0), rtol=1e-5)


def test_a_runner_reports_only_what_is_new():
    normalizer = Normalizer(Moments.of(np.float32([[0], [2]] * 500)))
    assert normalizer.observe(np.float32([[3], [1000]])).tolist() == [[2], [10]]
    assert normalizer.refresh().count == 2
