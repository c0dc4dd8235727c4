"""Play episodes, on the environment's own rewards."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput
from rl_entry.envs.context import Position
from rl_entry.envs.env_batch import EnvBatch, EnvironmentOwner, seed_global_generators
from rl_entry.envs.episode import Episode
from rl_entry.envs.simulation import Simulation
from rl_entry.envs.task import Task, draw_seed
from rl_entry.envs.vector import Vectorized
from rl_entry.evaluation.contenders import Contender, Controller
from rl_entry.evaluation.recording import Recorder
from rl_entry.policy.actor import Actor
from rl_entry.spaces.from_gymnasium import describe

# An environment with no limit of its own plays on to the first of these. If an episode has not
# ended by then, it is taken to have no end, and this one and all later ones count up to the second.
LONGEST_EPISODE, ENDLESS_EPISODE = 200_000, 10_000


@dataclass(frozen=True)
class EvaluationSetup:
    """What decides an evaluation's episodes: the same setup and number give the same one."""

    task: Task
    purpose: Literal["selection", "final"]
    seed: int
    action_repeat: int
    timeout_s: float  # for each episode
    opponent: str | None = None
    worker_index: int = 1  # one that no training copy has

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
        )


class Player(EnvironmentOwner):
    """Plays episodes inside a worker, all on one copy of the environment."""

    def __init__(self, setup: EvaluationSetup, *, render: bool = False) -> None:
        super().__init__()
        self._setup, self._render = setup, render
        self._envs: EnvBatch | None = None
        self._is_endless = False

    def play_each(self, contender: Contender, numbers: Sequence[int]) -> Iterator[Episode]:
        choosers = self.choosers(contender)
        for number in numbers:
            yield self.play(choosers, number)

    def choosers(self, contender: Contender) -> dict[str, Actor | str]:
        return {
            policy: contender if isinstance(contender, str) else Actor(contender[policy], spaces)
            for policy, spaces in self._setup.task.spaces.items()
        }

    def play(
        self,
        choosers: Mapping[str, Actor | str],
        number: int,
        after_step: Callable[[Simulation], None] = lambda _: None,
    ) -> Episode:
        """Play one episode. Its number gives its seed and, against an opponent, the seat."""
        setup, task, envs = self._setup, self._setup.task, self._envs or self._open()
        seed, (simulation,) = draw_seed(setup.purpose, setup.seed, number), envs.simulations
        seat = list(task.policy_of)[number % len(task.policy_of)] if setup.opponent else None
        agents = {}
        for index, (name, group) in enumerate(envs.groups.items()):
            policy = task.policy_of[name] if seat else name
            chooser = setup.opponent if setup.opponent and name != seat else choosers[policy]
            agents[name] = Controller(chooser, task.spaces[policy], group.size, [seed, index])
        seed_global_generators(seed)
        envs.new_tally()
        steps, started, cut = envs.reset([seed]), time.monotonic(), None
        recorder = Recorder(simulation, number) if setup.purpose == "final" else None
        while simulation.is_running:
            actions = {name: agents[name].actions(step) for name, step in steps.items()}
            for name, step in steps.items():
                if recorder and seat in (None, name):
                    policy = task.policy_of[name] if seat else name
                    recorder.add(policy, envs.groups[name].spaces.action, step, actions[name])
            steps = envs.step(actions, restart=False)
            after_step(simulation)
            if simulation.steps >= self._cut_at and simulation.is_running:
                cut = cut or replace(simulation.episode(), is_cut=True)
                is_late = time.monotonic() - started > setup.timeout_s / 2
                if self._is_endless or is_late or simulation.steps >= LONGEST_EPISODE:
                    self._is_endless = True
                    break
        episode = cut if cut and simulation.is_running else envs.tally.finished[0]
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
            simulation.follows_first = True
        self._cut_at = math.inf if made.step_limit or made.own_step_limit else ENDLESS_EPISODE
        group_of, spaces = task.policy_of, task.spaces
        if setup.opponent:  # each agent by itself, as the seats change hands
            group_of = {agent: agent for agent in task.policy_of}
            spaces = {agent: task.spaces[policy] for agent, policy in task.policy_of.items()}
        self._envs = EnvBatch([simulation], group_of, spaces)
        return self._envs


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
        if now.observation != trained.observation:
            raise BadInput(f"its observation space {observation} is not the model's")
        if now.action != trained.action:
            raise BadInput(f"its action space {action} is not the model's")
