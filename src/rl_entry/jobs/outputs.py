"""What a job leaves behind: the model, its score from the exported files, and the summary."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rl_entry.config import smoke_test
from rl_entry.config.plan import Plan
from rl_entry.core.errors import JobFailure
from rl_entry.core.files import write_atomically
from rl_entry.envs.faults import EnvironmentCrash
from rl_entry.envs.task import Task, draw_seed
from rl_entry.evaluation.animation import Scene
from rl_entry.evaluation.episodes import Player, Score
from rl_entry.models.export import export
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.policy.loading import load_model
from rl_entry.reporting.metric_lines import final_line
from rl_entry.reporting.reporter import Reporter
from rl_entry.reporting.summary import conclude, summary_of
from rl_entry.training.checkpoints import write_checkpoint
from rl_entry.training.state import TrainingState, metrics_line

INTERRUPTED_SCORING_SECONDS = 3.0


@dataclass(frozen=True)
class Outputs:
    root: Root
    plan: Plan
    task: Task
    state: TrainingState
    reporters: Sequence[Reporter]

    def export(self) -> None:
        root, state = self.root, self.state
        if state.latest:
            export(state.selected(), self.task, self.plan.settings, root.model)
            # Every endpoint downloads this folder, and a new job fills a buffer of its own.
            write_checkpoint(root.model / "checkpoint", replace(state, replay={}).files())
        write_atomically(root.data / "metrics.jsonl", b"".join(map(metrics_line, state.history)))

    def conclude(
        self, stop_reason: str | None, resumed_from: int, more: Mapping[str, Any] | None = None
    ) -> None:
        """With no `stop_reason`, the job was interrupted."""
        score, started, interruption = Score(self.task), time.perf_counter(), None
        try:
            if self.state.latest:
                self._score(score)
        except KeyboardInterrupt as error:
            stop_reason, interruption = None, error
        self.state.spend("final evaluation", time.perf_counter() - started)
        for reporter in self.reporters:
            reporter.scored(score)
        scene = None
        if score.episodes:
            print(final_line(score), flush=True)
            scene = Scene.first_of(score, load_model(self.root.model), self.plan.settings.seed)
        summary = summary_of(self.state, score, stop_reason, resumed_from) | dict(more or {})
        conclude(self.root, summary, scene)
        if interruption:
            raise interruption

    def _score(self, score: Score) -> None:
        settings, actors = self.plan.settings, load_model(self.root.model).actors
        seeds = [
            draw_seed("final", settings.seed, i) for i in range(settings.evaluation.final_episodes)
        ]
        if stopping.requested():
            seconds = INTERRUPTED_SCORING_SECONDS
            try:
                with Player.of(self.task, settings, timeout_s=seconds) as player:
                    player.score(actors, seeds, seconds, into=score)
            except JobFailure:
                pass  # the model is saved, and only its score is missing
            return
        seconds = smoke_test.EVALUATION_SECONDS if settings.smoke_test else math.inf
        for attempts_left in reversed(range(settings.algorithm.max_num_env_runner_restarts + 1)):
            try:
                with stopping.interruptible(), Player.of(self.task, settings) as player:
                    player.score(actors, seeds[len(score.episodes) :], seconds, into=score)
                return
            except EnvironmentCrash:
                if not attempts_left:
                    raise
