"""Whoever chooses the actions in an evaluation: an exported policy, chance, or the user's rule."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rl_entry.core.errors import JobFailure
from rl_entry.core.tracebacks import what_raised
from rl_entry.envs.env_batch import TimeStep, random_actions
from rl_entry.envs.simulation import FIRST, TERMINATED
from rl_entry.platform.user_code import USER_ERRORS, import_user_callable
from rl_entry.policy.actor import Actor
from rl_entry.spaces.layout import Spaces

RANDOM = "random"
_DRAWN_AHEAD = 256

# The exported graph of each policy, or `random`, or a `module:function`.
Contender = Mapping[str, bytes] | str


class Controller:
    """A contender in some slots, for one episode."""

    def __init__(self, chooser: Actor | str, spaces: Spaces, slots: int, seed: list[int]) -> None:
        self._chooser, self._spaces = chooser, spaces
        self._random = np.random.default_rng(seed)
        self._drawn: list[Any] = []
        size = chooser.state_size if isinstance(chooser, Actor) else 0
        self._states = np.zeros((slots, size), np.float32)

    def actions(self, step: TimeStep) -> list[Any]:
        if isinstance(self._chooser, Actor):
            return self._of_policy(self._chooser, step)
        if self._chooser == RANDOM:
            return self._of_chance(step)
        return self._of_function(self._chooser, step)

    def _of_chance(self, step: TimeStep) -> list[Any]:
        """Drawn ahead where no mask has a say, as one draw costs more than a simple step."""
        rows, layout = len(step.slots), self._spaces.action
        if step.mask is not None:
            return random_actions(layout, step, self._random)
        if len(self._drawn) < rows:
            many = replace(step, slots=(0,) * max(rows, _DRAWN_AHEAD // (layout.options + 1)))
            self._drawn = random_actions(layout, many, self._random)
        return [self._drawn.pop() for _ in range(rows)]

    def _of_policy(self, actor: Actor, step: TimeStep) -> list[Any]:
        slots, state = list(step.slots), None
        if actor.state_size:
            state = self._states[slots] * (np.array(step.phases)[:, None] != FIRST)
        decision = actor.run(step.observation, state, step.mask)
        if decision.state is not None:
            self._states[slots] = decision.state
        return self._spaces.action.one_by_one(decision.actions)

    def _of_function(self, reference: str, step: TimeStep) -> list[Any]:
        function, filler = import_user_callable(reference), None
        if max(step.phases) >= TERMINATED:  # a VectorEnv takes an action for a last row too
            filler = random_actions(self._spaces.action, step, self._random)[0]
        try:
            pairs = zip(step.raw, step.phases, strict=True)
            return [function(seen) if phase < TERMINATED else filler for seen, phase in pairs]
        except USER_ERRORS as error:
            raise JobFailure(f"{reference} raised {what_raised(error)}") from None
