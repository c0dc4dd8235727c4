"""Find the rows of a log that a model has seen, so that its score leaves them out.

Equal rows need not be the same decision. Leaving out every row that equals a seen one would keep
only the rare ones, and bias the score. So a row counts as seen only by one of three signs, none of
which chance explains:

1. It lies in a run of decisions that the earlier log held in the same order.
2. Rows hardly ever recur by chance, and the earlier log held this one.
3. The log holds the whole earlier one, in any order. As many copies of each row are then seen.

The first sign is looked for everywhere, and the others among the rows that it leaves. If none
places them, and yet the logs are more alike than separate ones can be, the log is refused.
"""

import math
from collections.abc import Sequence

import numpy as np

from rl_entry.core.errors import BadInput
from rl_entry.logs.log import Log
from rl_entry.logs.row_filter import Recurrence, RowFilter, RowHashes, with_rewards
from rl_entry.logs.split import groups_of
from rl_entry.spaces.actions import Array
from rl_entry.spaces.layout import Spaces
from rl_entry.spaces.log_record import LogRecord

# The fewest adjacent runs that must match. Between one-step rows, a customer list in its usual
# order makes short matches likely. An episode may be short, and soon goes its own way.
_ADJACENT_RUNS_OF_ROWS, _ADJACENT_RUNS_OF_CUSTOMERS, _ADJACENT_RUNS_OF_EPISODES = 32, 64, 3
_MOST_CHANCE_MATCHES = 0.02  # the share of new rows that may pass for seen, for the second sign
_SIGNIFICANCE = 1e-4
_ALIKE = 0.85  # of a chi-square's mean. Customers who come back with their habits lower it a little
_MOST_DECISIONS, _MOST_REWARDS = 100_000, 8  # whose luck is compared
_STANDARD_ERRORS = 4


def seen_episodes(log: Log, earlier: Sequence[LogRecord]) -> Array:
    """For each episode, or row that stands alone: whether it or its group holds a seen row.

    Raises BadInput if the log holds such rows, and they cannot be told from the others.
    """
    is_seen = np.zeros(len(log), bool)
    for record in earlier:
        hashes = RowHashes.of(log, Spaces.from_json(record.spaces) if record.spaces else log.spaces)
        is_seen |= _Overlap(log, hashes, RowFilter.from_bytes(record.row_filter)).seen_rows()
    return is_seen if log.edges is None else is_seen[log.edges[:-1]]


