"""Play numbered episodes on one copy of the environment."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner, seed_global_generators
from rl_entry.envs.episode import Episode
from rl_entry.envs.multi_agent import MultiAgent
from rl_entry.envs.simulation import Simulation
from rl_entry.envs.task import SOLE_POLICY, Task, draw_seed
from rl_entry.envs.vector import Vectorized
from rl_entry.evaluation.contenders import RANDOM, Contender, Controller, Seat
from rl_entry.evaluation.decisions import DecisionLog
from rl_entry.evaluation.order import TRIAL_SECONDS, TRIAL_STEPS, Examination, Order, examine
from rl_entry.evaluation.recording import TraceRecorder
from rl_entry.evaluation.rules import InnerEnv
from rl_entry.platform.worker import Progress
from rl_entry.policy.actor import Actor, actors_of
from rl_entry.policy.on_simulator import playing_in
from rl_entry.spaces.from_gymnasium import describe
from rl_entry.spaces.layout import Spaces

# In an environment with no limit of its own, an episode that reaches the first of these has no end.
# Episodes are then cut, at no fewer steps than the second.
LONGEST_EPISODE, SHORTEST_CUT = 200_000, 10_000


@dataclass(frozen=True)
class EvaluationSetup:
    """What decides an evaluation's episodes: the same setup and number give the same one."""

    task: Task
    purpose: Literal["selection", "final"]
    seed: int
    action_repeat: int
    timeout_s: float  # for each episode, or where there is no limit, for SHORTEST_CUT steps
    opponent: str | None = None
    worker_index: int = 1  # one that no other live copy has
    survives_crashes: bool = True
    # The first scenarios of a table are the final score's, so selection leaves out this many.
    reserved_episodes: int = 0
    cut_at: int | None = None  # simulator steps, once an episode has turned out to have no end
    keeps_decisions: bool = False  # whether a model's episodes come with all that it saw and chose
    # By policy: the model's spaces, if it comes from a log or lacks the task's mask.
    model_spaces: Mapping[str, Spaces] | None = None

    @classmethod
    def of(
        cls,
        task: Task,
        settings: Settings,
        purpose: Literal["selection", "final"],
        worker_index: int = 1,
    ) -> Self:
        evaluation = settings.evaluation
        return cls(
            replace(task, recipe=task.recipe.for_evaluation(evaluation)),
            purpose,
            settings.seed,
            evaluation.action_repeat or settings.env.action_repeat,
            settings.algorithm.sample_timeout_s,
            None if evaluation.opponent == "self" else evaluation.opponent,
            worker_index,
            survives_crashes=settings.algorithm.max_num_env_runner_restarts != 0,
            reserved_episodes=evaluation.final_episodes if purpose == "selection" else 0,
        )


