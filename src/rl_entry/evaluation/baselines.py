"""Random play and the user's own rules, on the episodes that scored a model."""

from collections.abc import Iterator
from typing import Any

from rl_entry.config import smoke_test
from rl_entry.config.schema import Settings
from rl_entry.core.errors import JobFailure, one_line
from rl_entry.evaluation.contenders import RANDOM
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.evaluator import Evaluator
from rl_entry.evaluation.intervals import paired_lead
from rl_entry.evaluation.score import Score

# Unless the job sets a limit, each gets these seconds, or twice the model's if that is more.
RANDOM_SECONDS, RULE_SECONDS = 10.0, 30.0


class Baselines:
    """One that fails or runs out of time costs only its own score."""

    def __init__(self, model: Score, setup: EvaluationSetup, settings: Settings) -> None:
        self._model, self._setup, self._settings = model, setup, settings
        self.results: dict[str, dict[str, Any]] = {}  # as in summary.json

    def play(self, model_seconds: float) -> None:
        """An interrupt keeps the episodes that have ended."""
        contenders = {RANDOM: RANDOM, **self._settings.evaluation.baselines}
        for name, contender in contenders.items() if self._model.episodes else ():
            score, seconds = Score(self._setup.task), self._limit(name, model_seconds)
            wanted, shortfall = len(self._model.episodes), "the job was stopped"
            try:
                # A new environment, so that one which ignores its seeds begins as the model's did.
                with Evaluator(self._setup) as evaluator:
                    evaluator.play(contender, score, wanted, seconds)
                shortfall = f"its {seconds:.3g} s ran out (rl.evaluation.baseline_seconds)"
            except JobFailure as failure:
                shortfall = one_line(str(failure))
            finally:
                error = shortfall if len(score.episodes) < wanted else None
                self.results[name] = self._result(score) | {"error": error}

    def notices(self) -> Iterator[str]:
        for name, own in self.results.items():
            if own["error"]:
                played = f"{own['episodes']} of {len(self._model.episodes)} episodes"
                yield f"The baseline {name} played {played}: {own['error']}."

    def _limit(self, name: str, model_seconds: float) -> float:
        if given := self._settings.evaluation.baseline_seconds:
            return given
        if self._settings.smoke_test:
            return smoke_test.EVALUATION_SECONDS / 2
        return max(RANDOM_SECONDS if name == RANDOM else RULE_SECONDS, 2 * model_seconds)

    def _result(self, score: Score) -> dict[str, Any]:
        lead = paired_lead(self._model.returns, score.returns) if score.episodes else None
        return score.overall() | {
            "model_lead": lead and lead.mean,
            "model_lead_interval": lead and lead.interval,
            "model_is": lead and lead.outcome(),
        }
