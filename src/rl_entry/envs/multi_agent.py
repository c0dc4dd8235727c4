"""Several agents: RLlib's MultiAgentEnv, PettingZoo's parallel API, or copies of one agent's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rl_entry.core.errors import BadInput
from rl_entry.envs.faults import EnvironmentFault
from rl_entry.envs.simulation import BaseSimulation, Episode, Simulation


def is_multi_agent(env: Any) -> bool:
    # By name, so that a Gymnasium job imports neither RLlib nor PettingZoo for this.
    classes = {c.__name__ for x in (env, getattr(env, "unwrapped", env)) for c in type(x).__mro__}
    if "AECEnv" in classes and "ParallelEnv" not in classes:
        raise BadInput("it uses PettingZoo's AEC API; use its parallel_env, or aec_to_parallel")
    return bool(classes & {"MultiAgentEnv", "ParallelEnv", "Copies"})


class Copies:
    """Independent copies of a Gymnasium environment. The episode ends with the last of them."""

    def __init__(self, envs: Sequence[Any]) -> None:
        self._copies = {str(i): Simulation(env, None, 1) for i, env in enumerate(envs)}
        self.unwrapped = getattr(envs[0], "unwrapped", envs[0])
        self.possible_agents = list(self._copies)

    def observation_space(self, agent: str) -> Any:
        return self._copies[agent].env.observation_space

    def action_space(self, agent: str) -> Any:
        return self._copies[agent].env.action_space

    def reset(self, seed: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
        if seed is not None:
            # Only the low bits change, so each copy's seed stays in the range of its purpose.
            offsets = np.random.default_rng(seed).choice(2**24, len(self._copies), replace=False)
            for copy, offset in zip(self._copies.values(), offsets.tolist(), strict=True):
                copy.next_seed = seed ^ offset
        for copy in self._copies.values():
            copy.ledger.finished.clear()
        return {agent: copy.reset() for agent, copy in self._copies.items()}, {}

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        results = {agent: self._copies[agent].step(action) for agent, action in actions.items()}
        return *({agent: row[i] for agent, row in results.items()} for i in range(4)), {}

    def render(self) -> Any:
        frames = [copy.env.render() for copy in list(self._copies.values())[:4]]
        return None if frames[0] is None else np.hstack(frames)

    def close(self) -> None:
        for copy in self._copies.values():
            copy.close()


@dataclass
class Outcome:
    observations: dict[str, Any] = field(default_factory=dict)
    rewards: dict[str, float] = field(default_factory=dict)
    terminated: set[str] = field(default_factory=set)
    truncated: set[str] = field(default_factory=set)
    is_over: bool = False


class MultiSimulation(BaseSimulation):
    """Agent ids are text on this side, whatever they are in the environment."""

    def __init__(self, env: Any, step_limit: int | None, action_repeat: int) -> None:
        super().__init__(env, step_limit, action_repeat)
        self.agents = {str(agent): agent for agent in _declared_agents(env)}
        self.waiting: dict[str, Any] = {}  # the agents that act next, and what they see

    def spaces_of(self, agent: str) -> tuple[Any, Any]:
        own_id = self.agents[agent]
        return _space(self.env, "observation", own_id), _space(self.env, "action", own_id)

    def reset(self) -> dict[str, Any]:
        self.waiting = self._by_agent(self._reset_env(), "reset")
        self._last_seen = dict(self.waiting)
        self._returns = dict.fromkeys(self.waiting, 0.0)
        self._done: set[str] = set()
        return self.waiting

    def step(self, actions: Mapping[str, Any]) -> Outcome:
        outcome = Outcome()
        own_actions = {self.agents[agent]: action for agent, action in actions.items()}
        for _ in range(self.action_repeat):
            self._step_env(dict(own_actions), outcome)
            # An action can only be held while the very same agents are asked again.
            if outcome.is_over or self.waiting.keys() != actions.keys():
                break
        self.ledger.decisions += 1
        if outcome.is_over:
            self.ledger.finished.append(Episode(self._returns, self._steps))
        return outcome

    def _step_env(self, actions: dict[Any, Any], outcome: Outcome) -> None:
        try:
            result = self.env.step(actions)
        except (Exception, SystemExit) as error:
            raise self._crash("step", error) from None
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise self._bad_step(result)
        seen, rewards, terminated, truncated = (self._by_agent(part, "step") for part in result[:4])
        for agent, reward in rewards.items():
            if not isinstance(reward, int | float | np.number) or not math.isfinite(reward):
                raise self._bad_step(result, reward)
            outcome.rewards[agent] = outcome.rewards.get(agent, 0.0) + float(reward)
            self._returns[agent] = self._returns.get(agent, 0.0) + float(reward)
        self._steps += 1
        self.ledger.simulator_steps += 1
        self._last_seen |= seen

        alive = self._last_seen.keys() - self._done
        all_terminated = bool(result[2].get("__all__"))
        all_truncated = bool(result[3].get("__all__")) or self._steps >= self.step_limit
        ended = {agent for agent in alive if terminated.get(agent)}
        cut = {agent for agent in alive - ended if truncated.get(agent)}
        if all_terminated:
            ended = alive - cut
        elif all_truncated:
            cut = alive - ended
        outcome.terminated |= ended
        outcome.truncated |= cut
        self._done |= ended | cut
        self.waiting = {agent: x for agent, x in seen.items() if agent not in self._done}
        # RLlib needs a last observation from every agent that finishes.
        outcome.observations = self.waiting | {a: self._last_seen[a] for a in sorted(ended | cut)}
        # Only where it says "__all__" can an environment go on with no agent, for later ones.
        runs_on = "__all__" in result[2] and len(self._done) < len(self.agents)
        outcome.is_over = all_terminated or all_truncated or not (alive - self._done or runs_on)

    def _by_agent(self, values: Any, method: str) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise EnvironmentFault(f"{self._where(method)} must return dicts keyed by agent")
        by_agent = {str(agent): value for agent, value in values.items() if agent != "__all__"}
        if unknown := by_agent.keys() - self.agents.keys():
            raise EnvironmentFault(
                f"{self._where(method)} returned the agent {min(unknown)}, which is not in its "
                "possible_agents"
            )
        return by_agent


def _declared_agents(env: Any) -> list[Any]:
    for name in ("possible_agents", "agents", "observation_spaces", "_agent_ids"):
        if agents := getattr(env, name, None):
            return sorted(agents, key=str) if isinstance(agents, set) else list(agents)
    raise BadInput("it does not name its agents; set possible_agents in its constructor")


def _space(env: Any, kind: str, agent: Any) -> Any:
    if hasattr(env, f"get_{kind}_space"):  # RLlib
        return getattr(env, f"get_{kind}_space")(agent)
    return getattr(env, f"{kind}_space")(agent)