class Player(EnvironmentOwner):
    """Plays episodes inside a worker, all on one copy of the environment."""

    def __init__(self, setup: EvaluationSetup, *, render: bool = False) -> None:
        super().__init__()
        self._setup, self._render = setup, render
        self._envs: EnvBatch | None = None
        self._inner_envs: dict[int, InnerEnv] = {}  # by the index of what was made
        self._controllers: dict[str, Controller] = {}  # of the latest episode
        self._resets = 0

    def play_each(
        self, contender: Contender, numbers: Sequence[int], order: Order
    ) -> Iterator[Episode | Progress]:
        """Play these episodes. Unless the order is free, the copy must not be past the first."""
        choosers = self.choosers(contender)
        for number in numbers:
            yield from self._catch_up(number, order)
            yield (yield from self._episode(choosers, number))

    def examine(self, steps: int | None) -> Examination:
        """Find out in which order this copy, which must be new, takes its episodes."""
        return examine(self._envs or self._open(), draw_seed("training", self._setup.seed), steps)

    def try_rule(self, reference: str) -> bool:
        """Let a rule take a few steps. Returns whether an action of any rule had to be clipped."""
        decisions, deadline = itertools.count(1), None

        def after_step(_: Simulation) -> None:
            nonlocal deadline
            deadline = deadline or time.monotonic() + TRIAL_SECONDS
            if next(decisions) >= TRIAL_STEPS or time.monotonic() > deadline:
                raise _Enough

        with contextlib.suppress(_Enough):
            self.play(self.choosers(reference), 0, after_step)
        rules = (rule for each in self._controllers.values() for rule in each.rules.values())
        return any(rule.was_clipped for rule in rules)

    def choosers(self, contender: Contender) -> Mapping[str, Actor | str]:
        """By policy: what chooses its actions for this contender."""
        spaces = self._setup.task.spaces
        if isinstance(contender, str):
            return dict.fromkeys(spaces, contender)
        if model_spaces := self._setup.model_spaces:
            actors = actors_of(contender, model_spaces)
            return {policy: playing_in(spaces[policy], actors[policy]) for policy in spaces}
        return actors_of(contender, spaces)

    def play(
        self,
        choosers: Mapping[str, Actor | str],
        number: int,
        after_step: Callable[[Simulation], None] = lambda _: None,
    ) -> Episode:
        """Play one episode. Its number gives its seed and, against an opponent, the seat."""
        playing = self._episode(choosers, number, after_step)
        try:
            while True:
                next(playing)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _catch_up(self, number: int, order: Order) -> Iterator[Progress]:
        """Pass over the episodes before this one, where the environment takes them in turn."""
        setup, envs = self._setup, self._envs or self._open()
        while order is Order.BY_STEPS and self._resets < number:
            yield from self._episode(self.choosers(RANDOM), self._resets)
            yield Progress()
        while order is Order.BY_RESETS and self._resets < setup.reserved_episodes + number:
            passed = max(self._resets - setup.reserved_episodes, 0)
            seed_global_generators(seed := draw_seed(setup.purpose, setup.seed, passed))
            envs.reset([seed])
            self._resets += 1
            yield Progress()

    def _episode(
        self,
        choosers: Mapping[str, Actor | str],
        number: int,
        after_step: Callable[[Simulation], None] = lambda _: None,
    ) -> Generator[Progress, None, Episode]:
        setup, task, envs = self._setup, self._setup.task, self._envs or self._open()
        seed, (simulation,) = draw_seed(setup.purpose, setup.seed, number), envs.simulations
        seat = list(task.policy_of)[number % len(task.policy_of)] if setup.opponent else None
        agents = self._controllers = {}
        for index, name in enumerate(envs.groups):
            policy = task.policy_of[name] if seat else name
            chooser = setup.opponent if setup.opponent and name != seat else choosers[policy]
            agents[name] = Controller(
                chooser, task.spaces[policy], self._seats[name], [seed, index]
            )
            envs.groups[name].tells_rewards = isinstance(chooser, Actor) and chooser.takes_reward
        for inner in self._inner_envs.values():
            inner.forget()
        seed_global_generators(seed)
        envs.new_tally()
        self._resets += 1
        steps, sign_of_life_at = envs.reset([seed]), SHORTEST_CUT
        cut_at = math.inf if self._has_limit else setup.cut_at or LONGEST_EPISODE
        recorder = TraceRecorder(simulation, number) if setup.purpose == "final" else None
        log = None
        if setup.keeps_decisions and isinstance(choosers[SOLE_POLICY], Actor):
            log = DecisionLog(simulation, task.spaces[SOLE_POLICY])
            agents[SOLE_POLICY].wants_probabilities = True
        while simulation.is_running and simulation.steps < cut_at:
            actions = {name: agents[name].actions(step) for name, step in steps.items()}
            for name, step in steps.items():
                if recorder and seat in (None, name):
                    policy = task.policy_of[name] if seat else name
                    taken = [()] * len(step.slots) if agents[name].acts_unseen else actions[name]
                    recorder.add(policy, envs.groups[name].spaces.action, step, taken)
            before, steps = steps, envs.step(actions, restart=False)
            if log:
                log.add(before[SOLE_POLICY], agents[SOLE_POLICY].decision, steps[SOLE_POLICY])
            after_step(simulation)
            if simulation.steps >= sign_of_life_at and not self._has_limit:
                sign_of_life_at += SHORTEST_CUT
                yield Progress()
        if isinstance(simulation, Vectorized):
            episode = simulation.mean_episode()
        else:
            episode = simulation.episode()
        episode = replace(
            episode, is_cut=simulation.is_running, decisions=log.columns() if log else {}
        )
        if seat:
            episode = replace(episode, returns={seat: episode.returns.get(seat, 0.0)})
        return recorder.recorded(episode) if recorder else episode

    def _open(self) -> EnvBatch:
        setup, task = self._setup, self._setup.task
        self.seed(task.recipe, draw_seed(setup.purpose, setup.seed))
        position = Position(setup.worker_index, 0, setup.worker_index)
        simulation, made = self.start(
            task.recipe, setup.action_repeat, position, render=self._render
        )
        _check_fit(simulation, task)
        if isinstance(simulation, Vectorized):
            simulation.plays_once = True
        self._has_limit = bool(made.step_limit or made.own_step_limit)
        group_of, spaces = task.policy_of, task.acting_spaces
        if setup.opponent:  # each agent by itself, as the seats change hands
            group_of = {agent: agent for agent in task.policy_of}
            spaces = {agent: spaces[policy] for agent, policy in task.policy_of.items()}
        self._envs = EnvBatch([simulation], group_of, spaces)
        self._seats: dict[str, list[Seat]] = {name: [] for name in spaces}
        for index, agent in enumerate(simulation.agents()):
            self._seats[group_of[agent]].append(self._seat(simulation, index, agent))
        return self._envs

    def _seat(self, simulation: Simulation, index: int, agent: str) -> Seat:
        """Where the agent of the simulation's slot with that index acts."""
        copy, place = index, None  # with `agents.count`, each has an environment to itself
        if isinstance(simulation, Vectorized):
            copy, place = 0, index
        elif isinstance(simulation, MultiAgent):
            copy, (place,) = 0, simulation.id_of(agent)
        has_wrappers = bool(self._setup.task.recipe.wrappers)
        inner = functools.partial(self._inner_env, copy) if has_wrappers else None
        return Seat(self.made[copy].env, place, inner)

    def _inner_env(self, copy: int) -> InnerEnv:
        if copy not in self._inner_envs:
            self._inner_envs[copy] = InnerEnv(self.made[copy].stages[0], self._setup.action_repeat)
        return self._inner_envs[copy]


class _Enough(Exception):
    pass


def _check_fit(simulation: Simulation, task: Task) -> None:
    """Refuse an environment whose agents or spaces have changed since training."""
    found = simulation.spaces()
    if unknown := found.keys() - task.policy_of.keys():
        raise BadInput(
            f"the model has no policy for its agent {min(unknown)}; it was trained for "
            f"{', '.join(task.policy_of)}"
        )
    for agent, (observation, action) in found.items():
        now, trained = describe(observation, action), task.spaces[task.policy_of[agent]]
        if now.hiding(trained.critic_only).observation != trained.observation:
            raise BadInput(f"its observation space {observation} is not the model's")
        if now.action != trained.action:
            raise BadInput(f"its action space {action} is not the model's")
