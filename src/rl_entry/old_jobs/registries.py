"""Find an environment that Ray's `register_env`, or an installed `gym`, has registered.

One that a Ray launcher registers has the id `LAUNCHER:NAME`, so that any process can find it.
"""

import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rl_entry.core.errors import BadInput
from rl_entry.core.tracebacks import what_raised
from rl_entry.old_jobs.stand_ins.finder import is_stand_in

_registered_launchers: set[str] = set()  # by module
is_importing = False  # if so, a launcher's unguarded `train_main()` must not start a job


@dataclass(frozen=True)
class _Creator:
    """Stays pickled, as a runner can import the user's code only once it has the recipe."""

    pickled: bytes

    def __call__(self, env_config: dict[str, Any]) -> Any:
        with _importing():  # the pickle may name a function of the launcher's module
            create = pickle.loads(self.pickled)
        return create(env_config)


@contextmanager
def _importing() -> Iterator[None]:
    global is_importing
    is_importing = True
    try:
        yield
    finally:
        is_importing = False


def ray_creators() -> dict[str, bytes]:
    """Not through the registry's methods, which would ask a running cluster from a fork."""
    if (tune := sys.modules.get("ray.tune.registry")) is None:
        return {}
    waiting = tune._global_registry._to_flush.items()
    return {name: pickled for (kind, name), pickled in waiting if kind == tune.ENV_CREATOR}


def register_creators(launcher: Any, module_name: str) -> None:
    getattr(launcher, "_register_environments", launcher.register_env_creator)()
    _registered_launchers.add(module_name)


def launchers_spec(
    env_id: str, carried: EnvSpec | None, import_module: Callable[[str], Any]
) -> EnvSpec | None:
    """`carried` is what the recipe brought from another process."""
    if carried and isinstance(carried.entry_point, _Creator):
        return carried
    module_name, _, name = env_id.rpartition(":")
    if module_name and module_name not in _registered_launchers:
        _run_launchers_in(module_name, import_module)
    # A plain module may register one as it is imported. What it defines by that name wins.
    is_undefined = module_name and not hasattr(sys.modules.get(module_name), name)
    is_registered = is_undefined or module_name in _registered_launchers
    pickled = ray_creators().get(name) if is_registered else None
    return EnvSpec("registered", _Creator(pickled)) if pickled else None  # type: ignore[arg-type]


def _run_launchers_in(module_name: str, import_module: Callable[[str], Any]) -> None:
    with _importing():
        module = import_module(module_name)
    for own in list(vars(module).values()):
        is_its_class = isinstance(own, type) and own.__module__ == module_name
        if is_its_class and "register_env_creator" in dir(own):
            try:
                register_creators(own(), module_name)
            except Exception as error:
                raise BadInput(f"registering it raised {what_raised(error)}") from None


def installed_gyms_spec(name: str) -> EnvSpec | None:
    if "gym" not in sys.modules or is_stand_in("gym"):
        return None
    try:
        old = sys.modules["gym"].spec(name)
    except Exception:  # each release has its own error for an unknown id
        return None
    own = {key.lstrip("_"): value for key, value in vars(old).items()}
    limit, keywords = own.get("max_episode_steps"), own.get("kwargs") or {}
    return EnvSpec(name, own["entry_point"], max_episode_steps=limit, kwargs=keywords)
