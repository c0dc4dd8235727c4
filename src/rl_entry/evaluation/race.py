"""The race: policies play the same episodes, round after round, until the best is clear.

It chooses among one training's policies, among seeds, and among a search's trials.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from rl_entry.envs.episode import Episode
from rl_entry.evaluation.intervals import paired_lead
from rl_entry.evaluation.scorer import Scorer

MOST_ROUNDS = 5


def _returns_of(episodes: Sequence[Episode]) -> list[float]:
    return [episode.total for episode in episodes]


@dataclass(eq=False)
class Racer:
    """One contender of a race."""

    graphs: Mapping[str, bytes]  # by policy
    known: Sequence[float] = ()  # its values on the first episodes, from an earlier race
    value_of: Callable[[Sequence[Episode]], list[float]] = _returns_of
    episodes: list[Episode] = field(default_factory=list)  # that it has played in this race

    @property
    def values(self) -> list[float]:
        """By episode."""
        return [*self.known, *self.value_of(self.episodes)]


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
                numbers = range(
                    len(racer.known) + len(racer.episodes), round_number * self.round_episodes
                )
                self.scorer.begin(racer.graphs, numbers, racer.episodes, self.seconds())
                yield
            if not (remaining := self.next_round(self.racers)):
                return
            self.racers = remaining


def leader(racers: Sequence[Racer]) -> Racer | None:
    """The one with the highest mean on the episodes that all have played. The first wins a tie."""
    scored = [racer for racer in racers if racer.values]
    shared = min((len(racer.values) for racer in scored), default=0)
    return max(scored, key=lambda racer: fmean(racer.values[:shared]), default=None)


def undecided(racers: Sequence[Racer]) -> list[Racer]:
    """The leader and those that more episodes might put ahead of it; nobody if none might."""
    if (first := leader(racers)) is None:
        return []
    close = [
        racer
        for racer in racers
        if racer is first or (racer.values and paired_lead(first.values, racer.values).is_open)
    ]
    return close if len(close) > 1 else []


def seconds_to_spare(training_seconds: float) -> float:
    """How long a race between finished seeds or trials may take."""
    return max(10.0, training_seconds / 4)
