"""Tell an environment that has no reward from one whose reward is rare.

Random play earns nothing in either, so only the source of its `step` shows the difference.
"""

import ast
import inspect
import textwrap
from typing import Any

_MOST_CALLS = 4  # that are followed, one inside the other
_ZEROS, _CONVERSIONS = ("zeros", "zeros_like"), ("float", "int", "float32", "float64")


def never_rewards(env: Any) -> bool:
    """Whether each `return` of its `step` has a plain 0 or None for the reward.

    It is False wherever the source does not make that certain.
    """
    function = _source_of(env, "step")
    returned = _returned(function) if function else []
    return bool(function and returned) and all(
        isinstance(value, ast.Tuple)
        and len(value.elts) in (4, 5)
        and not any(isinstance(element, ast.Starred) for element in value.elts)
        and _is_zero(value.elts[1], function, env, _MOST_CALLS)
        for value in returned
    )


def _source_of(env: Any, method: str) -> ast.AST | None:
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(getattr(type(env), method))))
    except (AttributeError, OSError, SyntaxError, TypeError):  # it is compiled, say
        return None


def _returned(function: ast.AST) -> list[ast.expr | None]:
    return [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]


def _is_zero(value: ast.expr | None, function: Any, env: Any, depth: int) -> bool:
    """Whether an expression in the function can only be 0 or None, or a collection of those."""

    def is_zero(part: ast.expr | None) -> bool:
        return depth > 0 and _is_zero(part, function, env, depth - 1)

    match value:
        case None:
            return True
        case ast.Constant(value=constant):
            return constant in (0, None)
        case ast.Name(id=name):
            assigned = _assigned(name, function)
            return bool(assigned) and all(map(is_zero, assigned or ()))
        case ast.Dict(values=values):
            return bool(values) and all(map(is_zero, values))
        case ast.DictComp(value=each):
            return is_zero(each)
        case ast.Call(func=ast.Attribute(value=ast.Name(id="self"), attr=method)):
            called = _source_of(env, method)
            returned = _returned(called) if called and depth else []
            return bool(returned) and all(
                _is_zero(part, called, env, depth - 1) for part in returned
            )
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments):
            is_zero_last = bool(arguments) and is_zero(arguments[-1])
            return name in _ZEROS or (name in (*_CONVERSIONS, "fromkeys") and is_zero_last)
    return False


def _assigned(name: str, function: ast.AST) -> list[ast.expr] | None:
    """The values that a local variable is given. None if it is used for more than to return it."""
    values: list[ast.expr] = []
    plain_uses = 0
    for node in ast.walk(function):
        pairs: list[tuple[ast.expr, ast.expr]] = []
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=given)):
                pairs = list(zip(targets, given, strict=False))
            case ast.Assign(targets=targets, value=value):
                pairs = [(target, value) for target in targets]
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                pairs = [(target, value)]
            case ast.Return(value=ast.expr() as value):
                parts = value.elts if isinstance(value, ast.Tuple) else [value]
                plain_uses += sum(_is_name(part, name) for part in parts)
        values += [value for target, value in pairs if _is_name(target, name)]
    uses = sum(_is_name(node, name) for node in ast.walk(function))
    return values if uses == len(values) + plain_uses else None


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name
