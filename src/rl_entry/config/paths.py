"""The schema seen as dotted paths: which exist, and how a value becomes valid for one."""

import copy
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from rl_entry.config import constraints, wrapper_list
from rl_entry.config.algorithms import ALGORITHMS
from rl_entry.config.decoding import MAX_DEPTH, decode, mark_integer_keys, too_deep, unquote
from rl_entry.config.facts import Facts, Section, declared_facts
from rl_entry.config.schema import RllibSettings
from rl_entry.config.value_types import one_of, reason_of
from rl_entry.core.errors import BadInput, shortened

# Sections whose values the environment gets as they are.
PASSED_TO_THE_ENV = ("env.config", "evaluation.env_config", "env.options", "evaluation.options")
# Sections whose keys are the user's, and not the schema's.
OPEN_SECTIONS = (
    *PASSED_TO_THE_ENV,
    "model.encoder_config",
    "rllib",
    "search.space",
    constraints.SECTION,
)
# Settings that map keys of the user's to values of one type.
MAPS = ("agents.policies", "env.info_metrics", "evaluation.baselines")
# Settings that are never read as numbers: a version such as 1.10 must stay as it was typed.
_TEXT_PATHS = (
    "env.id",
    "search.metric",
    "resources.server_address",
    "tracking.experiment",
    "data.path",
)


def _walk(
    section: type[Section], prefix: str, outer: Mapping[str, Any]
) -> Iterator[tuple[str, FieldInfo, Facts]]:
    for name, field in section.model_fields.items():
        known = {**outer, **declared_facts(field)}
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from _walk(field.annotation, f"{prefix}{name}.", known)
        else:
            yield prefix + name, field, Facts(**known)


@cache
def fields(algorithm: str) -> dict[str, FieldInfo]:
    return {path: field for path, field, _ in _walk(ALGORITHMS[algorithm].settings, "", {})}


@cache
def _rllib_fields() -> dict[str, FieldInfo]:
    return {path: field for path, field, _ in _walk(RllibSettings, "rllib.", {})}


@cache
def _facts(algorithm: str) -> dict[str, Facts]:
    declared = (*_walk(ALGORITHMS[algorithm].settings, "", {}), *_walk(RllibSettings, "rllib.", {}))
    return {path: known for path, _, known in declared}


def facts(algorithm: str, path: str) -> Facts:
    """The facts of a setting. A key of the user's has those of the setting that it lies in."""
    known = _facts(algorithm)
    innermost_first = (path, *reversed(parents(path)))
    return next((known[name] for name in innermost_first if name in known), Facts())


def defaults(algorithm: str) -> dict[str, Any]:
    declared = {
        path: field.default
        for path, field in fields(algorithm).items()
        if path not in OPEN_SECTIONS
    }
    return declared | {"algorithm.name": algorithm, **ALGORITHMS[algorithm].defaults}


@cache
def all_paths() -> list[str]:
    return list(dict.fromkeys(path for algorithm in ALGORITHMS for path in fields(algorithm)))


def is_under(path: str, *sections: str) -> bool:
    return path.startswith(tuple(f"{section}." for section in sections))


def is_section(path: str) -> bool:
    return path in _sections()


@cache
def _sections() -> set[str]:
    return {*OPEN_SECTIONS, *(section for path in all_paths() for section in parents(path))}


def parents(path: str) -> list[str]:
    """`a.b.c` lies in `a` and in `a.b`."""
    return [path[:end] for end, character in enumerate(path) if character == "."]


def is_open(path: str) -> bool:
    """Whether the path ends in a key of the user's."""
    is_users = is_under(path, *OPEN_SECTIONS, *MAPS) or wrapper_list.is_argument(path)
    return is_users and all(path.split("."))


def algorithms_with(path: str) -> list[str]:
    """The algorithms that have this setting."""
    return [algorithm for algorithm in ALGORITHMS if path in fields(algorithm) or is_open(path)]


def leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Open a mapping that was given for a whole section into its single settings."""
    if isinstance(value, dict) and (is_section(path) or is_under(path, constraints.SECTION)):
        for key, item in value.items():
            yield from leaves(f"{path}.{key}", item)
    else:
        yield path, value


def read_text(path: str, text: str) -> Any:
    """What a hyperparameter's text means for this setting."""
    value = decode(text)
    is_name = path in _TEXT_PATHS or is_under(path, *MAPS)
    return unquote(text) if is_name and not isinstance(value, str | None) else value


def coerce(algorithm: str, path: str, value: Any) -> Any:
    """The value in the setting's own type. Raises BadInput with the reason if it has none."""
    if path.count(".") > MAX_DEPTH:
        raise too_deep()
    if owner := next((name for name in MAPS if is_under(path, name)), None):
        key = path.removeprefix(f"{owner}.")
        return coerce(algorithm, owner, {key: value})[key]
    if is_under(path, constraints.SECTION):
        return constraints.checked_limit(path, value)
    if is_under(path, *PASSED_TO_THE_ENV):
        return plain_data(mark_integer_keys(value))
    if is_open(path) and path not in _rllib_fields():
        return plain_data(value)
    try:
        return _adapter(algorithm, path).validate_python(value)
    except ValidationError as error:
        errors = error.errors()
    # Of a mapping's alternatives, only the faults inside it are to the point.
    inner = [
        fault
        for fault in errors
        if isinstance(value, dict) and fault["loc"] and fault["loc"][-1] in value
    ]
    if inner:
        raise BadInput(
            *(f"in {shortened(fault['loc'][-1])}, {reason_of(fault)}" for fault in inner)
        )
    raise BadInput(", or ".join(dict.fromkeys(map(reason_of, errors))))


@cache
def _adapter(algorithm: str, path: str) -> TypeAdapter[Any]:
    field = (fields(algorithm) | _rllib_fields())[path]
    metadata = [one_of(*ALGORITHMS)] if path == "algorithm.name" else field.metadata
    constrained: Any = Annotated[field.annotation, Any, *metadata]
    return TypeAdapter(constrained)


def plain_data(value: Any) -> Any:
    """The value as JSON's types. A launcher may hand over any object, which is then refused."""
    if isinstance(value, dict):
        return {str(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, float) and math.isnan(value):
        raise BadInput("must not be NaN")
    if not isinstance(value, str | int | float | None):
        raise BadInput(f"must be text, numbers, lists or mappings, not {type(value).__name__}")
    return value


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    """The tree that dotted paths spell. A deeper path refines a mapping given above it."""
    tree: dict[str, Any] = {}
    values = wrapper_list.with_arguments_applied(values)
    for path in sorted(values, key=lambda path: path.count(".")):
        # A searched key is itself a path, and an agent's id may hold dots.
        splits = 2 if is_under(path, "search.space", *MAPS) else -1
        splits = 1 if is_under(path, constraints.SECTION) else splits  # as may a figure's key
        *sections, name = path.split(".", splits)
        branch = tree
        for section in sections:
            if not isinstance(branch.get(section), dict):
                branch[section] = {}
            branch = branch[section]
        branch[name] = copy.deepcopy(values[path])
    return tree
