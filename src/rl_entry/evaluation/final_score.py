"""Score an exported model, and its baselines on the same episodes.

It is done here after training, in an evaluation job, and for `evaluate` and `compare`.
"""

import contextlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from rl_entry.config import smoke_test
from rl_entry.config.schema import Settings
from rl_entry.core.errors import JobFailure, one_line
from rl_entry.envs.faults import Restarts
from rl_entry.evaluation.animation import Scene
from rl_entry.evaluation.contenders import RANDOM
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.intervals import paired_lead
from rl_entry.evaluation.score import Score
from rl_entry.evaluation.scorer import EpisodeScorer
from rl_entry.platform import stopping

STOPPED_JOB_SECONDS = 3.0  # for the model of a job that has been asked to stop
# Unless the job sets a limit, each baseline gets these, or twice the model's time if that is more.
RANDOM_SECONDS, RULE_SECONDS = 10.0, 30.0


@dataclass
class FinalScore:
    graphs: Mapping[str, bytes]  # of the model, by policy
    setup: EvaluationSetup
    model: Score
    baselines: dict[str, dict[str, Any]] = field(default_factory=dict)  # as in summary.json
    baseline_scores: dict[str, Score] = field(default_factory=dict)
    seconds: float = 0.0  # that it all took
    was_interrupted: bool = False

    @property
    def notices(self) -> list[str]:
        shortfalls = [
            f"The baseline {name} played {baseline['episodes']} of {len(self.model.episodes)} "
            f"episodes: {baseline['error']}."
            for name, baseline in self.baselines.items()
            if baseline["error"]
        ]
        return list(filter(None, (self.model.cut_notice, *shortfalls)))

    @property
    def scene(self) -> Scene | None:
        """The first episode, for filming."""
        return Scene.first_of(self.model, self.graphs, self.setup)

    def to_json(self) -> dict[str, Any]:
        """Its part of summary.json."""
        return {
            "evaluation": self.model.overall(),
            "policies": self.model.by_policy(),
            "baselines": self.baselines,
        }


def score_model(
    graphs: Mapping[str, bytes],
    setup: EvaluationSetup,
    settings: Settings,
    restarts: Restarts | None = None,
    *,
    with_baselines: bool = True,
) -> FinalScore:
    """Play the final episodes. An interrupt ends that, and keeps the episodes that had ended.

    If the job has been asked to stop already, the model gets a few seconds and the baselines none.
    """
    final, started = FinalScore(graphs, setup, Score(setup.task)), time.monotonic()
    try:
        if stopping.requested():
            with contextlib.suppress(JobFailure):  # the model is saved; only its score is lost
                _play_model(final, settings, restarts, STOPPED_JOB_SECONDS)
        else:
            seconds = smoke_test.EVALUATION_SECONDS if settings.smoke_test else math.inf
            with stopping.interruptible():
                _play_model(final, settings, restarts, seconds)
                if with_baselines and final.model.episodes:
                    _play_baselines(final, settings, model_seconds=time.monotonic() - started)
    except KeyboardInterrupt:
        final.was_interrupted = True
    final.seconds = time.monotonic() - started
    return final


def _play_model(
    final: FinalScore, settings: Settings, restarts: Restarts | None, seconds: float
) -> None:
    evaluation, played = settings.evaluation, final.model.episodes
    deadline, repeat = time.monotonic() + seconds, final.setup.action_repeat
    with EpisodeScorer(final.setup, restarts) as scorer:
        if evaluation.final_env_steps is None:
            scorer.play(final.graphs, range(evaluation.final_episodes), played, seconds)
            return
        env_steps = 0
        while env_steps < evaluation.final_env_steps and time.monotonic() < deadline:
            number = len(played)
            scorer.play(
                final.graphs, range(number, number + 1), played, deadline - time.monotonic()
            )
            env_steps += sum(math.ceil(new.simulator_steps / repeat) for new in played[number:])


def _play_baselines(final: FinalScore, settings: Settings, model_seconds: float) -> None:
    """Play random actions and the user's rules. One that fails or is slow costs only its score."""
    wanted = len(final.model.episodes)
    for name, contender in {RANDOM: RANDOM, **settings.evaluation.baselines}.items():
        score, seconds = Score(final.setup.task), _baseline_seconds(name, settings, model_seconds)
        shortfall = "the job was stopped"
        try:
            # A new environment, so that one which ignores its seeds begins as the model's did.
            with EpisodeScorer(final.setup) as scorer:
                scorer.play(contender, range(wanted), score.episodes, seconds)
            shortfall = f"its {seconds:.3g} s ran out (rl.evaluation.baseline_seconds)"
        except JobFailure as failure:
            shortfall = one_line(str(failure))
        finally:
            lead = paired_lead(final.model.returns, score.returns) if score.episodes else None
            final.baseline_scores[name] = score
            final.baselines[name] = score.overall() | {
                "model_lead": lead and lead.mean,
                "model_lead_interval": lead and lead.interval,
                "model_is": lead and lead.outcome(),
                "error": shortfall if len(score.episodes) < wanted else None,
            }


def _baseline_seconds(name: str, settings: Settings, model_seconds: float) -> float:
    if given := settings.evaluation.baseline_seconds:
        return given
    if settings.smoke_test:
        return smoke_test.EVALUATION_SECONDS / 2
    return max(RANDOM_SECONDS if name == RANDOM else RULE_SECONDS, 2 * model_seconds)
