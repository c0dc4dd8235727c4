"""Periodic evaluation, beside training, and the choice of the policy to export."""

import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from rl_entry.config import smoke_test
from rl_entry.config.schema import Settings
from rl_entry.core.notices import notice
from rl_entry.envs.episode import mean_info
from rl_entry.envs.task import Task
from rl_entry.evaluation.compliance import Violation
from rl_entry.evaluation.intervals import FEWEST_EPISODES, unpaired_lead
from rl_entry.evaluation.race import NextRound, Race, Racer, leader, undecided
from rl_entry.evaluation.score import Score, lead_on_shared
from rl_entry.evaluation.scorer import Scorer
from rl_entry.platform import stopping
from rl_entry.policy.actor import DrawnGraphs
from rl_entry.policy.graph import exported_graph
from rl_entry.policy.weights import Snapshot
from rl_entry.training.evaluation_schedule import evaluation_allowance, may_choose_drawn
from rl_entry.training.state import TrainingState

_RECENT_EPISODES = 20  # of training, which tell how the latest policy does with drawn actions


def graphs_of(snapshot: Snapshot) -> dict[str, bytes]:
    """By policy: the graph that would be exported."""
    graphs = {policy: exported_graph(arrays) for policy, arrays in snapshot.policies.items()}
    return DrawnGraphs(graphs, snapshot.drawing) if snapshot.drawing else graphs


