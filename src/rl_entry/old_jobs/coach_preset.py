"""Read a Coach preset in Python, by running it against stand-ins that record what it sets."""

import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rl_entry.config import preset_files
from rl_entry.config.decoding import MAX_DEPTH, too_deep, unquote
from rl_entry.config.plan import Plan
from rl_entry.config.request import Request
from rl_entry.core.errors import BadInput
from rl_entry.core.tracebacks import what_raised
from rl_entry.old_jobs import coach_defaults
from rl_entry.old_jobs.advice import import_advice
from rl_entry.old_jobs.coach_names import ALGORITHM, EMBEDDER, NETWORK, TARGET_COPY
from rl_entry.old_jobs.old_preset import OldPreset, over_the_budget
from rl_entry.old_jobs.stand_ins.recorders import UNITS, Recorder, assigned, kind
from rl_entry.platform.user_code import USER_ERRORS, use_code_folders

_MIDDLEWARE = f"{NETWORK}.middleware_parameters"
_EPSILON = "agent_params.exploration.epsilon_schedule"
_CLIPPING = f"{ALGORITHM}.clipping_decay_schedule"
_FILTERS = ("agent_params.pre_network_filter.", "agent_params.input_filter.")
# Where the graph manager's arguments stand in Coach's paths.
_SECTIONS = {"schedule_params": "", "vis_params": "visualization_parameters"}


def find_python_preset(name: str, folders: Sequence[Path]) -> Path | None:
    """Find the Coach preset of this name in the folders, or in their `presets/`.

    Returns None if there is none, or if a YAML preset of the same name has replaced it.
    """
    namesakes = [
        file
        for folder in folders
        for file in sorted((*folder.glob("*.*"), *folder.glob("presets/*.*")))
        if preset_files.canonical(file.name) == preset_files.canonical(name)
        and file.is_file()
        and file.parent.resolve() != preset_files.SHIPPED.resolve()
    ]
    if any(file.suffix.lower() != ".py" for file in namesakes):
        return None
    found = [
        file
        for file in namesakes
        if file.stem == name or "preset" in file.stem.lower() or b"rl_coach" in file.read_bytes()
    ]
    return min(found, key=lambda file: name not in (file.stem, file.name), default=None)


def with_python_preset(request: Request) -> Request:
    """Add the job's Coach preset to the request, if the job names one that is written in Python."""
    given = {override.name: unquote(str(override.value)) for override in request.overrides}
    name = given.get("RLCOACH_PRESET", request.launcher_preset)
    if name is None or "preset" in given or "rl.preset" in given:
        return request
    if (file := find_python_preset(name, request.code_folders)) is None:
        return request
    preset = OldPreset(file.stem, file.name)
    with preset.problems.gathered(f"{file.name}: "):
        _read(_run(file, request.code_folders), preset, request)
    if preset.problems:
        # The job is refused anyway; this keeps an unread environment from being reported too.
        preset.defaults["env.id"] = "CartPole-v1"
        preset.problems.append(
            f"{file.name} can also be rewritten as YAML (see docs/guides/migration.md), or "
            "passed over for a shipped preset with preset=NAME"
        )
    preset.notices.append(
        f"{file.name} is read as a Coach preset. `rl-entry plan --yaml` prints it, with all that "
        "it leaves to defaults."
    )
    return preset.applied_to(request)


def _run(file: Path, folders: Sequence[Path]) -> Recorder:
    """Run a preset's file, and return the graph manager that it defines."""
    use_code_folders(folders)
    try:
        manager = runpy.run_path(str(file)).get("graph_manager")
    except USER_ERRORS as error:
        raise BadInput(f"it raised {what_raised(error)}{import_advice(error)}") from None
    if kind(manager) != "BasicRLGraphManager":
        raise BadInput(f"its graph_manager must be a BasicRLGraphManager, not {manager!r}")
    return manager  # type: ignore[return-value]


