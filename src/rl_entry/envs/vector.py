"""An environment that is already a Gymnasium VectorEnv, stepped as one."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from rl_entry.core.errors import BadInput, EnvironmentFault
from rl_entry.envs.episode import Episode, InfoMetrics, mean_info
from rl_entry.envs.masks import MASK_COLUMN
from rl_entry.envs.simulation import (
    FIRST,
    MIDDLE,
    SOLE_AGENT,
    TERMINATED,
    TRUNCATED,
    Simulation,
    Stepping,
    copied,
)
from rl_entry.platform.user_code import USER_ERRORS


def refuse_other_vector_apis(env: Any) -> None:
    """Raise BadInput for a batch of environments that lacks Gymnasium's vector API.

    SuperSuit's inherit from VectorEnv, but keep Stable-Baselines3's spaces, infos and resets.
    """
    if isinstance(env, VectorEnv):
        is_foreign = getattr(env, "single_observation_space", None) is None
    else:
        is_foreign = hasattr(env, "num_envs") and hasattr(env, "step_wait")
    if is_foreign:
        raise BadInput(
            f"it returned a {type(env).__name__}, a batch of environments in the style of "
            "SuperSuit or Stable-Baselines3. Return the PettingZoo or Gymnasium environment "
            "itself, without pettingzoo_env_to_vec_env_v1, concat_vec_envs_v1 or make_vec_env. "
            "Then rl.agents.policies=shared trains one policy for all agents, and "
            "rl.algorithm.num_envs_per_env_runner sets the number of copies"
        )


class Vectorized(Simulation):
    """A VectorEnv, with a slot for each of its sub-environments.

    Each sub-environment starts its next episode by itself, in any of Gymnasium's three autoreset
    modes, so in training this simulation never stops running. Evaluation sets `plays_once`: then
    the simulation ends once each has finished an episode, and `mean_episode` is the result.
    """

    plays_once = False

    def __init__(self, env: Any, stepping: Stepping) -> None:
        super().__init__(env, stepping)
        if stepping.action_repeat > 1:
            raise BadInput("a VectorEnv cannot hold its actions; set rl.env.action_repeat=1")
        self._method_masks: Any = None  # what action_masks() gave for this step, once it is asked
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
        self._first_episodes: dict[int, Episode] = {}  # by sub-environment
        self._resets_next = [False] * count  # whether the next step() only resets it
        self._add_first_rows(range(count), observations, self.last_info)

    def step(self) -> None:
        observations, *outcomes, info = self._step_env(self._batched_actions())
        rewards, terminated, truncated = (np.ravel(values).tolist() for values in outcomes)
        scored, game_goes_on = (
            self._meter.step_by_copy(rewards) if self._meter else (rewards, [False] * len(rewards))
        )
        self.last_info, self._method_masks = info, None
        mask_reader = self.slots[0].mask_reader
        needs_info = self.stepping.info_metrics or (
            mask_reader and mask_reader.source.kind == "info"
        )
        starting = [index for index, resets in enumerate(self._resets_next) if resets]
        for index, observation in enumerate(self._split(observations)):
            if self._resets_next[index]:
                self._resets_next[index] = False
                continue
            slot, reward = self.slots[index], self._checked_reward(rewards[index])
            phase = TERMINATED if terminated[index] else TRUNCATED if truncated[index] else MIDDLE
            step_info = info
            if phase != MIDDLE:
                if self._mode is AutoresetMode.SAME_STEP:
                    observation = self._final_observation(info, index)
                    step_info = info.get("final_info", {})
                observation = copied(observation)
            sub_info = _sub_info(step_info, index) if needs_info else None
            if self.stepping.info_metrics:
                self._metrics[index].add([sub_info])
            self._totals[index] += scored[index]
            self._lengths[index] += 1
            self.tally.decisions += 1
            self.tally.simulator_steps += 1
            slot.observe(observation, reward, phase, self._sub_extras(index, sub_info, phase))
            if phase != MIDDLE:
                if not game_goes_on[index]:
                    self._finish_sub_episode(index)
                if self._mode is AutoresetMode.NEXT_STEP:
                    self._resets_next[index] = True
                else:
                    starting.append(index)
        self.steps = self.steps + 1 if self.plays_once else self._lengths[0]
        if starting:
            if self._mode is AutoresetMode.DISABLED:
                observations, info = self._reset_some(starting)
            self._add_first_rows(starting, observations, info)

    def info_of(self, agent: str) -> Any:
        return _sub_info(self.last_info, 0)

    def episode(self, index: int = 0) -> Episode:
        returns = {SOLE_AGENT: self._totals[index]}
        return Episode(returns, self._lengths[index], self._metrics[index].result())

    def mean_episode(self) -> Episode:
        """The mean of every sub-environment's first episode, as far as it has come.

        Later ones are left out, since there are more of them where they are short.
        """
        episodes = [self._first_episodes.get(i) or self.episode(i) for i in range(len(self.slots))]
        returns = {SOLE_AGENT: fmean(episode.total for episode in episodes)}
        return Episode(returns, self.steps, mean_info(episodes))

    def render(self) -> Any:
        return (super().render() or [None])[0]

    def _scored_return_of(self, index: int) -> float:
        return self._totals[index]

    def _slack_of(self, index: int) -> list[float]:
        return self._metrics[index].slack(self.stepping.constraints)

    def _batched_actions(self) -> Any:
        space, actions = self.env.single_action_space, [slot.action for slot in self.slots]
        if isinstance(actions[0], int | np.ndarray):
            return np.array(actions, space.dtype)
        return concatenate(space, actions, create_empty_array(space, len(actions)))

    def _split(self, observations: Any) -> list[Any]:
        """Each sub-environment's observation, copied, as the VectorEnv may reuse its buffer."""
        if isinstance(observations, np.ndarray):
            return list(observations.copy())
        return list(iterate(self.env.observation_space, copied(observations)))

    def _final_observation(self, info: Mapping[str, Any], index: int) -> Any:
        if "final_obs" not in info:
            raise EnvironmentFault(
                f'{self.where("step")} ended an episode with no info["final_obs"], which its '
                "autoreset mode, SAME_STEP, promises"
            )
        return info["final_obs"][index]

    def _finish_sub_episode(self, index: int) -> None:
        if self.plays_once:
            self._first_episodes.setdefault(index, self.episode(index))
            self.is_running = len(self._first_episodes) < len(self.slots)
        else:
            self.tally.finished.append(self.episode(index))
        self._totals[index], self._lengths[index] = 0.0, 0
        self._metrics[index] = InfoMetrics(self.stepping.info_metrics)

    def _reset_some(self, indices: list[int]) -> Any:
        reset_mask = np.isin(range(self.env.num_envs), indices)
        try:
            return self.env.reset(options={"reset_mask": reset_mask})
        except USER_ERRORS as error:
            raise self._crash("reset", error) from None

    def _add_first_rows(self, indices: Iterable[int], observations: Any, info: Any) -> None:
        observations, self._method_masks = self._split(observations), None
        for index in indices:
            extras = self._sub_extras(index, _sub_info(info, index), FIRST)
            self.slots[index].observe(observations[index], 0.0, FIRST, extras)

    def _sub_extras(self, index: int, sub_info: Any, phase: int) -> dict[str, Any] | None:
        """The extra columns of a sub-environment's row. One action_masks() call serves them all."""
        slot = self.slots[index]
        if slot.mask_reader is None:
            return None
        if slot.mask_reader.source.kind != "method" or phase == TERMINATED:
            return self._extras(slot, sub_info, phase)
        if phase == TRUNCATED and self._mode is AutoresetMode.SAME_STEP:
            return {MASK_COLUMN: None}  # the method already speaks of the next episode
        if self._method_masks is None:
            masks = slot.mask_reader.read(None)
            self._method_masks = np.array_split(np.ravel(masks), self.env.num_envs)
        return {MASK_COLUMN: self._method_masks[index]}


def _sub_info(info: Mapping[str, Any], index: int) -> dict[str, Any]:
    """One sub-environment's info.

    A VectorEnv's info has an array under each `key`, and under `_key` which entries are real.
    """
    return {
        key: values[index]
        for key, values in info.items()
        if isinstance(values, np.ndarray | list) and np.ndim(info.get(f"_{key}", True)) <= 1
        if f"_{key}" not in info or info[f"_{key}"][index]
    }
