from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from rl_entry.evaluation.intervals import lead_over_seeds, mean_of, paired_lead, unpaired_lead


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


COMPARISONS = 1000
# 5% of them, and what the count of so many draws may exceed that by: 2.5 standard deviations.
MOST_MISSES = 0.05 * COMPARISONS + 2.5 * (0.05 * 0.95 * COMPARISONS) ** 0.5
LUCK = {
    "normal": lambda random, shape: random.normal(size=shape),
    "wins": lambda random, shape: 1.0 * (random.random(shape) < 0.4),
    "skewed": lambda random, shape: random.exponential(size=shape),
    "disasters": lambda random, shape: (
        random.normal(size=shape) - 30 * (random.random(shape) < 0.05)
    ),
}


def assert_honest(leads, truth, fewest):
    """The intervals cover the truth, and with that taken away, the players are not told apart."""
    assert len(leads) == COMPARISONS
    intervals = [lead.interval for lead in leads if lead.interval]
    assert len(intervals) > 0.99 * COMPARISONS
    assert sum(not low <= truth <= high for low, high in intervals) <= MOST_MISSES
    outcomes = [replace(lead, mean=lead.mean - truth).outcome(fewest) for lead in leads]
    assert COMPARISONS - outcomes.count("unclear") <= MOST_MISSES


@pytest.mark.parametrize("luck", LUCK)
@pytest.mark.parametrize("lead", [paired_lead, unpaired_lead])
def test_intervals_over_episodes_cover_and_equals_are_seldom_told_apart(lead, luck):
    random = np.random.default_rng(0)
    returns = LUCK[luck](random, (COMPARISONS, 2, 20))
    if lead is paired_lead:
        returns += random.normal(0, 10, (COMPARISONS, 1, 20))
    assert_honest([lead(*pair.tolist()) for pair in returns + np.array([[3], [0]])], 3, 5)


@pytest.mark.parametrize(("seeds", "others"), [(2, 1), (5, 1), (3, 3)])
@pytest.mark.parametrize(("seed_luck", "episode_luck"), [(3, 0.1), (0.05, 3), (1, 3)])
def test_intervals_over_seeds_allow_for_the_luck_of_seeds_and_of_episodes(
    seeds, others, seed_luck, episode_luck
):
    random = np.random.default_rng(0)

    def side(count, level):
        shared = random.normal(level, episode_luck, 10)  # what these episodes do to such a player
        by_seed = random.normal(0, seed_luck * (count > 1), (count, 1))
        return (shared + by_seed + random.normal(0, 0.1, (count, 10))).tolist()

    leads = [lead_over_seeds(side(seeds, 3), side(others, 0)) for _ in range(COMPARISONS)]
    assert_honest(leads, 3, 2)


def test_the_best_of_many_equals_is_seldom_called_better_than_any():
    returns = np.random.default_rng(0).normal(size=(COMPARISONS, 6, 10))
    told_apart = 0
    for players in returns.tolist():
        best = max(players, key=sum)
        leads = (paired_lead(best, other).among(len(players)) for other in players)
        told_apart += any(lead.outcome() == "better" for lead in leads)
    assert told_apart <= MOST_MISSES


def test_values_that_are_all_the_same_give_no_interval():
    assert mean_of([500.0] * 20).interval is None
    assert paired_lead([0.1 + 0.2] * 20, [0.3] * 20).outcome() == "unclear"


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
