"""Write model/: the graphs, checked against the trained policy, and their manifest."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from rl_entry.config.decoding import jsonable
from rl_entry.config.paths import plain_data
from rl_entry.config.schema import Settings
from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.core.files import write_atomically
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.policy.graph import build_graph
from rl_entry.policy.loading import Actor
from rl_entry.policy.manifest import FILE_NAME, EnvironmentRecord, Manifest, PolicyRecord
from rl_entry.policy.weights import CHECK, Arrays, under

_PACKAGES = ("rl-entry", "ray", "torch", "gymnasium", "onnx", "onnxruntime")


@dataclass(frozen=True)
class Trained:
    """Every policy's arrays at one moment of training."""

    policies: Mapping[str, Arrays]
    iteration: int
    env_steps: int

    def actors(self, task: Task, settings: Settings) -> dict[str, Actor]:
        return {
            policy: Actor(build_graph(self.policies[policy], spaces, settings), spaces)
            for policy, spaces in task.spaces.items()
        }


def export(trained: Trained, task: Task, settings: Settings, folder: Path) -> None:
    graphs, records = {}, {}
    for policy, spaces in task.spaces.items():
        graph = build_graph(trained.policies[policy], spaces, settings)
        _check(policy, Actor(graph, spaces), under(CHECK, trained.policies[policy]))
        file = f"{policy if len(task.spaces) > 1 else 'policy'}.onnx"
        agents = [agent for agent, its_policy in task.policy_of.items() if its_policy == policy]
        graphs[file] = graph
        records[policy] = PolicyRecord(
            file=file, sha256=hashlib.sha256(graph).hexdigest(), agents=agents
        )
    manifest = Manifest(
        algorithm=settings.algorithm.name,
        environment=_environment(task.recipe),
        action_repeat=settings.evaluation.action_repeat or settings.env.action_repeat,
        spaces={policy: spaces.to_json() for policy, spaces in task.spaces.items()},
        policies=records,
        iteration=trained.iteration,
        env_steps=trained.env_steps,
        versions=package_versions(),
    )
    for file, graph in graphs.items():
        write_atomically(folder / file, graph)
    write_atomically(folder / FILE_NAME, manifest.model_dump_json(indent=2).encode())


def package_versions() -> dict[str, str]:
    return {package: metadata.version(package) for package in _PACKAGES}


def _environment(recipe: Recipe) -> EnvironmentRecord:
    spec = recipe.spec
    return EnvironmentRecord(
        id=recipe.id,
        config=jsonable(recipe.config),
        max_episode_steps=recipe.max_episode_steps or (spec.max_episode_steps if spec else None),
        agent_count=recipe.agent_count,
        **_registration(spec),
    )


def _registration(spec: EnvSpec | None) -> dict[str, Any]:
    """Nothing for Gymnasium's own ids, or where plain data cannot tell how to make it."""
    if spec is None or spec.additional_wrappers:
        return {}
    maker: Any = spec.entry_point
    if isinstance(maker, type | FunctionType):
        maker = f"{maker.__module__}:{maker.__qualname__}"
    is_importable = isinstance(maker, str) and re.fullmatch(r"[\w.]+:\w+", maker)
    if not is_importable or maker.startswith(("gymnasium.", "__main__")):
        return {}
    try:
        return {"entry_point": maker, "registered_config": jsonable(plain_data(spec.kwargs))}
    except BadInput:
        return {}


def _check(policy: str, actor: Actor, check: Arrays) -> None:
    expected = check.pop("action")
    actions, layout = actor.run(check), actor.spaces.action
    if layout.kind == "discrete":
        # Rounding may settle a near tie between two actions the other way, but hardly twice.
        agrees = (actions != expected).reshape(len(actions), -1).any(axis=1).sum() <= 1
    else:
        radius = layout.centre_and_radius[1].reshape(layout.shape)
        agrees = np.allclose(actions, expected, rtol=1e-3, atol=1e-3 * radius)
    if not agrees:
        raise JobFailure(
            f"the export of {policy} does not act as the trained policy does, so it was not "
            f"written. The checkpoints are intact. Exported: {actions[:4].tolist()}, "
            f"trained: {expected[:4].tolist()}"
        )
