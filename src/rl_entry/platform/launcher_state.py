"""Capture what a launcher or a notebook has set up, for processes that never run it.

A worker imports the user's modules afresh, so that it has files, generators and threads of its
own. That alone would lose what the launcher did before the job: the environments that it
registered, and the globals that it changed, as in `simulator.DEMAND = 60`.
"""

import ast
import contextlib
import copy
import importlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import psutil

from rl_entry.core.errors import BadInput, JobFailure, shortened
from rl_entry.core.notices import notice
from rl_entry.platform import adapters, code_snapshot
from rl_entry.platform.code_snapshot import (
    MAIN,
    CodeSnapshot,
    LauncherFile,
    SnapshotPickler,
    checksum,
)
from rl_entry.platform.unsendable import Substitute
from rl_entry.platform.user_code import USER_ERRORS
from rl_entry.platform.worker import Worker, close_all

IMPORT_SECONDS = 600.0
_DATA_DEPTH = 8

# By module and name: a checksum of the global's pickle, or None if it has none.
Checksums = dict[str, dict[str, bytes | None]]


def snapshot_of_launcher(folders: Sequence[Path], settings_text: str) -> CodeSnapshot:
    """The code of a job whose launcher is running as `__main__`, and has called `train_main()`.

    `settings_text` tells whether a setting names something that the launcher defines.
    """
    main, modules = sys.modules[MAIN], code_snapshot.users_modules()
    code = CodeSnapshot().with_folders(folders)
    code = code.with_sources(code_snapshot.sources_of(modules.values()))
    if MAIN not in modules:  # it is a notebook, or `python -c`
        return snapshot_of_notebook(folders, settings_text, named_in_main(settings_text))
    path = Path(str(main.__file__)).absolute()
    source = code.sources.get(str(path)) or path.read_bytes()
    statements = ast.parse(source).body
    launcher = LauncherFile(
        path,
        # One that is run with `python -m` may import from its package.
        getattr(main.__spec__, "name", MAIN).removeprefix(MAIN) or path.stem.replace(".", "_"),
        code_snapshot.first_folder,
        sys.argv[1:],
        frozenset(name for name in vars(main) if not name.startswith("__")),
        frozenset(
            node.name for node in statements if isinstance(node, ast.ClassDef | ast.FunctionDef)
        ),
    )
    sys.modules.setdefault(launcher.module_name, main)  # so that an import of it runs nothing
    code = replace(code.with_sources({str(path): source}), launcher=launcher)
    code, is_named = _with_registrations(code)
    is_named |= any(
        f"{module}:{name}" in settings_text
        for module in (MAIN, launcher.module_name)
        for name in launcher.names
    )
    modules = {name: module for name, module in modules.items() if module is not main}
    return _with_changed_globals(code, modules | ({launcher.module_name: main} if is_named else {}))


def snapshot_of_notebook(
    folders: Sequence[Path], settings_text: str, definitions: Mapping[str, Any]
) -> CodeSnapshot:
    """The code of a job that is started from Python. `definitions` become names of `__main__`."""
    code, pickled = CodeSnapshot().with_folders(folders), {}
    for name, definition in definitions.items():
        try:
            pickled[name] = code.dumps(definition)
        except Exception as error:  # pickling runs the user's code, which may raise anything
            raise BadInput(
                f"{name} cannot be sent to the job's processes: {shortened(error)}. Open files, "
                "connections and locks inside the class or function, or define it in a .py file"
            ) from None
    code, _ = _with_registrations(replace(code, values={MAIN: pickled}))
    modules = _modules_behind(settings_text)
    code = _with_changed_globals(code, modules)
    values = dict(code.values)
    for name in [name for name in values if name in modules and not _is_as_imported(name)]:
        notice(
            f"{name} may have been edited since it was imported here, so the job takes "
            f"{shortened(', '.join(values.pop(name)))} from its file."
        )
    return replace(code, values=values)


def _modules_behind(settings_text: str) -> dict[str, ModuleType]:
    """The user's loaded modules that the settings name, and those that these have imported."""
    loaded, found = code_snapshot.users_modules(), {}
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    makers = [spec.entry_point for env_id, spec in registry.items() if env_id in settings_text]
    waiting = re.findall(r"([\w.]+):\w", f"{settings_text} {makers}")
    waiting += [getattr(maker, "__module__", "") for maker in makers]
    while waiting:
        if (name := waiting.pop()) not in found and (name == MAIN or name in loaded):
            found[name] = sys.modules[name]
            for value in vars(found[name]).values():
                if isinstance(value, ModuleType | type | FunctionType):
                    waiting.append(
                        value.__name__ if isinstance(value, ModuleType) else value.__module__
                    )
    return {name: module for name, module in found.items() if module is not sys.modules[MAIN]}


def _is_as_imported(module_name: str) -> bool:
    """Whether a module's file is older than this process, or than the bytecode of its import."""
    module = sys.modules[module_name]
    with contextlib.suppress(OSError):
        edited_at = Path(str(module.__file__)).stat().st_mtime
        if edited_at < psutil.Process().create_time():
            return True
        return edited_at <= Path(getattr(module, "__cached__", None) or "-").stat().st_mtime
    return False


