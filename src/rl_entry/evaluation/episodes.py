"""Play episodes with exported graphs, on the environment's own rewards."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rl_entry.config.schema import Settings
from rl_entry.envs.faults import TooSlow, time_limit
from rl_entry.envs.multi_agent import MultiSimulation
from rl_entry.envs.simulation import SOLE_AGENT, Episode
from rl_entry.envs.task import EVALUATION_STEP_LIMIT, Task, naming, start_simulation
from rl_entry.policy.loading import Actor


def statistics_of(returns: Sequence[float]) -> dict[str, float | None]:
    if not returns:
        return dict.fromkeys(("return_mean", "return_std", "return_min", "return_max"))
    return {
        "return_mean": statistics.fmean(returns),
        "return_std": statistics.pstdev(returns),
        "return_min": min(returns),
        "return_max": max(returns),
    }


@dataclass
class Score:
    task: Task
    episodes: list[Episode] = field(default_factory=list)

    @property
    def returns(self) -> list[float]:
        return [sum(episode.returns.values()) for episode in self.episodes]

    @property
    def return_mean(self) -> float | None:
        return statistics_of(self.returns)["return_mean"]

    def overall(self) -> dict[str, Any]:
        return {**statistics_of(self.returns), "episodes": len(self.episodes)}

    def by_policy(self) -> dict[str, dict[str, Any]]:
        rows = [self.task.returns_by_policy(episode) for episode in self.episodes]
        return {p: statistics_of([row[p] for row in rows if p in row]) for p in self.task.spaces}


class Player:
    """Keeps one environment for all the episodes that it plays."""

    def __init__(self, task: Task, action_repeat: int, timeout_s: float, *, render: bool = False):
        self.task, self.timeout_s = task, timeout_s
        with naming(task.recipe), time_limit(timeout_s, "making it"):
            self.simulation, made = start_simulation(task.recipe, action_repeat, render=render)
        own_limit = getattr(getattr(made.env, "spec", None), "max_episode_steps", None)
        self.simulation.step_limit = made.step_limit or own_limit or EVALUATION_STEP_LIMIT

    @classmethod
    def of(cls, task: Task, settings: Settings, timeout_s: float | None = None) -> Self:
        repeat = settings.evaluation.action_repeat or settings.env.action_repeat
        return cls(task, repeat, timeout_s or settings.algorithm.sample_timeout_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.simulation.close()

    def score(
        self,
        actors: Mapping[str, Actor],
        seeds: Iterable[int],
        seconds: float = math.inf,
        into: Score | None = None,
    ) -> Score:
        """Where `seconds` runs out, the score is of the episodes that had finished."""
        score, deadline = into or Score(self.task), time.monotonic() + seconds
        for seed in seeds:
            remaining = deadline - time.monotonic()
            try:
                score.episodes.append(self.play(actors, seed, max(remaining, 0.001)))
            except TooSlow:
                if remaining >= self.timeout_s:
                    raise
                break
        return score

    def play(
        self,
        actors: Mapping[str, Actor],
        seed: int,
        seconds: float = math.inf,
        after_step: Callable[[], None] = lambda: None,
    ) -> Episode:
        simulation, policy_of = self.simulation, self.task.policy_of

        def act(agent: str, observation: Any) -> Any:
            actor = actors[policy_of[agent]]
            actions = actor.run(simulation.inputs(actor.spaces.observation, [observation]))
            return actor.spaces.action.one_by_one(actions)[0]

        finished = simulation.ledger.finished
        limit = time_limit(min(seconds, self.timeout_s), "an evaluation episode")
        with naming(self.task.recipe), limit:
            simulation.next_seed = seed
            finished.clear()
            observation = simulation.reset()
            while not finished:
                if isinstance(simulation, MultiSimulation):
                    simulation.step({a: act(a, seen) for a, seen in simulation.waiting.items()})
                else:
                    observation = simulation.step(act(SOLE_AGENT, observation))[0]
                after_step()
        return finished[0]
