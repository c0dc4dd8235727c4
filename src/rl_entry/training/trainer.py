"""Train iteration by iteration, and keep a TrainingState that can be saved at any moment."""

import math
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rl_entry.config.cadence import Cadence
from rl_entry.config.imitation import copying_steps
from rl_entry.config.options import scheduled_values
from rl_entry.config.plan import Plan
from rl_entry.core.errors import JobFailure
from rl_entry.core.events import Callbacks, IterationEnded
from rl_entry.data.sampler import Rollout, SampleRequest
from rl_entry.data.source import Source
from rl_entry.envs.task import Task
from rl_entry.evaluation.scorer import Scorer
from rl_entry.platform import stopping
from rl_entry.platform.imports import heavy_imports
from rl_entry.platform.placement import Placement
from rl_entry.policy.graph import checked_graph
from rl_entry.policy.weights import Arrays, Snapshot
from rl_entry.training.budget import (
    TIMED_OUT,
    Counters,
    multiplier_progress,
    schedule_share,
    share_done,
    stop_reason,
)
from rl_entry.training.curriculum import level_of
from rl_entry.training.evaluation_schedule import ends_a_period, may_choose_drawn
from rl_entry.training.imitation import CopyProgress, Imitation
from rl_entry.training.iteration import Iteration
from rl_entry.training.selection import Selection
from rl_entry.training.state import TrainingState