def named_in_main(text: str) -> dict[str, Any]:
    """Those globals of `__main__` that the text refers to as `__main__:name`."""
    names = vars(sys.modules[MAIN])
    mentioned = re.findall(rf"{MAIN}:(\w+)", text)
    return {name: names[name] for name in mentioned if name in names}


def _with_registrations(code: CodeSnapshot) -> tuple[CodeSnapshot, bool]:
    """Add the registered environments. Also returns whether one of them needs the launcher."""
    gymnasium, registrations, needs_launcher = sys.modules.get("gymnasium"), {}, False
    specs = {**(gymnasium.registry if gymnasium else {}), **adapters.installed().registrations()}
    for env_id, spec in specs.items():
        spec = with_named_entry_point(spec)
        if not code.launcher and str(spec.entry_point).startswith(f"{MAIN}:"):
            spec = copy.copy(spec)
            spec.entry_point = vars(sys.modules[MAIN]).get(spec.entry_point.partition(":")[2])
        try:
            pickler = SnapshotPickler(SimpleNamespace(write=len), code.launcher)
            pickler.dump(spec)
        except Exception:  # importing the launcher registers it again
            code = _always_importing_the_launcher(code)
            continue
        registrations[env_id] = code.dumps(spec)
        needs_launcher |= pickler.names_the_launcher or f"{MAIN}:" in str(spec.entry_point)
    return replace(code, registrations=registrations), needs_launcher


def with_named_entry_point(spec: Any) -> Any:
    """A registration that names its class where it can, so that holding it imports nothing."""
    maker = spec.entry_point
    module, name = getattr(maker, "__module__", MAIN), getattr(maker, "__name__", "")
    if module != MAIN and getattr(sys.modules.get(module), name, None) is maker:
        spec = copy.copy(spec)
        spec.entry_point = f"{module}:{name}"
    return spec


def _always_importing_the_launcher(code: CodeSnapshot) -> CodeSnapshot:
    launcher = code.launcher and replace(code.launcher, is_always_imported=True)
    return replace(code, launcher=launcher)


def _with_changed_globals(code: CodeSnapshot, modules: Mapping[str, ModuleType]) -> CodeSnapshot:
    """Add the globals of these modules that are not as an import leaves them.

    Two workers import the modules. A value on which they agree, and this process differs, was
    changed here. One on which they differ, such as a process id, a port or a generator, belongs to
    each process. Data that was drawn at random does not, or each would have another problem.
    """
    if not modules:
        return code
    code.share()
    first, second = _checksums_after_import(list(modules))
    values: dict[str, dict[str, bytes]] = {}
    for module_name in first.keys() & second.keys():
        imported, again = first[module_name], second[module_name]
        for name, value in _globals_of(modules[module_name]):
            is_definition = isinstance(value, type | FunctionType) and name in imported
            if is_definition and (value.__module__, value.__name__) == (module_name, name):
                continue
            here, after_import = checksum(value), imported.get(name, b"absent")
            differs_by_process = after_import != again.get(name, b"absent")
            if here == after_import or (differs_by_process and not _is_drawn_data(value)):
                continue
            if here is None:
                code = _always_importing_the_launcher(code)
                value = Substitute.of(f"{module_name}.{name}", value)
            values.setdefault(module_name, {})[name] = code.dumps(value)
    return replace(code, values={**code.values, **values})


def _checksums_after_import(module_names: list[str]) -> list[Checksums]:
    """From two workers. A module that they cannot import is left out: the job may not need it."""
    workers = [Worker(partial(_FreshImport, module_names)) for _ in range(2)]
    try:
        for worker in workers:
            worker.send("checksums", limit=IMPORT_SECONDS, doing="importing it")
        return [worker.wait() for worker in workers]
    except JobFailure as failure:
        raise BadInput(f"a worker cannot import your code: {failure}") from None
    finally:
        close_all(workers)


class _FreshImport:
    def __init__(self, module_names: list[str]) -> None:
        self._module_names = module_names

    def checksums(self) -> Checksums:
        modules = {}
        for name in self._module_names:
            with contextlib.suppress(*USER_ERRORS):
                modules[name] = importlib.import_module(name)
        return {
            module_name: {name: checksum(value) for name, value in _globals_of(module)}
            for module_name, module in modules.items()
        }


def _globals_of(module: ModuleType) -> Iterator[tuple[str, Any]]:
    """A module's globals, and as `Class.name` the data that its classes hold."""
    for name, value in list(vars(module).items()):
        if name.startswith("__"):
            continue
        yield name, value
        if isinstance(value, type) and value.__module__ == module.__name__:
            for attribute, held in list(vars(value).items()):
                if not (attribute.startswith(("__", "_abc_")) or hasattr(held, "__get__")):
                    yield f"{name}.{attribute}", held


def _is_drawn_data(value: Any, depth: int = 0) -> bool:
    """Whether it is numbers, such as the random map of a problem. A lone integer may be a port."""
    if isinstance(value, dict | list | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return depth < _DATA_DEPTH and all(_is_drawn_data(part, depth + 1) for part in parts)
    return isinstance(value, float) or hasattr(value, "shape") or (depth > 0 and type(value) is int)
