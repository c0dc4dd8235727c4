"""Step a worker's environments with the latest policies. Every algorithm samples through this."""

import itertools
import time
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from rl_entry.core.errors import TooSlow
from rl_entry.data.batch import Batch
from rl_entry.data.batch_builder import BatchBuilder
from rl_entry.data.rule_labels import RULE_ACTION, RuleLabels, RuleRequest
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner, TimeStep
from rl_entry.envs.episode import Tally
from rl_entry.envs.global_generators import PrivateGenerators
from rl_entry.envs.pace import MemoryWatch
from rl_entry.envs.simulation import FIRST, LAST_REWARD, Simulation
from rl_entry.envs.task import Task, draw_seed
from rl_entry.platform.worker import Question
from rl_entry.policy import feedback
from rl_entry.policy.distributions import Explorer
from rl_entry.policy.graph import DISTRIBUTION, MASK, NEXT_STATE, STATE, open_session, state_size
from rl_entry.policy.memory import StateLayout
from rl_entry.policy.weights import Arrays
from rl_entry.spaces.actions import Array

PACE_CHECK_SECONDS = 60.0


class Share(NamedTuple):
    """The copies of the environment that one worker steps."""

    runner: int  # from 0
    copies: range  # their numbers in the whole job


@dataclass(frozen=True)
class SamplerSetup:
    """What a worker needs to know that stays the same over a whole job."""

    task: Task
    runners: int  # as in RLlib, 0 means a single runner that counts as the learner's own
    envs_per_runner: int
    envs_per_process: int  # of those
    steps_per_env: int  # in a rollout
    action_repeat: int
    frame_stack: int
    exploration: str  # the algorithm's way of drawing actions
    explores: bool  # if not, the most likely actions are taken
    ends_episodes: bool  # a rollout goes on until each environment's episode is over
    timeout_s: float
    most_bytes: int | None = None  # a worker that has grown beyond them asks to be replaced
    first_worker_index: int = 0

    @property
    def copies(self) -> int:
        return max(self.runners, 1) * self.envs_per_runner

    @cached_property
    def shares(self) -> list[Share]:
        """One for each worker. A share's number is its place in this list."""
        shares, size = [], self.envs_per_process
        for runner, first in enumerate(range(0, self.copies, self.envs_per_runner)):
            copies = range(first, first + self.envs_per_runner)
            shares += [Share(runner, copies[at : at + size]) for at in range(0, len(copies), size)]
        return shares

    @property
    def rollout(self) -> str:
        """What a worker is doing, for the message that says it took too long."""
        steps = self.steps_per_env * self.envs_per_process
        return f"collecting a rollout of {steps} steps (rl.algorithm.sample_timeout_s)"


@dataclass(frozen=True)
class SampleRequest:
    """A request for one rollout.

    It holds all that changes during a job, so a worker that was restarted is never out of date.
    """

    graphs: Mapping[str, bytes]  # by policy: ONNX, with the weights as inputs
    weights: Mapping[str, Arrays] | None  # None: ask the learner, whose GPU runs the networks
    epsilon: float
    entropy: tuple[int, ...]  # seeds the noise, and environments that have to be made
    replacements: int = 0  # of this worker so far; each new one draws other episodes
    shortening: int = 1  # divides the rollout's steps
    level: float = 0.0  # of the schedules in `env.options`
    rule: RuleRequest | None = None  # while a rule is being copied


@dataclass(frozen=True)
class Rollout:
    """The experience that was collected for one request."""

    batches: dict[str, Batch]  # by policy
    tally: Tally
    ended_at: Sequence[int] = ()  # the step of the rollout that ended each of the tally's episodes
    busy_seconds: float = 0.0  # that a worker spent on it, or that several did on average


