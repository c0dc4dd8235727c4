"""Several agents in an old Ray job: its `multiagent` section, and its old `MultiAgentEnv`.

Old RLlib took the spaces from the section's policies, and met each agent when it first appeared.
Here an environment declares its agents and their spaces. So the section travels with the
environment's registration, and `DeclaredAgents` makes the declaration from it in each worker.
"""

import contextlib
import copy
import inspect
import pickle
import random
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from pydantic import TypeAdapter, ValidationError

from rl_entry.config.value_types import PolicyId
from rl_entry.core.errors import BadInput, Problems, shortened
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.wrappers import layers
from rl_entry.old_jobs.old_api import TRUNCATED, as_gymnasium_space, takes

DEFAULT_POLICY = "default_policy"  # RLlib's name for the one that all agents share
SECTION_KEYS = ("policies", "policy_graphs", "policy_mapping_fn")  # those that are read here
_SEARCH_STEPS = 1000  # played at random, to meet the agents that an environment does not list
_MAPPING_CALLS = 64  # for each agent, to tell whether the mapping is drawn at random
_STOCK_POLICY = re.compile(r"\b(PPO|DQN|SAC)(TF\d?|Torch)?Policy(Graph)?\b")
_NOT_AGENTS = ("__all__", "__common__")


@dataclass(frozen=True)
class OldPolicy:
    """One of `multiagent.policies`. A space that is None is the environment's."""

    observation_space: Any = None
    action_space: Any = None
    config: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class MultiAgentSection:
    policies: Mapping[str, OldPolicy]
    mapping_fn: Callable[..., Any] | None = None

    def choices(self, agent: Any) -> list[str]:
        """The policies that an agent may get: one, unless the mapping draws at random."""
        if self.mapping_fn is None:
            return list(self.policies)
        parameters = list(inspect.signature(self.mapping_fn).parameters.values())[1:]
        # Later releases also passed the episode and the worker, which few mappings read.
        unused = [
            None
            for parameter in parameters
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            and parameter.default is parameter.empty
        ]
        try:
            with _repeatable_draws():
                drawn = {str(self.mapping_fn(agent, *unused)) for _ in range(_MAPPING_CALLS)}
        except Exception as error:
            raise BadInput(
                f"policy_mapping_fn raised {what_raised(error)}. It is given the agent's id, "
                f"{agent!r}, and no episode or worker"
            ) from None
        if unknown := drawn - self.policies.keys():
            raise BadInput(
                f"policy_mapping_fn gives agent {agent} the policy {shortened(min(unknown))}, "
                f"but the policies are {', '.join(self.policies)}"
            )
        return [name for name in self.policies if name in drawn]


def read_section(section: Any) -> MultiAgentSection | None:
    """Read an experiment's `multiagent`. Returns None if it has no policies and no mapping."""
    if not isinstance(section, Mapping):
        return None
    given = section.get("policies") or section.get("policy_graphs")
    mapping_fn = section.get("policy_mapping_fn")
    if not (given or mapping_fn):
        return None
    if not isinstance(given := given or [DEFAULT_POLICY], Mapping | set | list | tuple):
        raise BadInput("policies must be a dict")
    specs = given if isinstance(given, Mapping) else dict.fromkeys(sorted(given, key=str))
    problems, policies = Problems(), {}
    for name, spec in specs.items():
        with problems.gathered(f"the policy {shortened(name)} "):
            policies[str(name)] = _read_policy(str(name), spec)
    if not (callable(mapping_fn) or (mapping_fn is None and len(specs) == 1)):
        problems.append("policy_mapping_fn must be a function from an agent's id to a policy's")
    problems.raise_any()
    return MultiAgentSection(policies, mapping_fn)


