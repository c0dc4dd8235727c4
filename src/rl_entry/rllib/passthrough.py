"""`rllib.<setting>`: checked against RLlib, which by itself accepts anything and ignores much."""

from importlib import import_module

from rl_entry.config import hints, paths
from rl_entry.config.callback_list import IN_PLACE_OF_RLLIBS
from rl_entry.config.plan import Plan
from rl_entry.config.schema import RllibSettings
from rl_entry.core.errors import BadInput, Problems, did_you_mean
from rl_entry.envs.task import Task

# A job that went on without one of these would train something other than what was asked for.
_REFUSED = {
    name: why
    for why, names in {
        "only torch on RLlib's current API stack is supported": (
            "framework framework_str "
            "enable_rl_module_and_learner enable_env_runner_and_connector_v2"
        ),
        "hyperparameters are data, and this would need code": (
            "env_runner_cls learner_class rl_module_spec"
        ),
        "a log is read through rl.data, and written by `evaluate --record`": "input_ output",
        "the export could not follow it": (
            "num_atoms observation_space action_space normalize_actions clip_actions"
        ),
    }.items()
    for name in names.split()
}


def inspect_passthrough(plan: Plan, task: Task | None) -> Plan:
    """Refuse the `rllib.*` keys that a job cannot honour, and note those that have no effect."""
    problems = Problems()
    for path in [path for path in plan.entries if path.startswith("rllib.")]:
        with problems.gathered(f"{plan.described(path)}: "):
            plan = _inspected(plan, path, task)
    problems.raise_any()
    return plan


def _inspected(plan: Plan, path: str, task: Task | None) -> Plan:
    name, algorithm = path.split(".")[1], plan.settings.algorithm.name
    if ours := _our_name(name, algorithm):
        raise BadInput(f"set rl.{ours} instead")
    if name.startswith("callbacks"):
        raise BadInput(IN_PLACE_OF_RLLIBS)
    if name in _REFUSED:
        raise BadInput(_REFUSED[name])
    if name in RllibSettings.model_fields:
        if path != f"rllib.{name}":
            raise BadInput("it takes one value, and no mapping")
        named = plan.values[path] or () if name == "policies_to_train" else ()
        if task and not set(named) <= set(task.spaces):
            raise BadInput(f"the job's policies are {', '.join(task.spaces)}")
        return plan
    known = _settings_of_rllib(algorithm)
    if name not in known:
        meant = [
            f"rl.{ours}"
            for ours in hints.counterparts(name, algorithm)
            if ours in paths.fields(algorithm)
        ]
        hint = (
            f" Did you mean {meant[0]}?" if meant else did_you_mean(name, known - _REFUSED.keys())
        )
        raise BadInput(f"RLlib's {algorithm} has no such setting.{hint}")
    return plan.with_notices(
        f"{plan.described(path)} has no effect: nothing that this job runs reads it."
    )


def _our_name(name: str, algorithm: str) -> str | None:
    if name.strip("_") in ("model", "model_config"):
        return "model.<setting>"
    for path in paths.fields(algorithm):
        if path == f"algorithm.{name}" or name in paths.facts(algorithm, path).rllib.split():
            return path
    return None


def _settings_of_rllib(algorithm: str) -> set[str]:
    """The names in RLlib's config of the algorithm.

    Its registry is avoided, as that makes environments of its own, which draw warnings.
    """
    algorithm = {"Bandit": "DQN", "CQL": "DQN"}.get(algorithm, algorithm)  # which they build on
    module = import_module(f"ray.rllib.algorithms.{algorithm.lower()}")
    return set(vars(getattr(module, f"{algorithm}Config")()))
