"""Turn the text that submitters send into values, the same for every submitter."""

import ast
import json
import math
import re
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import tree

from rl_entry.core.errors import BadInput, shortened

# SageMaker itself allows 100 hyperparameters of 2,500 characters each.
_MAX_FILE_MIB = 2
MAX_FILE_BYTES = _MAX_FILE_MIB * 2**20
MAX_VALUE_CHARACTERS = 100_000
MAX_KEYS = 1_000
MAX_ITEMS = 100_000
MAX_DEPTH = 20

_WORDS = {
    "true": True,
    "false": False,
    "none": None,
    "null": None,
    "inf": math.inf,
    "-inf": -math.inf,
    "nan": math.nan,
}
_INTEGER_MARK = " (int)"
_NUMBER = re.compile(r"[-+]?(\d[\d_]*(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


def unquote(text: str) -> str:
    """Remove JSON quoting. RLEstimator adds one layer, and tuning it can add another."""
    text = text.strip()
    while len(text) > 1 and text[0] == text[-1] == '"':
        try:
            text = json.loads(text).strip()
        except ValueError:
            break
    return text


def decode(text: str) -> Any:
    """Read JSON or a Python literal. Anything else, and anything in single quotes, is text."""
    if len(text) > MAX_VALUE_CHARACTERS:
        raise BadInput(f"the value is longer than the limit of {MAX_VALUE_CHARACTERS:,} characters")
    text = unquote(text)
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return within_limits(json.loads(text, object_pairs_hook=unique_keys))
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        pass
    # Only these shapes go to Python's parser, which would also read `1,5` or `0x10 # note`.
    if not (text.startswith(("[", "{", "(", "'")) or _NUMBER.fullmatch(text)):
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = ast.parse(text, mode="eval")
        return within_limits(_literal(parsed.body))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        if text.startswith(("[", "{")):
            raise BadInput(
                "this is neither valid JSON nor a Python literal. Check its brackets and "
                "quotes, or put it in single quotes if it is text"
            ) from None
        return text


def decoded(value: Any) -> Any:
    """Decode a value that is still text. Any other is returned as it is."""
    return decode(value) if isinstance(value, str) else value


def decoded_if_possible(value: Any) -> Any:
    """Like `decoded`, but text that cannot be decoded stays text, for its reader to judge."""
    try:
        return decoded(value)
    except BadInput:
        return value


def _literal(node: ast.expr | None) -> Any:
    """Evaluate a parsed Python literal.

    Unlike `ast.literal_eval`, it reads `inf`, as `str()` writes it, and refuses a repeated key.
    """
    match node:
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return unique_keys(zip(map(_literal, keys), map(_literal, values), strict=True))
        case ast.Name(id=word) if word.lower() in _WORDS:
            return _WORDS[word.lower()]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_literal(operand)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return +_literal(operand)
        case ast.Constant(value=str() | int() | float() | None as value):
            return value
    raise ValueError("not a literal")


def unique_keys(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Build a dict, and refuse a key that appears twice.

    Keys become text, as they do when a submitter sends the same mapping as JSON.
    """
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if str(key) in mapping:
            raise BadInput(f"the key {shortened(key)} appears twice; keep one")
        mapping[str(key)] = value
    return mapping


def within_limits(value: Any) -> Any:
    """Return the value, unless it is too deep or too large.

    It is walked level by level, so that neither deep nesting nor a YAML alias bomb can hang it.
    """
    level, items, characters = [value], 0, 0
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        items += sum(map(len, containers))
        if items > MAX_ITEMS:
            raise too_many_values()
        keys = [key for item in containers if isinstance(item, dict) for key in item]
        characters += sum(len(text) for text in (*level, *keys) if isinstance(text, str))
        if characters > MAX_FILE_BYTES:
            raise BadInput(f"written out, it is larger than the limit of {_MAX_FILE_MIB} MiB")
        if not containers:
            return value
        level = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    raise too_deep()


def too_many_values() -> BadInput:
    return BadInput(f"it holds more than the limit of {MAX_ITEMS:,} values")


def too_deep() -> BadInput:
    return BadInput(f"it is nested deeper than the limit of {MAX_DEPTH} levels")


def read_limited(path: Path) -> bytes:
    """Read a file of settings, and refuse one that is too large."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise BadInput(f"it is larger than the limit of {_MAX_FILE_MIB} MiB")
    return content


def read_json_object(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object. Every refusal names the file."""
    try:
        content = within_limits(json.loads(read_limited(path), object_pairs_hook=unique_keys))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except RecursionError:
        raise BadInput(f"{path}: {too_deep()}") from None
    except ValueError as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise BadInput(f'{path}: must hold one JSON object, such as {{"discount": "0.99"}}')
    if len(content) > MAX_KEYS:
        raise BadInput(f"{path}: it has more than the limit of {MAX_KEYS:,} keys")
    return content


def mark_integer_keys(value: Any) -> Any:
    """Write each mapping's integer keys as text that tells so, since JSON has only text as keys."""
    return _with_keys(value, lambda key: f"{key}{_INTEGER_MARK}" if type(key) is int else key)


def with_integer_keys(value: Any) -> Any:
    """Undo `mark_integer_keys`."""

    def restore(key: Any) -> Any:
        is_marked = isinstance(key, str) and re.fullmatch(rf"-?\d+{re.escape(_INTEGER_MARK)}", key)
        return int(key.removesuffix(_INTEGER_MARK)) if is_marked else key

    return _with_keys(value, restore)


def _with_keys(value: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {convert(key): _with_keys(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_keys(item, convert) for item in value]
    return value


def jsonable(value: Any) -> Any:
    """Make a value fit for strict JSON, which has no tuples, infinity or NaN.

    Such numbers are written as the text that `decode` reads back.
    """

    def convert(item: Any) -> Any:
        if isinstance(item, float) and not math.isfinite(item):
            return str(item)
        return list(item) if isinstance(item, tuple) else item

    return tree.traverse(convert, value, top_down=False)


def with_infinities(value: Any) -> Any:
    """Undo `jsonable`: turn the text for infinity and NaN back into numbers."""
    return tree.map_structure(
        lambda item: float(item) if item in ("inf", "-inf", "nan") else item, value
    )