def _read_policy(name: str, spec: Any) -> OldPolicy:
    """Read (class, observation space, action space, config), or a PolicySpec with the same."""
    try:
        TypeAdapter(PolicyId).validate_python(name)
    except ValidationError:
        raise BadInput("names a file, so it may have only letters, digits, _ and -") from None
    if spec is None or hasattr(spec, "policy_class"):
        parts = ("policy_class", "observation_space", "action_space", "config")
        spec = [getattr(spec, part, None) for part in parts]
    if not (isinstance(spec, tuple | list) and len(spec) == 4):
        raise BadInput("must be (None, observation space, action space, config)")
    policy_class, observation_space, action_space, config = spec
    if policy_class is not None:
        # A class that RLlib has removed is a placeholder, whose repr is its dotted name.
        origin = repr(policy_class).removeprefix("<class '")
        if not (origin.startswith("ray.rllib.") and _STOCK_POLICY.search(origin)):
            raise BadInput(
                f"has a class of its own, {shortened(policy_class)}, which cannot run here. Give "
                "None, or play a scripted agent inside the environment"
            )
    if not isinstance(config, Mapping | None):
        raise BadInput("must have a dict as its config")
    return OldPolicy(
        as_gymnasium_space(observation_space), as_gymnasium_space(action_space), config or {}
    )


def attach_section(creators: Mapping[str, bytes], section: MultiAgentSection | None) -> None:
    """Register the pickled `creators` with Ray again, so that what they make has the section."""
    for name, pickled in creators.items():
        sys.modules["ray.tune.registry"].register_env(name, partial(_create, pickled, section))


def _create(pickled: bytes, section: MultiAgentSection | None, env_config: Any) -> Any:
    env = pickle.loads(pickled)(env_config)
    if isinstance(env, DeclaredAgents):  # the launcher was run twice in one process
        env = env.env
    if not _is_rllibs(env):
        if section and len(section.policies) > 1:
            raise BadInput("the experiment has several policies, so it must be a MultiAgentEnv")
        return env
    if section is None and is_old_multi_agent(env):
        section = MultiAgentSection({DEFAULT_POLICY: OldPolicy()})
    return DeclaredAgents(env, section) if section else env


def _is_rllibs(env: Any) -> bool:
    rllib = sys.modules.get("ray.rllib.env.multi_agent_env")
    return rllib is not None and isinstance(env, rllib.MultiAgentEnv)


def is_old_multi_agent(env: Any) -> bool:
    """Whether it is a MultiAgentEnv from before `reset` took a seed."""
    return _is_rllibs(env) and not takes(env.reset, "seed")


