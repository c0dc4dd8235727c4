"""Count the rewards that are scored, beneath the wrappers that only help a policy to learn.

Learning always gets the outermost wrapper's rewards and episodes. A `Meter` beside it follows the
real objective, and an Episode's returns come from there.
"""

import copy
import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rl_entry.core.errors import EnvironmentFault
from rl_entry.envs.episode import finite_number
from rl_entry.envs.lives import Lives
from rl_entry.envs.wrappers import (
    can_intercept,
    intercept,
    is_kind_of,
    normalizes_rewards,
    wrapper_chain,
)

_METER = "_rl_entry_meter"  # the attribute of the outermost layer that holds it
# In a sub-environment's info: the step's scored reward, if that is another, and a lost life.
_SCORED_REWARD, _GAME_GOES_ON = "rl_entry_scored_reward", "rl_entry_game_goes_on"


def own_layer(env: Any) -> Any:
    """The layer whose rewards are the environment's own, before `env.wrappers` are applied.

    That is the innermost monitor, or what lies beneath a wrapper that clips or normalises rewards.
    Any other wrapper that comes with the environment is part of the problem.
    """
    chain = wrapper_chain(env)
    for wrapper, inner in reversed(list(pairwise(chain))):
        if is_kind_of(wrapper, "ClipReward") or normalizes_rewards(wrapper):
            return inner
        if is_kind_of(wrapper, "Monitor", "EpisodeStatistics"):
            return wrapper
    return env


def monitored_return(info: Any) -> float | None:
    """The return that a monitor has put in the info of an episode's last step, if any."""
    episode = info.get("episode") if isinstance(info, Mapping) else None
    return finite_number(episode.get("r")) if isinstance(episode, Mapping) else None


def _agree(monitored: float, counted: float) -> bool:
    """Whether two returns differ only in that a monitor rounds."""
    return math.isclose(monitored, counted, rel_tol=1e-6, abs_tol=1e-6)


