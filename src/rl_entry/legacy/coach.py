"""The class that Coach launchers extend."""

import argparse
import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rl_entry.config.decoding import decoded_if_possible
from rl_entry.config.names import ALIASES, PRESET_KEYS, Vocabulary, as_hyperparameter
from rl_entry.config.request import Override, Rank, Request
from rl_entry.config.resolve import resolve_what_is_valid
from rl_entry.core.errors import BadInput, Problems, shortened
from rl_entry.launcher import Launcher
from rl_entry.old_jobs.advice import launcher_notices

if TYPE_CHECKING:
    from rl_entry.platform.inputs import Inputs

_NEVER_CALLED = (
    *("launch", "sagemaker_argparser", "preset_from_name", "get_graph_manager_from_args"),
    *("start_single_threaded", "start_multi_threaded", "_save_tf_model", "_save_onnx_model"),
)


class _Values(dict[str, Any]):
    """The job's hyperparameters, by Coach's path.

    Reading a path that the job did not give yields the value that it will train with.
    """

    def __init__(self, look_up: Callable[[str], Any]) -> None:
        super().__init__()
        self._look_up = look_up

    def __missing__(self, name: str) -> Any:
        return self._look_up(name)


class _Hyperparameters:
    """Stands in for the old launcher's `self.hyperparameters`."""

    def __init__(self, look_up: Callable[[str], Any]) -> None:
        self.hp_dict: dict[str, Any] = _Values(look_up)

    def store(self, name: str, value: Any) -> None:
        self.hp_dict[name] = value


class SageMakerCoachPresetLauncher(Launcher):
    """Stands in for the class of that name in `sagemaker_rl.coach_launcher`."""

    hyperparameters: _Hyperparameters
    _prints_old_metrics = True

    def get_config_args(self, parser: argparse.ArgumentParser) -> argparse.Namespace:
        """Map the hyperparameters into `self.hyperparameters.hp_dict`, by full Coach path.

        Those that the subclass added to `parser` are its own, and are returned as parsed arguments.
        """
        inputs, self._is_mapped = self._inputs, True
        parser_keys = {action.dest for action in parser._actions}
        for_parser = [given for given in inputs.overrides if given.key in parser_keys]
        rest = replace(
            inputs,
            from_file={
                key: value for key, value in inputs.from_file.items() if key not in parser_keys
            },
            arguments=[pair for pair in inputs.arguments if pair[0] not in parser_keys],
        )
        super()._map_all(rest, self._problems)
        self._as_mapped = {
            applied.name: decoded_if_possible(applied.value)
            for applied in self._applied
            if applied.name not in PRESET_KEYS
        }
        self.hyperparameters.hp_dict.update(self._as_mapped)
        return parser.parse_args(
            [f"--{given.key}={decoded_if_possible(given.value)}" for given in for_parser]
        )

    def _map_all(self, inputs: "Inputs", problems: Problems) -> None:
        """Run `get_config_args`, and apply what the subclass changed in `hp_dict` meanwhile."""
        self._inputs, self._problems, self._is_mapped = inputs, problems, False
        self.hyperparameters = _Hyperparameters(self._effective_value)
        self.get_config_args(_Parser(add_help=False))
        if not self._is_mapped:
            raise BadInput(
                "the launcher's get_config_args must call super().get_config_args(parser)"
            )
        values = self.hyperparameters.hp_dict
        for name in self._as_mapped.keys() - values.keys():
            self._applied = tuple(applied for applied in self._applied if applied.name != name)
            self._notices += (f"The launcher removes {name}.",)
        for name, value in values.items():
            if name not in self._as_mapped or value is not self._as_mapped[name]:
                self._applied += (Override(as_hyperparameter(name), value, name, Rank.LAUNCHER),)
                self._notices += (f"The launcher sets {name} to {shortened(value)}.",)

    def _with_own_preset(self, request: Request) -> Request:
        notices = [*launcher_notices(self, "coach_launcher", _NEVER_CALLED), *request.notices]
        preset = request.launcher_preset or getattr(self, "DEFAULT_PRESET", None)
        return super()._with_own_preset(replace(request, launcher_preset=preset, notices=notices))

    def _effective_value(self, name: str) -> Any:
        """The value that the job would so far train with, for a Coach path, or a KeyError."""
        plan, _ = resolve_what_is_valid(self._request_so_far(self._inputs, Problems()))
        vocabulary = Vocabulary(plan.request, ALIASES, plan.settings.algorithm.name)
        with contextlib.suppress(BadInput):
            for path in vocabulary.interpret(Override(name, 0, name)).settings:
                return plan.values[path]
        raise KeyError(name)


class _Parser(argparse.ArgumentParser):
    """A parser that raises its errors, where argparse's would exit."""

    def error(self, message: str) -> Any:
        raise BadInput(f"the launcher's own arguments: {message}")
