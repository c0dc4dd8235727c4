"""Turn the caller's Python values into hyperparameters, and take its definitions along."""

import contextlib
import hashlib
import inspect
import json
import os
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rl_entry.config.decoding import MAX_DEPTH, mark_integer_keys, too_deep
from rl_entry.config.paths import PASSED_TO_THE_ENV
from rl_entry.core.errors import BadInput
from rl_entry.core.hook import Callback
from rl_entry.platform import code_snapshot, fork_server
from rl_entry.platform.code_snapshot import MAIN, CodeSnapshot
from rl_entry.platform.folders import Root
from rl_entry.platform.inputs import Inputs
from rl_entry.platform.launcher_state import named_in_main, snapshot_of_notebook

_DEPTH = 6  # to which a definition is looked into
_BOOKKEEPING = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl")  # Python's, in a class

# By name: the classes and functions that were given as values, and that no worker could import.
_given_definitions: dict[str, Any] = {}


def plain_data(value: Any, depth: int = 0) -> Any:
    """A Python value as a hyperparameter file would hold it. Code becomes `module:name`."""
    if depth > MAX_DEPTH:
        raise too_deep()
    if isinstance(value, Mapping):
        return {str(plain_data(key)): plain_data(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item, depth + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value) or isinstance(value, Callback):
        return _reference_to(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    remedy = "text, numbers, lists, dicts, or a class or function"
    if hasattr(value, "step"):
        remedy = "its class, or a function that makes it, since each process needs its own"
    raise BadInput(f"a hyperparameter holds a {type(value).__name__}. Give {remedy}")


def plain_hyperparameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """Each value as plain data. The environment's arguments keep their integer keys."""
    sections = tuple(f"rl.{section}" for section in PASSED_TO_THE_ENV)
    plain_data(given)  # refuses what is nested without end
    return {
        str(key): plain_data(mark_integer_keys(value) if str(key).startswith(sections) else value)
        for key, value in given.items()
    }


def _reference_to(definition: Any) -> str:
    """`module:name` if a worker can import it. Anything else is sent along, as `__main__:name`."""
    named = definition.func if isinstance(definition, partial) else definition
    module = getattr(named, "__module__", MAIN)
    name = getattr(named, "__name__", type(named).__name__).strip("<>")
    if module != MAIN and getattr(sys.modules.get(module), name, None) is definition:
        return f"{module}:{name}"
    if getattr(sys.modules[MAIN], name, None) is not definition:
        # Two lambdas, two partials of a function or two classes of a factory must not share a name.
        name += "_" + hashlib.sha256(_identity_of(definition)).hexdigest()[:8]
    _given_definitions[name] = definition
    return f"{MAIN}:{name}"


def _identity_of(value: Any, depth: int = 0) -> bytes:
    """What tells a definition from others of its name. Running its cell again keeps it."""
    parts: list[Any]
    if isinstance(value, partial):
        parts = [value.func, *value.args, *value.keywords, *value.keywords.values()]
    elif inspect.isfunction(value):
        code, cells = value.__code__, value.__closure__ or ()
        constants = [constant for constant in code.co_consts if not inspect.iscode(constant)]
        parts = [code.co_code, repr(constants), repr(code.co_names), *(value.__defaults__ or ())]
        parts += [cell.cell_contents for cell in cells]
    elif inspect.isclass(value) and (depth == 0 or "<locals>" in value.__qualname__):
        attributes = [held for name, held in vars(value).items() if name not in _BOOKKEEPING]
        parts = [*value.__bases__, *attributes]
    elif isinstance(value, Callback):
        parts = [type(value), *vars(value), *vars(value).values()]
    elif isinstance(value, property | staticmethod | classmethod):
        parts = [value.fget if isinstance(value, property) else value.__func__]
    else:
        with contextlib.suppress(Exception):  # pickling runs the user's code
            return pickle.dumps(value)
        return repr(value).encode()
    return b"".join(_identity_of(part, depth + 1) for part in parts) if depth < _DEPTH else b""


@dataclass(frozen=True)
class Caller:
    """What the new interpreter needs of the calling one, to import the same code."""

    code: CodeSnapshot
    import_path: list[str]

    def adopt(self) -> None:
        import rl_entry.launcher  # noqa: F401 (it installs the adapters that the code may need)

        sys.path[:] = self.import_path
        self.code.activate()


def capture_caller(given: Inputs, *models: Path) -> Caller:
    """Capture the definitions that the hyperparameters, or these models, refer to."""
    in_this_call = json.dumps(given.from_file)
    text = in_this_call + "".join(map(_stored_settings, models))
    # What this call names itself wins over a global of that name, and that over an earlier call's.
    definitions = (
        _given_and_named_in(text) | named_in_main(text) | _given_and_named_in(in_this_call)
    )
    try:
        return Caller(snapshot_of_notebook([], text, definitions), code_snapshot.import_path())
    finally:
        fork_server.stop()  # if that needed workers, it leaves no process with the caller


def _given_and_named_in(text: str) -> dict[str, Any]:
    """The definitions that any call was given, and that the text refers to."""
    return {name: code for name, code in _given_definitions.items() if f"{MAIN}:{name}" in text}


def _stored_settings(location: Path) -> str:
    """The text in which a model names the code that it is scored or trained further with."""
    from rl_entry.policy.archive import opened
    from rl_entry.policy.manifest import FILE_NAME

    model = Root(location).model if Root(location).model.is_dir() else location
    with contextlib.suppress(BadInput, OSError), opened(model) as folder:  # the job tells of those
        files = [folder / FILE_NAME, *folder.glob("checkpoint/state.json")]
        return "".join(file.read_text("utf-8", "replace") for file in files)
    return ""
