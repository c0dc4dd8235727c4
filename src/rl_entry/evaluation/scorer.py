"""The Scorer: it finds what a policy is worth, in processes of its own, beside training."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from rl_entry.core.errors import EnvironmentCrash, JobFailure, TooSlow
from rl_entry.core.notices import notice
from rl_entry.envs.episode import Episode
from rl_entry.envs.faults import naming
from rl_entry.evaluation.contenders import Contender, is_rule
from rl_entry.evaluation.episodes import LONGEST_EPISODE, SHORTEST_CUT, EvaluationSetup
from rl_entry.evaluation.order import Examination, Order
from rl_entry.evaluation.pool import Copy, Pool
from rl_entry.evaluation.score import Crash, Result
from rl_entry.platform import stopping
from rl_entry.platform.worker import PENDING, Progress

ATTEMPTS = 2  # at an episode that crashes, each on a new copy
HOPELESS_CRASHES = 5  # if this many episodes in a row are lost, the environment is broken


class Scorer(ABC):
    """Scores contenders on numbered episodes. A number means the same episode for all of them."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def may_run_out(self) -> bool:
        """Whether it walks through a table, which further episodes might go past."""
        return False

    @abstractmethod
    def begin(
        self, contender: Contender, numbers: range, into: list[Result], seconds: float = math.inf
    ) -> None:
        """Start on these episodes, for at most that long.

        They are appended in order as they end, so neither an interrupt nor the limit loses them.
        """

    @abstractmethod
    def poll(self, *, wait: bool) -> bool:
        """Take in the episodes that have ended, and return whether those were all."""

    @abstractmethod
    def close(self) -> None:
        """End its work and its processes. It starts new ones if it is used again."""

    def drop_opponent(self) -> None:  # noqa: B027
        """From now on, let the contender play every agent."""


def cut_for(lengths: Iterable[int]) -> int:
    """Where to cut episodes that have no end, so that they outlast all of these that had one."""
    return min(max(SHORTEST_CUT, 2 * max(lengths, default=0)), LONGEST_EPISODE)


@dataclass
class _Assignment:
    """One contender's episodes, from `begin` until they have all been played."""

    contender: Contender
    missing: range  # those that have not been appended yet
    into: list[Result]
    deadline: float
    # The shares that no copy has been given. None until the episodes have been shared out.
    waiting: list[range] | None = None
    early: dict[int, Result] = field(default_factory=dict)  # they ended before an earlier one
    crashes: Counter[int] = field(default_factory=Counter)
    lost_in_a_row: int = 0
    has_hung: bool = False


