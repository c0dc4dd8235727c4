"""A user's environment, stepped by decisions: repeated actions, a time limit and checks."""

import contextlib
import copy
import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
import numpy as np

from rl_entry.core.errors import EnvironmentCrash, EnvironmentFault, shortened
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.episode import Episode, InfoMetrics, Tally, finite_number
from rl_entry.envs.faults import where_defined
from rl_entry.envs.masks import read_mask
from rl_entry.envs.slots import FIRST, MIDDLE, TERMINATED, TRUNCATED, Slot
from rl_entry.platform.user_code import USER_ERRORS

SOLE_AGENT = "agent"
_SEQUENCES = (tuple, list)

_OLD_API = (
    "This looks like the old gym API. With Gymnasium, reset(seed=None, options=None) returns "
    "(observation, info), and step returns (observation, reward, terminated, truncated, info)"
)


@dataclass(frozen=True)
class Stepping:
    action_repeat: int = 1
    step_limit: float = math.inf  # simulator steps in an episode
    info_metrics: Mapping[str, str] = field(default_factory=dict)


class Simulation:
    """One copy of an environment, of any kind. Its agents observe and act through their slots."""

    def __init__(self, env: Any, stepping: Stepping) -> None:
        self.env, self.stepping = env, stepping
        self.tally = Tally()
        self.is_running = False
        self.steps = 0  # of the simulator, in this episode
        self.last_info: Any = {}
        self.slots: list[Slot] = []

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        """The observation space and the action space, by agent."""
        raise NotImplementedError

    def agents(self) -> list[str]:
        """The agent in each of its slots."""
        return list(self.spaces())

    def seat(self, slots: Sequence[Slot]) -> None:
        self.slots = list(slots)

    def reset(self, seed: int | None = None) -> None:
        raise NotImplementedError

    def step(self) -> None:
        """Takes one decision of each agent that is due."""
        raise NotImplementedError

    def info_of(self, agent: str) -> Any:
        """What came with its latest observation."""
        return self.last_info

    def episode(self) -> Episode:
        """As it stands."""
        return Episode(dict(self._returns), self.steps, self._info.result())

    def render(self) -> Any:
        return self.env.render() if hasattr(self.env, "render") else None

    def where(self, method: str) -> str:
        return where_defined(self.env, method)

    def _reset_env(self, seed: int | None) -> Any:
        self.is_running, self.steps = True, 0
        self._returns: dict[str, float] = {}
        self._info = InfoMetrics(self.stepping.info_metrics)
        if not hasattr(self, "_reset_arguments"):
            self._reset_arguments = reset_arguments(self.env)
        try:
            if seed is not None:
                _seed_generators(self.env, seed)
            result = self.env.reset(seed=seed, **self._reset_arguments)
        except USER_ERRORS as error:
            if isinstance(error, TypeError) and "argument 'seed'" in str(error):
                raise EnvironmentFault(f"{self.where('reset')} takes no seed. {_OLD_API}") from None
            raise self._crash("reset", error) from None
        is_pair = isinstance(result, tuple) and len(result) == 2
        if not (is_pair and isinstance(result[1], Mapping | None)):
            raise EnvironmentFault(f"{self.where('reset')} returned no info dict. {_OLD_API}")
        self.last_info = result[1] or {}
        return result[0]

    def _step_env(self, action: Any) -> Any:
        try:
            result = self.env.step(action)
        except USER_ERRORS as error:
            raise self._crash("step", error) from None
        if not isinstance(result, _SEQUENCES) or len(result) != 5:
            raise self._not_five_values()
        return result

    def _not_five_values(self) -> EnvironmentFault:
        return EnvironmentFault(f"{self.where('step')} did not return 5 values. {_OLD_API}")

    def _reward(self, reward: Any) -> float:
        if (number := finite_number(reward)) is None:
            shown = "NaN" if isinstance(reward, float) and math.isnan(reward) else shortened(reward)
            raise EnvironmentFault(
                f"{self.where('step')} returned the reward {shown} at step {self.steps + 1} of an "
                "episode; it must be one finite number"
            )
        return number

    def _finish(self) -> None:
        self.is_running = False
        self.tally.finished.append(self.episode())

    def _crash(self, method: str, error: BaseException) -> EnvironmentFault:
        if isinstance(error, EnvironmentFault):
            return error
        return EnvironmentCrash(f"{method}() raised {what_raised(error)}")


