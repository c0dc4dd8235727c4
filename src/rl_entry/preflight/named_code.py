"""A model is data: refuse the code that only its manifest or stored plan names, unless it is safe.

A model may name the user's own code, and the environments and wrappers of a library of those. For
anything else the job itself must give the name. Importing a module runs it, so a module is judged
by where it lies before it is imported, and only then is the name within it looked at.
"""

import functools
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from rl_entry.config import paths
from rl_entry.config.plan import Plan, SetBy
from rl_entry.config.wrapper_list import name_and_arguments
from rl_entry.core.errors import BadInput, EnvironmentFault, shortened
from rl_entry.core.tracebacks import is_users
from rl_entry.platform.code_snapshot import MAIN
from rl_entry.platform.user_code import callable_in, import_user_module, use_code_folders
from rl_entry.platform.worker import Worker

# A library of environments is one of these, or requires one of them.
_ENVIRONMENT_APIS = ("gymnasium", "gym", "pettingzoo")
_RLLIBS_ENVIRONMENTS = ("ray.rllib.env.", "ray.rllib.examples.envs.classes.")
_PETTINGZOO_MAKERS = ("env", "parallel_env", "raw_env")  # it has these in place of a registry
_WRAPPER_FUNCTIONS = ("supersuit.", "pettingzoo.utils.conversions.")
_ID_ARGUMENTS = ("id", "env_id", "env_name", "entry_point")
_ID = re.compile(r".*:.*", re.DOTALL)  # Gymnasium imports what precedes the colon, whatever follows
_REFERENCE = re.compile(r"[\w.]+:[A-Za-z_][\w./-]*")
_WRAPPER_LISTS = ("env.wrappers", "evaluation.wrappers")
_ARGUMENTS = (
    *("env.config", "evaluation.env_config", "evaluation.env_arguments"),
    *("model.encoder_config", "env.wrappers"),
)


class Role(Enum):
    ENVIRONMENT = auto()
    WRAPPER = auto()
    ARGUMENT = auto()  # text that a factory, such as `gymnasium:make_vec`, may take for an id
    BASELINE = auto()
    OTHER = auto()  # an opponent or an encoder


class Home(Enum):
    """Where a module lies."""

    USERS_CODE = auto()
    ENVIRONMENT_LIBRARY = auto()
    ELSEWHERE = auto()
    NOWHERE = auto()


@dataclass(frozen=True)
class Named:
    reference: str  # `module:name`
    role: Role
    path: str  # of the setting with which the job can name it


def refused_code(plan: Plan, model: Path | None, registration: EnvSpec | None = None) -> list[str]:
    """A problem for each piece of code that the job takes from a model and may not run.

    `model` is where that lies, and `registration` is what it recorded of its environment's id.
    """
    names = [*_named_in_settings(plan), *_named_in_registration(registration)]
    if not names:
        return []
    limit = plan.settings.algorithm.sample_timeout_s
    try:
        with Worker(functools.partial(_Judge, plan.request.code_folders, model)) as worker:
            return list(worker.call("refusals", names, limit=limit, doing="importing it"))
    except EnvironmentFault as fault:
        return [f"the code that the model names: {fault}"]


def _named_in_settings(plan: Plan) -> Iterator[Named]:
    for path, entry in plan.entries.items():
        if entry.set_by is not SetBy.MODEL or not entry.value:
            continue
        if path == "env.id" and ":" in str(entry.value):
            yield Named(entry.value, Role.ENVIRONMENT, path)
        elif path in _WRAPPER_LISTS:
            is_training = path == "env.wrappers"  # which has its single arguments applied
            for wrapper in plan.settings.env.wrappers if is_training else entry.value:
                name, arguments = name_and_arguments(wrapper)
                yield Named(name, Role.WRAPPER, path)
                yield from _named_in_arguments(arguments, path)
        elif path == "evaluation.baselines":
            for name, rule in entry.value.items():
                if f"{path}.{name}" not in plan.entries:
                    yield Named(rule, Role.BASELINE, f"{path}.{name}")
        elif paths.is_under(path, "evaluation.baselines"):
            yield Named(entry.value, Role.BASELINE, path)
        elif path in ("evaluation.opponent", "model.encoder") and ":" in str(entry.value):
            yield Named(entry.value, Role.OTHER, path)
        elif path in _ARGUMENTS or paths.is_under(path, *_ARGUMENTS):
            yield from _named_in_arguments(entry.value, path, path.rpartition(".")[2])


def _named_in_registration(registration: EnvSpec | None) -> Iterator[Named]:
    if registration:
        yield Named(str(registration.entry_point), Role.ENVIRONMENT, "env.id")
        yield from _named_in_arguments(registration.kwargs, "env.id")


def _named_in_arguments(value: Any, path: str, key: str = "") -> Iterator[Named]:
    if isinstance(value, Mapping):
        for inner_key, item in value.items():
            yield from _named_in_arguments(item, path, inner_key)
    elif isinstance(value, list):
        for item in value:
            yield from _named_in_arguments(item, path, key)
    elif isinstance(value, str) and (_ID if key in _ID_ARGUMENTS else _REFERENCE).fullmatch(value):
        yield Named(value, Role.ARGUMENT, path)