@dataclass
class Trainer:
    """Learns from what its source collects, and has its scorer choose the policy to export.

    It owns both, and closes them.
    """

    plan: Plan
    task: Task
    placement: Placement
    state: TrainingState
    source: Source
    scorer: Scorer
    callbacks: Callbacks = field(default_factory=Callbacks)
    start_from: Mapping[str, Arrays] | None = None  # by policy: an earlier job's weights
    deadline: float = math.inf  # by `time.monotonic`: training ends with the rollout that passes it

    def __post_init__(self) -> None:
        settings, state, task = self.plan.settings, self.state, self.task
        self.settings, self._cadence = settings, Cadence.of(settings, self.placement.copies)
        self._trained = settings.rllib_settings.policies_to_train or list(self.source.spaces)
        self._unreported: deque[IterationEnded] = deque()
        self._levels: deque[float] = deque()  # of the rollouts on order
        self._has_told_of_cuts = self._is_export_checked = self._is_late = False
        self._selection = Selection(settings, task, state, self.scorer)
        # The GPU acts for quick copies on this host, which therefore cannot run while it learns.
        placement, self._on_order, self._committed_at = self.placement, 0, 0.0
        self._acts_on_gpu = bool(placement.gpus) and not (placement.on_ray or task.pace.is_slow)
        self._rollouts_ahead = 0 if self._acts_on_gpu else self._cadence.rollouts_ahead
        entropy = settings.seed, state.counters.env_steps
        try:
            with heavy_imports():
                from rl_entry.algorithms.policies import Policies
            self.policies = Policies(self.plan, task, self.placement, entropy)
        except BaseException:
            self.close()
            raise
        self.policies.load(state.latest or self.start_from or {})
        for policy, algorithm in self.policies.algorithms.items():
            if algorithm.replay:
                algorithm.replay = state.replay.setdefault(policy, algorithm.replay)
        if self.start_from and not state.latest and settings.evaluation.episodes:
            state.best = Snapshot(self.policies.arrays(), 0, 0)  # so that it is never made worse
        if settings.imitation.rule and not (state.latest or self.start_from):
            state.copying = CopyProgress(copying_steps(settings, self._cadence))
        self._imitation = state.copying and Imitation(
            settings, self._cadence, self.policies.algorithms, state.copying, state.examples
        )

    def advance(self, evaluate_from_env_steps: float = math.inf) -> None:
        """One iteration: collect, update, and begin to evaluate if that is due."""
        iteration = Iteration(replace(self.state.counters))
        self._committed_at = self._committed_at or time.monotonic()
        for _ in range(self._cadence.rollouts_per_iteration):
            with iteration.timing("sampling"):
                rollout = self._collect(iteration)
            with iteration.timing("learning"):
                self._update(rollout, iteration)
            self._is_late = time.monotonic() >= self.deadline
            if self._is_late or stop_reason(self.settings, iteration.counters, None):
                break
        self._commit(iteration, evaluate_from_env_steps)
        if self.state.awaits_evaluation:
            self._evaluate(wait=True)  # the candidate before this one
            self.state.nominate_latest()
            self._selection.required_from_env_steps = evaluate_from_env_steps
        self._evaluate(wait=False)
        self._ask_callbacks()

    def finish_evaluation(self) -> None:
        """Wait until every evaluation that is due has ended."""
        self._evaluate(wait=True)
        if self.state.awaits_evaluation:  # it was stopped while it waited for the one before
            self.state.nominate_latest()
            self._evaluate(wait=True)

    def emit(self, *, even_unscored: bool = False) -> None:
        """Tell the callbacks of the iterations in order, each once its evaluation has ended."""
        waiting = None if even_unscored else self.state.candidate
        while self._unreported:
            if waiting and self._unreported[0].row["iteration"] >= waiting.iteration:
                return
            event = self._unreported.popleft()
            self.callbacks.emit(event)
            if score := self._selection.scores.pop(event.row["iteration"], None):
                self.callbacks.emit(score.event(is_final=False))
                if score.cut_notice and not self._has_told_of_cuts:
                    self.callbacks.notice(score.cut_notice)
                    self._has_told_of_cuts = True

    @property
    def stop_reason(self) -> str | None:
        return self.state.stop_reason(self.settings) or (TIMED_OUT if self._is_late else None)

    def close(self) -> None:
        self.source.close()
        self.scorer.close()

    def _ask_callbacks(self) -> None:
        """Let the user's callbacks end training with the iteration that has just ended.

        Its evaluation is awaited first. So they see its score, and where training ends does not
        depend on how fast the machine is.
        """
        state, deciders = self.state, [each for each in self.callbacks if each.may_end_training]
        if deciders:
            self.finish_evaluation()
        with stopping.deferred():
            names = [decider.ends_training(self._unreported[-1]) for decider in deciders]
            state.ended_by_callback = next(filter(None, names), None)
            state.callback_failures = self.callbacks.failures
            if state.ended_by_callback and "evaluation_return_mean" not in state.history[-1]:
                state.awaits_evaluation = self._is_evaluation_due(math.inf)
        if state.ended_by_callback:
            self.finish_evaluation()

    def _collect(self, iteration: Iteration) -> Rollout:
        """Take the next rollout, and keep those after it on order, so the simulators go on."""
        counters = iteration.counters
        iteration.schedules = self._schedules(counters)
        for algorithm in self.policies.algorithms.values():
            algorithm.follow(iteration.schedules)
        while self._on_order <= self._rollouts_ahead:
            env_steps = counters.env_steps + self._on_order * self._cadence.rollout_steps
            if self._on_order and env_steps >= (self.settings.stop.env_steps or math.inf):
                break
            self.source.order(request := self._request(replace(counters, env_steps=env_steps)))
            self._levels.append(request.level)
            self._on_order += 1
        rollout = self.source.collect(self.policies.infer)
        self._on_order -= 1
        iteration.options = scheduled_values(self.settings.env.options, self._levels.popleft())
        iteration.count(rollout.tally)
        iteration.busy_seconds += rollout.busy_seconds
        return rollout

    def _request(self, counters: Counters) -> SampleRequest:
        """For the rollout that begins at these counters, with the weights as they are now."""
        return SampleRequest(
            self.policies.sampling_graphs,
            None if self._acts_on_gpu else self.policies.weights(),
            self._schedules(counters).get("epsilon", 0.0),
            entropy=(self.settings.seed, counters.env_steps),
            level=level_of(self.settings, self._cadence, counters),
            rule=self._imitation.request(counters) if self._imitation else None,
        )

    def _schedules(self, counters: Counters) -> dict[str, float]:
        share = schedule_share(self.settings, counters)
        return self.plan.algorithm.schedules(self.settings, share, counters.iterations)

    def _update(self, rollout: Rollout, iteration: Iteration) -> None:
        if imitation := self._imitation:
            if imitation.is_copying:
                iteration.figures |= imitation.take(rollout.batches, iteration.counters)
                return
            imitation.hand_over(iteration.counters.env_steps - rollout.tally.decisions / 2)
        for policy in self._trained:
            algorithm, env_steps = self.policies.algorithms[policy], iteration.counters.env_steps
            if penalty := algorithm.penalty:
                progress = multiplier_progress(self.settings, iteration.counters)
                is_learning = algorithm.is_learning(env_steps)
                penalty.adapt(rollout.tally.finished, progress, is_learning=is_learning)
                iteration.multipliers = penalty.multipliers
            if (batch := rollout.batches[policy])["is_step"].any():
                iteration.figures[policy] = algorithm.learn(batch, env_steps)

    def _evaluate(self, *, wait: bool) -> None:
        """Move the evaluation on. It runs beside training, so only the waiting counts as time."""
        state, started = self.state, time.perf_counter()
        if self.placement.scorers_wait_for_training and state.candidate:
            if not self.stop_reason:  # a start with more room left it unfinished
                state.candidate = None
                return
            self.source.close()
        self._selection.poll(
            wait=wait, is_last=bool(self.stop_reason) and not state.awaits_evaluation
        )
        state.counters.seconds += (seconds := time.perf_counter() - started)
        state.spend("evaluation", seconds)

    def _commit(self, iteration: Iteration, evaluate_from_env_steps: float) -> None:
        """End an iteration: its weights, counters and row replace those of the state at once."""
        state, counters = self.state, iteration.counters
        counters.iterations += 1
        with iteration.timing("learning"):
            for policy, figures in iteration.figures.items():
                figures |= self.policies.algorithms[policy].measure() if figures else {}
            if self._imitation and self._imitation.is_copying:
                if self._imitation.rule_acts(state.counters):
                    iteration.episodes.clear()  # their returns say nothing of the policy
                iteration.of_copying = self._imitation.fit(counters)
            self._check_finite(iteration)
            latest = self.policies.arrays()
        window = self.settings.rllib_settings.metrics_num_episodes_for_smoothing
        recent = [*state.recent_episodes, *iteration.episodes][-window:]
        row = iteration.row(recent, self.task)
        with stopping.deferred():
            state.counters, state.latest, state.recent_episodes = counters, latest, recent
            state.history.append(row)
            state.ended_by_callback = None  # a restart without that callback has trained on
            if self._imitation:
                state.copying, state.examples = self._imitation.progress, self._imitation.examples
            if state.is_rules_copy(state.last()) and self.settings.evaluation.episodes:
                state.best, state.best_return, state.best_returns = state.last(), None, []
            for activity, seconds in iteration.seconds_spent.items():
                state.spend(activity, seconds)
            before, self._committed_at = self._committed_at, time.monotonic()
            state.simulators.add(iteration.busy_seconds, self._committed_at - before)
            returns = [episode.total for episode in iteration.episodes]
            self._unreported.append(
                IterationEnded(row, returns, share_done(self.settings, counters))
            )
            state.awaits_evaluation = self._is_evaluation_due(evaluate_from_env_steps)
        if not self._is_export_checked:
            self._is_export_checked = all(checked_graph(*pair) for pair in latest.items())

    def _check_finite(self, iteration: Iteration) -> None:
        figures = [value for losses in iteration.figures.values() for value in losses.values()]
        optimizers = (algorithm.optimizer for algorithm in self.policies.algorithms.values())
        if not (all(map(math.isfinite, figures)) and all(adam.is_finite for adam in optimizers)):
            raise JobFailure(
                f"training diverged in iteration {iteration.counters.iterations}: the weights or "
                "the loss are NaN or infinite. Lower rl.algorithm.lr or rl.env.reward_scale"
            )

    def _is_evaluation_due(self, from_env_steps: float) -> bool:
        settings, counters = self.settings, self.state.counters
        # The last policy gets its chance to be the best.
        competes = settings.export.select == "best" or settings.search.trials > 0
        competes = competes or may_choose_drawn(settings)
        if self.placement.scorers_wait_for_training and not self.stop_reason:
            return False
        is_copying = self._imitation and self._imitation.is_copying
        return bool(settings.evaluation.episodes) and (
            (ends_a_period(settings, self._cadence, self.state.history) and not is_copying)
            or self.state.is_rules_copy(self.state.last())
            or counters.env_steps >= from_env_steps
            or bool(competes and self.stop_reason)
        )
