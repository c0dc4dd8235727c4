"""Score an exported model, and its baselines on the same episodes.

It is done here after training, in an evaluation job, and for `evaluate` and `compare`.
"""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from rl_entry.config import smoke_test
from rl_entry.config.decoding import jsonable
from rl_entry.config.schema import Settings
from rl_entry.core.errors import JobFailure, one_line
from rl_entry.core.secrets import hide
from rl_entry.envs.episode import Episode
from rl_entry.evaluation.animation import Scene
from rl_entry.evaluation.compliance import finding_of, outcome_under_constraints
from rl_entry.evaluation.contenders import RANDOM, Contender
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.pool import Pool
from rl_entry.evaluation.score import Result, Score, lead_on_shared
from rl_entry.evaluation.scorer import EpisodeScorer, cut_for
from rl_entry.platform import stopping

STOPPED_JOB_SECONDS = 3.0  # for the model of a job that has been asked to stop


@dataclass
class FinalScore:
    """How an exported model and its baselines did on the final episodes."""

    graphs: Mapping[str, bytes]  # of the model, by policy
    setup: EvaluationSetup
    model: Score
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)  # as in summary.json
    baseline_scores: dict[str, Score] = field(default_factory=dict)
    seconds: float = 0.0  # that it all took
    was_interrupted: bool = False

    @property
    def notices(self) -> list[str]:
        incomplete = [
            f"The baseline {name} played {baseline['episodes']} of {len(self.model.episodes)} "
            f"episodes: {baseline['error']}."
            for name, baseline in self.baselines.items()
            if baseline["error"]
        ]
        cuts = (score.cut_notice for score in (self.model, *self.baseline_scores.values()))
        notices = next(filter(None, cuts), None), self.model.crash_notice, *incomplete
        return list(filter(None, notices))

    @property
    def scene(self) -> Scene | None:
        """The first episode, for filming."""
        return Scene.first_of(self.model, self.graphs, self.setup)

    def to_json(self) -> dict[str, Any]:
        """Its part of summary.json."""
        options = jsonable(hide(self.setup.task.recipe.options))
        return {
            "evaluation": self.model.overall() | ({"options": options} if options else {}),
            "policies": self.model.by_policy(),
            "baselines": self.baselines,
            **self.model.compliance(),
        }


class Finalist:
    """The model, a seed's policy or a baseline, with the final episodes that it has played."""

    def __init__(
        self, contender: Contender, setup: EvaluationSetup, pool: Pool, *, is_baseline: bool = False
    ) -> None:
        self.contender, self._pool, self._is_baseline = contender, pool, is_baseline
        self.scorer = EpisodeScorer(setup, pool, is_background=is_baseline)
        self.results: list[Result] = []
        self.has_begun = False
        self.why_incomplete = "the job was stopped"  # if a baseline has played too few
        self._seconds = math.inf

    @property
    def score(self) -> Score:
        return Score.of(self.scorer.setup.task, self.results)

    def begin(self, count: int, seconds: float = math.inf) -> None:
        """Start further episodes, so that it will have `count` in all."""
        self.has_begun, self._seconds = True, seconds
        self.scorer.begin(self.contender, range(len(self.results), count), self.results, seconds)

    def finish(self) -> None:
        """Wait for its episodes. A baseline that fails costs only its own score."""
        try:
            self.scorer.poll(wait=True)
            self.why_incomplete = (
                f"its {self._seconds:.3g} s ran out (rl.evaluation.baseline_seconds)"
            )
        except JobFailure as failure:
            if not self._is_baseline:
                raise
            self.why_incomplete = one_line(str(failure))

    def is_cut_at(self, cut_at: int | None) -> bool:
        """Whether its results are what they would be with that cut."""
        return self.scorer.setup.cut_at in (None, cut_at)

    def play_again(self, cut_at: int | None) -> None:
        """Play its episodes with another cut. An interrupt leaves the earlier ones in place."""
        self.scorer.close()
        setup = replace(self.scorer.setup, cut_at=cut_at)
        again = Finalist(self.contender, setup, self._pool, is_baseline=self._is_baseline)
        again.begin(len(self.results), self._seconds)
        again.finish()
        if len(again.results) < len(self.results):
            self.why_incomplete = again.why_incomplete
        self.scorer, self.results = again.scorer, again.results


def common_cut(finalists: Sequence[Finalist]) -> int | None:
    """The steps at which to cut the endless episodes of all of them. None if there are none."""
    scorers = [finalist.scorer for finalist in finalists]
    if not (cuts := [scorer.setup.cut_at for scorer in scorers if scorer.setup.cut_at]):
        return None
    return max(
        *cuts, cut_for(scorer.longest_ended for scorer in scorers if not scorer.setup.cut_at)
    )


def cut_alike(finalists: Sequence[Finalist]) -> None:
    """Make scores comparable: whoever had another cut than the common one plays again."""
    cut_at = common_cut(finalists)
    for finalist in finalists:
        if not finalist.is_cut_at(cut_at):
            finalist.play_again(cut_at)


