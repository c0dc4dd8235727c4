"""Several agents in one environment: RLlib's MultiAgentEnv, and PettingZoo's two APIs."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.core.errors import BadInput, EnvironmentFault
from rl_entry.envs.masks import read_mask
from rl_entry.envs.simulation import Simulation, Stepping, copied, reset_arguments
from rl_entry.envs.slots import FIRST, MIDDLE, TERMINATED, TRUNCATED, Slot

_NOT_AGENTS = ("__all__", "__common__")


def is_multi_agent(env: Any) -> bool:
    """By type or protocol, so that a Gymnasium job imports neither RLlib nor PettingZoo."""
    rllib = sys.modules.get("ray.rllib.env.multi_agent_env")
    if rllib and isinstance(getattr(env, "unwrapped", env), rllib.MultiAgentEnv):
        return True
    own_space = getattr(env, "observation_space", None)
    return callable(own_space) or (own_space is None and hasattr(env, "observation_spaces"))


class MultiAgent(Simulation):
    """Agent ids are text on this side, whatever they are in the environment."""

    def __init__(self, env: Any, stepping: Stepping) -> None:
        is_by_turns = all(callable(getattr(env, name, None)) for name in ("agent_iter", "last"))
        super().__init__(TurnByTurn(env) if is_by_turns else env, stepping)
        # A Gymnasium wrapper hides the attributes of the MultiAgentEnv inside it.
        self._owner = env if _declared_agents(env) else getattr(env, "unwrapped", env)
        self._ids = {str(agent): agent for agent in _declared_agents(self._owner)}
        if not self._ids:
            raise BadInput("it does not name its agents; set possible_agents in its constructor")
        self._is_zoo = callable(getattr(self._owner, "observation_space", None))
        self._pays_late = False

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        return {
            agent: (_space(self._owner, "observation", own), _space(self._owner, "action", own))
            for agent, own in self._ids.items()
        }

    def seat(self, slots: Sequence[Slot]) -> None:
        self._slots = dict(zip(self._ids, slots, strict=True))

    def reset(self, seed: int | None = None) -> None:
        self._seen = self._by_agent(self._reset_env(seed), "reset")
        self._infos = self.last_info
        self._returns = dict.fromkeys(self._seen, 0.0)
        self._owed: dict[str, float] = {}  # by living agent: the reward since its last decision
        self._ended: dict[str, int] = {}  # by agent whose last row is still to come: its phase
        self._done: set[str] = set()
        self._due = list(self._seen)
        # PettingZoo's own rule for the end of an episode is that no agent is listed.
        self._lists_agents = self._is_zoo and bool(getattr(self.env, "agents", None))
        self._show()

    def step(self) -> None:
        actions = {agent: self._slots[agent].action for agent in self._due}
        for _ in range(self.stepping.action_repeat):
            is_over = self._step_all(
                {self._ids[a]: copied(action) for a, action in actions.items()}
            )
            # An action can only be held while the very same agents are asked again.
            if is_over or set(self._due) != actions.keys():
                break
        self.tally.decisions += 1
        # A last row waits for the episode's end only where finished agents are known to be paid.
        for agent in [a for a in self._ended if is_over or not self._pays_late or a in self._due]:
            self._observe(agent, self._owed.pop(agent), self._ended.pop(agent))
        if is_over:
            self._finish()
        else:
            self._show()

    def info_of(self, agent: str) -> Any:
        return self._infos.get(self._ids[agent])

    def _show(self) -> None:
        for agent in self._due:
            phase = MIDDLE if agent in self._owed else FIRST
            self._observe(agent, self._owed.get(agent, 0.0), phase)
            self._owed[agent] = 0.0

    def _observe(self, agent: str, reward: float, phase: int) -> None:
        slot, own_id, mask = self._slots[agent], self._ids[agent], None
        if slot.mask_source and phase != TERMINATED:
            mask = read_mask(slot.mask_source, self.env, self.info_of(agent), own_id)
        observation = self._seen[agent] if phase < TERMINATED else copied(self._seen[agent])
        slot.observe(observation, reward, phase, mask)

    def _step_all(self, actions: dict[Any, Any]) -> bool:
        """Takes one simulator step, and returns whether the episode is over."""
        result = self._step_env(actions)
        seen, rewards, terminated, truncated = (self._by_agent(part, "step") for part in result[:4])
        self._infos = result[4] if isinstance(result[4], Mapping) else {}
        for agent, given in rewards.items():
            reward = self._reward(given)
            self._returns[agent] = self._returns.get(agent, 0.0) + reward
            if agent in self._owed:
                self._owed[agent] += reward
            elif reward and agent in self._done:
                self._pays_late = True
        self.steps += 1
        self.tally.simulator_steps += 1
        if self.stepping.info_metrics:
            self._info.add([self._infos, *self._infos.values()])

        # An agent that is shown an observation, and not said to be done, has come back.
        ending = {agent for agent in self._ids if terminated.get(agent) or truncated.get(agent)}
        listed = self.env.agents if self._lists_agents else None
        back = self._done & seen.keys() - ending
        self._done -= back if listed is None else back & set(map(str, listed))
        self._seen |= {agent: x for agent, x in seen.items() if agent not in self._done}
        all_terminated = bool(result[2].get("__all__"))
        is_over = all_terminated or bool(result[3].get("__all__"))
        is_over = is_over or self.steps >= self.stepping.step_limit
        is_over = is_over or (self._lists_agents and not listed)
        for agent in [a for a in self._seen if a not in self._done and (is_over or a in ending)]:
            self._done.add(agent)
            is_terminal = terminated.get(agent) or (all_terminated and not truncated.get(agent))
            if agent in self._owed:
                self._ended[agent] = TERMINATED if is_terminal else TRUNCATED
        self._due = [agent for agent in seen if agent not in self._done]
        # Only where it says "__all__" can an environment go on with no agent, for later ones.
        runs_on = "__all__" in result[2] and len(self._done) < len(self._ids)
        return is_over or not (self._seen.keys() - self._done or runs_on)

    def _by_agent(self, values: Any, method: str) -> dict[str, Any]:
        if not isinstance(values, Mapping):
            raise EnvironmentFault(f"{self.where(method)} must return dicts keyed by agent")
        by_agent = {
            str(agent): value for agent, value in values.items() if agent not in _NOT_AGENTS
        }
        if unknown := by_agent.keys() - self._ids.keys():
            raise EnvironmentFault(
                f"{self.where(method)} returned the agent {min(unknown)}, which is not in its "
                "possible_agents"
            )
        return by_agent


class TurnByTurn:
    """PettingZoo's AEC API in the form of the others: only the agent whose turn it is observes."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, seed: int | None) -> tuple[Any, Any]:
        self.env.reset(seed=seed, **reset_arguments(self.env))
        mover = self.env.agent_selection
        return {mover: self.env.observe(mover)}, dict(self.env.infos)

    def step(self, actions: Mapping[Any, Any]) -> tuple[Any, ...]:
        env = self.env
        env.step(*actions.values())
        rewards, infos = dict(env.rewards), dict(env.infos)
        seen, terminated, truncated = dict[Any, Any](), {}, {}
        # Not every game removes its finished agents, so none is visited twice.
        while env.agents and (mover := env.agent_selection) not in seen:
            seen[mover], infos[mover] = env.observe(mover), env.infos.get(mover)
            terminated[mover], truncated[mover] = env.terminations[mover], env.truncations[mover]
            if not (terminated[mover] or truncated[mover]):
                break
            env.step(None)  # the API has each finished agent take a last, empty turn
        else:
            terminated = dict(env.terminations) | terminated
            truncated = dict(env.truncations) | truncated
        return seen, rewards, terminated, truncated, infos


def _declared_agents(env: Any) -> list[Any]:
    for name in ("possible_agents", "agents", "observation_spaces", "_agent_ids"):
        if agents := getattr(env, name, None):
            return sorted(agents, key=str) if isinstance(agents, set) else list(agents)
    return []


def _space(env: Any, kind: str, agent: Any) -> Any:
    if hasattr(env, f"get_{kind}_space"):  # RLlib
        return getattr(env, f"get_{kind}_space")(agent)
    if callable(space_of := getattr(env, f"{kind}_space", None)):  # PettingZoo
        return space_of(agent)
    return getattr(env, f"{kind}_spaces")[agent]