class _Judge:
    """Runs in a worker, since it imports the modules that it allows."""

    def __init__(self, code_folders: Sequence[Path], model: Path | None) -> None:
        use_code_folders(code_folders)
        self._model = model and model.resolve()

    def refusals(self, names: Sequence[Named]) -> list[str]:
        problems = []
        for named in names:
            try:
                if not self._allows(named):
                    problems.append(_refusal(named))
            except BadInput as error:
                if named.role is not Role.BASELINE:  # which then costs only its own score
                    problems.append(f"the model's {shortened(named.reference)}: {error}")
        return problems

    def _allows(self, named: Named) -> bool:
        module_name, _, name = named.reference.partition(":")
        home = self._home_of(module_name)
        if home is Home.NOWHERE:  # whatever needs it will say that it is missing
            return True
        is_for_users_only = named.role in (Role.BASELINE, Role.OTHER)
        if (
            ":" in name
            or home is Home.ELSEWHERE
            or (is_for_users_only and home is not Home.USERS_CODE)
        ):
            return False
        found = callable_in(import_user_module(module_name), name)
        if found is None:  # an id that the module registers, or nothing at all
            return True
        # The user's module also holds whatever it has imported, as `simulator:os.system` shows.
        if home is Home.USERS_CODE and self._is_users(found, module_name):
            return True
        return not is_for_users_only and _makes_an_environment(found, named)

    def _is_users(self, found: Any, module_name: str) -> bool:
        if isinstance(found, functools.partial):  # the user's module has made it
            return True
        defined_in = getattr(found, "__module__", None)
        if not isinstance(defined_in, str):
            return False
        # A caller in Python sends its own definitions by value, and so without their module.
        is_sent_along = module_name == MAIN and defined_in not in sys.modules
        return is_sent_along or self._home_of(defined_in) is Home.USERS_CODE

    def _home_of(self, module_name: str) -> Home:
        """Find where a module lies, without importing it or any package above it."""
        top, *inner = module_name.split(".")
        if module_name == MAIN:
            return Home.USERS_CODE
        if not top or MAIN in (top, *inner):
            return Home.ELSEWHERE
        files = _files_of(module_name)
        if files is None:
            return Home.NOWHERE
        if self._model and any(Path(file).resolve().is_relative_to(self._model) for file in files):
            return Home.ELSEWHERE  # it came with the model
        if files and all(map(_is_users_file, files)):
            return Home.USERS_CODE
        if f"{module_name}.".startswith(_RLLIBS_ENVIRONMENTS) or _is_environment_library(top):
            return Home.ENVIRONMENT_LIBRARY
        return Home.ELSEWHERE


def _files_of(module_name: str) -> list[str] | None:
    """The files that importing a module would run, or None if its top package is not there."""
    top, *inner = module_name.split(".")
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):  # it is loaded, but was not found in any file
        return []
    if spec is None:
        return None
    origins, folders = [spec.origin], list(spec.submodule_search_locations or ())
    for name in inner:
        if not (spec := PathFinder.find_spec(name, folders)):
            break
        origins.append(spec.origin)
        # A namespace package's own list of folders would look for its parent among loaded modules.
        within = (str(Path(folder, name)) for folder in folders)
        folders = list(spec.submodule_search_locations or () if spec.origin else within)
    return [origin for origin in origins if origin and origin not in ("built-in", "frozen")]


def _is_users_file(file: str) -> bool:
    return is_users(file) and not {"site-packages", "dist-packages"} & set(Path(file).parts)


def _is_environment_library(package: str) -> bool:
    if package in _ENVIRONMENT_APIS:
        return True
    if package in sys.stdlib_module_names or package == "rl_entry":
        return False
    return any(
        re.split(r"[^\w.-]", requirement.lower())[0] in _ENVIRONMENT_APIS
        for distribution in _distributions().get(package, ())
        for requirement in metadata.requires(distribution) or ()
        if "extra" not in requirement.partition(";")[2]
    )


_distributions = functools.cache(metadata.packages_distributions)


def _makes_an_environment(found: Any, named: Named) -> bool:
    """Whether a library's class or function is an environment or a wrapper, or just makes one."""
    if inspect.isclass(found):
        return all(callable(getattr(found, method, None)) for method in ("reset", "step"))
    if named.role is Role.WRAPPER:
        return f"{getattr(found, '__module__', '')}.".startswith(_WRAPPER_FUNCTIONS)
    return (
        found in (gym.make, gym.make_vec)  # whose `id` is judged as any argument is
        or named.reference.partition(":")[2] in _PETTINGZOO_MAKERS
        or any(spec.entry_point in (named.reference, found) for spec in gym.registry.values())
    )


def _refusal(named: Named) -> str:
    reference = shortened(named.reference)
    is_whole_value = named.role is not Role.ARGUMENT and named.path not in _WRAPPER_LISTS
    what = "no code of yours"
    if named.role not in (Role.BASELINE, Role.OTHER):
        what = "neither your own code nor an environment or wrapper"
    return (
        f"the model names {reference}, which is {what}, so it is not run. If you trust it, name it "
        f"yourself: rl.{named.path}={reference if is_whole_value else 'VALUE'}"
    )
