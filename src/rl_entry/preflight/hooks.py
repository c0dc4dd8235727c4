"""Find the user's callbacks, and check them before anything costly starts."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_entry.config.callback_list import IN_PLACE_OF_RLLIBS, PATH
from rl_entry.config.wrapper_list import name_and_arguments
from rl_entry.core.errors import BadInput, EnvironmentFault, Problems, did_you_mean
from rl_entry.core.hook import EVENTS, Callback
from rl_entry.platform import code_snapshot
from rl_entry.platform.user_code import import_user_module, use_code_folders
from rl_entry.platform.worker import Worker

if TYPE_CHECKING:
    from rl_entry.config.plan import Plan

_THE_EVENTS = f"The events are {', '.join(EVENTS)}"


def inspect_hooks(plan: "Plan") -> "Plan":
    """Import each callback in a worker, and refuse those that could not be called.

    None is made yet, as its constructor may open a connection or a file.
    """
    problems, limit = Problems(), plan.settings.algorithm.sample_timeout_s
    for entry in plan.settings.callbacks:
        with problems.gathered(f"rl.{PATH}, {name_and_arguments(entry)[0]}: "):
            try:
                with Worker(partial(_Inspector, plan.request.code_folders)) as worker:
                    notices, sources = worker.call("check", entry, limit=limit, doing="its import")
            except EnvironmentFault as fault:
                raise BadInput(str(fault)) from None
            code_snapshot.current().with_sources(sources).share()
            plan = plan.with_notices(*notices)
    problems.raise_any()
    return plan


def find_hook(reference: str) -> type[Callback] | Callback:
    """The class that `module:name` refers to, or the object that a launcher or a notebook made."""
    module_name, _, dotted = reference.partition(":")
    found = module = import_user_module(module_name)
    for name in dotted.split("."):
        if (found := getattr(found, name, None)) is None:
            raise BadInput(f"{module_name} has no {dotted}.{did_you_mean(dotted, dir(module))}")
    if isinstance(found, Callback) or (isinstance(found, type) and issubclass(found, Callback)):
        return found
    rllib = sys.modules.get("ray.rllib.callbacks.callbacks")
    if rllib and isinstance(found, type) and issubclass(found, rllib.RLlibCallback):
        raise BadInput(IN_PLACE_OF_RLLIBS)
    raise BadInput(f"it must be a class that extends rl_entry.Callback. {_THE_EVENTS}")


class _Inspector:
    def __init__(self, code_folders: Sequence[Path]) -> None:
        use_code_folders(code_folders)

    def check(self, entry: str | Mapping[str, Any]) -> tuple[list[str], dict[str, bytes]]:
        """The notices for one callback, and the text of the modules that it brought in."""
        reference, arguments = name_and_arguments(entry)
        hook, problems = find_hook(reference), Problems()
        if isinstance(hook, type):
            try:
                inspect.signature(hook).bind(**arguments)
            except TypeError as error:
                problems.append(f"{error}. Write {{{reference}: {{argument: value}}}}")
        elif arguments:
            problems.append("it is an object already, so it takes no arguments")
        kind = hook if isinstance(hook, type) else type(hook)
        for name in EVENTS:
            if not _takes_an_event(inspect.getattr_static(kind, name)):
                problems.append(f"its {name} must be a plain `def {name}(self, event)`")
        problems.raise_any()
        notices = [
            f"The {name} of the callback {reference} is never called."
            + (did_you_mean(name, EVENTS) or f" {_THE_EVENTS}.")
            for name in dir(hook)
            if name.startswith("on_") and name not in EVENTS
        ]
        return notices, code_snapshot.sources_of(code_snapshot.users_modules().values())


def _takes_an_event(method: Any) -> bool:
    """Whether a call with one event would run it. What is no function is taken on trust."""
    if not inspect.isfunction(method):
        return True
    if inspect.iscoroutinefunction(method) or inspect.isgeneratorfunction(method):
        return False
    try:
        inspect.signature(method, follow_wrapped=False).bind("self", "event")
    except TypeError:
        return False
    return True
