"""The race: policies play the same episodes, round after round, until the best is clear.

It chooses among one training's policies, among seeds, and among a search's trials.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import fmean

from rl_entry.config.constraints import Constraint
from rl_entry.envs.episode import Episode
from rl_entry.evaluation.compliance import Info, Violation, is_in_doubt, may_comply
from rl_entry.evaluation.score import Result, lead_on_shared
from rl_entry.evaluation.scorer import Scorer

MOST_ROUNDS = 5


@dataclass(eq=False)
class Racer:
    """One contender of a race."""

    graphs: Mapping[str, bytes]  # by policy
    known: Sequence[float | None] = ()  # its values on the first episodes, from an earlier race
    value_of: Callable[[Episode], float | None] = attrgetter("total")
    results: list[Result] = field(default_factory=list)  # of the episodes played in this race
    constraints: Sequence[Constraint] = ()
    known_infos: Sequence[Info] = ()  # with constraints: the figures of the `known` episodes

    @property
    def infos(self) -> list[Info]:
        """The figures of its episodes, if it has constraints."""
        played = (each.info for each in self.results if isinstance(each, Episode))
        return [*self.known_infos, *played] if self.constraints else []

    @property
    def violation(self) -> Violation:
        return Violation.of(self.constraints, self.infos)

    def most_rounds(self, round_episodes: int) -> int:
        """The most rounds that it plays.

        With constraints that may be more, since a good policy lies close to a bound.
        """
        episodes = max((constraint.episodes for constraint in self.constraints), default=0)
        return max(MOST_ROUNDS, math.ceil(episodes / max(round_episodes, 1)))

    @property
    def values(self) -> list[float | None]:
        """Its value in each episode, with None for one that crashed."""
        played = (
            self.value_of(result) if isinstance(result, Episode) else None
            for result in self.results
        )
        return [*self.known, *played]

    @property
    def samples(self) -> list[float]:
        """Its values, without the episodes that crashed."""
        return [value for value in self.values if value is not None]

    @property
    def simulator_steps(self) -> int:
        """The simulator steps that it has played in this race."""
        return sum(each.simulator_steps for each in self.results if isinstance(each, Episode))


# Takes those who played the last round, and returns those who play the next.
NextRound = Callable[[Sequence[Racer]], Sequence[Racer]]


@dataclass
class Race:
    """Has racers play round after round, for as long as `next_round` returns any."""

    scorer: Scorer
    racers: Sequence[Racer]  # those of the latest round
    round_episodes: int
    next_round: NextRound
    seconds: Callable[[], float] = lambda: math.inf  # that a racer's round may take

    def run(self) -> None:
        for _ in self.turns():
            self.scorer.poll(wait=True)

    def turns(self) -> Iterator[None]:
        """Yields whenever it has given the scorer something to play. Go on once that is done."""
        rounds = max((racer.most_rounds(self.round_episodes) for racer in self.racers), default=0)
        for round_number in range(1, rounds + 1):
            for racer in self.racers:
                numbers = range(len(racer.values), round_number * self.round_episodes)
                self.scorer.begin(racer.graphs, numbers, racer.results, self.seconds())
                yield
            if not (remaining := self.next_round(self.racers)) or self.scorer.may_run_out:
                return
            self.racers = remaining


def leader(racers: Sequence[Racer]) -> Racer | None:
    """The one with the highest mean on the episodes that all have ended. The first wins a tie.

    With constraints, only those with the least violation are compared.
    """
    violations = {racer: racer.violation for racer in racers if racer.samples}
    least = min(violations.values(), default=None)
    scored = [racer for racer, violation in violations.items() if violation == least]
    by_episode = zip(*(racer.values for racer in scored), strict=False)
    shared = [values for values in by_episode if None not in values]
    if not shared:
        return max(scored, key=lambda racer: fmean(racer.samples), default=None)
    means = [fmean(values) for values in zip(*shared, strict=True)]
    return scored[means.index(max(means))]


def undecided(racers: Sequence[Racer]) -> list[Racer]:
    """The leader and those that more episodes might put ahead of it; nobody if none might."""
    if (first := leader(racers)) is None:
        return []
    close = [racer for racer in racers if racer is first or _may_overtake(racer, first)]
    return close if len(close) > 1 else []


def _may_overtake(racer: Racer, first: Racer) -> bool:
    if (lead := lead_on_shared(first.values, racer.values)) is None:
        return False
    if not racer.constraints:
        return lead.is_open
    if not may_comply(racer.constraints, racer.infos):
        return lead.is_open and racer.violation == first.violation
    is_first_sure = not (first.violation or is_in_doubt(first.constraints, first.infos))
    return lead.is_open or lead.mean < 0 or not is_first_sure


def seconds_to_spare(training_seconds: float) -> float:
    """How long a race between finished seeds or trials may take."""
    return max(10.0, training_seconds / 4)
