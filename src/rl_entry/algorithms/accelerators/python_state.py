"""Find the Python variables that a function reads, and tell when one of them has changed.

A trace holds tensor operations only. Whatever a loss read from Python, such as an iteration's
number that it branches on, is frozen into it, so the trace is right only while that stays the same.
"""

import dis
import gc
import inspect
import operator
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rl_entry.algorithms.accelerators.tracing import Untraceable

_PLAIN = (bool, int, float, str, bytes, type(None), np.generic)  # these are compared by value
_UNWATCHED = {"torch", "numpy", "tree", *sys.stdlib_module_names}  # packages with no job's state
_UNREPEATABLE_MODULES = (random, np.random, time)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)
_ABSENT = object()


class _Variable(NamedTuple):
    name: str  # for messages
    read: Callable[[], Any]  # returns its present value, and keeps its owner alive
    value: Any  # as the function found it


class PythonState:
    """The attributes, globals and entries of containers that a function's code can reach."""

    def __init__(self, function: Callable[[], object]) -> None:
        """Call the function twice. What only one of the calls saw was made by it, and is dropped.

        Raises `Untraceable` if the function itself changes a number that it reads.
        """
        first, second = _variables_read_by(function), _variables_read_by(function)
        self._watched: list[_Variable] = []
        self.left_behind: list[Tensor] = []  # by the last call, in variables that each call sets
        for key, variable in second.items():
            if key not in first:
                continue
            now = variable.read()
            if _is_same(first[key].value, variable.value) and _is_same(variable.value, now):
                self._watched.append(variable)
            elif isinstance(now, _PLAIN):
                raise Untraceable(f"the loss changes {variable.name}, a Python value that it reads")
            elif isinstance(now, Tensor):
                self.left_behind.append(now)
        self._reads = [variable.read for variable in self._watched]
        self._values = [variable.value for variable in self._watched]

    def check(self) -> None:
        """Raise `Untraceable` if a variable has changed. It takes microseconds if none has."""
        if all(map(operator.is_, map(operator.call, self._reads), self._values)):
            return
        for variable in self._watched:
            if not _is_same(variable.read(), variable.value):
                raise Untraceable(f"the loss reads {variable.name} in Python, and that has changed")


def _is_same(one: object, other: object) -> bool:
    are_plain = isinstance(one, _PLAIN) and isinstance(other, _PLAIN)
    return one is other or (are_plain and bool(one == other))


def _variables_read_by(function: Callable[[], object]) -> dict[Hashable, _Variable]:
    """Call the function, and note what each Python call within it could read.

    The garbage collector waits, or the finalizers and callbacks that it runs would count too.
    """
    finder, debugger, was_collecting = _Finder(), sys.gettrace(), gc.isenabled()
    gc.disable()
    sys.settrace(finder.on_call)
    try:
        function()
    finally:
        sys.settrace(debugger)
        if was_collecting:
            gc.enable()
    if finder.unrepeatable:
        raise Untraceable(f"the loss uses {finder.unrepeatable}, which differs in every call")
    return finder.variables


class _Finder:
    """At each Python call, follows the names in the called code from its arguments and globals."""

    def __init__(self) -> None:
        self.variables: dict[Hashable, _Variable] = {}
        self.unrepeatable: str | None = None  # the name of a clock or a source of random numbers
        self._visited: dict[Hashable, object] = {}  # held, so that no id is used twice

    def on_call(self, frame: FrameType, _event: str, _argument: object) -> None:
        code = frame.f_code
        if _is_unwatched(frame.f_globals.get("__name__", "")):
            return
        for name in _loaded_names(code, "LOAD_GLOBAL") & frame.f_globals.keys():
            self._note(frame.f_globals, name, partial(frame.f_globals.get, name), code)
        for name, value in frame.f_locals.items():
            self._visit(name, value, code)

    def _note(self, owner: object, key: Hashable, read: Callable[[], Any], code: CodeType) -> None:
        """Record one variable, and look inside its value."""
        value = read()
        if not (inspect.isroutine(value) or isinstance(value, ModuleType | type)):
            self.variables.setdefault((id(owner), key), _Variable(str(key), read, value))
        self._visit(str(key), value, code)

    def _visit(self, name: str, value: Any, code: CodeType) -> None:
        """Record what the code could read inside a value. A trace follows a tensor's content."""
        if isinstance(value, (*_PLAIN, Tensor)) or (id(value), code) in self._visited:
            return
        self._visited[id(value), code] = value
        if isinstance(value, _GENERATORS) or any(value is known for known in _UNREPEATABLE_MODULES):
            self.unrepeatable = name
        elif isinstance(value, np.ndarray):
            self._note(value, name, value.tobytes, code)
        elif isinstance(value, dict | list | tuple | set | deque):
            self._visit_entries(name, value, code)
        elif inspect.isfunction(value):
            for free, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                self._note(cell, free, partial(getattr, cell, "cell_contents"), value.__code__)
        elif value is np or not (inspect.ismodule(value) and _is_unwatched(value.__name__)):
            for attribute in _stored_attributes(value, code):
                self._note(value, attribute, partial(getattr, value, attribute, None), code)

    def _visit_entries(self, name: str, container: Any, code: CodeType) -> None:
        self._note(container, f"the length of {name}", container.__len__, code)
        if isinstance(container, dict):
            for key in list(container):
                self._note(container, key, partial(container.get, key), code)
        elif not isinstance(container, set):
            for index in range(len(container)):
                self._note(container, f"{name}[{index}]", partial(_item, container, index), code)


def _item(sequence: Any, index: int) -> Any:
    return sequence[index] if index < len(sequence) else None


def _is_unwatched(module: str) -> bool:
    return module.partition(".")[0] in _UNWATCHED


def _stored_attributes(owner: object, code: CodeType) -> Iterable[str]:
    """Yield the attributes that the code names and the owner has. A property is a call itself."""
    for name in _loaded_names(code, "LOAD_ATTR", "LOAD_METHOD"):
        found = inspect.getattr_static(owner, name, _ABSENT)
        is_computed = hasattr(type(found), "__get__") and not inspect.ismemberdescriptor(found)
        if found is not _ABSENT and (inspect.isfunction(found) or not is_computed):
            yield name


@cache
def _loaded_names(code: CodeType, *instructions: str) -> frozenset[str]:
    return frozenset(op.argval for op in dis.get_instructions(code) if op.opname in instructions)
