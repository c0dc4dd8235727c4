"""Format 1 stored no graphs, so they are exported when such a checkpoint is read."""

from dataclasses import replace

from rl_entry.envs.recipe import Recipe
from rl_entry.envs.task import Task
from rl_entry.platform.imports import heavy_imports
from rl_entry.policy.weights import CHECK, under
from rl_entry.training.state import TrainingState


def add_graphs(state: TrainingState) -> None:
    with heavy_imports():
        from rl_entry.algorithms.policies import Policies

    plan = state.stored_plan().with_value("resources.gpus", 0).with_value("fast_path", "false")
    samples = {
        policy: {name: x for name, x in under(CHECK, arrays).items() if name != "action"}
        for policy, arrays in state.latest.items()
    }
    task = Task(Recipe(""), state.policy_of, state.spaces, samples=samples)
    policies = Policies(plan, task, entropy=[0])
    policies.load(state.latest)
    state.latest = policies.arrays()
    if state.best:
        policies.load(state.best.policies)
        state.best = replace(state.best, policies=policies.arrays())