class _Overlap:
    """Sets a log beside one earlier log. A *value* is what equal rows have in common."""

    def __init__(self, log: Log, hashes: RowHashes, earlier: RowFilter) -> None:
        self._log, self._hashes, self._earlier = log, hashes, earlier
        episodes = np.arange(log.episodes)
        # By row: its group, or else its episode. Those are seen as a whole or not at all.
        self._units = groups_of(log, episodes).repeat(log.lengths_of(episodes))
        self._unit_rows = np.bincount(self._units)
        self._rows_stand_alone = len(self._unit_rows) == len(log)
        self._values, self._value_of = np.unique(hashes.rows, return_inverse=True)
        self._earlier_copies = earlier.copies_of(self._values)  # by value
        self._had_equal = self._earlier_copies[self._value_of] > 0  # by row
        self._had_observation_once = earlier.held_once(hashes.observations)
        self._were_most_once = earlier.observations.once > earlier.length / 2

    def seen_rows(self) -> Array:
        are_customers_back = self._has_new_decisions_on_old_observations()
        in_runs = self._whole_units(self._in_runs(are_customers_back), chance=0.0)
        rest = ~in_runs
        if not rest.any() or (in_runs & self._had_equal).sum() >= self._earlier.length:
            return in_runs
        if not are_customers_back and (by_value := self._by_distinct_values(rest)) is not None:
            return np.asarray(in_runs | by_value)
        return np.asarray(in_runs | self._by_counts(rest, are_customers_back))

    def _chance_of_a_single(self, recurrence: Recurrence) -> float:
        """That a new row has a value which the earlier log held once (Good 1953)."""
        return 2 * recurrence.twice / self._earlier.length

    def _are_distinct(self, recurrence: Recurrence) -> bool:
        """Whether the values that the earlier log held once are many, and seldom turn up again."""
        is_rare = self._chance_of_a_single(recurrence) <= _MOST_CHANCE_MATCHES
        return is_rare and recurrence.once > max(10 * recurrence.twice, 8)

    def _changed_outcomes(self) -> float:
        """How many more rows than by chance have a seen observation, but a new action or reward."""
        earlier = self._earlier
        chance = self._chance_of_a_single(earlier.observations) + earlier.bloom.error_rate
        changed = (self._had_observation_once & ~self._had_equal).sum()
        return float(changed - _most_by_chance(chance * len(self._log)))

    def _has_new_decisions_on_old_observations(self) -> bool:
        """Whether the same customers, say, were decided on again. Equal rows are then no sign."""
        unchanged = (self._had_observation_once & self._had_equal).sum()
        can_tell = self._were_most_once or self._are_distinct(self._earlier.observations)
        return bool(can_tell and self._changed_outcomes() > unchanged / 3 > 0)

    def _in_runs(self, are_customers_back: bool) -> Array:
        """The first sign, by row."""
        length, rows = self._earlier.run_length, len(self._log)
        needed = max(_ADJACENT_RUNS_OF_EPISODES, length // 2)
        if self._log.is_one_step:
            needed = _ADJACENT_RUNS_OF_CUSTOMERS if are_customers_back else _ADJACENT_RUNS_OF_ROWS
        if not length:
            return np.zeros(rows, bool)
        matches = self._earlier.starts_a_run(self._hashes.decisions)
        edges = np.flatnonzero(np.diff(matches, prepend=False, append=False))
        starts, ends = edges[::2], edges[1::2]
        is_long = ends - starts >= needed
        opened = np.bincount(starts[is_long], minlength=rows + 1)
        closed = np.bincount(ends[is_long] + length - 1, minlength=rows + 1)
        return np.asarray((opened - closed).cumsum()[:rows] > 0)

    def _by_distinct_values(self, rest: Array) -> Array | None:
        """The second sign, for the `rest` of the rows. None if it does not apply to this log."""
        earlier, error_rate = self._earlier, self._earlier.bloom.error_rate
        by_observation = self._are_distinct(earlier.observations)
        recurrence = earlier.observations if by_observation else earlier.rows
        if by_observation:
            is_single = self._had_observation_once & self._had_equal
            chance = self._chance_of_a_single(recurrence)
            chance += error_rate**2 * earlier.most_copies.bit_length()
        elif self._are_distinct(recurrence):
            is_single = self._earlier_copies[self._value_of] == 1
            chance = self._chance_of_a_single(recurrence) + error_rate
        else:
            return None
        found = int((is_single & rest).sum())
        if found <= _most_by_chance(chance * rest.sum()):
            return np.zeros_like(rest)
        if not self._rows_stand_alone:
            return self._whole_units(is_single & rest, chance)
        # Of the rows that recur, as large a share has been seen as of those that do not.
        share = min(found / max(recurrence.once - (is_single & ~rest).sum(), 1), 1.0)
        copies = share * self._copies_left(rest)
        copies = np.floor(copies + np.random.default_rng(0).random(len(copies)))
        if by_observation and self._changed_outcomes() > 0:
            is_single = self._had_observation_once  # or only rows with revised rewards would stay
        may_recur = rest & ~is_single & (recurrence.once < earlier.length)
        return np.asarray(is_single | self._first_copies(may_recur, copies))

    def _by_counts(self, rest: Array, are_customers_back: bool) -> Array:
        """The third sign, for the `rest` of the rows. Refuses an overlap that it cannot place."""
        old, new = self._copies_left(rest), self._copies_among(rest)
        old_rows = self._earlier.length - (self._earlier_copies - old).sum()
        shared = np.minimum(old, new).sum()
        if shared >= old_rows:
            is_overlap = self._share_too_many_singles(old, new) or self._are_counts_alike(old, new)
            if is_overlap and self._rows_stand_alone:
                return self._first_copies(rest, old)
        else:
            # Singles would mislead in a list with each customer once, after several such lists.
            observations = np.unique(self._hashes.observations[rest], return_counts=True)[1]
            is_list = (observations == 1).sum() > 0.8 * new.sum() and not self._were_most_once
            singles_tell = (shared == new.sum() or not is_list) and not are_customers_back
            is_overlap = singles_tell and self._share_too_many_singles(old, new)
            is_overlap = is_overlap or self._are_rewards_alike(rest)
        if is_overlap:
            raise BadInput(
                "the log holds rows that the model has seen, which would flatter its score. They "
                "are in another order and look like its other rows, so they cannot be left out. "
                "Keep the earlier table's order, or give only new rows"
            )
        return np.zeros_like(rest)

    def _share_too_many_singles(self, old: Array, new: Array) -> bool:
        """Whether more values occur once in each log than two separate logs would have.

        For Poisson counts, however much the logs differ, those are expected to number at most
        2 sqrt(a b), where a values occur twice in the old and never in the new, and b vice versa.
        """
        earlier, together = self._earlier, self._rows_together
        in_both = ((self._earlier_copies == 1) & (old == 1) & (new == 1)).sum()
        only_old = max(earlier.rows.twice - (self._earlier_copies == 2).sum(), 0)
        only_new = ((self._earlier_copies == 0) & (new == 2)).sum()
        bound = 2 * math.sqrt((only_old + together) * (only_new + together))
        # Where each customer has a fixed number of rows, it may be twice as many.
        expected = 2 * bound + earlier.bloom.error_rate * (new == 1).sum()
        return bool(in_both > together * _most_by_chance(expected / together))

    def _are_counts_alike(self, old: Array, new: Array) -> bool:
        """Whether the values are about as frequent in both logs, beyond what chance allows."""
        return self._are_too_alike(old[None], new[None])

    def _are_rewards_alike(self, rest: Array) -> bool:
        """Whether equal decisions had the same luck in both logs, beyond what chance allows."""
        rewards, frequencies = np.unique(self._log.reward[rest], return_counts=True)
        rewards = rewards[frequencies.argsort()[-_MOST_REWARDS:]]
        decisions = np.unique(self._hashes.decisions[rest])[:_MOST_DECISIONS]
        # Each of those decisions with each of those rewards, whether or not this log has it.
        rows = with_rewards(decisions.repeat(len(rewards)), np.tile(rewards, len(decisions)))
        places = self._values.searchsorted(rows).clip(max=len(self._values) - 1)
        is_here, shape = self._values[places] == rows, (len(decisions), len(rewards))
        old = np.where(is_here, self._copies_left(rest)[places], self._earlier.copies_of(rows))
        new = np.where(is_here, self._copies_among(rest)[places], 0)
        return self._are_too_alike(old.reshape(shape), new.reshape(shape))

    def _are_too_alike(self, old: Array, new: Array) -> bool:
        """Whether Pearson's chi-square is too small for two separate logs, over pairs of counts.

        Each row of the two arrays is one such pair. A world that has changed only raises it.
        """
        is_in_both = old.any(axis=1) & new.any(axis=1)
        new, both = new[is_in_both], (old + new)[is_in_both]
        totals, freedoms = both.sum(axis=1), (both > 0).sum(axis=1) - 1
        if not freedoms.any():
            return False
        shares = new.sum(axis=1) / totals
        squares = (np.square(new - shares[:, None] * both) / both.clip(1)).sum(axis=1)
        chi_square = (squares / shares / (1 - shares)).sum()
        ratio = chi_square / (freedoms * totals / (totals - 1)).sum()  # to its mean by chance
        evidence = freedoms[totals > 2].sum() / self._rows_together
        tail = (ratio * math.exp(1 - ratio)) ** (evidence / 2)  # Chernoff's bound
        return bool(ratio < _ALIKE and tail < _SIGNIFICANCE)

    @property
    def _rows_together(self) -> float:
        """How many rows come and go together, and so count as one piece of evidence."""
        return len(self._log) / self._log.episodes

    def _copies_among(self, rows: Array) -> Array:
        """By value: how many of the flagged rows have it."""
        return np.bincount(self._value_of[rows], minlength=len(self._earlier_copies))

    def _copies_left(self, rest: Array) -> Array:
        """By value: its copies in the earlier log, less those that are already known to be seen."""
        return np.asarray((self._earlier_copies - self._copies_among(~rest)).clip(0))

    def _first_copies(self, among: Array, copies: Array) -> Array:
        """Flag that many rows of each value, from the top of the table."""
        rows = np.flatnonzero(among)
        rows = rows[self._value_of[rows].argsort(kind="stable")]
        values = self._value_of[rows]
        is_first = np.zeros_like(among)
        is_first[rows] = np.arange(len(rows)) - values.searchsorted(values) < copies[values]
        return is_first

    def _whole_units(self, is_match: Array, chance: float) -> Array:
        """All rows of each group or episode that has more matches than that chance explains."""
        matches = np.bincount(self._units, is_match, len(self._unit_rows))
        is_seen = (matches > _most_by_chance(chance * self._unit_rows)) | (
            matches == self._unit_rows
        )
        return np.asarray(is_seen[self._units])


def _most_by_chance(expected: float | Array) -> Array:
    """A count that a Poisson variable with this mean seldom exceeds. It is 0 for a tiny mean."""
    return np.asarray((expected + _STANDARD_ERRORS * np.sqrt(expected) + 1) * (expected > 0.01))
