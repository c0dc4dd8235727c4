"""Everything needed to make the job's environment in any process, on any host."""

import contextlib
import copy
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from rl_entry.config.constraints import Constraint
from rl_entry.config.decoding import with_integer_keys
from rl_entry.config.options import final_rules
from rl_entry.config.wrapper_list import name_and_arguments
from rl_entry.core.errors import BadInput, EnvironmentCrash, did_you_mean
from rl_entry.core.secrets import hide
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.closing import close_envs
from rl_entry.envs.constructor import construct, creator_of, keywords_for, set_spec
from rl_entry.envs.context import EnvConfig, Position
from rl_entry.envs.interface import Interface
from rl_entry.envs.lives import Lives
from rl_entry.envs.multi_agent import is_multi_agent
from rl_entry.envs.normalizers import bypass_reward_normalizers, switch_off_observation_normalizers
from rl_entry.envs.options import Feed, feed_for, prepare_sub_env
from rl_entry.envs.rewards import Meter, SubEnvMeter, Tap, own_layer
from rl_entry.envs.sub_envs import sub_envs_prepared
from rl_entry.envs.vector import refuse_other_vector_apis
from rl_entry.envs.wrappers import can_intercept, wrapped
from rl_entry.platform import adapters
from rl_entry.platform.launcher_state import with_named_entry_point
from rl_entry.platform.user_code import (
    USER_ERRORS,
    callable_in,
    import_user_module,
    use_code_folders,
)

if TYPE_CHECKING:
    from rl_entry.config.schema import Evaluation

_DATA_PREFIXES = ("/opt/ml/input/data/", "input/data/")


@dataclass(frozen=True)
class Made:
    """A new copy of the environment, inside its wrappers."""

    env: Any
    step_limit: int | None  # from `env.max_episode_steps`, or else from its registration
    config: EnvConfig | None  # what the constructor was given, if it takes one dict
    own_step_limit: int | None  # that of a TimeLimit which came with it or with its wrappers
    applies_step_limit: bool  # whether a TimeLimit beneath its wrappers sees to `step_limit`
    stages: Sequence[Any]  # the environment before `env.wrappers`, and after each of them
    options: Feed | None = None  # gives it `env.options`, if there are any


