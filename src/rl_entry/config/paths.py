"""The schema seen as dotted paths: which exist, and how a value becomes valid for one."""

import copy
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from rl_entry.config.decoding import MAX_DEPTH, decode, too_deep, unquote
from rl_entry.config.schema import OWN_DEFAULTS, SCHEMAS, Section
from rl_entry.core.errors import BadInput, shortened

# Their keys are the user's, not the schema's.
OPEN_SECTIONS = ("env.config", "rllib", "search.space")
POLICY_MAP = "agents.policies"
# Never read as numbers: a version such as 1.10 must stay as it was typed.
_TEXT_PATHS = ("env.id", "search.metric", "resources.server_address")


@cache
def fields(algorithm: str) -> dict[str, FieldInfo]:
    def walk(section: type[Section], prefix: str) -> Iterator[tuple[str, FieldInfo]]:
        for name, field in section.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                yield from walk(field.annotation, f"{prefix}{name}.")
            else:
                yield prefix + name, field

    return dict(walk(SCHEMAS[algorithm], ""))


def defaults(algorithm: str) -> dict[str, Any]:
    declared = {p: f.default for p, f in fields(algorithm).items() if p not in OPEN_SECTIONS}
    return declared | OWN_DEFAULTS[algorithm]


@cache
def all_paths() -> list[str]:
    return list(dict.fromkeys(path for algorithm in SCHEMAS for path in fields(algorithm)))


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
    return is_under(path, *OPEN_SECTIONS, POLICY_MAP) and all(path.split("."))


def algorithms_with(path: str) -> list[str]:
    return [algorithm for algorithm in SCHEMAS if path in fields(algorithm) or is_open(path)]


def leaves(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Open a mapping that was given for a whole section into its single settings."""
    if isinstance(value, dict) and is_section(path):
        for key, item in value.items():
            yield from leaves(f"{path}.{key}", item)
    else:
        yield path, value


def read_text(path: str, text: str) -> Any:
    """What a hyperparameter's text means for this setting."""
    value = decode(text)
    is_name = path in _TEXT_PATHS or is_under(path, POLICY_MAP)
    return unquote(text) if is_name and not isinstance(value, str | None) else value


def coerce(algorithm: str, path: str, value: Any) -> Any:
    if path.count(".") > MAX_DEPTH:
        raise too_deep()
    if is_under(path, POLICY_MAP):
        agent = path.removeprefix(f"{POLICY_MAP}.")
        return coerce(algorithm, POLICY_MAP, {agent: value})[agent]
    if is_open(path):
        return plain_data(value)
    try:
        return _adapter(algorithm, path).validate_python(value)
    except ValidationError as error:
        errors = error.errors()
    # Of a mapping's alternatives, only the faults inside it are to the point.
    inner = [e for e in errors if isinstance(value, dict) and e["loc"] and e["loc"][-1] in value]
    if inner:
        raise BadInput(*(f"in {shortened(e['loc'][-1])}, {_reason(e)}" for e in inner))
    raise BadInput(", or ".join(dict.fromkeys(map(_reason, errors))))


@cache
def _adapter(algorithm: str, path: str) -> TypeAdapter[Any]:
    field = fields(algorithm)[path]
    constrained: Any = Annotated[field.annotation, Any, *field.metadata]
    return TypeAdapter(constrained)


def _reason(error: Mapping[str, Any]) -> str:
    if error["type"] == "string_pattern_mismatch":
        if ":" in error["ctx"]["pattern"]:
            return "must have the form module:function"
        return "must name policies with up to 64 letters, digits, - and _"
    message: str = error["msg"]
    return message.removeprefix("Value error, ").replace("Input should", "must")


def plain_data(value: Any) -> Any:
    """A launcher may hand over any object, but a Plan has to be stored as JSON."""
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
    for path in sorted(values, key=lambda path: path.count(".")):
        # A searched key is itself a path, and an agent's id may hold dots.
        splits = 2 if is_under(path, "search.space", POLICY_MAP) else -1
        *sections, name = path.split(".", splits)
        branch = tree
        for section in sections:
            if not isinstance(branch.get(section), dict):
                branch[section] = {}
            branch = branch[section]
        branch[name] = copy.deepcopy(values[path])
    return tree