class Baselines:
    """Random play and the user's rules. They need no model, so they can begin early."""

    def __init__(self, setup: EvaluationSetup, settings: Settings, pool: Pool) -> None:
        evaluation = self._evaluation = settings.evaluation
        self.by_name = {
            name: Finalist(contender, setup, pool, is_baseline=True)
            for name, contender in {RANDOM: RANDOM, **evaluation.baselines}.items()
        }
        usual = smoke_test.EVALUATION_SECONDS / 2 if settings.smoke_test else math.inf
        self._seconds = evaluation.baseline_seconds or usual

    def begin(self) -> None:
        """Let them play whenever the pool has room.

        They wait for the model all the same if it decides the number of episodes, or if they have
        a time limit, which must not run while they queue.
        """
        if self._seconds == math.inf and self._evaluation.final_env_steps is None:
            for baseline in self.by_name.values():
                if not baseline.has_begun:
                    baseline.begin(self._evaluation.final_episodes)

    def finish(self, count: int) -> None:
        """Wait until each baseline has played `count` episodes, or has run out of time."""
        for baseline in self.by_name.values():
            if not baseline.has_begun:
                baseline.begin(count, self._seconds)
            baseline.finish()


def score_model(
    graphs: Mapping[str, bytes],
    setup: EvaluationSetup,
    settings: Settings,
    pool: Pool | None = None,
    *,
    with_baselines: bool = True,
    baselines: Baselines | None = None,
) -> FinalScore:
    """Play the final episodes, and close the pool. `baselines` are those that have begun already.

    An interrupt ends that, and keeps the episodes that had ended. If the job has been asked to stop
    already, the model gets a few seconds and the baselines none.
    """
    pool, started = pool or Pool(1, setup.worker_index), time.monotonic()
    model, others, was_interrupted = Finalist(graphs, setup, pool), dict[str, Finalist](), False
    try:
        if stopping.requested():
            pool.close()
            with contextlib.suppress(JobFailure):  # the model is saved; only its score is lost
                play_final_episodes(model, settings, STOPPED_JOB_SECONDS)
        else:
            with stopping.interruptible():
                baselines = (
                    (baselines or Baselines(setup, settings, pool)) if with_baselines else None
                )
                play_final_episodes(model, settings, meanwhile=baselines)
                if baselines and model.score.episodes:
                    others = baselines.by_name
                    baselines.finish(len(model.results))
                    cut_alike([model, *others.values()])
    except KeyboardInterrupt:
        was_interrupted = True
    finally:
        pool.close()
    cut_at = common_cut([model, *others.values()])
    return FinalScore(
        graphs,
        model.scorer.setup,
        model.score,
        {name: _compared(model, baseline, cut_at) for name, baseline in others.items()},
        {name: baseline.score for name, baseline in others.items()},
        seconds=time.monotonic() - started,
        was_interrupted=was_interrupted,
    )


def play_final_episodes(
    model: Finalist,
    settings: Settings,
    seconds: float = math.inf,
    meanwhile: Baselines | None = None,
) -> None:
    """Have a model play as many episodes or steps as the settings ask for. Raises if all crash."""
    evaluation, repeat = settings.evaluation, model.scorer.setup.action_repeat
    seconds = min(seconds, smoke_test.EVALUATION_SECONDS) if settings.smoke_test else seconds
    deadline, env_steps = time.monotonic() + seconds, 0
    if evaluation.final_env_steps is None:
        model.begin(evaluation.final_episodes, seconds)
        if meanwhile:
            meanwhile.begin()
        model.finish()
    while env_steps < (evaluation.final_env_steps or 0) and time.monotonic() < deadline:
        count = len(model.results)
        model.begin(count + 1, deadline - time.monotonic())
        model.finish()
        for new in model.results[count:]:
            env_steps += math.ceil(new.simulator_steps / repeat) if isinstance(new, Episode) else 0
    if (score := model.score).crashes and not score.episodes:
        raise JobFailure(f"{score.crashes[0]}. That is in every final episode")


def _compared(model: Finalist, baseline: Finalist, cut_at: int | None) -> dict[str, Any]:
    """A baseline's part of summary.json.

    One that was broken off counts only if the outcome is clear already. Otherwise the model is not
    compared with it, since "unclear" would tell of the clock and not of the players.
    """
    score, is_complete = baseline.score, len(baseline.results) >= len(model.results)
    lead = lead_on_shared(model.score.returns_by_number, score.returns_by_number)
    findings = finding_of(model.score.compliance()), finding_of(score.compliance())
    outcome = lead and outcome_under_constraints(lead.outcome(), *findings)
    is_alike = model.is_cut_at(cut_at) and baseline.is_cut_at(cut_at)
    error = None if is_complete else baseline.why_incomplete
    if not error and not lead:  # they crashed wherever the model's did not
        error = one_line(next(iter(score.crashes.values())))
    pairs = zip(score.returns_by_number, model.score.returns_by_number, strict=False)
    compared = [value for value, models in pairs if value is not None and models is not None]
    return score.overall() | {
        "episodes_compared": len(compared),
        "return_mean_compared": fmean(compared) if compared else None,
        "model_lead": lead and lead.mean,
        "model_lead_interval": lead and lead.interval,
        "model_is": outcome if is_alike and (is_complete or outcome != "unclear") else None,
        "error": error,
    }
