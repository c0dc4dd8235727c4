import numpy as np
import pytest
from scipy import stats

from rl_entry.evaluation.intervals import mean_of, paired_lead, unpaired_lead


@pytest.mark.parametrize("count", [2, 3, 9, 10, 11, 20, 500])
def test_intervals_are_scipys(count):
    random = np.random.default_rng(count)
    first, second = random.normal(3, 2, count).tolist(), random.normal(0, 5, count).tolist()
    for ours, theirs in [
        (mean_of(first), stats.ttest_1samp(first, 0)),
        (paired_lead(first, second), stats.ttest_rel(first, second)),
    ]:
        low, high = theirs.confidence_interval()
        assert (ours.mean, ours.margin) == pytest.approx(((low + high) / 2, (high - low) / 2), 2e-3)
    welch = stats.ttest_ind(first, second, equal_var=False)
    error = (np.mean(first) - np.mean(second)) / welch.statistic
    expected = stats.t.ppf(0.975, int(welch.df)) * error  # rounded down, to the safe side
    assert unpaired_lead(first, second).margin == pytest.approx(expected, 2e-3)


def test_equals_are_told_apart_about_one_time_in_twenty():
    random = np.random.default_rng(0)
    outcomes = [paired_lead(*random.normal(size=(2, 20)).tolist()).outcome() for _ in range(1000)]
    assert 930 <= outcomes.count("unclear") <= 970


@pytest.mark.parametrize(
    ("values", "others", "outcome"),
    [
        ([1] * 5, [0] * 5, "better"),
        ([1] * 4, [0] * 4, "unclear"),
        ([1] * 9, [1] * 9, "unclear"),
        ([9, 99, 999, 49, 0], [10, 100, 1000, 50, 1], "worse"),
    ],
)
def test_a_few_episodes_or_a_tie_decide_nothing(values, others, outcome):
    assert paired_lead(values, others).outcome() == outcome
