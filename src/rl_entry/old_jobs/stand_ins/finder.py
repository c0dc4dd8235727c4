"""Answer the user's imports of `sagemaker_rl`, `rl_coach` and `gym` with stand-ins.

An installed library that tries one of these imports gets no stand-in, so that it does not take one
for the real package.
"""

import importlib
import linecache
import re
import sys
from collections.abc import Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from rl_entry.core.tracebacks import is_users
from rl_entry.old_jobs.stand_ins import missing_imports

_ORIGIN = "a stand-in of rl-entry"
_OLD_JOBS = "rl_entry.old_jobs"
_LAUNCHERS = {
    "sagemaker_rl.coach_launcher": ("coach", "SageMakerCoachPresetLauncher"),
    "sagemaker_rl.ray_launcher": ("ray", "SageMakerRayLauncher"),
}
# Modules that import on behalf of their caller.
_GO_BETWEENS = (
    "importlib",
    "_frozen_importlib",
    "cloudpickle",
    "ray.cloudpickle",
    __name__,
    missing_imports.__name__,
)
_IMPORTS_GYMNASIUM = re.compile(r"\s*(import|from) gymnasium\b")


def offer_stand_ins() -> None:
    """Make the stand-ins importable. None of them is built until it is imported."""
    if _BEFORE not in sys.meta_path:
        sys.meta_path[:0] = _BEFORE, missing_imports.TolerantImports()
        sys.meta_path.append(_AFTER)


def is_stand_in(name: str) -> bool:
    """Whether the module of this name has been imported, and is one of ours."""
    return getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None) == _ORIGIN


class _Finder(MetaPathFinder, Loader):
    """An import hook. One is asked before the real modules, and one only where there is none."""

    def __init__(self, *, replaces: bool) -> None:
        self._replaces = replaces  # it is asked before the real modules, and not after them

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        if top not in ("sagemaker_rl", "rl_coach", "gym"):
            return None
        if self._replaces != (name in _LAUNCHERS or top == "rl_coach"):
            return None
        if name == top and not _is_asked_for(top):
            return None
        if name != top and not (name in _LAUNCHERS or is_stand_in(top)):
            return None
        if (contents := _contents(name)) is None:
            return None
        return ModuleSpec(name, self, origin=_ORIGIN, loader_state=contents, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        vars(module).update(module.__spec__.loader_state)


_BEFORE, _AFTER = _Finder(replaces=True), _Finder(replaces=False)


def _contents(name: str) -> Mapping[str, Any] | None:
    """The names that a stand-in module defines, or None if there is no such stand-in."""
    if name in _LAUNCHERS:
        file, launcher = _LAUNCHERS[name]
        return {launcher: getattr(importlib.import_module(f"rl_entry.legacy.{file}"), launcher)}
    if name.startswith("sagemaker_rl"):
        return {} if name == "sagemaker_rl" else None
    file = "old_gym" if name.startswith("gym") else "recorders"
    return importlib.import_module(f"{_OLD_JOBS}.stand_ins.{file}").module_contents(name)  # type: ignore[no-any-return]


def _is_asked_for(package: str) -> bool:
    """Whether the import that is under way was written by the user, and not by a library."""
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).startswith(_GO_BETWEENS):
        frame = frame.f_back
    if frame is None:
        return False
    if str(frame.f_globals.get("__name__")).startswith(_OLD_JOBS):
        return True
    file = frame.f_code.co_filename
    # A file that tries gym and falls back on Gymnasium must go on getting Gymnasium.
    falls_back = package == "gym" and any(map(_IMPORTS_GYMNASIUM.match, linecache.getlines(file)))
    return is_users(file) and not falls_back