class Tap:
    """Adds up the rewards that one layer gives, however often the wrappers above it step it."""

    def __init__(self, layer: Any, *, reads_monitor: bool = False) -> None:
        self.layer, self._reads_monitor = layer, reads_monitor
        self.was_stepped = self.was_rewarded = False  # ever
        self.is_readable = True  # whether each reward so far was a finite number
        self.begin()
        if can_intercept(layer):
            intercept(layer, "step", self._step)

    def begin(self) -> None:
        """Start a new episode's sums."""
        self.total = 0.0  # of a single agent
        self.by_agent: dict[str, float] = {}  # of several
        self._untaken: Any = 0.0  # since `take`: a number, or an array for a VectorEnv
        self._total_before = 0.0  # of the layer's earlier episodes, which a wrapper has joined
        self.game_goes_on: Any = False  # for each copy of a VectorEnv, at its latest step

    def take(self) -> Any:
        """The reward since the last call."""
        reward, self._untaken = self._untaken, 0.0
        return reward

    def _step(self, step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result, self.was_stepped = step(*arguments, **keywords), True
        if result is None and hasattr(self.layer, "agent_iter"):
            # In PettingZoo's AEC API, the empty turn of a finished agent earns nothing.
            if any(action is not None for action in (*arguments, *keywords.values())):
                self._add_by_agent(self.layer.rewards)
        elif not isinstance(result, tuple | list) or len(result) < 4:
            self.is_readable = False
        elif isinstance(self.layer, VectorEnv):
            self._add_by_copy(result[1], result[-1])
        elif isinstance(result[1], Mapping):
            self._add_by_agent(result[1])
        else:
            self._add(self._number(result[1]))
            if self._reads_monitor and (result[2] or result[-2]):
                self._follow_monitor(monitored_return(result[-1]))
        return result

    def _number(self, reward: Any) -> float:
        if (number := finite_number(reward)) is None:
            self.is_readable = False
        return number or 0.0

    def _add(self, reward: float) -> None:
        self.total += reward
        self._untaken += reward
        self.was_rewarded |= reward != 0

    def _follow_monitor(self, monitored: float | None) -> None:
        if monitored is None:
            return
        total = self._total_before + monitored
        if not _agree(total, self.total):
            self._add(total - self.total)
            self.total = total
        self._total_before = self.total

    def _add_by_agent(self, rewards: Mapping[Any, Any]) -> None:
        for agent, given in rewards.items():
            reward = self._number(given)
            self.by_agent[str(agent)] = self.by_agent.get(str(agent), 0.0) + reward
            self.was_rewarded |= reward != 0

    def _add_by_copy(self, given: Any, info: Any) -> None:
        try:
            rewards = np.array(given, np.float64).reshape(self.layer.num_envs)
        except (TypeError, ValueError):
            self.is_readable = False
            return
        self.game_goes_on = False
        # Under SAME_STEP, the info of an episode's last step is in "final_info".
        for part in (info, info.get("final_info")) if isinstance(info, Mapping) else ():
            if isinstance(part, Mapping):
                if self._reads_monitor and _SCORED_REWARD in part:
                    rewards = np.where(part[f"_{_SCORED_REWARD}"], part[_SCORED_REWARD], rewards)
                self.game_goes_on = self.game_goes_on | part.get(_GAME_GOES_ON, False)
        self.is_readable &= bool(np.isfinite(rewards).all())
        self._untaken = self._untaken + rewards
        self.was_rewarded |= bool(rewards.any())

    def fits(self, env: Any, agents: Collection[str] | None) -> bool:
        """Whether its sums can be those of `env`, whose `agents` are None if it has only one.

        They cannot if a wrapper between the two has changed who plays, as one does that scripts an
        opponent.
        """
        if not (self.was_stepped and self.is_readable):
            return False
        if isinstance(env, VectorEnv) or isinstance(self.layer, VectorEnv):
            return getattr(env, "num_envs", None) == getattr(self.layer, "num_envs", None)
        if agents is None:
            return not self.by_agent
        return not (self.total or (self.by_agent and self.by_agent.keys().isdisjoint(agents)))


class Meter:
    """Follows the scored rewards and whole games of one copy of an environment.

    Without a tap, the outermost layer's rewards are the ones to score.
    """

    def __init__(self, env: Any, tap: Tap | None, lives: Lives | None) -> None:
        self._env, self.tap, self._lives = env, tap, lives
        self.needs_numbers = True  # but not in the preflight, which finds out if there are any
        if hasattr(env, "__dict__"):
            vars(env)[_METER] = self

    @staticmethod
    def of(env: Any) -> "Meter | None":
        meter: Meter | None = getattr(env, "__dict__", {}).get(_METER)
        return meter

    def new_game(self, reset: Callable[[], Any]) -> Any:
        """Start an episode's score through the environment's `reset`, and return its result."""

        def begin() -> Any:
            if self.tap:
                self.tap.begin()
            return reset()

        return self._lives.new_game(begin, self._any_step) if self._lives else begin()

    @property
    def watches_lives(self) -> bool:
        return self._lives is not None

    def next_life(self, reset: Callable[[], Any]) -> Any:
        """After a termination: the result of `reset` if only a life was lost, and else None."""
        return self._lives.next_life(reset) if self._lives else None

    def sole_return(self, outermost: float, last_info: Any) -> float:
        """A single agent's scored return so far, given what the outermost layer has said."""
        if self.tap is None:
            monitored = monitored_return(last_info)
            return outermost if monitored is None or _agree(monitored, outermost) else monitored
        return self.tap.total if self._tap_fits(None) else outermost

    def returns_by_agent(
        self, outermost: Mapping[str, float], agents: Collection[str]
    ) -> dict[str, float]:
        """The scored returns so far of those of the `agents` that have taken part."""
        if not (self.tap and self._tap_fits(agents)):
            return dict(outermost)
        scored = self.tap.by_agent
        return {
            agent: scored.get(agent, 0.0)
            for agent in dict.fromkeys([*outermost, *scored])
            if agent in agents
        }

    def step_by_copy(self, outermost: list[float]) -> tuple[list[float], list[bool]]:
        """For each copy of a VectorEnv: the step's scored reward, and whether its game goes on."""
        is_faulty = self.tap and not self.tap.is_readable and None in map(finite_number, outermost)
        if is_faulty or not (self.tap and self._tap_fits(None)):  # the caller reports that fault
            return outermost, [False] * len(outermost)
        rewards, goes_on = (
            np.broadcast_to(values, len(outermost)).tolist()
            for values in (self.tap.take(), self.tap.game_goes_on)
        )
        return rewards, goes_on

    def _tap_fits(self, agents: Collection[str] | None) -> bool:
        if self.tap and self.needs_numbers and not self.tap.is_readable:
            raise EnvironmentFault(
                "a reward beneath its wrappers is not one finite number, so it cannot be scored. "
                "rl.evaluation.rewards=wrapped scores the outermost wrapper's"
            )
        return bool(self.tap and self.tap.fits(self._env, agents))

    def _any_step(self) -> Any:
        return self._env.step(self._env.action_space.sample())


class SubEnvMeter:
    """Meters a vector environment's sub-environment, and reports through its infos."""

    def __init__(self, env: Any) -> None:
        self._tap = Tap(own_layer(env), reads_monitor=True)
        self._meter = Meter(env, self._tap, Lives.of(env, is_wrapped_for_training=False))
        self._reset_env = env.reset
        self._next_life: Any = None  # the result of a reset that has been done ahead of its call
        intercept(env, "step", self._step)
        intercept(env, "reset", self._reset)

    def _step(self, step: Callable[..., Any], action: Any) -> Any:
        observation, reward, terminated, truncated, info = step(action)
        scored = self._tap.take()
        if self._tap.is_readable and self._tap.was_stepped and scored != finite_number(reward):
            info = {**info, _SCORED_REWARD: float(scored)}
        if terminated and not truncated and self._meter.watches_lives:
            observation = copy.deepcopy(observation)  # the reset may overwrite it
            self._next_life = self._meter.next_life(self._reset_env)
            info = {**info, _GAME_GOES_ON: True} if self._next_life else info
        return observation, reward, terminated, truncated, info

    def _reset(self, reset: Callable[..., Any], **keywords: Any) -> Any:
        next_life, self._next_life = self._next_life, None
        if next_life and keywords.get("seed") is None:
            return next_life
        return self._meter.new_game(partial(reset, **keywords))
