"""Read what a Ray launcher's `get_experiment_config` returns."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.consistency import BOUNDS
from rl_entry.config.decoding import decoded
from rl_entry.config.request import Request
from rl_entry.config.value_types import LARGEST_COUNT
from rl_entry.core.errors import BadInput, Problems
from rl_entry.old_jobs.old_preset import OldPreset, over_the_budget
from rl_entry.old_jobs.ray_agents import SECTION_KEYS, MultiAgentSection, read_section
from rl_entry.old_jobs.ray_names import REPLACEMENTS
from rl_entry.old_jobs.registries import ray_creators

_CONFIG = "training.config"
_AGENTS = f"{_CONFIG}.multiagent"
_SECTIONS = ("training", "training.stop", _CONFIG, f"{_CONFIG}.model", _AGENTS)
_COPIES = 8  # of the environment in all, where it names no number: one alone steps slowly

# What RLlib 0.8 did where an experiment is silent.
# An empty `agents.policies` leaves them to the environment, which carries `multiagent`.
_SHARED: dict[str, Any] = {
    "algorithm.lr_decay": "none",
    "stop.env_steps": None,
    "agents.policies": {},
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "PPO": {
        "algorithm.lr": 5e-5,
        "algorithm.lambda_": 1.0,
        "algorithm.clip_param": 0.3,
        "algorithm.use_kl_loss": True,
        "algorithm.num_epochs": 30,
        "algorithm.minibatch_size": 128,
        "algorithm.vf_loss_coeff": 1.0,
        "algorithm.grad_clip": None,
        "model.fcnet_hiddens": [256, 256],
        "model.log_std_init": 0.0,
        "schedule.train_every_env_steps": 4000,
    },
}


def with_experiment(
    request: Request, experiment: Any, launcher: Path, env_id: Callable[[Any], Any]
) -> Request:
    """Add a Ray launcher's experiment to the request, as its preset.

    `rl.training.*` hyperparameters win over it, as they do over any preset. `env_id` turns the name
    that the launcher registered into an id that any process can look up.
    """
    if not isinstance(experiment, Mapping) or list(experiment) != ["training"]:
        raise BadInput('get_experiment_config must return {"training": {...}}, and nothing else')
    given = {override.name.removeprefix("rl."): override.value for override in request.overrides}
    values = dict(_flattened("training", experiment["training"]))
    problems, section = Problems(), None
    with problems.gathered(f"{launcher.name}, {_AGENTS}: "):
        section = _read_agents(values)
    values = {path: value for path, value in values.items() if path not in given}
    run = str(decoded(given.get("training.run", values.get("training.run", "PPO")))).upper()
    algorithm = run if run in ALGORITHMS else REPLACEMENTS.get(run, "PPO")
    preset = OldPreset(
        launcher.stem, launcher.name, algorithm, _SHARED | _DEFAULTS.get(algorithm, {})
    )
    preset.problems += problems

    for path in (f"{_CONFIG}.use_pytorch", f"{_CONFIG}.framework"):
        if values.pop(path, None) is not None:
            preset.note(path, "it has no effect, since torch trains and ONNX is exported.")
    if values.get(f"{_CONFIG}.use_gae") is False and values.pop(f"{_CONFIG}.lambda", None):
        preset.note(f"{_CONFIG}.lambda", "it has no effect, since use_gae is False.")
    decay = {}
    if algorithm == "DQN":
        names = ("schedule_max_timesteps", "exploration_fraction")
        decay = {key: values.pop(path) for key in names if (path := f"{_CONFIG}.{key}") in values}
    for path, value in values.items():
        is_env_class = path in ("training.env", f"{_CONFIG}.env") and isinstance(value, type)
        preset.take(path, value.__name__ if is_env_class else value)
    if "env.id" in preset.settings:
        preset.settings["env.id"] = env_id(preset.settings["env.id"])

    plan = preset.plan(request)
    if section and str(plan.values["env.id"]).rpartition(":")[2] not in ray_creators():
        preset.refuse(_AGENTS, "it needs an environment that the launcher gives to register_env")
    if isinstance(runners := plan.settings.resources.env_runners, int) and runners > 1:
        preset.defaults["algorithm.num_envs_per_env_runner"] = math.ceil(_COPIES / runners)
    if all(plan.values[bound] is None for bound in BOUNDS):
        preset.defaults["stop.env_steps"] = LARGEST_COUNT
        goal = "" if plan.settings.stop.return_mean is None else "it reaches its return, or "
        preset.notices.append(
            f"The experiment has no budget, so it runs until {goal}it is stopped, and then saves "
            "its model. rl.training.stop.time_total_s sets a limit."
        )
    if algorithm == "DQN":
        _read_decay(decay, preset, request)
    preset.notices.append(
        f"The experiment of {launcher.name} is read as a preset. `rl-entry plan --yaml` prints "
        "it, with all that it leaves to defaults."
    )
    return preset.applied_to(request)


def _flattened(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield each setting of the experiment by its dotted path."""
    if path in _SECTIONS and isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flattened(f"{path}.{key}", inner)
    else:
        yield path, value


def _read_agents(values: dict[str, Any]) -> MultiAgentSection | None:
    """Take the policies and their mapping out of `values`, and put in what their configs set.

    All policies train with the same settings, so their configs must agree.
    """
    section = read_section({key: values.pop(f"{_AGENTS}.{key}", None) for key in SECTION_KEYS})
    if section is None:
        return None
    configs = [dict(_flattened(_CONFIG, policy.config)) for policy in section.policies.values()]
    differing = []
    for path in dict.fromkeys(path for config in configs for path in config):
        first, *others = (config.get(path, values.get(path)) for config in configs)
        if all(other == first for other in others):
            values[path] = first
        else:
            differing.append(path.removeprefix(f"{_CONFIG}."))
    if differing:
        raise BadInput(
            f"the policies differ in {', '.join(differing)}, but here all train with the same "
            "settings. Set one value in the experiment's config"
        )
    return section


def _read_decay(decay: Mapping[str, Any], preset: OldPreset, request: Request) -> None:
    """Set DQN's exploration from RLlib's decay, which counts steps where ours takes a share."""
    if not all(isinstance(number, int | float) for number in decay.values()):
        preset.refuse(_CONFIG, f"{' and '.join(decay)} must be numbers")
        return
    steps = decay.get("schedule_max_timesteps", 100_000) * decay.get("exploration_fraction", 0.1)
    values = preset.plan(request).values
    if (budget := values["stop.env_steps"]) and "algorithm.epsilon_final" in values:
        ends = values["algorithm.epsilon_initial"], values["algorithm.epsilon_final"]
        last, share = over_the_budget(ends[0], ends[1], steps, budget)
        preset.derived |= {"algorithm.epsilon_final": last, "algorithm.epsilon_fraction": share}
    else:
        for key in decay:
            notice = "with no budget in steps, epsilon takes rl.algorithm.epsilon_fraction of it."
            preset.note(f"{_CONFIG}.{key}", notice)