class DeclaredAgents(gymnasium.Env[Any, Any]):
    """A MultiAgentEnv of any age, on today's API, with its agents and their spaces declared.

    `policy_of` is the section's policy for each agent, and is empty if there is no section.
    """

    def __init__(self, env: Any, section: MultiAgentSection | None = None) -> None:
        self.env, self._section = env, section
        self._is_old = not takes(env.reset, "seed")
        self.notices = ["The MultiAgentEnv is on the old API, and is converted."] * self._is_old
        self.possible_agents = self._find_agents()
        self.policy_of = self._deal_policies(section) if section else {}
        self.observation_spaces, self.action_spaces = (
            {agent: self._space(kind, agent) for agent in self.possible_agents}
            for kind in ("observation", "action")
        )

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if not self._is_old:
            return self.env.reset(
                seed=seed, **({"options": options} if takes(self.env.reset, "options") else {})
            )
        if seed is not None and callable(getattr(self.env, "seed", None)):
            self.env.seed(seed)
        result = self.env.reset()
        return result if isinstance(result, tuple) else (result, {})

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 4):
            return result
        observations, rewards, dones, infos = result
        if not (isinstance(rewards, Mapping) and isinstance(dones, Mapping)):
            return observations, rewards, dones, dones, infos  # refused where it is checked
        infos = infos if isinstance(infos, Mapping) else {}
        is_over = bool(dones.get("__all__"))
        truncated = {
            agent: True
            for agent, info in infos.items()
            if isinstance(info, Mapping) and info.get(TRUNCATED) and (is_over or dones.get(agent))
        }
        terminated = {agent: bool(done) and agent not in truncated for agent, done in dones.items()}
        paid = {agent: reward for agent, reward in rewards.items() if reward is not None}
        return observations, paid, terminated, truncated, infos

    def render(self) -> Any:
        has_modes = takes(self.env.render, "mode")
        return self.env.render(mode="rgb_array") if has_modes else self.env.render()

    def close(self) -> None:
        self.env.close()

    def _find_agents(self) -> list[Any]:
        """The agents that the environment lists, or else those that appear in one episode."""
        # Old environments often keep other things under these names, and `agents` may grow.
        for name in ("possible_agents", "_agent_ids"):
            listed = getattr(self.env, name, None)
            is_ids = isinstance(listed, list | set) and all(
                isinstance(agent, str | int) for agent in listed
            )
            if is_ids and listed:
                return _in_order(listed) if isinstance(listed, set) else list(listed)
        with _repeatable_draws():
            return _in_order({agent for seen in self._play() for agent in seen} - {*_NOT_AGENTS})

    def _play(self) -> Iterator[Any]:
        """Yield the agents that each step of a random episode mentions."""
        observations = self.reset(seed=0)[0]
        if not isinstance(observations, Mapping):
            raise BadInput("its reset() must return a dict that is keyed by agent")
        yield observations
        spaces: dict[Any, Any] = {}
        finished: set[Any] = set()
        for _ in range(_SEARCH_STEPS):
            actions = {}
            for agent in _in_order(observations.keys() - finished - {*_NOT_AGENTS}):
                if agent not in spaces:
                    spaces[agent] = copy.deepcopy(self._space("action", agent))
                    spaces[agent].seed(len(spaces))
                actions[agent] = _random_action(spaces[agent], observations[agent])
            observations, rewards, terminated, truncated, _ = self.step(actions)
            yield [*observations, *rewards]
            ended = {key for flags in (terminated, truncated) for key in flags if flags[key]}
            if "__all__" in (finished := finished | ended):
                return

    def _deal_policies(self, section: MultiAgentSection) -> dict[str, str]:
        """Give each agent its policy. Where it is drawn at random, they are dealt out evenly."""
        policy_of: dict[str, str] = {}
        choices = {str(agent): section.choices(agent) for agent in self.possible_agents}
        for agent in sorted(choices, key=lambda agent: len(choices[agent])):
            policy_of[agent] = min(choices[agent], key=Counter(policy_of.values()).__getitem__)
        if any(len(names) > 1 for names in choices.values()):
            dealt = ", ".join(f"{agent}: {policy}" for agent, policy in policy_of.items())
            self.notices.append(
                f"policy_mapping_fn draws at random. Here an agent keeps one policy: {dealt}."
            )
        if unused := [name for name in section.policies if name not in policy_of.values()]:
            self.notices.append(f"No agent has the policy {', '.join(unused)}, so it is left out.")
        return policy_of

    def _space(self, kind: str, agent: Any) -> Any:
        """An agent's observation or action space: its policy's, or else the environment's."""
        if self._section:
            policy = self._section.policies[self._section.choices(agent)[0]]
            if (space := getattr(policy, f"{kind}_space")) is not None:
                return space
        if (space := getattr(self.env, f"get_{kind}_space")(agent)) is None:
            raise BadInput(f"it has no {kind}_space, and no `multiagent` policy gives it one")
        return as_gymnasium_space(space)


def declaration_in(env: Any) -> DeclaredAgents | None:
    """The DeclaredAgents that an environment is or wraps, if there is one."""
    return next((layer for layer in layers(env) if isinstance(layer, DeclaredAgents)), None)


def _in_order(agents: Any) -> list[Any]:
    """Sort ids so that agent_2 comes before agent_10."""
    return sorted(agents, key=lambda agent: (len(str(agent)), str(agent)))


def _random_action(space: Any, observation: Any) -> Any:
    mask: Sequence[Any] | None = None
    if isinstance(observation, Mapping) and isinstance(space, gymnasium.spaces.Discrete):
        mask = observation.get("action_mask")
    return space.sample() if mask is None else space.sample(np.asarray(mask, bool).astype(np.int8))


@contextlib.contextmanager
def _repeatable_draws() -> Iterator[None]:
    """Seed the global generators for the block, so that every process finds the same."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(0)
    np.random.seed(0)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