class Selection:
    """Races each of the state's candidates against its best policy so far."""

    def __init__(
        self, settings: Settings, task: Task, state: TrainingState, scorer: Scorer
    ) -> None:
        self._settings, self._task, self._state, self._scorer = settings, task, state, scorer
        self._turns: Iterator[None] | None = None  # of the race that is under way
        self._racers: list[Racer] = []  # all who have played for the current candidate
        self._has_opponent = settings.evaluation.opponent not in (None, "self")
        self.scores: dict[int, Score] = {}  # by iteration, until they are reported
        # From here on a search needs a candidate's score, whatever that costs.
        self.required_from_env_steps = math.inf

    def poll(self, *, wait: bool, is_last: bool = False) -> None:
        """Begin to evaluate the state's candidate, or go on with it."""
        if self._state.candidate is None:
            self._scorer.poll(wait=False)  # baselines may be playing in the same pool
            return
        if self._turns is None:
            self._turns = self._evaluate(self._state.candidate, is_last)
            next(self._turns, None)
        while self._state.candidate and self._scorer.poll(wait=wait):
            next(self._turns, None)
        if self._state.candidate is None:
            self._turns = None

    def _evaluate(self, candidate: Snapshot, is_last: bool) -> Iterator[None]:
        """Race the candidate against the best so far, and make the winner the best.

        It yields whenever the scorer has been given episodes, so that training goes on meanwhile.
        """
        state, settings = self._state, self._settings
        self._candidate, self._is_last, self._racers = candidate, is_last, []
        self._drop_needless_opponent()
        if not self._is_worth_evaluating():
            state.candidate = None
            return
        candidate, challenger = yield from self._with_better_actions(candidate)
        snapshots = {challenger: candidate}
        if state.best and not state.is_rules_copy(candidate):  # a rule's copy is the best already
            if state.best_return is None:  # a starting model or a rule's copy, not yet scored
                best, champion = yield from self._with_better_actions(state.best)
            else:
                best, champion = state.best, self._racer(state.best, state.best_returns)
            snapshots[champion] = best

        def next_round(racing: Sequence[Racer]) -> Sequence[Racer]:
            is_worth_it = settings.export.select == "best" and self._can_afford(len(racing))
            return undecided(racing) if is_worth_it and self._has_steps(challenger) else []

        yield from self._race(list(snapshots), next_round)
        with stopping.deferred():
            state.candidate = None
            state.evaluation_steps += self._steps_played()
            if challenger.samples and (winner := _winner(snapshots)):
                self._record(candidate, Score.of(self._task, challenger.results))
                state.best = snapshots[winner]
                state.best_return, state.best_returns = fmean(winner.samples), winner.values
                state.best_infos = winner.infos

    def _with_better_actions(
        self, snapshot: Snapshot
    ) -> Generator[None, None, tuple[Snapshot, Racer]]:
        """Play a first round, and settle whether these weights are to draw their actions."""
        settings, drawing = self._settings, replace(snapshot, drawing=self._state.drawing)
        snapshot = drawing if settings.export.actions == "drawn" else snapshot
        fixed = self._racer(snapshot)
        yield from self._race([fixed], lambda _: [])
        if not (may_choose_drawn(settings) and self._may_gain_by_drawing(fixed)):
            return snapshot, fixed
        drawn = self._racer(drawing)

        def next_round(racing: Sequence[Racer]) -> Sequence[Racer]:
            if drawn.violation or fixed.violation:
                return undecided(racing) if self._can_afford(2) and self._has_steps(drawn) else []
            lead = lead_on_shared(drawn.values, fixed.values)
            if not lead or lead.mean <= 0:
                return []
            # Among a job's many evaluations one first round may be luck, so a second confirms it.
            is_first = len(drawn.values) <= settings.evaluation.episodes
            return racing if is_first or (lead.is_open and self._can_afford(2)) else []

        yield from self._race([drawn, fixed], next_round)
        return (drawing, drawn) if _is_clearly_ahead(drawn, fixed) else (snapshot, fixed)

    def _may_gain_by_drawing(self, fixed: Racer) -> bool:
        """Whether to try drawn actions. Training draws them, so its returns usually tell."""
        settings, state, evaluation = self._settings, self._state, self._settings.evaluation
        if state.best and state.best.drawing:
            return True
        recent = [episode.total for episode in state.recent_episodes[-_RECENT_EPISODES:]]
        trained, scored = self._task.recipe, self._task.recipe.for_evaluation(evaluation)
        is_like_training = (
            (scored.config, scored.options) == (trained.config, trained.options)
            and evaluation.action_repeat in (None, settings.env.action_repeat)
            and not self._has_opponent
        )
        if not (is_like_training and recent and fixed.samples):
            return self._is_last and self._can_afford(1)
        infos = [episode.info for episode in state.recent_episodes]
        if Violation.of(fixed.constraints, infos) < fixed.violation:  # it may take a mix of actions
            return self._is_last or self._can_afford(3)
        lead = unpaired_lead(recent, fixed.samples)
        is_ahead = lead.mean > (lead.margin or 0) / 2
        return (is_ahead and self._can_afford(3)) or (self._is_last and lead.outcome() == "better")

    def _racer(self, snapshot: Snapshot, known: Sequence[float | None] = ()) -> Racer:
        constraints, infos = self._task.recipe.constraints, self._state.best_infos if known else ()
        racer = Racer(graphs_of(snapshot), known, constraints=constraints, known_infos=infos)
        self._racers.append(racer)
        return racer

    def _race(self, racers: Sequence[Racer], next_round: NextRound) -> Iterator[None]:
        settings = self._settings
        seconds = smoke_test.EVALUATION_SECONDS if settings.smoke_test else math.inf
        episodes = settings.evaluation.episodes
        return Race(self._scorer, racers, episodes, next_round, lambda: seconds).turns()

    def _is_worth_evaluating(self) -> bool:
        """Whether `evaluation.max_share` leaves room for the candidate, or it cannot be skipped."""
        state = self._state
        is_ranked = self._is_last and self._settings.search.trials > 0
        is_required = is_ranked or self._candidate.env_steps >= self.required_from_env_steps
        # An earlier policy must never be exported only because the last could not play.
        if is_required or (self._is_last and state.best):
            return True
        return self._can_afford(2 if state.best and not state.best_returns else 1)

    def _can_afford(self, rounds: int) -> bool:
        """Whether `evaluation.max_share` leaves room for that many rounds of one racer."""
        settings, state = self._settings, self._state
        if settings.evaluation.max_share is None:
            return True
        so_far, in_all = evaluation_allowance(settings, state.counters, self._candidate.env_steps)
        lengths = [episode.simulator_steps for episode in state.recent_episodes[-_RECENT_EPISODES:]]
        lengths += [
            racer.simulator_steps // len(racer.results) for racer in self._racers if racer.results
        ]
        length = max(lengths, default=self._candidate.env_steps * settings.env.action_repeat)
        round_steps = settings.evaluation.episodes * length
        spent = state.evaluation_steps + self._steps_played() + rounds * round_steps
        return spent <= so_far and (self._is_last or spent + round_steps <= in_all)

    def _has_steps(self, racer: Racer) -> bool:
        """Whether a racer may play on: it has taken fewer steps than a period of training.

        The last evaluation has no such limit.
        """
        settings = self._settings
        if settings.smoke_test and racer.constraints:  # a few episodes always leave one in doubt
            return False
        affordable = settings.schedule.evaluate_every_env_steps * settings.env.action_repeat
        return self._is_last or racer.simulator_steps < affordable

    def _steps_played(self) -> int:
        return sum(racer.simulator_steps for racer in self._racers)

    def _drop_needless_opponent(self) -> None:
        if self._has_opponent and self._state.is_team_after_all:
            self._has_opponent, self._state.best_returns = False, []
            self._scorer.drop_opponent()
            notice(
                "In training the agents' returns add up to more than in random play, so they are "
                "scored together from now on. rl.evaluation.opponent=self does so from the start."
            )

    def _record(self, candidate: Snapshot, score: Score) -> None:
        """Add a candidate's score to the row of the iteration that it is from."""
        self.scores[candidate.iteration] = score
        self._state.was_cut |= any(episode.is_cut for episode in score.episodes)
        self._state.evaluation_crashes += len(score.crashes)
        for row in reversed(self._state.history):
            if row["iteration"] == candidate.iteration:
                row["evaluation_return_mean"] = score.return_mean
                for policy, statistics in score.by_policy().items():
                    row["policies"][policy]["evaluation_return_mean"] = statistics["return_mean"]
                if info := mean_info(score.episodes):
                    row["evaluation_info"] = info
                return


def _is_clearly_ahead(racer: Racer, other: Racer) -> bool:
    if racer.violation != other.violation:
        return racer.violation < other.violation
    lead = lead_on_shared(racer.values, other.values)
    return lead is not None and lead.outcome(FEWEST_EPISODES) == "better"


def _winner(snapshots: dict[Racer, Snapshot]) -> Racer | None:
    """The leader of a race. One that draws its actions must be clearly ahead of a fixed one."""
    first = leader(list(snapshots))
    fixed = [
        racer for racer, snapshot in snapshots.items() if racer.samples and not snapshot.drawing
    ]
    if first and fixed and first not in fixed and not _is_clearly_ahead(first, fixed[0]):
        return fixed[0]
    return first
