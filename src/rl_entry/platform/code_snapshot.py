"""The user's code as it was when the job began, for every process that imports it later.

A job may run for days, and starts workers until its last minute. Without a snapshot, a file that
was edited meanwhile would score the model on another environment than the one that trained it.
"""

import contextlib
import hashlib
import importlib
import io
import linecache
import marshal
import os
import pickle
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, ClassVar, Generic, Self, TypeVar

import cloudpickle

import rl_entry
from rl_entry.core import secrets
from rl_entry.core.tracebacks import is_users
from rl_entry.platform import adapters
from rl_entry.platform.unsendable import Substitute

# A folder of code may be someone's home. Past these, only modules that the job imports are kept.
MOST_FILES, MOST_BYTES = 2000, 8 * 2**20
MAIN = "__main__"

Value = TypeVar("Value")


class _StopImporting(BaseException):
    """Unwinds a module past its own `except Exception`."""


@dataclass(frozen=True)
class LauncherFile:
    """A launcher. Other processes import it by its name, if they need what it defines."""

    path: Path
    module_name: str
    folder: Path  # that it was started in
    arguments: Sequence[str]
    names: frozenset[str]  # its globals, when it called `train_main()`
    definitions: frozenset[str]  # the classes and functions that an import of it defines
    is_always_imported: bool = False  # it has set up something that cannot be pickled


@dataclass(frozen=True)
class CodeSnapshot:
    """The user's source files, and what a launcher or a notebook has set up beyond them."""

    sources: Mapping[str, bytes] = field(default_factory=dict)  # by file
    launcher: LauncherFile | None = None
    # Pickled, by module and name: values to set once that module is imported. Those of `__main__`
    # are what a notebook has defined.
    values: Mapping[str, Mapping[str, bytes]] = field(default_factory=dict)
    registrations: Mapping[str, bytes] = field(default_factory=dict)  # pickled EnvSpecs, by id

    def with_folders(self, folders: Sequence[Path]) -> Self:
        """Add the modules and packages that lie in these folders."""
        sources, size = dict[str, bytes](), 0
        for file in (file for folder in folders for file in _modules_in(folder)):
            with contextlib.suppress(OSError):
                if (size := size + file.stat().st_size) > MOST_BYTES or len(sources) == MOST_FILES:
                    break
                sources[str(file)] = file.read_bytes()
        return self.with_sources(sources)

    def with_sources(self, sources: Mapping[str, bytes]) -> Self:
        """Add files. Of one that it has already, the earlier text stays."""
        return replace(self, sources={**sources, **self.sources})

    def dumps(self, value: object) -> bytes:
        """Pickle a value for a process that has activated this snapshot."""
        SnapshotPickler(file := io.BytesIO(), self.launcher, with_source=True).dump(value)
        return file.getvalue()

    def share(self) -> None:
        """Make it the code of the workers that this process starts from now on."""
        global _current
        _current = self

    def activate(self) -> None:
        """Make it the code that this process imports, too. For one that ran no launcher itself."""
        self.share()
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), _FINDER)
        adapters.installed().offer_modules()
        if self.launcher or MAIN in self.values:
            vars(sys.modules[MAIN])["__getattr__"] = _from_main
        if self.launcher:
            sys.argv = [str(self.launcher.path), *self.launcher.arguments]
            if self.launcher.is_always_imported:
                importlib.import_module(self.launcher.module_name)
        if self.registrations:
            _register(self.registrations)


_current = CodeSnapshot()
first_folder = Path(rl_entry._FIRST_FOLDER)  # that the launcher was started in


def current() -> CodeSnapshot:
    return _current


def import_path() -> list[str]:
    """`sys.path`, so that it means the same in another directory."""
    return [str(Path(entry).absolute()) for entry in sys.path]


def stop_if_importing() -> None:
    """End the import of a script at the line where it would start a job.

    A worker imports a script only for what that defines, so it needs no `__main__` guard.
    """
    if _Loader.imports_under_way:
        raise _StopImporting


