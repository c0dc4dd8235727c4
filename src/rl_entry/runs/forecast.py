"""Forecast how long a job will take, where that time goes, and what would shorten it.

The environment's times are measured by the preflight. The learner's follow from the size of its
networks, so that a plan does not have to import torch.
"""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.cadence import Cadence
from rl_entry.config.imitation import copying_steps, handover_steps
from rl_entry.config.plan import Plan
from rl_entry.core.tables import duration
from rl_entry.envs.task import Task
from rl_entry.platform.placement import Placement
from rl_entry.runs.footprint import COPIES, PolicySize, policy_sizes
from rl_entry.spaces.features import FeatureLayout, convolved_shape
from rl_entry.spaces.layout import Spaces
from rl_entry.training.imitation import fitting_updates

# Seconds on the machine of docs/reference/benchmarks.md. `_slowness` scales them to this one.
_REFERENCE_LOOP_SECONDS = 2.6e-3
_START_SECONDS = 6.0  # with the export and the report
_RAY_START_SECONDS = 8.0
_POLICY_CALL_SECONDS = 45e-6  # in a worker, for each step
_ROW_SECONDS = 4e-6  # likewise, for each agent of each copy
_REQUEST_SECONDS = 0.5e-3  # likewise, for each rollout
_FAST_UPDATE, _GENERAL_UPDATE = 0.13e-3, 0.7e-3  # for each network, beside its arithmetic
_COPYING_UPDATE = 0.8e-3  # on examples of a rule, beside its arithmetic
_ONE_STEP_ESTIMATE, _EPISODES_ESTIMATE = 1.5, 4.0  # for a training on a log, or its final score
_MULTIPLY_SECONDS = 1 / 26e9

_COPYING_ROWS = 256  # in one update on examples of a rule
_STRAGGLING = 1.04  # the slowest copy's time for a rollout, over the mean
_GPU_GAIN = 20
_PASSES = 3  # of an update through each network: one forwards, and two backwards
_SHORT_JOB_SECONDS = 30  # such a job needs no advice
_WORTH_TELLING = 0.8  # advice must bring the time down to this share


@dataclass(frozen=True)
class Forecast:
    parts: dict[str, float]  # the seconds that each activity adds to the job
    advice: tuple[str, ...] = ()

    @property
    def seconds(self) -> float:
        return sum(self.parts.values())

    def to_json(self) -> dict[str, Any]:
        parts = {activity: _rounded(seconds) for activity, seconds in self.parts.items()}
        return {"seconds": _rounded(self.seconds), "parts": parts, "advice": list(self.advice)}


def forecast(plan: Plan, task: Task, placement: Placement, env_steps_done: int = 0) -> Forecast:
    """Forecast the rest of a job. A search is forecast as if no trial were pruned."""
    timing = _Timing(plan, task, placement, env_steps_done)
    parts = timing.parts()
    needs_advice = task.pace.is_slow and not task.log and sum(parts.values()) >= _SHORT_JOB_SECONDS
    return Forecast(parts, tuple(_advice(timing, parts)) if needs_advice else ())


def _advice(timing: "_Timing", parts: Mapping[str, float]) -> Iterator[str]:
    """What would shorten a job on a slow environment, whose time falls into these parts."""
    plan, task, placement = timing.plan, timing.task, timing.placement
    worth_telling = _WORTH_TELLING * sum(parts.values())
    more_copies = replace(placement, copies_per_runner=4 * placement.copies_per_runner)
    if not task.vector_size and (shorter := timing.seconds_with(more_copies)) < worth_telling:
        remedy = f"rl.{COPIES}={more_copies.copies}"
        if plan.settings.resources.simulators != "auto":
            remedy += ", with room in rl.resources.simulators"
        if plan.values.get("algorithm.keep_update_rate") is False:
            remedy += ", with as many more rl.algorithm.updates_per_rollout as a rollout grows"
        yield f"More copies would take about {duration(shorter)}: {remedy}."
    gain = 4 if task.pace.cpu_seconds_per_step > task.pace.waiting_seconds else 1
    more_cpus = replace(
        placement,
        cpus=4 * placement.cpus,
        scorers=gain * placement.scorers,
        final_scorers=gain * placement.final_scorers,
    )
    if (shorter := timing.seconds_with(more_cpus)) < worth_telling:
        yield f"More CPUs would take about {duration(shorter)}, with {more_cpus.cpus} of them."
    is_waiting = parts["sampling"] > 3 * parts["learning"]
    if is_waiting and not plan.algorithm.replays and (preset := _frugal_preset(plan, task)):
        yield (
            f"preset={preset} learns from each step many times, so it often needs a fraction of "
            "the steps that ppo needs."
        )
    if task.pace.is_length_guessed:
        yield (
            "No episode was seen to end, so evaluation is forecast for "
            f"{task.pace.episode_steps:g} steps each. rl.env.max_episode_steps would tell."
        )


