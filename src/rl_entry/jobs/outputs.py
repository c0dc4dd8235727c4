"""What a job leaves behind: the model, its score from the exported files, and the summary."""

import contextlib
import math
import time
from collections.abc import Mapping
from typing import Any

from rl_entry.config import smoke_test
from rl_entry.config.plan import Plan
from rl_entry.core.errors import JobFailure
from rl_entry.core.events import ArtefactWritten, Callbacks, metrics_line
from rl_entry.core.files import write_atomically
from rl_entry.envs.faults import Restarts
from rl_entry.envs.task import Task
from rl_entry.evaluation.animation import Scene
from rl_entry.evaluation.baselines import Baselines
from rl_entry.evaluation.episodes import EvaluationSetup
from rl_entry.evaluation.evaluator import Evaluator
from rl_entry.evaluation.score import Score
from rl_entry.platform import stopping
from rl_entry.platform.folders import Root
from rl_entry.policy.loading import load_model
from rl_entry.policy.writing import write_model
from rl_entry.reporting.summary import conclude, summary_of
from rl_entry.training.checkpoints import write_checkpoint
from rl_entry.training.state import TrainingState
from rl_entry.training.state_files import state_files

INTERRUPTED_SCORING_SECONDS = 3.0


class Outputs:
    """Make it before training, as it forks the process that will score the model."""

    def __init__(
        self, root: Root, plan: Plan, task: Task, state: TrainingState, callbacks: Callbacks
    ) -> None:
        self.root, self.plan, self.task, self.state = root, plan, task, state
        self._callbacks, settings = callbacks, plan.settings
        restarts = Restarts(settings.algorithm.max_num_env_runner_restarts, callbacks.notice)
        self._evaluator = Evaluator(EvaluationSetup.of(task, settings, "final"), restarts)

    def export(self) -> None:
        root, state = self.root, self.state
        if state.latest:
            write_model(state.selected(), self.task, self.plan, root.model)
            # Every endpoint downloads this folder, and a new job fills a buffer of its own.
            write_checkpoint(root.model / "checkpoint", state_files(state, with_replay=False))
            self._callbacks.emit(ArtefactWritten("model", root.model))
        write_atomically(root.data / "metrics.jsonl", b"".join(map(metrics_line, state.history)))

    def conclude(
        self, stop_reason: str | None, resumed_from: int, more: Mapping[str, Any] | None = None
    ) -> None:
        """With no `stop_reason`, the job was interrupted."""
        setup, started, interruption = self._evaluator.setup, time.perf_counter(), None
        score = Score(setup.task)
        graphs = load_model(self.root.model).graphs if self.state.latest else {}
        baselines = Baselines(score, setup, self.plan.settings)
        try:
            with self._evaluator:
                if graphs:
                    self._score(graphs, score)
                model_seconds = time.perf_counter() - started
            if not stopping.requested():
                with stopping.interruptible():
                    baselines.play(model_seconds)
        except KeyboardInterrupt as error:
            stop_reason, interruption = None, error
        self.state.spend("final evaluation", time.perf_counter() - started)
        self._callbacks.emit(score.event(is_final=True))
        for notice in filter(None, (score.cut_notice, *baselines.notices())):
            self._callbacks.notice(notice)
        summary = summary_of(self.state, score, stop_reason, resumed_from) | dict(more or {})
        summary["baselines"] = baselines.results
        scene = Scene.first_of(score, graphs, setup)
        conclude(self.root, summary, self._callbacks, scene, self.state)
        if interruption:
            raise interruption

    def _score(self, graphs: Mapping[str, bytes], score: Score) -> None:
        settings = self.plan.settings
        episodes = settings.evaluation.final_episodes
        if stopping.requested():
            with contextlib.suppress(JobFailure):  # the model is saved; only its score is lost
                self._evaluator.play(graphs, score, episodes, INTERRUPTED_SCORING_SECONDS)
            return
        seconds = smoke_test.EVALUATION_SECONDS if settings.smoke_test else math.inf
        with stopping.interruptible():
            self._evaluator.play(graphs, score, episodes, seconds)
