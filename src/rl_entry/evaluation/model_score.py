"""Score a finished model, in the environment that its manifest names."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rl_entry.core.errors import BadInput, one_line
from rl_entry.envs.multi_agent import MultiSimulation
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.simulation import SOLE_AGENT
from rl_entry.envs.spaces import describe
from rl_entry.envs.task import Task, draw_seed, naming
from rl_entry.evaluation.episodes import Player, Score
from rl_entry.policy.loading import Model


def recorded_recipe(model: Model, code_folders: Sequence[Path], root: Path | None) -> Recipe:
    record = model.manifest.environment
    config = _with_infinities(record.config)
    spec, registered = None, _with_infinities(record.registered_config)
    if record.entry_point:
        spec = EnvSpec(record.id.rpartition(":")[2], record.entry_point, kwargs=registered)
    return Recipe(
        record.id, config, record.max_episode_steps, record.agent_count, code_folders, root, spec
    )


def task_of(model: Model, recipe: Recipe) -> Task:
    policies = model.manifest.policies
    policy_of = {agent: policy for policy, record in policies.items() for agent in record.agents}
    return Task(recipe, policy_of, {policy: actor.spaces for policy, actor in model.actors.items()})


def evaluate(
    model: Model,
    score: Score,
    seed: int,
    timeout_s: float,
    *,
    action_repeat: int | None = None,
    episodes: int = 0,
    env_steps: int = 0,
) -> None:
    """Plays whole episodes until both counts are reached.

    The episodes go into `score` as they end, so an interrupt keeps them. With a job's seed, they
    are the ones that gave that job its final score.
    """
    with Player(score.task, action_repeat or model.manifest.action_repeat, timeout_s) as player:
        with naming(score.task.recipe):
            _check_fit(player)
        ledger = player.simulation.ledger

        def seeds() -> Iterator[int]:
            for played in itertools.count():
                if played >= episodes and ledger.decisions >= env_steps:
                    return
                yield draw_seed("final", seed, played)

        player.score(model.actors, seeds(), into=score)


def score_table(score: Score) -> str:
    rows = list(score.by_policy().items())
    if score.task.is_multi_agent:
        rows.append(("all agents", score.overall()))
    width = max(len(name) for name, _ in [*rows, ("return", None)])
    columns = ("mean", "std", "min", "max")
    lines = [f"{'return':{width}}" + "".join(f" {column:>12}" for column in columns)]
    for name, own in rows:
        values = (own[f"return_{column}"] for column in columns)
        cells = ("-" if value is None else f"{value:.2f}" for value in values)
        lines.append(one_line(f"{name:{width}}" + "".join(f" {cell:>12}" for cell in cells)))
    return "\n".join(lines)


def _check_fit(player: Player) -> None:
    """The environment's code, or its arguments, may have changed since training."""
    simulation, task = player.simulation, player.task
    if isinstance(simulation, MultiSimulation):
        found = {agent: simulation.spaces_of(agent) for agent in simulation.agents}
    else:
        found = {SOLE_AGENT: (simulation.env.observation_space, simulation.env.action_space)}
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


def _with_infinities(value: Any) -> Any:
    """Strict JSON lacks them, so the manifest holds them as text."""
    if isinstance(value, dict):
        return {key: _with_infinities(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_infinities(item) for item in value]
    return float(value) if value in ("inf", "-inf", "nan") else value