def _read(manager: Recorder, preset: OldPreset, request: Request) -> None:
    """Fill `preset` with Coach's defaults for the agent, and with all that the file has set."""
    agent = kind(manager.agent_params)
    if agent not in coach_defaults.AGENTS:
        raise BadInput(f"{agent} is not offered; use {' or '.join(coach_defaults.AGENTS)}")
    preset.algorithm, defaults = coach_defaults.AGENTS[agent]
    preset.defaults = defaults | coach_defaults.SCHEDULES.get(kind(manager.schedule_params), {})
    values = dict(
        pair
        for name, value in assigned(manager).items()
        for pair in _flattened(_SECTIONS.get(name, name), value, preset)
    )
    _read_network(values, preset)
    _read_filters(values, preset)
    epsilon, clipping = values.pop(_EPSILON, None), values.pop(_CLIPPING, None)
    if preset.algorithm == "PPO":
        _read_on_policy(values, preset, has_epsilon=epsilon is not None)
    for path, value in values.items():
        preset.take(path, value)
    if episodes := preset.settings.get("schedule.train_every_episodes"):
        possible = range(1, coach_defaults.MOST_COPIES + 1)
        copies = max(count for count in possible if episodes % count == 0)
        preset.defaults["algorithm.num_envs_per_env_runner"] = copies
    if preset.plan(request).set_by_job("stop.env_steps"):
        preset.settings.pop("stop.episodes", None)  # Coach had one budget, in either unit
    plan = preset.plan(request)
    if preset.algorithm == "DQN":
        _read_epsilon(epsilon, preset, plan)
    elif clipping is not None:
        _read_clipping(clipping, preset, plan)


def _flattened(path: str, value: Any, preset: OldPreset) -> Iterator[tuple[str, Any]]:
    """Yield each value that was set below `path`, by the path that a hyperparameter would use."""
    if path.count(".") > MAX_DEPTH:
        raise too_deep()
    if kind(value) in UNITS:
        yield f"{path}:{kind(value)}", value.num_steps
    elif isinstance(value, dict) and path.endswith(("_wrappers", "embedders_parameters")):
        for name, inner in value.items():
            yield from _flattened(f"{path}.{name}", inner, preset)
    elif not isinstance(value, Recorder) or value._calls:
        yield path, value
    elif _holds_settings(path, value):
        if value._unnamed:
            preset.refuse(path, f"give the arguments of {kind(value)} by keyword")
        for name, inner in assigned(value).items():
            yield from _flattened(f"{path}.{name}".lstrip("."), inner, preset)
    else:
        yield path, value


def _holds_settings(path: str, value: Recorder) -> bool:
    """Whether an object is a group of settings, as opposed to the value of one."""
    is_a_part = path in ("", "agent_params", "visualization_parameters", "preset_validation_params")
    return is_a_part or kind(value) in ("Recorder", *coach_defaults.HOLDERS)


def _read_network(values: dict[str, Any], preset: OldPreset) -> None:
    """Take the layers out of `values`. Coach's embedder and middleware become one stack."""
    widths: list[Any] = []
    filters, activations = [], []
    for part, schemes in (
        (EMBEDDER, coach_defaults.EMBEDDERS),
        (_MIDDLEWARE, coach_defaults.MIDDLEWARES),
    ):
        scheme = values.pop(f"{part}.scheme", "Medium")
        for layer in scheme if isinstance(scheme, list) else schemes.get(str(scheme), [scheme]):
            if isinstance(layer, int) or kind(layer) == "Dense":
                units = getattr(layer, "units", layer)
                widths += units if isinstance(units, list) else [units]  # a list in Coach 0.10
            elif kind(layer) == "Conv2d" and not widths:
                filters.append([layer.num_filters, layer.kernel_size, layer.strides, "valid"])
            else:
                preset.refuse(f"{part}.scheme", f"{layer!r} is not offered; use Conv2d, then Dense")
        default_activation = preset.defaults["model.fcnet_activation"]
        activations.append(values.pop(f"{part}.activation_function", default_activation))
    if filters:
        preset.settings |= {"model.conv_filters": filters, "env.pictures": "channels_last"}
    if widths:
        preset.settings["model.fcnet_hiddens"] = widths
    else:
        preset.defaults["model.fcnet_hiddens"] = [64]
        preset.note(
            f"{_MIDDLEWARE}.scheme", "a network needs a dense layer, so one of 64 is added."
        )
    preset.settings["model.fcnet_activation"] = activations[0]
    if activations[0] != activations[1]:
        notice = f"all layers take the embedder's, {activations[0]}."
        preset.note(f"{_MIDDLEWARE}.activation_function", notice)
    if (heads := values.pop(f"{NETWORK}.heads_parameters", None)) is not None:
        names = str(heads)
        if preset.algorithm == "DQN" and names in ("[QHeadParameters]", "[DuelingQHeadParameters]"):
            preset.settings["algorithm.dueling"] = "Dueling" in names
        else:
            preset.refuse(f"{NETWORK}.heads_parameters", f"{names} is not offered; remove it")