class Sampler(EnvironmentOwner):
    """Owns a share of the copies of the environment, in a worker, and collects rollouts.

    Seeds and noise go by an environment's number in the whole job, so it does not matter to what
    is learned how many workers share the environments.
    """

    def __init__(self, setup: SamplerSetup, share: Share) -> None:
        super().__init__()
        self._setup, self._share = setup, share
        self._memory = MemoryWatch(setup.most_bytes)
        self._envs: EnvBatch | None = None
        self._steps: Any = None  # where the environments stand between rollouts
        threadpool_limits(1)

    def collect(self, request: SampleRequest) -> Generator[Question | Rollout, Any, None]:
        """Step the environments until the rollout is full, and yield it.

        If the request has no weights, each call of a network is first yielded as a Question, and
        the learner sends back the outputs.
        """
        setup, started = self._setup, time.monotonic()
        if self._envs:
            self._memory.check()
        envs = self._envs or self._open(request)
        self.set_level(request.level)
        envs.new_tally()
        steps = self._steps if envs.is_running else envs.reset()
        random = np.random.default_rng((*request.entropy, request.replacements))
        wanted = max(setup.steps_per_env // request.shortening, 1) * len(self._share.copies)
        ended_at: list[int] = []
        for number in itertools.count():
            ended_at += [number] * (len(envs.tally.finished) - len(ended_at))
            is_full = envs.tally.decisions >= wanted
            is_done = is_full and not (setup.ends_episodes and envs.is_running)
            actions = {}
            for policy, agents in self._agents.items():
                step = steps.get(policy)
                if request.rule and step:
                    step = self._rule_labels.added_to(step, policy, is_tentative=is_done)
                if is_done and not agents.has_memory:  # the next rollout decides these rows
                    agents.leave_undecided(step)
                    continue
                noise = agents.explorer.noise(random, agents.all_slots) if setup.explores else None
                if step is None:
                    continue
                feed = agents.feed(step)
                if request.weights is None:
                    outputs = yield Question(policy, feed)
                else:
                    outputs = agents.infer(feed, request.weights[policy], len(step.slots))
                actions[policy] = agents.decide(step, outputs, noise, request, is_done)
            if is_done:
                break
            is_ending = (
                setup.ends_episodes and envs.tally.decisions + len(envs.simulations) >= wanted
            )
            steps = envs.step(actions, restart=not is_ending)
            self._check_pace(time.monotonic() - started, envs.tally.decisions / wanted)
        self._steps = steps
        yield Rollout(
            {
                policy: agents.builder.batch(len(steps[policy].slots) if policy in steps else 0)
                for policy, agents in self._agents.items()
            },
            envs.tally,
            ended_at,
            time.monotonic() - started,
        )

    def _open(self, request: SampleRequest) -> EnvBatch:
        """Make and reset this worker's environments, for its first rollout."""
        setup, task, (runner, copies) = self._setup, self._setup.task, self._share
        numbers = copies[:1] if task.vector_size else copies
        worker_index = setup.first_worker_index + runner + (setup.runners > 0)
        position = Position(worker_index, 0, setup.runners, request.replacements > 0)
        positions = [replace(position, vector_index=n % setup.envs_per_runner) for n in numbers]
        seeds = [draw_seed("training", *request.entropy, request.replacements, n) for n in numbers]
        self.seed(task.recipe, seeds[0])
        simulations = list(map(self._start_copy, positions, seeds))
        envs = self._envs = EnvBatch(simulations, task.policy_of, task.spaces)
        sessions = {graph: open_session(graph) for graph in set(request.graphs.values())}
        self._agents = {
            policy: _PolicySampler(
                setup, policy, sessions[graph], envs.groups[policy].size, self._share
            )
            for policy, graph in request.graphs.items()
        }
        for policy, agents in self._agents.items():
            envs.groups[policy].tells_rewards = agents.takes_reward
        self.set_level(request.level)
        if request.rule:
            self._rule_labels = RuleLabels(request.rule.reference, task, envs, self.made, seeds)
        self._steps = envs.reset(seeds)
        return envs

    def _start_copy(self, position: Position, seed: int) -> Simulation:
        """Make one copy, which draws the same numbers whatever others share its process."""
        task = self._setup.task
        generators = PrivateGenerators(task.global_generators, seed)
        start = generators.around(self.start)
        simulation, _ = start(task.recipe, self._setup.action_repeat, position)
        if task.global_generators:
            simulation.reset = generators.around(simulation.reset)  # type: ignore[method-assign]
            simulation.step = generators.around(simulation.step)  # type: ignore[method-assign]
        return simulation

    def _check_pace(self, seconds: float, share_done: float) -> None:
        """Fail early if the rollout is on course to take twice its time limit."""
        if seconds > PACE_CHECK_SECONDS and seconds > 2 * self._setup.timeout_s * share_done > 0:
            raise TooSlow(
                f"{self._setup.rollout} would take about {seconds / share_done:.0f} s, and the "
                f"limit is {self._setup.timeout_s:g} s"
            )


class _PolicySampler:
    """The agents of one policy in this worker: their memory, and what they have done."""

    def __init__(
        self, setup: SamplerSetup, policy: str, session: Any, slots: int, share: Share
    ) -> None:
        self._spaces = spaces = setup.task.spaces[policy]
        self.session, self.builder = session, BatchBuilder(spaces, slots)
        self.explorer = Explorer(spaces.action, setup.exploration)
        agents = slots // len(share.copies)  # in each copy
        self.all_slots, self._first_slot = agents * setup.copies, agents * share.copies.start
        self._layout = StateLayout(spaces.features.leaves, setup.frame_stack)
        self._states = np.zeros((slots, state_size(session)), np.float32)
        self.takes_reward = feedback.takes_reward(session)
        self._lstm_end = self._states.shape[1] - feedback.last_action_size(session)
        self.has_memory = bool(self._states.size)
        self.outputs = [DISTRIBUTION, NEXT_STATE] if self.has_memory else [DISTRIBUTION]

    def feed(self, step: TimeStep) -> dict[str, Any]:
        """The graph's inputs for a time step, without the weights."""
        feed: dict[str, Any] = dict(step.observation)
        if self._spaces.has_mask_input:
            feed[MASK] = step.mask
        if self.takes_reward:
            feed[feedback.REWARD] = step.extras[LAST_REWARD]
        if self.has_memory:
            goes_on = np.array(step.phases)[:, None] != FIRST
            feed[STATE] = self._state = self._states[list(step.slots)] * goes_on
        return feed

    def infer(self, feed: dict[str, Any], weights: Arrays, rows: int) -> list[Array]:
        """Run the network.

        ONNX Runtime rounds a lone row differently. So that one goes in twice, and gets the outputs
        that it would get beside the rows of other copies.
        """
        if rows > 1 or self.all_slots == 1:
            return self.session.run(self.outputs, feed | weights)  # type: ignore[no-any-return]
        twice = {name: column.repeat(2, axis=0) for name, column in feed.items()}
        return [output[:1] for output in self.session.run(self.outputs, twice | weights)]

    def leave_undecided(self, step: TimeStep | None) -> None:
        """Record a rollout's last rows with no action, which spares a call of the network."""
        if step is not None:
            layout, rows = self._spaces.action, len(step.slots)
            columns = {
                "action": np.zeros((rows, len(layout.sizes) + layout.values), np.float32),
                "distribution": np.zeros((rows, layout.options + 2 * layout.values), np.float32),
            }
            self.builder.add(step, step.observation, columns)

    def decide(
        self,
        step: TimeStep,
        outputs: list[Array],
        noise: Any,
        request: SampleRequest,
        is_tentative: bool,
    ) -> list[Any]:
        """Draw an action for each row from the network's outputs, record it, and return it.

        A rollout's last rows are tentative: the next rollout decides them again with new weights,
        so they leave the agents' memory as it is.
        """
        if request.epsilon != self.explorer.epsilon:
            self.explorer = replace(self.explorer, epsilon=request.epsilon)
        slots, layout, observation = np.array(step.slots), self._layout, step.observation
        actions = self.explorer.draw(outputs[0], noise and noise.of(slots + self._first_slot))
        if request.rule and request.rule.acts:
            actions = step.extras[RULE_ACTION]
        columns = {"action": actions, "distribution": outputs[0]}
        decoded, lstm_end = self._spaces.action.decoded(actions), self._lstm_end
        if self.has_memory:
            if layout.stack_size < lstm_end:
                columns["state"] = self._state[:, layout.stack_size : lstm_end].copy()
            if layout.stack_size:
                stacks = layout.stacks(outputs[1])
                observation = {
                    name: stack.astype(observation[name].dtype) for name, stack in stacks.items()
                }
            if not is_tentative:
                self._states[slots] = outputs[1]
            if lstm_end < self._states.shape[1]:
                columns[feedback.LAST_ACTION] = self._state[:, lstm_end:].copy()
                if not is_tentative:
                    taken = feedback.remembered(self._spaces.action, decoded)
                    self._states[slots, lstm_end:] = taken
        self.builder.add(step, observation, columns)
        return self._spaces.action.one_by_one(decoded)
