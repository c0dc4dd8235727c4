"""The environment that a finished model's manifest names."""

from collections.abc import Sequence
from pathlib import Path

from gymnasium.envs.registration import EnvSpec

from rl_entry.config.decoding import with_infinities
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.policy.loading import Model


def recorded_recipe(model: Model, code_folders: Sequence[Path], root: Path | None) -> Recipe:
    record, spec = model.manifest.environment, None
    if record.entry_point:
        registered = with_infinities(record.registered_config)
        spec = EnvSpec(record.id.rpartition(":")[2], record.entry_point, kwargs=registered)
    return Recipe(
        record.id,
        with_infinities(record.config),
        record.max_episode_steps,
        record.agent_count,
        code_folders,
        root,
        spec,
        with_infinities(record.wrappers),
        record.info_metrics,
    )


def task_of(model: Model, recipe: Recipe) -> Task:
    policies = model.manifest.policies
    policy_of = {agent: policy for policy, record in policies.items() for agent in record.agents}
    return Task(recipe, policy_of, {policy: actor.spaces for policy, actor in model.actors.items()})
