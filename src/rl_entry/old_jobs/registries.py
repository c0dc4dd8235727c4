"""Find an environment that Ray's `register_env`, or an installed `gym`, has registered.

One that a Ray launcher registers has the id `LAUNCHER:NAME`, so that any process can find it.
"""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rl_entry.core.errors import BadInput
from rl_entry.core.tracebacks import what_raised
from rl_entry.old_jobs.stand_ins.finder import is_stand_in

_registered_launchers: set[str] = set()  # the modules whose `register_env_creator` has been called


@dataclass(frozen=True)
class _Creator:
    """The function that was given to `register_env`. It stays pickled until a worker calls it."""

    pickled: bytes

    def __call__(self, env_config: dict[str, Any]) -> Any:
        return pickle.loads(self.pickled)(env_config)


def ray_creators() -> dict[str, bytes]:
    """By name: the pickled functions that this process has given to Ray's `register_env`."""
    if "ray.tune.registry" not in sys.modules:
        return {}
    from rl_entry.rllib import compat

    return compat.registered_env_creators()


def register_creators(launcher: Any, module_name: str) -> None:
    """Have a Ray launcher register its environments, and note its module as one that has."""
    getattr(launcher, "_register_environments", launcher.register_env_creator)()
    _registered_launchers.add(module_name)


def launchers_registrations() -> dict[str, EnvSpec]:
    """By id: what the Ray launchers of this process have registered."""
    return {
        f"{module_name}:{name}": _spec_of(pickled)
        for module_name in _registered_launchers
        for name, pickled in ray_creators().items()
    }


def launchers_spec(
    env_id: str, carried: EnvSpec | None, import_module: Callable[[str], Any]
) -> EnvSpec | None:
    """The registration of `module:name`, if that module or a launcher in it registers it with Ray.

    `carried` is what the recipe brought from another process.
    """
    for known in (carried, gymnasium.registry.get(env_id)):
        if known and isinstance(known.entry_point, _Creator):
            return known
    module_name, _, name = env_id.rpartition(":")
    if module_name and module_name not in _registered_launchers:
        _run_launchers_in(import_module(module_name))
    # A plain module may register one as it is imported. What it defines by that name wins.
    is_undefined = module_name and not hasattr(sys.modules.get(module_name), name)
    is_registered = is_undefined or module_name in _registered_launchers
    pickled = ray_creators().get(name) if is_registered else None
    return _spec_of(pickled) if pickled else None


def _spec_of(pickled: bytes) -> EnvSpec:
    return EnvSpec("registered", _Creator(pickled))  # type: ignore[arg-type]


def _run_launchers_in(module: Any) -> None:
    for defined in list(vars(module).values()):
        is_its_class = isinstance(defined, type) and defined.__module__ == module.__name__
        if is_its_class and "register_env_creator" in dir(defined):
            try:
                register_creators(defined(), module.__name__)
            except Exception as error:
                raise BadInput(f"registering it raised {what_raised(error)}") from None


def installed_gyms_spec(name: str) -> EnvSpec | None:
    """The registration of an id in the real `gym`, if the user's code has imported that."""
    if "gym" not in sys.modules or is_stand_in("gym"):
        return None
    try:
        old_spec = sys.modules["gym"].spec(name)
    except Exception:  # each release has its own error for an unknown id
        return None
    fields = {key.lstrip("_"): value for key, value in vars(old_spec).items()}
    limit, keywords = fields.get("max_episode_steps"), fields.get("kwargs") or {}
    return EnvSpec(name, fields["entry_point"], max_episode_steps=limit, kwargs=keywords)
