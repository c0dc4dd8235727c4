"""`rl_coach`: every name in it is a class whose objects only record what is done to them."""

from functools import cache
from typing import Any

UNITS = ("EnvironmentSteps", "EnvironmentEpisodes", "TrainingSteps", "Frames", "Time")

# The names of positional arguments. A keyword argument counts as an attribute.
_PARAMETERS = {
    **dict.fromkeys(UNITS, "num_steps"),
    "BasicRLGraphManager": "agent_params env_params schedule_params vis_params "
    "preset_validation_params name",
    "SimpleSchedule": "improve_steps steps_between_evaluation_periods evaluation_steps",
    "SimpleScheduleWithoutEvaluation": "improve_steps",
    "GymVectorEnvironment": "level",
    "GymEnvironmentParameters": "level",
    "LinearSchedule": "initial_value final_value decay_steps",
    "ConstantSchedule": "initial_value",
    "Dense": "units",
    "Conv2d": "num_filters kernel_size strides",
    "RewardRescaleFilter": "rescale_factor",
    "InputEmbedderParameters": "activation_function scheme",
    "FCMiddlewareParameters": "activation_function scheme",
}
_STAR_IMPORTS = (
    *_PARAMETERS,
    *("RunPhase", "MaxDumpFilter", "SelectedPhaseOnlyDumpFilter", "ScheduleParameters"),
    *("VisualizationParameters", "PresetValidationParameters", "TaskParameters"),
    *("EmbedderScheme", "MiddlewareScheme", "DistributedCoachSynchronizationType"),
)


class _Enumeration(type):
    def __getattr__(cls, member: str) -> "Recorder":
        """`MiddlewareScheme.Empty` is an object of the kind `Empty`."""
        if member.startswith("_"):
            raise AttributeError(member)
        return _class_named(member)()


class Recorder(metaclass=_Enumeration):
    """An object that keeps its arguments, and whatever is assigned to it, as attributes.

    An attribute that was never set is another Recorder, so that any path can be assigned.
    """

    _calls: tuple[tuple[Any, ...], ...] = ()  # the arguments of each, where it is used as a method
    _unnamed: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        names = _PARAMETERS.get(kind(self), "").split()
        vars(self).update(zip(names, arguments, strict=False), **keywords)
        self._unnamed = arguments[len(names) :]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: str) -> Any:
        if not isinstance(key, str):
            raise TypeError("Coach's own lists cannot be read; assign the whole list")
        return vars(self).setdefault(key, Recorder())

    def __setitem__(self, key: str, value: Any) -> None:
        vars(self)[key] = value

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        self._calls += ((*arguments, *keywords.values()),)

    def __repr__(self) -> str:
        return kind(self)


def kind(value: Any) -> str:
    """The name of a value's class, which for a Recorder is the name that it has in Coach."""
    return type(value).__name__


def assigned(recorder: Recorder) -> dict[str, Any]:
    """The attributes that the preset gave a Recorder."""
    return {name: value for name, value in vars(recorder).items() if not name.startswith("_")}


@cache
def _class_named(name: str) -> type[Recorder]:
    if name.startswith("_"):
        raise AttributeError(name)
    return type(name, (Recorder,), {})


def module_contents(_name: str) -> dict[str, Any]:
    """The contents of any module of `rl_coach`: a Recorder class for each name asked for."""
    return {"__getattr__": _class_named, "__all__": _STAR_IMPORTS}