def _read_filters(values: dict[str, Any], preset: OldPreset) -> None:
    """Take the filters out of `values`. Only normalising and reward rescaling are offered."""
    for path in [path for path in values if path.startswith(_FILTERS)]:
        method = values.pop(path)
        for call in getattr(method, "_calls", [(method,)]):
            added = next((argument for argument in call if isinstance(argument, Recorder)), call)
            if kind(added) == "ObservationNormalizationFilter":
                preset.settings["env.normalize_observations"] = True
                if {"clip_min", "clip_max"} & assigned(added).keys():
                    preset.note(path, "normalised observations are always clipped at 10.")
            elif kind(added) == "RewardRescaleFilter":
                preset.settings["env.reward_scale"] = added.rescale_factor
            else:
                preset.refuse(path, f"{added!r} is not offered; do that in rl.env.wrappers")


def _read_on_policy(values: dict[str, Any], preset: OldPreset, *, has_epsilon: bool) -> None:
    """Take the settings that mean nothing to PPO out of `values`, with a notice for each."""
    exploring = [path for path in values if path.startswith("agent_params.exploration")]
    for path in exploring + [_EPSILON] * has_epsilon:
        values.pop(path, None)
        preset.note(path, "it has no effect, since PPO explores by drawing from its policy.")
    if values.pop(f"{TARGET_COPY}:EnvironmentSteps", None) is not None:
        preset.note(TARGET_COPY, "it has no effect, since PPO renews its reference once a rollout.")


def _linear_schedule(
    path: str, schedule: Any, preset: OldPreset
) -> tuple[float, float, float] | None:
    """Read a linear schedule as its first value, its last, and the steps between them.

    Any other schedule is refused, and gives None.
    """
    arguments = (
        assigned(schedule) if kind(schedule) in ("LinearSchedule", "ConstantSchedule") else {}
    )
    first = arguments.get("initial_value")
    line: Any = first, arguments.get("final_value", first), arguments.get("decay_steps", 1)
    if all(isinstance(number, int | float) for number in line):
        return line  # type: ignore[no-any-return]
    preset.refuse(path, "use a LinearSchedule or a ConstantSchedule of numbers")
    return None


def _read_epsilon(schedule: Any, preset: OldPreset, plan: Plan) -> None:
    """Set DQN's exploration from Coach's schedule, which counts steps where ours takes a share."""
    default = 1.0, preset.defaults["algorithm.epsilon_final"], coach_defaults.EPSILON_STEPS
    if (
        line := default if schedule is None else _linear_schedule(_EPSILON, schedule, preset)
    ) is None:
        return
    first, last, steps = line
    preset.settings["algorithm.epsilon_initial"] = first
    if budget := plan.settings.stop.env_steps:
        last, share = over_the_budget(first, last, steps, budget)
        preset.derived["algorithm.epsilon_fraction"] = share
    else:
        preset.note(_EPSILON, "with no budget in steps, it takes rl.algorithm.epsilon_fraction.")
    preset.derived["algorithm.epsilon_final"] = last


def _read_clipping(schedule: Any, preset: OldPreset, plan: Plan) -> None:
    """Set PPO's first and last clipping range from Coach's schedule, which multiplies the range."""
    line, clip = (
        _linear_schedule(_CLIPPING, schedule, preset),
        plan.values.get("algorithm.clip_param"),
    )
    if line is None or clip is None:
        return
    if plan.set_by_job("algorithm.clip_param"):
        preset.note(_CLIPPING, "it has no effect, since the job sets the clipping range itself.")
        return
    preset.settings["algorithm.clip_param"] = clip * line[0]
    if line[0] == line[1]:
        return
    if not (budget := plan.settings.stop.env_steps):
        preset.note(_CLIPPING, "with no budget in steps, the range keeps its first value.")
        return
    last, share = over_the_budget(*line, budget)
    preset.derived["algorithm.clip_param_final"] = max(clip * last, coach_defaults.SMALLEST_CLIP)
    if share < 1:
        preset.note(_CLIPPING, "it is stretched over the whole budget.")