class EpisodeScorer(Scorer):
    """Plays the episodes on the job's environment, shared out over the copies of a pool.

    The results do not depend on how many copies there are.
    """

    def __init__(
        self, setup: EvaluationSetup, pool: Pool | None = None, *, is_background: bool = False
    ) -> None:
        self.setup, self.is_background = setup, is_background
        self.longest_ended = 0  # the simulator steps of its longest episode that was not cut
        self._pool = pool or Pool(1, setup.worker_index)
        self._assignment: _Assignment | None = None
        self._last_contender: Contender | None = None
        self._failure: JobFailure | None = None
        self._told_of: set[int] = set()  # the episodes that were lost
        recipe = setup.task.recipe
        self._environment = repr((recipe.id, recipe.config, recipe.wrappers, recipe.options))

    def begin(
        self, contender: Contender, numbers: range, into: list[Result], seconds: float = math.inf
    ) -> None:
        if not numbers:
            return
        pool, last = self._pool, self._last_contender
        # A rule may have changed its copies, and a table has moved on.
        are_as_new = self._known_order is Order.FREE and not (is_rule(contender) or is_rule(last))
        is_same = contender is last
        pool.retire(
            copy
            for copy in pool.copies_of(self)
            if not (are_as_new or (is_same and copy.next_number <= numbers.start))
        )
        deadline = time.monotonic() + seconds
        self._assignment = _Assignment(contender, numbers, into, deadline)
        self._last_contender, self._failure = contender, None
        if self not in pool.scorers:
            pool.scorers.append(self)
        pool.advance()

    def poll(self, *, wait: bool) -> bool:
        self._pool.advance()
        while wait and self._assignment:
            self._pool.advance(wait=True)
        if failure := self._failure:
            self._failure = None
            raise failure
        return self._assignment is None

    def close(self) -> None:
        self._assignment = None
        self._pool.scorers = [scorer for scorer in self._pool.scorers if scorer is not self]
        self._pool.retire(self._pool.copies_of(self))

    def drop_opponent(self) -> None:
        self.close()
        self.setup = replace(self.setup, opponent=None)

    def take_in(self) -> None:
        if (assignment := self._assignment) is None:
            return
        try:
            try:
                for copy in self._pool.copies_of(self):
                    self._read(copy, assignment)
            finally:  # what ended before a failure still counts
                self._append_in_order(assignment)
        except JobFailure as failure:
            self._failure = failure
        if self._failure or (assignment.missing and time.monotonic() > assignment.deadline):
            self.close()
        elif not assignment.missing:
            self._assignment = None

    def hand_out(self) -> None:
        assignment, pool = self._assignment, self._pool
        if assignment is None:
            return
        if (order := self._known_order) is None and self._must_know_order:
            self._have_examined()
            return
        if assignment.waiting is None:
            # Copies take turns, so that the episodes which have ended are the first ones.
            room = pool.background_size if self.is_background else pool.size
            count = 1 if order in (None, Order.BY_STEPS) else min(room, len(assignment.missing))
            assignment.waiting = [assignment.missing[first::count] for first in range(count)]
        while waiting := assignment.waiting:
            numbers = waiting[0]
            usable = (
                copy
                for copy in pool.copies_of(self)
                if copy.is_idle and (order is Order.FREE or copy.next_number <= numbers[0])
            )
            copy = next(usable, None) or pool.new_copy(self, self.setup, len(waiting))
            if copy is None:
                return
            copy.owed, copy.next_number = waiting.pop(0), numbers[-1] + 1
            copy.worker.send(
                *("play_each", assignment.contender, numbers, order or Order.BY_RESETS),
                limit=self.setup.timeout_s,
                doing="an evaluation episode (rl.algorithm.sample_timeout_s)",
                answers=len(numbers),
            )

    @property
    def may_run_out(self) -> bool:
        is_in_turn = self._known_order not in (None, Order.FREE)
        return is_in_turn and self._environment not in self._pool.seeded

    @property
    def _known_order(self) -> Order | None:
        known = self._pool.orders.get(self._environment)
        return known if isinstance(known, Order) else None

    @property
    def _must_know_order(self) -> bool:
        """Whether the environment's order must be found before any episode is played.

        It need not be where one new copy plays the final episodes in turn, which is right for any
        environment.
        """
        is_shared = self._pool.size > 1 and not stopping.requested()
        return is_shared or self.setup.purpose == "selection"

    def _have_examined(self) -> None:
        """Have a new copy find out the environment's order, unless one is at it."""
        pool = self._pool
        if any(copy.examines == self._environment for copy in pool.copies):
            return
        if copy := pool.new_copy(self, self.setup):
            first, copy.examines = pool.orders.get(self._environment), self._environment
            copy.worker.send(
                *("examine", first.steps if isinstance(first, Examination) else None),
                limit=self.setup.timeout_s,
                doing="an evaluation episode (rl.algorithm.sample_timeout_s)",
            )

    def _read(self, copy: Copy, assignment: _Assignment) -> None:
        """Take in all that one copy has sent. Raises a fault that is more than a lost episode."""
        try:
            with naming(self.setup.task.recipe.id):
                while not copy.is_idle and (answer := copy.worker.poll(0)) is not PENDING:
                    if isinstance(answer, Examination):
                        self._note_order(copy, answer)
                    elif not isinstance(answer, Progress):
                        assignment.early[copy.owed[0]], copy.owed = answer, copy.owed[1:]
        except (EnvironmentCrash, TooSlow) as fault:
            self._pool.retire([copy])
            # A hang costs a whole time limit, so there is no second try, and no second hang.
            is_hang = isinstance(fault, TooSlow)
            is_hopeless = is_hang and (assignment.has_hung or not self.longest_ended)
            if is_hopeless or not self.setup.survives_crashes:
                raise
            assignment.has_hung = assignment.has_hung or is_hang
            if copy.examines:
                self._pool.orders[self._environment] = Order.BY_RESETS
                return
            number = copy.owed[0]
            assignment.crashes[number] += 1
            if is_hang or assignment.crashes[number] == ATTEMPTS:
                assignment.early[number], copy.owed = Crash(str(fault)), copy.owed[1:]
            else:
                notice(f"{fault}. The evaluation episode is played again, on a new copy.")
            if copy.owed:
                assignment.waiting = [copy.owed, *(assignment.waiting or ())]

    def _note_order(self, copy: Copy, examination: Examination) -> None:
        orders, copy.examines = self._pool.orders, None
        first = orders.get(self._environment)
        if examination.repeats_itself:
            self._pool.seeded.add(self._environment)
        if isinstance(first, Examination):
            orders[self._environment] = first.compared_with(examination)
        else:
            orders[self._environment] = examination.order or examination
        if self._known_order is not Order.FREE:
            self._pool.retire([copy])

    def _append_in_order(self, assignment: _Assignment) -> None:
        """Hand over the results that have come, as far as no earlier episode is missing."""
        while assignment.missing and (result := assignment.early.pop(assignment.missing[0], None)):
            if isinstance(result, Episode) and result.is_cut and self.setup.cut_at is None:
                self._cut_from_now_on(assignment)
                return
            if isinstance(result, Crash):
                self._note_loss(assignment, result)
            else:
                assignment.lost_in_a_row = 0
                if not result.is_cut:
                    self.longest_ended = max(self.longest_ended, result.simulator_steps)
            assignment.into.append(result)
            assignment.missing = assignment.missing[1:]

    def _cut_from_now_on(self, assignment: _Assignment) -> None:
        """Play the rest anew, with a cut that none of the episodes so far would have reached."""
        self.setup = replace(self.setup, cut_at=cut_for([self.longest_ended]))
        self._pool.retire(self._pool.copies_of(self))
        assignment.waiting, assignment.early = None, {}

    def _note_loss(self, assignment: _Assignment, crash: Crash) -> None:
        assignment.lost_in_a_row += 1
        if assignment.lost_in_a_row == HOPELESS_CRASHES:
            raise JobFailure(f"{crash.cause}. That is in {HOPELESS_CRASHES} episodes in a row")
        if (number := assignment.missing[0]) not in self._told_of:
            self._told_of.add(number)
            notice(f"{crash.cause}. That evaluation episode is left out.")
