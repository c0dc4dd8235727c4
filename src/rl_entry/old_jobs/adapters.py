"""Plug the support for old jobs into the rest of the product."""

from collections.abc import Iterable
from typing import Any

from gymnasium.envs.registration import EnvSpec

from rl_entry.old_jobs import advice, old_api, ray_agents, registries
from rl_entry.old_jobs.stand_ins import finder, missing_imports
from rl_entry.platform.adapters import Adapters
from rl_entry.platform.user_code import import_user_module


class OldJobAdapters(Adapters):
    def offer_modules(self) -> None:
        finder.offer_stand_ins()

    def launcher_globals(self, source: bytes) -> dict[str, Any]:
        return missing_imports.module_globals(source)

    def import_advice(self, error: BaseException) -> str:
        return advice.import_advice(error)

    def registrations(self) -> dict[str, EnvSpec]:
        return registries.launchers_registrations()

    def registered_first(self, env_id: str, carried: EnvSpec | None) -> EnvSpec | None:
        return registries.launchers_spec(env_id, carried, import_user_module)

    def registered_last(self, name: str) -> EnvSpec | None:
        return registries.installed_gyms_spec(name)

    def as_gymnasium(self, env: Any) -> Any:
        if ray_agents.is_old_multi_agent(env):
            return ray_agents.DeclaredAgents(env)
        return old_api.on_new_api(env)

    def policy_mapping(self, env: Any) -> dict[str, str]:
        declared = ray_agents.declaration_in(env)
        return declared.policy_of if declared else {}

    def environment_notices(self, env: Any) -> Iterable[str]:
        yield from old_api.old_api_notices(env)
        yield from missing_imports.missing_import_notices()
        if declared := ray_agents.declaration_in(env):
            yield from declared.notices