class SingleAgent(Simulation):
    """A Gymnasium environment."""

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        return {SOLE_AGENT: (self.env.observation_space, self.env.action_space)}

    def reset(self, seed: int | None = None) -> None:
        observation, slot = self._reset_env(seed), self.slots[0]
        self._returns[slot.agent] = 0.0
        slot.observe(observation, 0.0, FIRST, read_mask(slot.mask_source, self.env, self.last_info))

    def step(self) -> None:
        """The hottest loop in the product, so `_step_env` is written out in it."""
        slot, stepping, tally = self.slots[0], self.stepping, self.tally
        step, steps_before, total = self.env.step, self.steps, 0.0
        for action in _repeated(slot.action, stepping.action_repeat):
            try:
                result = step(action)
            except USER_ERRORS as error:
                raise self._crash("step", error) from None
            if type(result) is not tuple and not isinstance(result, _SEQUENCES):
                raise self._not_five_values()
            try:
                observation, reward, terminated, truncated, info = result
            except ValueError:
                raise self._not_five_values() from None
            is_plain = isinstance(reward, float) and math.isfinite(reward)
            total += reward if is_plain else self._reward(reward)
            self.steps += 1
            if stepping.info_metrics:
                self._info.add([info])
            if is_over := terminated or truncated or self.steps >= stepping.step_limit:
                break
        self._returns[slot.agent] += (total := float(total))
        self.last_info = info
        tally.decisions += 1
        tally.simulator_steps += self.steps - steps_before
        mask = None
        if slot.mask_source and not terminated:
            mask = read_mask(slot.mask_source, self.env, info)
        if is_over:  # the reset may overwrite the observation
            slot.observe(copied(observation), total, TERMINATED if terminated else TRUNCATED, mask)
            self._finish()
        else:
            slot.observe(observation, total, MIDDLE, mask)


class Copies(Simulation):
    """Independent copies of a Gymnasium environment. The episode ends with the last of them."""

    def __init__(self, envs: Sequence[Any], stepping: Stepping) -> None:
        super().__init__(envs[0], stepping)
        self._copies = [SingleAgent(env, stepping) for env in envs]

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        return {str(i): own.spaces()[SOLE_AGENT] for i, own in enumerate(self._copies)}

    def seat(self, slots: Sequence[Slot]) -> None:
        for own, slot in zip(self._copies, slots, strict=True):
            own.seat([slot])

    def reset(self, seed: int | None = None) -> None:
        seeds: list[Any] = [None] * len(self._copies)
        if seed is not None:
            # Only the low bits change, so each copy's seed stays in the range of its purpose.
            seeds = (np.random.default_rng(seed).choice(2**24, len(seeds), False) ^ seed).tolist()
        for own, own_seed in zip(self._copies, seeds, strict=True):
            own.tally = Tally()
            own.reset(own_seed)
        self._running, self.is_running, self.steps = list(self._copies), True, 0

    def step(self) -> None:
        steps_before = self.steps
        for own in self._running:
            own.step()
            self.steps = max(self.steps, own.steps)
        self._running = [own for own in self._running if own.is_running]
        self.tally.decisions += 1
        self.tally.simulator_steps += self.steps - steps_before
        if not self._running:
            self._finish()

    def info_of(self, agent: str) -> Any:
        return self._copies[int(agent)].last_info

    def episode(self) -> Episode:
        parts = [own.episode() for own in self._copies]
        info = InfoMetrics(self.stepping.info_metrics)
        info.add(part.info for part in parts)
        returns = {agent: value for part in parts for agent, value in part.returns.items()}
        return replace(parts[0], returns=returns, simulator_steps=self.steps, info=info.result())

    def render(self) -> Any:
        frames = [own.render() for own in self._copies[:4]]
        return None if frames[0] is None else np.hstack(frames)


def copied(value: Any) -> Any:
    if type(value) is np.ndarray:
        return value.copy()
    return value if type(value) is int else copy.deepcopy(value)


def _repeated(action: Any, times: int) -> Iterable[Any]:
    """The environment may change an action in place, so each step gets its own."""
    if times == 1 or type(action) is int:
        return (action,) * times
    if type(action) is np.ndarray and action.ndim:
        return action[None].repeat(times, axis=0)
    return [copied(action) for _ in range(times)]


def _seed_generators(env: Any, seed: int) -> None:
    """Those that an environment draws from, and often does not seed in its reset."""
    inner = getattr(env, "unwrapped", env)
    for number, name in enumerate(("observation_space", "action_space"), start=1):
        if isinstance(space := getattr(inner, name, None), gym.Space):
            with contextlib.suppress(NotImplementedError):
                space.seed(seed + number)
    if isinstance(inner, gym.Env) and inner._np_random is None:
        inner.np_random = np.random.default_rng(seed)


def reset_arguments(env: Any) -> dict[str, None]:
    """RLlib's guide writes `reset(self, seed, options)`, with no defaults."""
    is_python = inspect.isfunction(getattr(env.reset, "__func__", None))
    parameter = inspect.signature(env.reset).parameters.get("options") if is_python else None
    return {"options": None} if parameter and parameter.default is parameter.empty else {}