def _frugal_preset(plan: Plan, task: Task) -> str | None:
    """The preset with replay that fits the task's actions, if there is one."""
    actions = [spaces.action for spaces in task.spaces.values()]
    for name in () if plan.settings.model.use_lstm else ("SAC", "DQN"):
        accepts = ALGORITHMS[name].accepts
        if all(accepts(each.sizes, each.values, is_bounded=each.is_bounded) for each in actions):
            return name.lower()
    return None


@dataclass(frozen=True)
class _Timing:
    """Works out how long each activity of a job takes under one placement."""

    plan: Plan
    task: Task
    placement: Placement
    env_steps_done: int

    def seconds_with(self, placement: Placement) -> float:
        """The time of the same job under another placement."""
        return sum(replace(self, placement=placement).parts().values())

    def parts(self) -> dict[str, float]:
        """By activity: the seconds that it adds to the job."""
        settings, placement, pace = self.plan.settings, self.placement, self.task.pace
        sampling, sampling_cpu = self._sampling()
        learning = self._learning()
        if self._cadence.rollouts_ahead:  # they overlap, as far as there are CPUs for both
            together = max(sampling, learning, (sampling_cpu + learning) / placement.cpus)
            sampling = sampling if sampling > learning else together - learning
            learning = together - sampling
        steps = self._env_steps(seconds_per_step=sampling + learning)
        training = steps * (sampling + learning)
        idle_cpu = training * placement.cpus - steps * (sampling_cpu + learning)
        trainings = settings.search.trials or settings.repeats
        turns = math.ceil(trainings / placement.at_once)
        has_ray = placement.on_ray or settings.search.trials > 0
        start = (_START_SECONDS + _RAY_START_SECONDS * has_ray) * _slowness()
        processes = placement.workers + placement.scorers
        start += (1 + turns * processes / placement.cpus) * pace.process_cpu_seconds
        if self.task.is_estimated:
            has_episodes = self.task.log and self.task.log.episodes
            estimating = (_EPISODES_ESTIMATE if has_episodes else _ONE_STEP_ESTIMATE) * _slowness()
            return {
                "start-up": start,
                "learning": turns * training,
                "evaluation": turns * estimating * bool(steps and settings.evaluation.episodes),
                "final evaluation": estimating,
            }
        return {
            "start-up": start + (1 + turns) * (pace.start_seconds + pace.reset_seconds),
            "sampling": turns * steps * sampling,
            "learning": turns * steps * learning,
            **({"imitation": turns * copying} if (copying := self._copying(steps)) else {}),
            "evaluation": turns * self._evaluation(steps, training, idle_cpu),
            "final evaluation": self._final_evaluation(training, idle_cpu),
        }

    @property
    def _cadence(self) -> Cadence:
        return Cadence.of(self.plan.settings, self.placement.copies)

    @property
    def _episode_steps(self) -> float:
        """The steps of a trained policy's episode: between random play's and the limit."""
        pace = self.task.pace
        return math.sqrt(pace.episode_steps * (pace.step_limit or pace.episode_steps))

    def _env_steps(self, seconds_per_step: float) -> float:
        """The env steps that are left until the nearest bound, in whole rollouts."""
        stop, cadence = self.plan.settings.stop, self._cadence
        iteration = cadence.episodes_per_env * self.placement.copies * self._episode_steps
        bounds = [
            stop.env_steps,
            stop.iterations and stop.iterations * (iteration or cadence.iteration_steps),
            stop.episodes and stop.episodes * self._episode_steps,
            stop.seconds and stop.seconds / seconds_per_step,
        ]
        steps = max(min(filter(None, bounds)) - self.env_steps_done, 0)
        return math.ceil(steps / cadence.rollout_steps) * cadence.rollout_steps

    def _policy_call(self, copies: float) -> float:
        """The seconds that a worker needs to choose the actions of that many copies."""
        rows = sum(
            agents * (_ROW_SECONDS + work * _MULTIPLY_SECONDS) for agents, work in self._networks()
        )
        return (len(self.task.spaces) * _POLICY_CALL_SECONDS + copies * rows) * _slowness()

    def _sampling(self) -> tuple[float, float]:
        """The seconds of sampling for each env step of the job, and the CPU seconds."""
        if self.task.log:
            return 0.0, 0.0
        placement, pace = self.placement, self.task.pace
        sharing = placement.copies / placement.workers
        ours = (
            self._policy_call(sharing)
            + _REQUEST_SECONDS * _slowness() / self._cadence.steps_per_env
        )
        cpu = pace.cpu_seconds_per_step + ours / sharing
        side_by_side = (pace.seconds_per_step * sharing + ours) / placement.copies
        if pace.is_slow and not self._cadence.rollouts_ahead:
            side_by_side *= _STRAGGLING
        return max(side_by_side, cpu / placement.cpus), cpu

    def _learning(self) -> float:
        """The seconds of learning for each env step of the job."""
        values, placement = self.plan.values, self.placement
        fixed = _FAST_UPDATE if placement.fast_path else _GENERAL_UPDATE
        gain = _GPU_GAIN if placement.gpus else math.sqrt(placement.threads)
        rows, seconds = values["algorithm.minibatch_size"], 0.0
        networks = self.plan.algorithm.networks
        for spaces, size in zip(self.task.spaces.values(), self._sizes, strict=True):
            if self.plan.algorithm.replays:
                updates = values["algorithm.updates_per_rollout"] / self._cadence.update_steps
            elif self.task.log:
                updates = 1 / rows
            else:
                updates = size.agents * values["algorithm.num_epochs"] / rows
            work = networks * size.weights + self._convolutions(spaces)
            seconds += updates * (
                networks * fixed + _PASSES * rows * work * _MULTIPLY_SECONDS / gain
            )
        return seconds * _slowness()

    def _copying(self, steps_left: float) -> float:
        """The seconds that a rule adds, while it is copied and while its loss fades out."""
        settings, cadence, placement = self.plan.settings, self._cadence, self.placement
        if self.task.rule_seconds is None:
            return 0.0
        planned = math.ceil(copying_steps(settings, cadence) / cadence.iteration_steps)
        planned *= cadence.iteration_steps
        steps = min(max(planned - self.env_steps_done, 0), steps_left)
        updates = fitting_updates(settings, int(steps), is_last=True) if steps else 0.0
        each = fitting_updates(settings, cadence.iteration_steps, is_last=False)
        updates += max(steps / cadence.iteration_steps - 1, 0) * each
        # The rule's loss is part of each update while it fades, and PPO's critic has its own.
        handed_over = planned + handover_steps(settings, cadence, planned)
        held = min(max(handed_over - self.env_steps_done, 0), steps_left)
        if self.plan.algorithm.replays:
            updates += (
                held * self.plan.values["algorithm.updates_per_rollout"] / cadence.update_steps
            )
        else:
            updates += (held + 2 * steps) * 10 / settings.algorithm.minibatch_size
        seconds = sum(
            _COPYING_UPDATE + _PASSES * _COPYING_ROWS * work * _MULTIPLY_SECONDS
            for _, work in self._networks()
        )
        asking = steps * self.task.rule_seconds / min(placement.workers, placement.cpus)
        return updates * seconds * _slowness() + asking

    def _networks(self) -> list[tuple[int, float]]:
        """For each policy: its agents, and the multiplications of one network for one row."""
        layouts = (FeatureLayout.of(each, self.plan.settings) for each in self.task.spaces.values())
        return [
            (size.agents, size.weights + _convolving(layout))
            for size, layout in zip(self._sizes, layouts, strict=True)
        ]

    @property
    def _sizes(self) -> list[PolicySize]:
        return policy_sizes(self.plan, self.task)

    def _convolutions(self, spaces: Spaces) -> float:
        """The multiplications of the convolutions of all of a policy's networks, for one row."""
        settings, networks = self.plan.settings, self.plan.algorithm.networks
        seeing = 1 if self.plan.values.get("model.vf_share_layers") else networks
        work = seeing * _convolving(FeatureLayout.of(spaces, settings))
        if hidden := FeatureLayout.of_critic(spaces, settings):
            work += (networks - 1) * _convolving(hidden)
        return work

    def _final_evaluation(self, training: float, idle_cpu: float) -> float:
        """The seconds of the model's episodes, and of the baselines' that outlast training."""
        settings, placement, pace = self.plan.settings, self.placement, self.task.pace
        episodes = settings.evaluation.final_episodes
        players = 1 + len(settings.evaluation.baselines)  # random play is always one
        each = self._playing(episodes, placement.final_scorers)
        baselines = players * each * pace.episode_steps / self._episode_steps
        if placement.scorers > 1 and settings.repeats == 1 and not settings.search.trials:
            cpu = players * episodes * pace.episode_steps * pace.cpu_seconds_per_step
            baselines = max(baselines - training / 2, (cpu - idle_cpu) / placement.cpus, 0)
        return settings.repeats * each + baselines

    def _playing(self, episodes: int, copies: int) -> float:
        """The seconds of one evaluation, with the machine to itself."""
        pace, placement, ours = self.task.pace, self.placement, self._policy_call(1)
        episode = self._episode_steps * (pace.step_seconds + ours) + pace.reset_seconds
        cpu = episodes * self._episode_steps * (pace.cpu_seconds_per_step + ours)
        return max(math.ceil(episodes / copies) * episode, cpu / placement.cpus)

    def _evaluation(self, steps: float, training: float, idle_cpu: float) -> float:
        """The seconds that periodic evaluation adds. All but the last run beside training."""
        settings, cadence = self.plan.settings, self._cadence
        if not (episodes := settings.evaluation.episodes) or not steps:
            return 0.0
        period = cadence.iterations_per_evaluation * cadence.iteration_steps
        if every := settings.schedule.evaluate_every_episodes:
            period = int(every * self._episode_steps) + 1
        played = episodes * self._episode_steps
        affordable = steps * (self.plan.values.get("evaluation.max_share") or math.inf) / played
        count = min(math.ceil(steps / period), affordable)
        each = self._playing(episodes, self.placement.scorers)
        if count <= 1 or settings.search.trials:
            return count * each
        cpu = (count - 1) * played * (self.task.pace.cpu_seconds_per_step + self._policy_call(1))
        return each + max((count - 1) * each - training, (cpu - idle_cpu) / self.placement.cpus, 0)


def _convolving(layout: FeatureLayout) -> float:
    """The multiplications of one network's convolutions, for one row."""
    total = 0.0
    for picture in layout.pictures.values():
        channels = picture.shape[2]
        for depth, (outputs, kernel, *_) in enumerate(picture.filters, start=1):
            shape = convolved_shape(replace(picture, filters=picture.filters[:depth]))
            total += math.prod(shape) * channels * float(np.broadcast_to(kernel, 2).prod())
            channels = outputs
    return total


@cache
def _slowness() -> float:
    """This machine's time for a short loop of Python, over the reference machine's."""
    durations = []
    for _ in range(3):
        started = time.thread_time()
        sum(number * number for number in range(50_000))
        durations.append(time.thread_time() - started)
    return min(durations) / _REFERENCE_LOOP_SECONDS or 1.0


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.2g}")
