"""An environment that is already a Gymnasium VectorEnv, stepped as one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from rl_entry.core.errors import BadInput, EnvironmentFault
from rl_entry.envs.episode import Episode, InfoMetrics
from rl_entry.envs.masks import read_mask
from rl_entry.envs.simulation import SOLE_AGENT, Simulation, Stepping, copied
from rl_entry.envs.slots import FIRST, MIDDLE, TERMINATED, TRUNCATED
from rl_entry.platform.user_code import USER_ERRORS


class Vectorized(Simulation):
    """Each sub-environment has a slot, and restarts by itself.

    With `follows_first`, the simulation is the first one's episode, which is how it is scored.
    """

    follows_first = False

    def __init__(self, env: Any, stepping: Stepping) -> None:
        super().__init__(env, stepping)
        if stepping.action_repeat > 1:
            raise BadInput("a VectorEnv cannot hold its actions; set rl.env.action_repeat=1")
        self._method_masks: Any = None  # of all sub-environments, read once a step
        mode = getattr(env, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)

    def spaces(self) -> dict[str, tuple[Any, Any]]:
        return {SOLE_AGENT: (self.env.single_observation_space, self.env.single_action_space)}

    def agents(self) -> list[str]:
        return [SOLE_AGENT] * int(self.env.num_envs)

    def reset(self, seed: int | None = None) -> None:
        observations, count = self._reset_env(seed), self.env.num_envs
        self._totals, self._lengths = [0.0] * count, [0] * count
        self._metrics = [InfoMetrics(self.stepping.info_metrics) for _ in range(count)]
        self._is_resetting = [False] * count
        self._start(range(count), observations, self.last_info)

    def step(self) -> None:
        space, count = self.env.single_action_space, self.env.num_envs
        actions = [slot.action for slot in self.slots]
        is_plain = isinstance(actions[0], int | np.ndarray)
        batch = np.array(actions, space.dtype) if is_plain else None
        if batch is None:
            batch = concatenate(space, actions, create_empty_array(space, count))  # type: ignore[assignment]
        observations, rewards, terminated, truncated, info = self._step_env(batch)
        rewards, terminated, truncated = (
            np.ravel(x).tolist() for x in (rewards, terminated, truncated)
        )
        self.last_info, self._method_masks, source = info, None, self.slots[0].mask_source
        needs_info = self.stepping.info_metrics or source == "info"
        starting = [index for index, is_due in enumerate(self._is_resetting) if is_due]
        for index, observation in enumerate(self._each(observations)):
            if self._is_resetting[index]:  # this call was its reset, and no step
                self._is_resetting[index] = False
                continue
            reward, is_over = self._reward(rewards[index]), terminated[index] or truncated[index]
            own, is_restarted = info, is_over and self._mode is AutoresetMode.SAME_STEP
            if is_restarted:
                observation, own = self._final_observation(info, index), info.get("final_info", {})
            own, mask = _own_info(own, index) if needs_info else None, None
            if self.stepping.info_metrics:
                self._metrics[index].add([own])
            # After a restart, the method speaks of the new episode.
            if source and not terminated[index] and not (is_restarted and source == "method"):
                mask = self._mask(index, own)
            self._totals[index] += reward
            self._lengths[index] += 1
            self.tally.decisions += 1
            self.tally.simulator_steps += 1
            if not is_over:
                self.slots[index].observe(observation, reward, MIDDLE, mask)
                continue
            phase = TERMINATED if terminated[index] else TRUNCATED
            self.slots[index].observe(copied(observation), reward, phase, mask)
            self._end(index)
            if self._mode is AutoresetMode.NEXT_STEP:
                self._is_resetting[index] = True
            else:
                starting.append(index)
        self.steps = self._lengths[0]
        if starting and self._mode is AutoresetMode.DISABLED:
            observations, info = self._reset_some(starting)
        if starting:
            self._start(starting, observations, info)

    def info_of(self, agent: str) -> Any:
        return _own_info(self.last_info, 0)

    def episode(self, index: int = 0) -> Episode:
        returns = {SOLE_AGENT: self._totals[index]}
        return Episode(returns, self._lengths[index], self._metrics[index].result())

    def render(self) -> Any:
        return (super().render() or [None])[0]

    def _each(self, observations: Any) -> list[Any]:
        if isinstance(observations, np.ndarray):
            return list(observations.copy())  # it may reuse its buffer before the rows are read
        return list(iterate(self.env.observation_space, copied(observations)))

    def _final_observation(self, info: Mapping[str, Any], index: int) -> Any:
        if "final_obs" not in info:
            raise EnvironmentFault(
                f'{self.where("step")} ended an episode with no info["final_obs"], which its '
                "autoreset mode, SAME_STEP, promises"
            )
        return info["final_obs"][index]

    def _end(self, index: int) -> None:
        if not self.follows_first or index == 0:
            self.tally.finished.append(self.episode(index))
            self.is_running = not self.follows_first
        self._totals[index], self._lengths[index] = 0.0, 0
        self._metrics[index] = InfoMetrics(self.stepping.info_metrics)

    def _reset_some(self, indices: list[int]) -> Any:
        try:
            return self.env.reset(
                options={"reset_mask": np.isin(range(self.env.num_envs), indices)}
            )
        except USER_ERRORS as error:
            raise self._crash("reset", error) from None

    def _start(self, indices: Any, observations: Any, info: Any) -> None:
        each, self._method_masks = self._each(observations), None
        for index in indices:
            mask = self._mask(index, _own_info(info, index))
            self.slots[index].observe(each[index], 0.0, FIRST, mask)

    def _mask(self, index: int, own_info: Any) -> Any:
        source = self.slots[index].mask_source
        if source != "method":
            return read_mask(source, self.env, own_info)
        if self._method_masks is None:
            masks = read_mask(source, self.env, None)
            self._method_masks = np.array_split(np.ravel(masks), self.env.num_envs)
        return self._method_masks[index]


def _own_info(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """A vector's info has an array for each key, and under `_key` who has a value in it."""
    return {
        key: values[index]
        for key, values in info.items()
        if isinstance(values, np.ndarray | list) and np.ndim(info.get(f"_{key}", True)) <= 1
        if f"_{key}" not in info or info[f"_{key}"][index]
    }
