"""A user's environment as RLlib sees it: flat observations in, actions from -1 to 1 out."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rl_entry.config.schema import Settings
from rl_entry.envs.features import Scaling
from rl_entry.envs.layout import ActionLayout, Spaces
from rl_entry.envs.multi_agent import MultiSimulation
from rl_entry.envs.simulation import Simulation
from rl_entry.envs.task import SOLE_POLICY, Task
from rl_entry.training.station import Station


def network_spaces(spaces: Spaces, settings: Settings) -> tuple[gym.Space[Any], gym.Space[Any]]:
    observation = gym.spaces.Box(-np.inf, np.inf, Scaling.of(spaces.observation, settings).shape)
    action = spaces.action
    if action.kind == "box":
        return observation, gym.spaces.Box(-1, 1, (action.width,))
    if action.shape:
        return observation, gym.spaces.MultiDiscrete(list(action.sizes))
    return observation, gym.spaces.Discrete(action.sizes[0])


def _own_action(layout: ActionLayout, action: Any) -> Any:
    return layout.one_by_one(layout.for_environment(np.asarray(action)[None]))[0]


class SingleAgentAdapter(gym.Env[Any, Any]):
    """The runner attaches its station and a simulation before the first reset."""

    station: Station
    simulation: Simulation

    def __init__(self, context: Mapping[str, Any]) -> None:
        spaces = context["task"].spaces[SOLE_POLICY]
        self.observation_space, self.action_space = network_spaces(spaces, context["settings"])
        self._layout = spaces.action

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self.station.features(SOLE_POLICY, [self.simulation.reset()])[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        seen, reward, terminated, truncated = self.simulation.step(
            _own_action(self._layout, action)
        )
        features = self.station.features(SOLE_POLICY, [seen])[0]
        return features, self.station.learning_rewards(reward), terminated, truncated, {}


class MultiAgentAdapter(MultiAgentEnv):
    """RLlib knows the agents by number.

    It keeps them in sets, and a set of names has another order in each process, so the same seed
    would not give the same result.
    """

    station: Station
    simulation: MultiSimulation

    def __init__(self, context: Mapping[str, Any]) -> None:
        self._task: Task = context["task"]
        self._numbers = {agent: number for number, agent in enumerate(self._task.policy_of)}
        pairs = self._by_number(
            {
                agent: network_spaces(self._task.spaces[policy], context["settings"])
                for agent, policy in self._task.policy_of.items()
            }
        )
        self.observation_spaces = {number: pair[0] for number, pair in pairs.items()}
        self.action_spaces = {number: pair[1] for number, pair in pairs.items()}
        self.possible_agents, self.agents = list(pairs), list(pairs)
        super().__init__()  # type: ignore[no-untyped-call]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        return self._features(self.simulation.reset()), {}

    def step(self, action_dict: Any) -> tuple[Any, Any, Any, Any, Any]:
        task, numbers = self._task, self._numbers
        outcome = self.simulation.step(
            {
                agent: _own_action(
                    task.spaces[task.policy_of[agent]].action, action_dict[numbers[agent]]
                )
                for agent in self.simulation.waiting
            }
        )
        is_cut = outcome.is_over and bool(outcome.truncated)
        terminated = self._by_number(dict.fromkeys(sorted(outcome.terminated), True))
        truncated = self._by_number(dict.fromkeys(sorted(outcome.truncated), True))
        terminated["__all__"], truncated["__all__"] = outcome.is_over and not is_cut, is_cut
        rewards = {numbers[a]: self.station.learning_rewards(r) for a, r in outcome.rewards.items()}
        return self._features(outcome.observations), rewards, terminated, truncated, {}

    def _features(self, observations: Mapping[str, Any]) -> dict[int, Any]:
        return {
            self._numbers[agent]: self.station.features(self._task.policy_of[agent], [seen])[0]
            for agent, seen in observations.items()
        }

    def _by_number(self, values: Mapping[str, Any]) -> dict[Any, Any]:
        return {self._numbers[agent]: value for agent, value in values.items()}
