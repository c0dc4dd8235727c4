"""The race: policies play the same episodes, round after round, until the best is clear.

It chooses among one training's policies, among seeds, and among a search's trials.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import fmean

from rl_entry.envs.episode import Episode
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

    @property
    def values(self) -> list[float | None]:
        """By episode. One that crashed has none."""
        played = (self.value_of(x) if isinstance(x, Episode) else None for x in self.results)
        return [*self.known, *played]

    @property
    def samples(self) -> list[float]:
        """The values that there are."""
        return [value for value in self.values if value is not None]

    @property
    def simulator_steps(self) -> int:
        """That it has played in this race."""
        return sum(each.simulator_steps for each in self.results if isinstance(each, Episode))


# Takes those who played the last round, and returns those who play the next.
NextRound = Callable[[Sequence[Racer]], Sequence[Racer]]


@dataclass
class Race:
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
        for round_number in range(1, MOST_ROUNDS + 1):
            for racer in self.racers:
                numbers = range(len(racer.values), round_number * self.round_episodes)
                self.scorer.begin(racer.graphs, numbers, racer.results, self.seconds())
                yield
            if not (remaining := self.next_round(self.racers)) or self.scorer.may_run_out:
                return
            self.racers = remaining


def leader(racers: Sequence[Racer]) -> Racer | None:
    """The one with the highest mean on the episodes that all have ended. The first wins a tie."""
    scored = [racer for racer in racers if racer.samples]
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
    close = [
        racer
        for racer in racers
        if racer is first or ((lead := lead_on_shared(first.values, racer.values)) and lead.is_open)
    ]
    return close if len(close) > 1 else []


def seconds_to_spare(training_seconds: float) -> float:
    """How long a race between finished seeds or trials may take."""
    return max(10.0, training_seconds / 4)