@dataclass(frozen=True)
class Recipe:
    """How to make the environment. It can be pickled, and so sent to any worker."""

    id: str
    config: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    agent_count: int | None = None
    code_folders: Sequence[Path] = ()
    root: Path | None = None  # the job's, which holds its input channels
    # A runner never ran the launcher that registered the id, so the registration travels along.
    spec: EnvSpec | None = None
    wrappers: Sequence[str | Mapping[str, Any]] = ()
    info_metrics: Mapping[str, str] = field(default_factory=dict)
    constraints: Sequence[Constraint] = ()  # on some of those
    rewards: str | int = "own"  # `evaluation.rewards`: those that an Episode's returns are of
    adapts_normalizers: bool = True  # `env.adapt_normalizers`
    interface: Interface | None = None  # what the preflight found, if it has run
    options: Mapping[str, Any] = field(default_factory=dict)  # the rules of `env.options`

    @property
    def has_copies_as_agents(self) -> bool:
        """Whether `agents.count` plays several copies as one team, and so in one process."""
        return (self.agent_count or 1) > 1

    @property
    def scored_wrappers(self) -> int:
        """How many of the wrappers, from the first, the score depends on."""
        if isinstance(self.rewards, int):
            return min(self.rewards, len(self.wrappers))
        return len(self.wrappers) if self.rewards == "wrapped" else 0

    def for_evaluation(self, evaluation: "Evaluation") -> Self:
        """The environment that policies are scored on, given the one that they train on."""
        config, wrappers = evaluation.env_arguments, evaluation.wrappers
        return replace(
            self,
            config=merged(self.config if config is None else config, evaluation.env_config),
            wrappers=self.wrappers if wrappers is None else wrappers,
            options=final_rules(self.options, evaluation.options),
        )

    def sentences(self) -> list[str]:
        """What a verdict on this environment must say of its wrappers."""
        interface = self.interface.sentences() if self.interface else []
        if not self.wrappers:
            return interface
        count = self.scored_wrappers
        if not count:
            return [
                "Scores are in the environment's own rewards, beneath its wrappers.",
                *interface,
            ]
        name = name_and_arguments(self.wrappers[count - 1])[0]
        return [f"Scores are in the rewards of the wrapper {name}.", *interface]

    def with_registration(self) -> Self:
        """The recipe with the registration of its id, for processes that do not look it up."""
        spec = self.find_spec()
        return replace(self, spec=spec and with_named_entry_point(spec))

    def find_spec(self) -> EnvSpec | None:
        """The registration that the id names, or None if the id is a `module:callable`.

        An id without a version means the latest. Raises BadInput if the id names nothing.
        """
        use_code_folders(self.code_folders)
        if spec := adapters.installed().registered_first(self.id, self.spec):
            return spec
        module_name, _, name = self.id.rpartition(":")
        if module_name and callable_in(import_user_module(module_name), name) is not None:
            return None
        if self.spec is not None:
            return self.spec
        versions = [
            spec for spec in gym.registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])
        ]
        if not versions and (spec := adapters.installed().registered_last(name)):
            return spec
        if not versions:
            raise BadInput(self._why_unknown(module_name, name))
        return max(versions, key=lambda spec: spec.version or 0)

    def import_code(self) -> None:
        """Import the module that defines the environment. A failure is left for `make` to tell."""
        with contextlib.suppress(*USER_ERRORS):
            creator_of(self.id, self.find_spec())

    def make(self, position: Position, *, render: bool = False) -> Made:
        """Make one copy. With `render`, it is asked to draw its frames as arrays."""
        is_metered = self.rewards != "wrapped"
        prepare = partial(_prepare_sub_env, self.adapts_normalizers, is_metered, bool(self.options))
        with sub_envs_prepared(prepare):
            return self._make(position, render=render)

    def _make(self, position: Position, *, render: bool) -> Made:
        spec = self.find_spec()
        hide(spec.kwargs if spec else {})  # so that nothing it prints or raises repeats a secret
        values = with_integer_keys(self._with_local_paths(copy.deepcopy(self.config)))
        step_limit = self.max_episode_steps or (spec.max_episode_steps if spec else None)
        env: Any = None  # the outermost layer so far, which is closed if the next step fails
        try:
            creator = creator_of(self.id, spec)
            keywords, config = keywords_for(creator, spec, values, position)
            env = construct(creator, keywords, render=render)
            refuse_other_vector_apis(env)
            name = re.sub(r"\W", "_", self.id.rpartition(":")[2])
            set_spec(env, spec or EnvSpec(name, creator), keywords)
            env = adapters.installed().as_gymnasium(env)
            own_limit, registered = _time_limit_of(env), _registered_wrappers(env, spec)
            # As in gymnasium.make, wrappers go outside the time limit. With none to go there, the
            # Simulation counts the steps itself, which is faster.
            applies_limit = bool(step_limit and (registered or self.wrappers)) and _is_gymnasium(
                env
            )
            if step_limit and applies_limit:
                env = gym.wrappers.TimeLimit(env, step_limit)
            for wrapper_spec in registered:
                env = load_env_creator(wrapper_spec.entry_point)(env=env, **wrapper_spec.kwargs)
            stages, tap = [env], self._tap(env, 0)
            for wrapper in self.wrappers:
                env = wrapped(env, wrapper)
                refuse_other_vector_apis(env)
                tap = tap or self._tap(env, len(stages))
                stages.append(env)
            if self.adapts_normalizers:
                for stage in stages:
                    switch_off_observation_normalizers(stage)
            bypass_reward_normalizers(env, only_unmetered=self.adapts_normalizers)
            rules = with_integer_keys(self._with_local_paths(dict(self.options)))
            feed = feed_for(stages, rules)
            if self.rewards != "wrapped":
                lives = Lives.of(env, is_wrapped_for_training=bool(self.wrappers))
                Meter(env, tap, lives if _is_gymnasium(env) else None)
            own_limit = min(filter(None, (own_limit, _time_limit_of(env))), default=None)
            return Made(env, step_limit, config, own_limit, applies_limit, stages, feed)
        except BaseException as error:
            close_envs([env])
            if isinstance(error, BadInput) or not isinstance(error, USER_ERRORS):
                raise
            raise EnvironmentCrash(f"making it raised {what_raised(error)}") from None

    def _tap(self, env: Any, wrappers_applied: int) -> Tap | None:
        """Start to count the scored rewards, if they are those of the environment as it is now.

        It comes before the next wrapper, which may keep the environment's `step` or replace it.
        """
        if self.rewards == "wrapped" or wrappers_applied != self.scored_wrappers:
            return None
        if self.rewards != "own":
            return Tap(env)
        layer = own_layer(env)
        is_outermost = layer is env and not self.wrappers
        if is_outermost and not isinstance(env, gym.vector.VectorEnv):
            return None  # the Simulation adds those up anyway
        return Tap(layer, reads_monitor=True)

    def _with_local_paths(self, config: dict[str, Any]) -> dict[str, Any]:
        """The config, with each path in one of SageMaker's input channels under the job's root."""
        if not config:
            return config
        import tree  # it is slow to import, and many workers never need it

        return dict(tree.map_structure(self._local_path, config))

    def _local_path(self, value: Any) -> Any:
        if self.root and isinstance(value, str) and value.startswith(_DATA_PREFIXES):
            return str(self.root / value.removeprefix("/opt/ml/"))
        return value

    def _why_unknown(self, module_name: str, name: str) -> str:
        """The message for an id that names nothing, with a hint if there is one."""
        if module_name:
            defined = vars(sys.modules[module_name])
            offered = [*(key for key, value in defined.items() if callable(value)), *gym.registry]
            return (
                f"{module_name} neither defines nor registers {name}.{did_you_mean(name, offered)}"
            )
        for file in (path for folder in self.code_folders for path in folder.glob("*.py")):
            if f'"{name}"'.encode() in file.read_bytes().replace(b"'", b'"'):
                return f"no module has registered it. If {file.name} does, write {file.stem}:{name}"
        return (
            f"there is no such environment.{did_you_mean(name, gym.registry)} For your own, "
            "write module:callable, or module:Id if the module registers it"
        )


def merged(config: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The config with the changes applied. A dict that both have is merged in the same way."""
    return dict(config) | {
        key: merged(config[key], value)
        if isinstance(value, dict) and isinstance(config.get(key), dict)
        else value
        for key, value in changes.items()
    }


def _prepare_sub_env(
    adapts_normalizers: bool, is_metered: bool, has_options: bool, env: Any
) -> None:
    """Do for a vector environment's sub-environment what `Recipe.make` does for a single one."""
    if adapts_normalizers:
        switch_off_observation_normalizers(env)
    if has_options:
        prepare_sub_env(env)
    if is_metered and can_intercept(env):
        SubEnvMeter(env)


def _registered_wrappers(env: Any, spec: EnvSpec | None) -> Sequence[Any]:
    """The wrappers of its registration, without those that the creator has already applied."""
    if not (spec and spec.additional_wrappers):
        return ()
    applied = getattr(getattr(env, "spec", None), "additional_wrappers", ())
    return spec.additional_wrappers[len(applied) :]


def _time_limit_of(env: Any) -> int | None:
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def _is_gymnasium(env: Any) -> bool:
    """Whether Gymnasium's wrappers for a single environment fit it."""
    return isinstance(env, gym.Env) and not is_multi_agent(env)
