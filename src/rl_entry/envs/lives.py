"""Play a game to its end, where a wrapper ends an episode at each lost life."""

import copy
from collections.abc import Callable
from typing import Any, Self

import gymnasium as gym

from rl_entry.envs.wrappers import can_intercept, intercept, is_kind_of, wrapper_chain


class _NewGame(BaseException):
    """Breaks off a reset that would start a new game. No wrapper's `except` should catch it."""


class Lives:
    """Watches the game beneath an environment's wrappers.

    A life was lost if the wrappers terminate an episode that the game has not ended, and their
    `reset` then leaves the game as it stands.
    """

    def __init__(self, game: Any) -> None:
        self._last_step: Any = None  # what the game returned, unless it has been reset since
        self._has_lives: bool | None = None  # None until the wrappers have shown it
        self._forbids_reset = self._must_end = False
        self._games = 0
        intercept(game, "step", self._step_game)
        intercept(game, "reset", self._reset_game)

    @classmethod
    def of(cls, env: Any, *, is_wrapped_for_training: bool) -> Self | None:
        """Start to watch, if it could have lives.

        A wrapper that came with the environment may cut one long simulation into the episodes
        that are meant. So there it takes a monitor, or a wrapper that is named after lives.
        """
        *wrappers, game = wrapper_chain(env)
        if not (wrappers and can_intercept(game) and isinstance(env, gym.Env)):
            return None
        return cls(game) if is_wrapped_for_training or any(map(_hints_at_lives, wrappers)) else None

    def next_life(self, reset: Callable[[], Any]) -> Any:
        """Call `reset` after a termination, and return its result. None if the game is over."""
        if self._has_lives is False or not self._is_under_way:
            return None
        self._forbids_reset = True
        try:
            result = reset()
        except _NewGame:
            self._has_lives = bool(self._has_lives)
            return None
        finally:
            self._forbids_reset = False
        self._has_lives = True
        return result

    def new_game(self, reset: Callable[[], Any], step: Callable[[], Any]) -> Any:
        """Call `reset` so that a new game starts, and return its result.

        If the wrappers only go on with an unfinished game, one more `step` tells them that its
        time is up, and they are reset again.
        """
        games_before = self._games
        result = reset()
        if self._games > games_before or not self._is_under_way:
            return result
        self._must_end = True
        try:
            step()
        finally:
            self._must_end = False
        return reset()

    @property
    def _is_under_way(self) -> bool:
        step = self._last_step
        return isinstance(step, tuple) and len(step) >= 4 and not any(map(_is_true, step[2:-1]))

    def _step_game(self, step: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if self._must_end:
            observation, _, *endings, info = self._last_step
            time_is_up = (False, True) if len(endings) == 2 else (True,)  # the old API has one flag
            return observation, 0.0, *time_is_up, copy.copy(info)
        self._last_step = step(*arguments, **keywords)
        return self._last_step

    def _reset_game(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        if self._forbids_reset:
            raise _NewGame
        self._last_step, self._games = None, self._games + 1
        return reset(*arguments, **keywords)


def _is_true(flag: Any) -> bool:
    """Whether an episode has ended. With several agents it is a dict, and there are no lives."""
    return isinstance(flag, dict) or bool(flag)


def _hints_at_lives(wrapper: Any) -> bool:
    code = getattr(getattr(type(wrapper), "step", None), "__code__", None)
    writes_monitor_key = code is not None and "episode" in code.co_consts
    return writes_monitor_key or is_kind_of(wrapper, "Life", "Live", "Monitor", "EpisodeStatistics")
