"""Write model/: the graphs, checked against the trained policy, and their manifest."""

import hashlib
import re
from dataclasses import replace
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rl_entry.config.constraints import constraints_of
from rl_entry.config.decoding import jsonable
from rl_entry.config.paths import plain_data
from rl_entry.config.plan import Plan
from rl_entry.core.errors import BadInput, JobFailure
from rl_entry.core.files import write_atomically
from rl_entry.core.secrets import hide
from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.policy.graph import checked_graph, exported_graph
from rl_entry.policy.log_interface import exported_spaces, inherited_columns
from rl_entry.policy.manifest import (
    FILE_NAME,
    FORMAT,
    EnvironmentRecord,
    EvaluationRecord,
    ExplorationRecord,
    InterfaceRecord,
    Manifest,
    PolicyRecord,
)
from rl_entry.policy.weights import Drawing, Snapshot

_PACKAGES = ("rl-entry", "ray", "torch", "gymnasium", "onnx", "onnxruntime")


def write_model(snapshot: Snapshot, task: Task, plan: Plan, folder: Path) -> None:
    """Check each policy's graph against the trained network, and write them with the manifest."""
    plan = plan.without_secrets()
    settings, evaluation, graphs, records = plan.settings, plan.settings.evaluation, {}, {}
    for policy in task.spaces:
        try:
            graph = checked_graph(policy, snapshot.policies[policy])
        except JobFailure as failure:
            raise JobFailure(f"{failure}. It was not written; the checkpoints are intact") from None
        if snapshot.drawing:
            graph = exported_graph(snapshot.policies[policy], lists_distribution=True)
        file = f"{policy if len(task.spaces) > 1 else 'policy'}.onnx"
        graphs[file], checksum = graph, hashlib.sha256(graph).hexdigest()
        records[policy] = PolicyRecord(file=file, sha256=checksum, agents=task.agents_of(policy))
    # `evaluation.env_config` is recorded apart, so that `evaluate` can set its keys otherwise.
    trained = replace(task.recipe, config=settings.env.config, wrappers=settings.env.wrappers)
    trained = replace(trained, options=settings.env.options)
    scored = trained.for_evaluation(evaluation.model_copy(update={"env_config": {}}))
    manifest = Manifest(
        format=FORMAT,
        algorithm=settings.algorithm.name,
        environment=_environment(scored),
        interface=InterfaceRecord(**vars(scored.interface)) if scored.interface else None,
        action_repeat=evaluation.action_repeat or settings.env.action_repeat,
        spaces={policy: spaces.to_json() for policy, spaces in exported_spaces(task).items()},
        policies=records,
        iteration=snapshot.iteration,
        env_steps=snapshot.env_steps,
        versions=package_versions(),
        evaluation=EvaluationRecord(
            env_config=jsonable(evaluation.env_config),
            baselines=evaluation.baselines,
            constraints={bound.name: bound.limit for bound in constraints_of(settings)},
            opponent=evaluation.opponent,
            simulators=settings.most_simulators,
            rewards=evaluation.rewards,
        ),
        exploration=ExplorationRecord(**vars(snapshot.drawing or drawing_of(plan))),
        actions="drawn" if snapshot.drawing else "fixed",
        logs=[record.to_json() for record in (*task.earlier_logs, task.log) if record],
        columns=dict(inherited_columns(task)) or settings.data.columns,
    )
    for file, graph in graphs.items():
        write_atomically(folder / file, graph)
    write_atomically(folder / FILE_NAME, manifest.model_dump_json(indent=2).encode())


def drawing_of(plan: Plan) -> Drawing:
    """How the plan's algorithm draws actions at the end of training."""
    schedules = plan.algorithm.schedules(plan.settings, share=1.0, iterations=0)
    return Drawing(plan.algorithm.exploration, schedules.get("epsilon", 0.0))


@cache
def package_versions() -> dict[str, str]:
    return {package: metadata.version(package) for package in _PACKAGES}


def _environment(recipe: Recipe) -> EnvironmentRecord:
    spec = recipe.spec
    return EnvironmentRecord(
        id=recipe.id,
        config=jsonable(recipe.config),
        max_episode_steps=recipe.max_episode_steps or (spec.max_episode_steps if spec else None),
        agent_count=recipe.agent_count,
        wrappers=jsonable(list(recipe.wrappers)),
        options=jsonable(dict(recipe.options)),
        info_metrics=dict(recipe.info_metrics),
        adapt_normalizers=recipe.adapts_normalizers,
        **_registration(spec),
    )


def _registration(spec: EnvSpec | None) -> dict[str, Any]:
    """How the user's code registered the id, for the manifest.

    It is empty for Gymnasium's own ids, and where plain data cannot tell how to make it.
    """
    if spec is None or spec.additional_wrappers:
        return {}
    maker = spec.entry_point
    is_importable = isinstance(maker, str) and re.fullmatch(r"[\w.]+:\w+", maker)
    if not is_importable or str(maker).startswith(("gymnasium.", "__main__")):
        return {}
    try:
        return {"entry_point": maker, "registered_config": hide(jsonable(plain_data(spec.kwargs)))}
    except BadInput:
        return {}