@dataclass(frozen=True)
class ProcessContext:
    """What a clean process must know to import the user's code as the job itself would."""

    code: CodeSnapshot
    adapters: adapters.Adapters
    variables: Mapping[str, str]
    import_path: Sequence[str]
    folder: Path
    known_secrets: frozenset[str] = field(default_factory=secrets.remembered)

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(current(), adapters.installed(), dict(os.environ), import_path(), Path.cwd())

    def adopt(self) -> None:
        """Give this process the job's secrets, variables, directory, import path and code."""
        secrets.remember(self.known_secrets)
        os.environ.clear()
        os.environ.update(self.variables)
        os.chdir(self.folder)
        sys.path[:] = self.import_path
        adapters.install(self.adapters)
        self.code.activate()


@dataclass(frozen=True)
class WithCode(Generic[Value]):
    """A value on its way to a process that is no worker, such as one of Ray's, with the code."""

    code: CodeSnapshot
    adapters: adapters.Adapters
    pickled: bytes
    known_secrets: frozenset[str] = field(default_factory=secrets.remembered)

    @staticmethod
    def of(value: Value) -> "WithCode[Value]":
        return WithCode(current(), adapters.installed(), current().dumps(value))

    def unpack(self) -> Value:
        """Activate the code in this process, and return the value."""
        secrets.remember(self.known_secrets)
        adapters.install(self.adapters)
        self.code.activate()
        return pickle.loads(self.pickled)  # type: ignore[no-any-return]


def users_modules() -> dict[str, ModuleType]:
    """The loaded modules that are Python files of the user's, and of no installed library."""
    return {name: module for name, module in list(sys.modules.items()) if is_users_module(module)}


def is_users_module(module: ModuleType | None) -> bool:
    return _is_users_source(str(getattr(module, "__dict__", {}).get("__file__")))


def _is_users_source(file: str) -> bool:
    is_installed = "/site-packages/" in file or "/dist-packages/" in file
    return file.endswith(".py") and is_users(file) and not is_installed


def sources_of(modules: Iterable[ModuleType]) -> dict[str, bytes]:
    """The text of these modules, by file, where the current snapshot lacks it."""
    sources = {}
    for file in {str(module.__file__) for module in modules} - current().sources.keys():
        with contextlib.suppress(OSError):
            sources[file] = Path(file).read_bytes()
    return sources


class SnapshotPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles what a launcher defines by name, so that each process imports it for itself.

    What only exists in this process, such as a lambda or a notebook's class, goes by value.
    `with_source` keeps such code's file name and text, which cloudpickle drops, for tracebacks.
    """

    def __init__(
        self, file: Any, launcher: LauncherFile | None, *, with_source: bool = False
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._launcher, self._with_source = launcher, with_source
        self.names_the_launcher = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, io.IOBase):  # cloudpickle would read it into a string
            raise TypeError("an open file cannot be sent to another process")
        if self._with_source and isinstance(value, CodeType):
            file = value.co_filename
            is_wanted = is_users(file) or file.startswith("<")  # as some notebooks name a cell
            lines = linecache.getlines(file) if is_wanted else []
            return _code_with_source, (marshal.dumps(value), lines)
        launcher = self._launcher
        if launcher and isinstance(value, type | FunctionType):
            is_launchers = value.__module__ in (MAIN, launcher.module_name)
            if is_launchers and value.__qualname__ in launcher.definitions:
                self.names_the_launcher = True
                return _from_main, (value.__qualname__,)
        return super().reducer_override(value)


def _code_with_source(marshalled: bytes, lines: list[str]) -> CodeType:
    """Load a function's code, and let tracebacks find the lines of its file or notebook cell."""
    code: CodeType = marshal.loads(marshalled)
    if lines:
        file = code.co_filename
        linecache.cache.setdefault(file, (sum(map(len, lines)), None, lines, file))
    return code


