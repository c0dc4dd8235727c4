"""Let old code import what no longer exists, as long as it does not use it.

Old jobs are full of imports that nothing needs here: RLlib's removed packages, or TensorFlow for an
export that is never called. Such an import gives a placeholder, which raises the import's error
when it is used. Only the user's own files get this, and nothing false enters `sys.modules`.
"""

import ast
import builtins
import contextlib
import linecache
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any, NoReturn

from rl_entry.core.tracebacks import is_users

_PACKAGES = ("ray", "gym", "sagemaker_rl")  # whose missing parts any file may import
FRAMEWORKS = ("tensorflow", "tf_slim", "keras", "mxnet")  # which a launcher may import as well
_IMPORTS_ONE = re.compile(rf"\b(import|from) +({'|'.join(_PACKAGES)})\b".encode())

_passed_over: dict[str, None] = {}  # a notice for each such import of this process, in order


def missing_import_notices() -> Iterator[str]:
    yield from _passed_over


@dataclass(frozen=True)
class Missing:
    """The placeholder for a module, or for any name in it. Using it raises ImportError."""

    _name: str  # dotted
    _module: str  # the one that could not be imported
    _cause: str

    def __getattr__(self, name: str) -> "Missing":
        if name.startswith("_"):
            raise AttributeError(name)
        return Missing(f"{self._name}.{name}", self._module, self._cause)

    def __repr__(self) -> str:
        return self._name

    def _fail(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ModuleNotFoundError(self._cause, name=self._module)

    __call__ = __getitem__ = __setitem__ = __iter__ = __bool__ = __mro_entries__ = _fail


def module_globals(source: bytes) -> dict[str, Any]:
    """The globals that give a module with this source its tolerant `import`, if it needs one."""
    if not _IMPORTS_ONE.search(source):
        return {}
    packages = (*_PACKAGES, *FRAMEWORKS) if b"sagemaker_rl" in source else _PACKAGES
    return {"__builtins__": vars(builtins) | {"__import__": partial(_import, packages)}}


class TolerantImports(MetaPathFinder):
    """An import hook that finds modules as the later hooks do, and adds `module_globals`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (hook.find_spec(name, path, target) for hook in later if hasattr(hook, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and isinstance(spec.loader, SourceFileLoader) and is_users(spec.loader.path):
            with contextlib.suppress(OSError):
                if names := module_globals(Path(spec.loader.path).read_bytes()):
                    vars(spec.loader)["create_module"] = partial(_module_with, names)
        return spec


def _module_with(names: dict[str, Any], spec: ModuleSpec) -> ModuleType:
    module = ModuleType(spec.name)
    vars(module).update(names)
    return module


def _import(
    packages: Sequence[str],
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    """`__import__`, with a placeholder for whatever is missing from one of `packages`."""
    package, frame = name.partition(".")[0], sys._getframe(1)
    is_tolerated = package in packages and not level
    try:
        module = builtins.__import__(name, globals, locals, fromlist or (), level)
    except ImportError as error:
        if not (is_tolerated and (statement := _unguarded_import(frame))):
            raise
        _note(frame, name)
        missing = Missing(name if fromlist else package, error.name or name, str(error))
        if fromlist and "*" in fromlist:
            return SimpleNamespace()
        # A plain `import ray.gone` binds the name `ray`, which must stay the real package.
        is_renamed = any(alias.name == name and alias.asname for alias in statement.names)
        return missing if fromlist or is_renamed else sys.modules.get(package, missing)
    names = [wanted for wanted in fromlist or () if is_tolerated and wanted != "*"]
    found = {wanted: getattr(module, wanted) for wanted in names if hasattr(module, wanted)}
    if len(found) == len(names) or not _unguarded_import(frame):
        return module
    for wanted in (wanted for wanted in names if wanted not in found):
        dotted = f"{name}.{wanted}"
        _note(frame, dotted)
        found[wanted] = Missing(dotted, dotted, f"cannot import name {wanted!r} from {name!r}")
    return SimpleNamespace(**found)


def _unguarded_import(frame: FrameType) -> ast.Import | ast.ImportFrom | None:
    """The import statement that a frame is running, or None if it is in a `try` or a `with`.

    Code that is prepared for an import to fail must see it fail.
    """

    def is_here(node: ast.stmt) -> bool:
        return node.lineno <= frame.f_lineno <= (node.end_lineno or 0)

    try:
        parsed = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:  # the file has been edited since it was loaded
        return None
    around = [node for node in ast.walk(parsed) if isinstance(node, ast.stmt) and is_here(node)]
    for node in around:
        if isinstance(node, ast.Try | ast.With) and any(map(is_here, node.body)):
            return None
    return next((node for node in around if isinstance(node, ast.Import | ast.ImportFrom)), None)


def _note(frame: FrameType, name: str) -> None:
    place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
    _passed_over[f"{place} imports {name}, which is not here. Only using it would fail."] = None
