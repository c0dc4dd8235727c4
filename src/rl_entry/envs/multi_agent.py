"""Several agents in one environment: RLlib's MultiAgentEnv, and PettingZoo's two APIs."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rl_entry.core.errors import BadInput, EnvironmentFault
from rl_entry.envs.rewards import Meter
from rl_entry.envs.simulation import (
    FIRST,
    MIDDLE,
    TERMINATED,
    TRUNCATED,
    Simulation,
    Slot,
    Stepping,
    copied,
    reset_arguments,
)

_NOT_AGENTS = ("__all__", "__common__")  # keys that RLlib allows beside the agents' ids


def is_multi_agent(env: Any) -> bool:
    """Whether it has one of these APIs. Finding out imports neither RLlib nor PettingZoo."""
    rllib = sys.modules.get("ray.rllib.env.multi_agent_env")
    if rllib and isinstance(getattr(env, "unwrapped", env), rllib.MultiAgentEnv):
        return True
    space = getattr(env, "observation_space", None)
    return callable(space) or (space is None and hasattr(env, "observation_spaces"))


class MultiAgent(Simulation):
    """An environment whose `reset` and `step` return dicts by agent.

    Agents may take turns, join late, finish early and come back. An action is credited with all
    that its agent earns until it acts again. Here an agent is named by text, and `_ids` gives the
    id that the environment knows it by.
    """

    def __init__(self, env: Any, stepping: Stepping) -> None:
        is_by_turns = all(callable(getattr(env, name, None)) for name in ("agent_iter", "last"))
        super().__init__(TurnByTurn(env) if is_by_turns else env, stepping)
        self._meter = Meter.of(env)
        # A Gymnasium wrapper hides the agents and spaces of the MultiAgentEnv inside it.
        self._declarer = env if _declared_agents(env) else getattr(env, "unwrapped", env)
        self._ids = {str(agent_id): agent_id for agent_id in _declared_agents(self._declarer)}
        if not self._ids:
            raise BadInput("it does not name its agents; set possible_agents in its constructor")
        self._is_pettingzoo = callable(getattr(self._declarer, "observation_space", None))
        # Whether it has ever rewarded an agent that had finished. A constraint's figure may, too.
        self._pays_late = bool(stepping.constraints)

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        env = self._declarer
        return {
            agent: (_space(env, "observation", agent_id), _space(env, "action", agent_id))
            for agent, agent_id in self._ids.items()
        }

    def use_slots(self, slots: Sequence[Slot]) -> None:
        super().use_slots(slots)
        self._slot_of = {slot.agent: slot for slot in slots}

    def id_of(self, agent: str) -> tuple[Any, ...]:
        return (self._ids[agent],)

    def reset(self, seed: int | None = None) -> None:
        self._observations = self._by_agent(self._reset_env(seed), "reset")  # each one's latest
        self._infos = self.last_info
        self._returns = dict.fromkeys(self._observations, 0.0)
        self._earned: dict[str, float] = {}  # by agent in play: the reward since its last decision
        self._last_phases: dict[str, int] = {}  # by finished agent whose last row is still to come
        self._finished: set[str] = set()
        self._due = list(self._observations)  # the agents that must act next
        # PettingZoo's rule is that an episode ends when `agents` is empty.
        self._lists_agents = self._is_pettingzoo and bool(getattr(self.env, "agents", None))
        self._add_rows_of_due_agents()

    def step(self) -> None:
        actions = {agent: self._slot_of[agent].action for agent in self._due}
        is_over = self._step_simulator(actions)
        for _ in range(self.stepping.action_repeat - 1):
            if is_over or not self._may_hold_all(actions):
                break
            is_over = self._step_simulator(actions)
        self.tally.decisions += 1
        # Where finished agents are known to be paid later, a last row waits for those rewards.
        for agent in list(self._last_phases):
            if is_over or not self._pays_late or agent in self._due:
                self._add_row(agent, self._earned.pop(agent), self._last_phases.pop(agent))
        if is_over:
            self._finish_episode()
        else:
            self._add_rows_of_due_agents()

    def info_of(self, agent: str) -> Any:
        return self._infos.get(self._ids[agent])

    def observations_in_play(self) -> Mapping[str, Any]:
        latest = self._observations
        return {agent: latest[agent] for agent in latest if agent not in self._finished}

    def _scored_returns(self) -> dict[str, float]:
        meter = self._meter
        return meter.returns_by_agent(self._returns, self._ids) if meter else dict(self._returns)

    def _may_hold_all(self, actions: Mapping[str, Any]) -> bool:
        """Whether the very same agents are asked again, and their masks still allow the actions."""
        return set(self._due) == actions.keys() and all(
            self._may_hold(self._slot_of[agent], self._observations[agent], self.info_of(agent))
            for agent in actions
        )

    def _add_rows_of_due_agents(self) -> None:
        for agent in self._due:
            phase = MIDDLE if agent in self._earned else FIRST
            self._add_row(agent, self._earned.get(agent, 0.0), phase)
            self._earned[agent] = 0.0

    def _add_row(self, agent: str, reward: float, phase: int) -> None:
        slot, observation = self._slot_of[agent], self._observations[agent]
        extras = self._extras(slot, self.info_of(agent), phase)
        if phase >= TERMINATED:
            observation = copied(observation)  # the reset may overwrite it
        slot.observe(observation, reward, phase, extras)

    def _step_simulator(self, actions: Mapping[str, Any]) -> bool:
        """Take one simulator step, and return whether the episode is over."""
        result = self._step_env({self._ids[agent]: copied(actions[agent]) for agent in actions})
        observations, rewards, terminated, truncated = (
            self._by_agent(part, "step") for part in result[:4]
        )
        self._infos = result[4] if isinstance(result[4], Mapping) else {}
        self._credit(rewards)
        self.steps += 1
        self.tally.simulator_steps += 1
        if self.stepping.info_metrics:
            self._info_metrics.add([self._infos, *self._infos.values()])

        # An agent that is shown an observation, and not said to be done, has come back.
        ending = {agent for agent in self._ids if terminated.get(agent) or truncated.get(agent)}
        listed = self.env.agents if self._lists_agents else None
        returning = self._finished & (observations.keys() - ending)
        self._finished -= returning if listed is None else returning & set(map(str, listed))
        for agent, observation in observations.items():
            if agent not in self._finished:
                self._observations[agent] = observation

        all_terminated = bool(result[2].get("__all__"))
        is_over = (
            all_terminated
            or bool(result[3].get("__all__"))
            or self.steps >= self.stepping.step_limit
            or (self._lists_agents and not listed)
        )
        for agent in self._observations:
            if agent not in self._finished and (is_over or agent in ending):
                self._finished.add(agent)
                is_terminal = terminated.get(agent) or (all_terminated and not truncated.get(agent))
                if agent in self._earned:
                    self._last_phases[agent] = TERMINATED if is_terminal else TRUNCATED
        self._due = [agent for agent in observations if agent not in self._finished]

        # An environment that reports "__all__" may run on with nobody in play, until others join.
        awaits_others = "__all__" in result[2] and len(self._finished) < len(self._ids)
        return is_over or not (self._observations.keys() - self._finished or awaits_others)

    def _credit(self, rewards: Mapping[str, Any]) -> None:
        """Add one step's rewards to the agents' returns, and to their latest actions."""
        for agent, given in rewards.items():
            reward = self._checked_reward(given)
            self._returns[agent] = self._returns.get(agent, 0.0) + reward
            if agent in self._earned:
                self._earned[agent] += reward
            elif reward and agent in self._finished:
                self._pays_late = True

    def _by_agent(self, values: Any, method: str) -> dict[str, Any]:
        """One of the dicts that `method` returned, checked, and keyed by our names for agents."""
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
    """Gives PettingZoo's AEC API the form of the parallel one, with one agent due at a time."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, seed: int | None) -> tuple[Any, Any]:
        self.env.reset(seed=seed, **reset_arguments(self.env))
        mover = self.env.agent_selection
        return {mover: self.env.observe(mover)}, dict(self.env.infos)

    def step(self, actions: Mapping[Any, Any]) -> tuple[Any, ...]:
        """Make the mover's move, then pass over finished agents until one can act."""
        env = self.env
        env.step(*actions.values())
        rewards, infos = dict(env.rewards), dict(env.infos)
        observations, terminated, truncated = dict[Any, Any](), {}, {}
        # Not every game removes its finished agents, so none is visited twice.
        while env.agents and (mover := env.agent_selection) not in observations:
            observations[mover], infos[mover] = env.observe(mover), env.infos.get(mover)
            terminated[mover], truncated[mover] = env.terminations[mover], env.truncations[mover]
            if not (terminated[mover] or truncated[mover]):
                break
            env.step(None)  # the API has each finished agent take a last, empty turn
        else:
            terminated = dict(env.terminations) | terminated
            truncated = dict(env.truncations) | truncated
        return observations, rewards, terminated, truncated, infos


def _declared_agents(env: Any) -> list[Any]:
    """The ids of its agents, from the first attribute that any of the APIs keeps them in."""
    for name in ("possible_agents", "agents", "observation_spaces", "_agent_ids"):
        if agents := getattr(env, name, None):
            return sorted(agents, key=str) if isinstance(agents, set) else list(agents)
    return []


def _space(env: Any, kind: str, agent_id: Any) -> Any:
    """One agent's space. `kind` is "observation" or "action"."""
    if hasattr(env, f"get_{kind}_space"):  # RLlib
        return getattr(env, f"get_{kind}_space")(agent_id)
    if callable(space_of := getattr(env, f"{kind}_space", None)):  # PettingZoo
        return space_of(agent_id)
    return getattr(env, f"{kind}_spaces")[agent_id]