def _from_main(name: str) -> Any:
    """A name of the launcher or notebook that started the job. Stands in for `__main__`'s own."""
    launcher = _current.launcher
    if launcher and name in launcher.names:
        return getattr(importlib.import_module(launcher.module_name), name)
    if (pickled := _current.values.get(MAIN, {}).get(name)) is None:
        raise AttributeError(f"module {MAIN!r} has no attribute {name!r}")
    definition, main = pickle.loads(pickled), vars(sys.modules[MAIN])
    # What it uses must be found by name as well, if it passes that to `multiprocessing`.
    for function in (definition, *getattr(definition, "__dict__", {}).values()):
        for used, value in getattr(function, "__globals__", {}).items():
            is_notebooks = isinstance(value, type | FunctionType) and value.__module__ == MAIN
            if is_notebooks and used not in _current.values[MAIN]:
                main.setdefault(used, value)
    return main.setdefault(name, definition)


def _register(registrations: Mapping[str, bytes]) -> None:
    import gymnasium

    # The module that first registered an id does so again when this process imports it.
    warnings.filterwarnings("ignore", message=".*Overriding environment")
    for env_id, pickled in registrations.items():
        gymnasium.registry[env_id] = pickle.loads(pickled)


def _modules_in(folder: Path) -> Iterator[Path]:
    yield from sorted(folder.glob("*.py"))
    with contextlib.suppress(OSError):
        for package in sorted(folder.glob("*/__init__.py")):
            if is_users(str(package)) and not package.parent.is_symlink():
                yield from _modules_in(package.parent)


class _Finder(MetaPathFinder):
    """Finds modules as Python does, and loads those of the snapshot from it."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        launcher = _current.launcher
        if launcher and name == launcher.module_name:
            file: str | None = str(launcher.path)
        elif (found := PathFinder.find_spec(name, path)) and found.origin:
            if not _is_users_source(found.origin):
                return found
            file = found.origin
        else:  # it may have been deleted since
            stems = (Path(folder, name.rpartition(".")[2]) for folder in path or sys.path)
            files = (f"{stem}{ending}" for stem in stems for ending in ("/__init__.py", ".py"))
            file = next((file for file in files if file in _current.sources), None)
        return spec_from_file_location(name, file, loader=_Loader(name, file)) if file else None


class _Loader(SourceFileLoader):
    imports_under_way = 0
    # While the launcher is imported: modules whose values wait, since they may need its names.
    _waiting: ClassVar[list[ModuleType] | None] = None

    def get_code(self, fullname: str) -> CodeType:
        source = _current.sources.get(self.path) or self.get_data(self.path)
        code = compile(source, self.path, "exec", dont_inherit=True)
        lines = decode_source(source).splitlines(keepends=True)
        linecache.cache[self.path] = len(source), None, lines, self.path  # for tracebacks
        return code

    def exec_module(self, module: ModuleType) -> None:
        launcher = _current.launcher
        if launcher and self.name == launcher.module_name:
            vars(module).update(adapters.installed().launcher_globals(_current.sources[self.path]))
            imported = _Loader._waiting = [module]
            try:
                with contextlib.chdir(launcher.folder if launcher.folder.is_dir() else "."):
                    self._run(module)
            finally:
                _Loader._waiting = None
        else:
            self._run(module)
            imported = [module]
        if _Loader._waiting is not None:
            _Loader._waiting += imported
            return
        for each in imported:
            _set_values(each)

    def _run(self, module: ModuleType) -> None:
        _Loader.imports_under_way += 1
        try:
            with contextlib.suppress(_StopImporting):
                super().exec_module(module)
        finally:
            _Loader.imports_under_way -= 1


def _set_values(module: ModuleType) -> None:
    """Give a module that has been imported the values that the launcher or notebook had set."""
    for dotted, pickled in _current.values.get(module.__name__, {}).items():
        *owners, name = dotted.split(".")
        owner, value = reduce(getattr, owners, module), pickle.loads(pickled)
        if not isinstance(value, Substitute):
            setattr(owner, name, value)
        elif checksum(getattr(owner, name, None)):  # the launcher's import has not made it anew
            setattr(owner, name, value.made())


def checksum(value: Any) -> bytes | None:
    """A checksum of the value's pickle, or None if it cannot be pickled."""
    digest = hashlib.sha256()
    try:
        SnapshotPickler(SimpleNamespace(write=digest.update), _current.launcher).dump(value)
    except Exception:  # pickling runs the user's code, which may raise anything
        return None
    return digest.digest()


_FINDER = _Finder()
