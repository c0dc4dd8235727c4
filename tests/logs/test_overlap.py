"""Which rows of a table a model has seen: all of those, and no others that merely look alike."""

import numpy as np
import pytest

from rl_entry.config.schema import Data
from rl_entry.core.errors import BadInput
from rl_entry.logs import bloom
from rl_entry.logs.opening import OpenLog
from rl_entry.logs.reading import read_log
from support.logs import offers, walks, written

# Rows hardly ever recur, recur a few times each, or are of only 18 kinds.
DISTINCT, RECURRING, FEW_KINDS = ["segment", "spend"], ["segment", "age"], ["segment"]
KINDS = [DISTINCT, RECURRING, FEW_KINDS]
WALKS = {"action": "move", "reward": "earned", "episode": "walk", "order": "day"}


def table(rows=4000, seed=0, **options):
    spend = np.random.default_rng([seed, 1]).random(rows)
    return offers(rows, seed=seed, **options) | {"spend": spend, "is_old": np.full(rows, seed == 0)}


def joined(*tables):
    return {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}


def taken(columns, rows):
    return {name: np.asarray(column)[rows] for name, column in columns.items()}


def shuffled(columns):
    return taken(columns, np.random.default_rng(0).permutation(len(columns["chance"])))


@pytest.fixture
def after(tmp_path):
    """Open a log for a model that has learned from an older one."""

    def after(old, new, observation, **named):
        data = Data(**{"observation": observation, "action": "offer", "reward": "sold"} | named)
        written(file := tmp_path / "log.csv", old)
        first = OpenLog(read_log(file, data), is_split=True, read_as="")
        written(file, new)
        second = OpenLog(read_log(file, data, like=first.log.spaces), is_split=True, read_as="")
        return second.after([first.record])

    return after


@pytest.mark.parametrize("observation", KINDS)
@pytest.mark.parametrize("rows", [500, 4000, 20_000])
def test_no_row_of_a_fresh_log_is_seen_whatever_its_logger(after, observation, rows):
    for seed, chances in enumerate([(1 / 3,) * 3, (0.9, 0.05, 0.05)], start=1):
        assert not after(table(), table(rows, seed, chances=chances), observation).is_seen.any()


@pytest.mark.parametrize("observation", KINDS)
def test_a_small_overlap_is_found_row_for_row_and_only_trains(after, observation):
    new = joined(table(2000, seed=1), taken(table(), slice(1000, 1060)), table(2000, seed=2))
    opened = after(table(), new, observation)
    assert opened.is_seen[new["is_old"]].all() and opened.is_seen.sum() <= 62
    split = opened.split
    assert not new["is_old"][np.append(split.selection, split.reporting)].any()
    assert sorted(np.concatenate(list(vars(split).values()))) == list(range(4060))


def test_one_distinct_row_is_found_anywhere(after):
    new = shuffled(joined(table(seed=1), taken(table(), [7])))
    assert (after(table(), new, DISTINCT).is_seen == new["is_old"]).all()


@pytest.mark.parametrize("observation", KINDS)
@pytest.mark.parametrize("new_rows", [0, 500])
def test_a_reordered_export_leaves_just_its_new_rows(after, observation, new_rows):
    added = table(new_rows, seed=1)
    new = shuffled(joined(table(), added))
    left = taken(new, ~after(table(), new, observation).is_seen)

    def rows(columns):
        return sorted(zip(*(columns[x] for x in (*observation, "offer", "sold")), strict=True))

    assert rows(left) == rows(added)


@pytest.mark.parametrize("new_rows", [0, 2000])
def test_a_reordered_part_of_recurring_rows_is_refused(after, new_rows):
    new = shuffled(joined(taken(table(), slice(2000)), table(new_rows, seed=1)))
    with pytest.raises(BadInput, match="cannot be left out"):
        after(table(), new, RECURRING).is_seen.any()


def test_a_reordered_part_of_rows_that_recur_now_and_then_is_refused(after):
    old, added = (each | {"spend": each["spend"].round(4)} for each in (table(), table(seed=1)))
    assert not after(old, added, DISTINCT).is_seen.any()
    with pytest.raises(BadInput, match="cannot be left out"):
        after(old, shuffled(joined(taken(old, slice(1000)), added)), DISTINCT).is_seen.any()


def test_rows_that_recur_among_distinct_ones_are_left_out_in_proportion(after):
    old, added = table(), table(seed=1)
    for columns in (old, added):
        columns["spend"][::2] = 0  # a customer who is not known
    new = shuffled(joined(taken(old, slice(1000)), added))
    left = taken(new, ~after(old, new, DISTINCT).is_seen)
    assert not left["is_old"][left["spend"] > 0].any()
    assert (left["spend"] == 0).sum() == pytest.approx(2000, abs=60)


def test_new_decisions_on_the_same_customers_are_not_seen(after):
    old, month = table(), table(seed=1)
    month |= {name: old[name] for name in DISTINCT}
    assert not after(old, month, DISTINCT).is_seen.any()
    new = joined(taken(old, slice(3000, None)), month)
    assert after(old, new, DISTINCT).is_seen[:1000].all()
    assert after(old, new, DISTINCT).is_seen.sum() < 1005


def test_a_row_whose_reward_was_revised_is_seen(after):
    revised = table()
    revised["sold"][::20] = 1
    new = shuffled(joined(revised, table(seed=1)))
    assert (after(table(), new, DISTINCT).is_seen == new["is_old"]).all()


def test_a_group_with_a_seen_row_is_left_out(after):
    old = table() | {"customer": np.arange(4000) // 4}
    added = table(seed=1) | {"customer": np.arange(4000) // 4 + 990}
    new = shuffled(joined(taken(old, slice(3000, None)), added))
    assert (after(old, new, DISTINCT, group="customer").is_seen == (new["customer"] < 1000)).all()


def test_an_episode_that_has_gone_on_since_is_left_out(after):
    new = taken(walks(), slice(None))
    old = taken(new, (new["walk"] < 100) & (new["day"] < 2))
    is_seen = after(old, new, ["place", "day"], **WALKS).is_seen
    assert np.flatnonzero(is_seen).tolist() == list(range(100))


def test_episodes_of_recurring_rows_are_known_by_their_course(after):
    def played(seed):
        random = np.random.default_rng(seed)
        moves = random.integers(3, size=(200, 60))
        columns = {"walk": np.arange(200).repeat(60) + 200 * seed, "day": np.tile(range(60), 200)}
        places = (moves.cumsum(axis=1) - moves).ravel() % 5
        return columns | {"place": places, "move": moves.ravel(), "earned": places // 4}

    assert not after(played(0), played(1), ["place"], **WALKS).is_seen.any()
    new = joined(played(1), taken(played(0), played(0)["walk"] % 50 == 3))
    is_seen = after(played(0), new, ["place"], **WALKS).is_seen
    assert np.flatnonzero(is_seen).tolist() == [200, 201, 202, 203]


def test_a_full_filter_keeps_its_size_and_misses_no_row(after, monkeypatch):
    monkeypatch.setattr(bloom, "_MOST_WORDS", 1600)  # as full as with ten million rows
    new = shuffled(joined(taken(table(), slice(200)), table(seed=1)))
    opened = after(table(), new, DISTINCT)
    assert len(opened.earlier[0].row_filter) < 13_000
    assert opened.is_seen[new["is_old"]].all() and opened.is_seen.sum() < 210
    assert not after(table(), table(seed=1), DISTINCT).is_seen.any()
