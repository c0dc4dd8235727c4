"""Simulations of a Gymnasium environment: by itself, or several copies that count as agents."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rl_entry.envs.episode import Episode, InfoMetrics, Tally
from rl_entry.envs.simulation import (
    FIRST,
    MIDDLE,
    SOLE_AGENT,
    TERMINATED,
    TRUNCATED,
    Simulation,
    Slot,
    Stepping,
    copied,
)
from rl_entry.platform.user_code import USER_ERRORS

_RENDERED_COPIES = 4


class SingleAgent(Simulation):
    """A Gymnasium environment."""

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        return {SOLE_AGENT: (self.env.observation_space, self.env.action_space)}

    def reset(self, seed: int | None = None) -> None:
        observation = self._reset_env(seed)
        self._returns[self.slots[0].agent] = 0.0
        self._add_first_row(observation)

    def _add_first_row(self, observation: Any) -> None:
        slot = self.slots[0]
        slot.observe(observation, 0.0, FIRST, self._extras(slot, self.last_info, FIRST))

    def step(self) -> None:
        slot, stepping = self.slots[0], self.stepping
        steps_before, earned, phase = self.steps, 0.0, MIDDLE
        holds_masked = stepping.action_repeat > 1 and slot.group.spaces.mask is not None
        for action in _repeated(slot.action, stepping.action_repeat):
            observation, reward, terminated, truncated, info = self._step_env(action)
            is_plain = isinstance(reward, float) and math.isfinite(reward)  # spares a call
            earned += reward if is_plain else self._checked_reward(reward)
            self.steps += 1
            if stepping.info_metrics:
                self._info_metrics.add([info])
            if terminated or truncated or self.steps >= stepping.step_limit:
                phase = TERMINATED if terminated else TRUNCATED
                observation = copied(observation)  # the reset may overwrite it
                break
            if holds_masked and not self._may_hold(slot, observation, info):
                break
        earned = float(earned)
        self._returns[slot.agent] += earned
        self.last_info = info
        self.tally.decisions += 1
        self.tally.simulator_steps += self.steps - steps_before
        slot.observe(observation, earned, phase, self._extras(slot, info, phase))
        if phase != MIDDLE:
            has_time = not truncated and self.steps < stepping.step_limit
            if not (has_time and self._begin_next_life()):
                self._finish_episode()

    def _begin_next_life(self) -> bool:
        """Go on with the game if only a life was lost. For learning, that starts a new episode."""
        try:
            result = self._meter and self._meter.next_life(self._call_reset)
        except USER_ERRORS as error:
            raise self._crash("reset", error) from None
        if result is not None:
            self._add_first_row(self._first_observation(result))
        return result is not None

    def _scored_returns(self) -> dict[str, float]:
        ((agent, outermost),) = self._returns.items()
        meter = self._meter
        return {agent: meter.sole_return(outermost, self.last_info) if meter else outermost}


class IndependentAgents(Simulation):
    """`agents.count` copies of a Gymnasium environment, each played by one agent.

    They start together, and the episode ends with the last of them.
    """

    def __init__(self, envs: Sequence[Any], stepping: Stepping) -> None:
        super().__init__(envs[0], stepping)
        self._members = [SingleAgent(env, stepping) for env in envs]

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        return {
            str(number): member.spaces()[SOLE_AGENT] for number, member in enumerate(self._members)
        }

    def use_slots(self, slots: Sequence[Slot]) -> None:
        for member, slot in zip(self._members, slots, strict=True):
            member.use_slots([slot])

    def reset(self, seed: int | None = None) -> None:
        seeds: list[Any] = [None] * len(self._members)
        if seed is not None:
            # Only the low bits change, so each member's seed stays in the range of its purpose.
            low_bits = np.random.default_rng(seed).choice(2**24, len(seeds), replace=False)
            seeds = (low_bits ^ seed).tolist()
        for member, member_seed in zip(self._members, seeds, strict=True):
            member.tally = Tally()
            member.reset(member_seed)
        self._running, self.is_running, self.steps = list(self._members), True, 0

    def step(self) -> None:
        steps_before = self.steps
        for member in self._running:
            member.step()
            self.steps = max(self.steps, member.steps)
        self._running = [member for member in self._running if member.is_running]
        self.tally.decisions += 1
        self.tally.simulator_steps += self.steps - steps_before
        if not self._running:
            self._finish_episode()

    def info_of(self, agent: str) -> Any:
        return self._members[int(agent)].last_info

    def episode(self) -> Episode:
        parts = [member.episode() for member in self._members]
        info = InfoMetrics(self.stepping.info_metrics)
        info.add(part.info for part in parts)
        returns = {agent: value for part in parts for agent, value in part.returns.items()}
        return replace(parts[0], returns=returns, simulator_steps=self.steps, info=info.result())

    def render(self) -> Any:
        """The first few members' frames, side by side."""
        frames = [member.render() for member in self._members[:_RENDERED_COPIES]]
        return None if frames[0] is None else np.hstack(frames)


def _repeated(action: Any, times: int) -> Iterable[Any]:
    """The action for each step that it is held. Each is a copy, as a step may change it."""
    if times == 1 or type(action) is int:
        return (action,) * times
    if type(action) is np.ndarray and action.ndim:
        return action[None].repeat(times, axis=0)
    return [copied(action) for _ in range(times)]
